//! OVSDB (RFC 7047 and the extensions in ovsdb-server(7)), with no knowledge of OVN or Kubernetes.

pub mod client;
pub mod protocol;
