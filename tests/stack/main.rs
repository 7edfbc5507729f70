//! Tests against a real kube-apiserver and real OVN. Run them with `hack/test`.

#[macro_use]
mod support;

mod availability;
mod cluster_policy;
mod cnis;
mod commands;
mod deployment;
mod faults;
mod oracle;
mod packets;
mod setup;
