//! Moves random clusters over from the CNIs' real controllers, and back, and holds the commands to OVN beside those.
//! Run it with `hack/test-cni`.

mod cluster;
mod kube_ovn;
mod launch;
mod moving;
mod ovn_kubernetes;
#[allow(dead_code, unused_imports, unused_macros, reason = "the other tests use the rest of their harness")]
#[path = "../stack/support/mod.rs"]
mod support;
