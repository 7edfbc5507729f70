//! The policies that ovn-kubernetes enforces beside ours. Only the commands read them.

use std::sync::Arc;

use serde::Deserialize;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::{LabelSelector, Metadata, Problems};
use crate::objects::{
    Action, Cidr, DomainName, EgressFirewall, FirewallPeer, FirewallRule, Kind, Name, Object, PortSet, Protocol,
};

pub const EGRESS_FIREWALL: Descriptor = Descriptor {
    kind: Kind::EgressFirewall,
    api_version: "k8s.ovn.org/v1",
    plural: "egressfirewalls",
    installation: Installation::CrdWithOptionalRbac,
    list_limits: &[],
    decoder: Decoder::of::<FirewallResource>(),
};

/// Of this kind we read only that it exists, in order to say so.
pub const MULTI_NETWORK_POLICY: Descriptor = Descriptor {
    kind: Kind::MultiNetworkPolicy,
    api_version: "k8s.cni.cncf.io/v1beta1",
    plural: "multi-networkpolicies",
    decoder: Decoder::of::<CniPolicy>(),
    ..EGRESS_FIREWALL
};

#[derive(Deserialize)]
struct CniPolicy {
    metadata: Metadata,
}

impl Resource for CniPolicy {
    fn convert(self, _cni: &dyn Cni) -> Converted {
        (self.metadata, Some(Object::CniPolicy))
    }
}

#[derive(Deserialize)]
struct FirewallResource {
    metadata: Metadata,
    #[serde(default)]
    spec: FirewallSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FirewallSpec {
    egress: Vec<FirewallRuleSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FirewallRuleSpec {
    r#type: Name,
    to: FirewallTarget,
    ports: Vec<FirewallPort>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FirewallTarget {
    cidr_selector: Option<String>,
    dns_name: Option<String>,
    node_selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FirewallPort {
    protocol: Name,
    port: u16,
}

impl Resource for FirewallResource {
    fn convert(self, _cni: &dyn Cni) -> Converted {
        let rules = self.spec.egress.iter().map(FirewallRuleSpec::convert).collect();
        // The CRD takes no other name.
        let is_valid = self.metadata.name == "default";
        (self.metadata, is_valid.then(|| Object::EgressFirewall(Arc::new(EgressFirewall { rules }))))
    }
}

impl FirewallRuleSpec {
    fn convert(&self) -> FirewallRule {
        let range = |FirewallPort { protocol, port }: &FirewallPort| {
            let ports = if *port == 0 { PortSet::EVERY_PORT } else { *port..=*port };
            Some(PortSet::range(Protocol::from_api(Some(protocol))?, ports))
        };
        let ports = if self.ports.is_empty() { Some(PortSet::all()) } else { self.ports.iter().map(range).collect() };
        let to = match (&self.to.cidr_selector, &self.to.dns_name, &self.to.node_selector) {
            (Some(cidr), None, None) => Cidr::parse(cidr).map(|cidr| FirewallPeer::Range(cidr.net)),
            (None, Some(name), None) => DomainName::parse(name).map(FirewallPeer::Name),
            (None, None, Some(nodes)) => nodes.convert("", &mut Problems::default()).map(FirewallPeer::Nodes),
            _ => None,
        };
        let to = match to {
            _ if !["Allow", "Deny"].contains(&self.r#type.as_str()) => {
                FirewallPeer::Invalid("its type is neither Allow nor Deny")
            }
            _ if ports.is_none() => FirewallPeer::Invalid("a protocol is not TCP, UDP or SCTP"),
            to => to.unwrap_or(FirewallPeer::Invalid("it needs one valid cidrSelector, dnsName or nodeSelector")),
        };
        let action = if self.r#type == "Allow" { Action::Allow } else { Action::Deny };
        FirewallRule { action, to, ports: ports.unwrap_or_else(PortSet::all) }
    }
}
