//! Tests against a real kube-apiserver and real OVN. Run them with `hack/test`.

#[macro_use]
mod support;

mod oracle;
mod packets;
