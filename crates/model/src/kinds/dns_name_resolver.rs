//! DNSNameResolver. Kube-OVN's and OpenShift's have the same fields.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::NAME;
use crate::cni::Cni;
use crate::fields::Metadata;
use crate::objects::{DomainName, Kind, NameResolver, Object, SeenRecord, Wildcards, parse_addresses};

/// The label that marks the objects that we made.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

const OF_KUBE_OVN: Descriptor = Descriptor {
    kind: Kind::KubeOvnResolver,
    api_version: "kubeovn.io/v1",
    plural: "dnsnameresolvers",
    installation: Installation::CrdWithOptionalRbac,
    list_limits: &[],
    decoder: Decoder::of::<DnsNameResolver>(),
};
const OF_OPENSHIFT: Descriptor =
    Descriptor { kind: Kind::OpenShiftResolver, api_version: "network.openshift.io/v1alpha1", ..OF_KUBE_OVN };

pub const RESOLVERS: [&Descriptor; 2] = [&OF_KUBE_OVN, &OF_OPENSHIFT];

#[derive(Deserialize)]
struct DnsNameResolver {
    metadata: Metadata,
    #[serde(default)]
    spec: ResolverSpec,
    #[serde(default)]
    status: ResolverStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResolverSpec {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResolverStatus {
    resolved_names: Vec<ResolvedName>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResolvedName {
    dns_name: String,
    resolution_failures: i64,
    resolved_addresses: Option<Vec<ResolvedAddress>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResolvedAddress {
    ip: String,
    ttl_seconds: i64,
    last_lookup_time: Option<String>,
}

impl Resource for DnsNameResolver {
    fn convert(self, _cni: &dyn Cni) -> Converted {
        let Self { metadata, spec, status } = self;
        let resolver = DomainName::parse(&spec.name).map(|name| {
            let records = status.resolved_names.iter().flat_map(|resolved| resolved.records(&name)).collect();
            NameResolver { name, is_ours: metadata.labels.get(MANAGED_BY).is_some_and(|owner| owner == NAME), records }
        });
        (metadata, resolver.map(|resolver| Object::NameResolver(Arc::new(resolver))))
    }
}

impl ResolvedName {
    /// None if the object is not about this name.
    fn records(&self, wanted: &DomainName) -> Vec<SeenRecord> {
        let name =
            DomainName::parse(&self.dns_name).filter(|name| name == wanted || wanted.covers(name, Wildcards::AnyDepth));
        let record = |ResolvedAddress { ip, ttl_seconds, last_lookup_time }: &ResolvedAddress| {
            Some(SeenRecord {
                name: name.clone()?,
                address: *parse_addresses([ip.as_str()]).first()?,
                ttl: Duration::from_secs((*ttl_seconds).try_into().unwrap_or(0)),
                seen: last_lookup_time.as_ref().and_then(|time| time.parse().ok()).map(Timestamp::as_second),
                follows_failure: self.resolution_failures > 0,
            })
        };
        self.resolved_addresses.iter().flatten().filter_map(record).collect()
    }
}
