//! Kube-OVN's SecurityGroup. Only the commands read it, since the CNI enforces it.

use std::sync::Arc;

use serde::Deserialize;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::Metadata;
use crate::objects::{
    Action, Cidr, Family, Kind, Name, Object, PortSet, Protocol, SecurityGroup, SecurityPeer, SecurityRule,
};

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::SecurityGroup,
    api_version: "kubeovn.io/v1",
    plural: "security-groups",
    installation: Installation::CrdWithOptionalRbac,
    list_limits: &[],
    decoder: Decoder::of::<GroupResource>(),
};

const MAX_PRIORITY: u16 = 16384;

#[derive(Deserialize)]
struct GroupResource {
    metadata: Metadata,
    #[serde(default)]
    spec: GroupSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupSpec {
    ingress_rules: Vec<RuleSpec>,
    egress_rules: Vec<RuleSpec>,
    allow_same_group_traffic: bool,
    tier: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuleSpec {
    ip_version: Name,
    protocol: Name,
    priority: i64,
    policy: Name,
    remote_type: Name,
    remote_address: String,
    remote_security_group: Name,
    local_address: String,
    port_range_min: i64,
    port_range_max: i64,
    source_port_range_min: i64,
    source_port_range_max: i64,
}

impl Resource for GroupResource {
    fn convert(self, _cni: &dyn Cni) -> Converted {
        let GroupSpec { ingress_rules, egress_rules, allow_same_group_traffic, tier } = &self.spec;
        let convert = |field: &str, rules: &[RuleSpec]| -> Result<Vec<_>, String> {
            let rules = rules.iter().enumerate();
            rules
                .map(|(at, rule)| rule.convert(*tier).map_err(|part| format!("{field}[{at}] has no valid {part}")))
                .collect()
        };
        let rules = || match tier {
            0 | 1 => Ok([convert("ingressRules", ingress_rules)?, convert("egressRules", egress_rules)?]),
            _ => Err("its tier is neither 0 nor 1".to_owned()),
        };
        let group =
            SecurityGroup { tier: (*tier == 1).into(), allows_own_members: *allow_same_group_traffic, rules: rules() };
        (self.metadata, Some(Object::SecurityGroup(Arc::new(group))))
    }
}

impl RuleSpec {
    /// An error names the part that is wrong.
    fn convert(&self, tier: i64) -> Result<SecurityRule, &'static str> {
        let family =
            Family::BOTH.into_iter().find(|it| self.ip_version == format!("ipv{}", it.number())).ok_or("ipVersion")?;
        let range = |protocol, first: i64, last: i64| match (u16::try_from(first), u16::try_from(last)) {
            (Ok(first @ 1..), Ok(last)) if first <= last => Ok(PortSet::range(protocol, first..=last)),
            _ => Err("range of ports"),
        };
        let protocol = [Protocol::Tcp, Protocol::Udp].into_iter().find(|it| it.as_str() == self.protocol);
        let address = |text| Cidr::parse_prefix(text).filter(|net| Family::of(net.addr()) == family).ok_or("address");
        let local = (!self.local_address.is_empty()).then(|| address(&self.local_address)).transpose()?;
        Ok(SecurityRule {
            priority: self.priority.try_into().ok().filter(|it| (1..=MAX_PRIORITY).contains(it)).ok_or("priority")?,
            action: match self.policy.as_str() {
                "allow" => Action::Allow,
                "pass" if tier == 0 => Action::Pass,
                "pass" => return Err("policy"),
                _ => Action::Deny,
            },
            family,
            remote: match self.remote_type.as_str() {
                "address" => SecurityPeer::Range(address(&self.remote_address)?),
                "securityGroup" => SecurityPeer::Group(self.remote_security_group.clone()),
                _ => return Err("remoteType"),
            },
            local,
            ports: match protocol {
                Some(protocol) => range(protocol, self.port_range_min, self.port_range_max)?,
                None if self.protocol == "icmp" => PortSet::ping(),
                None => PortSet::all(),
            },
            source_ports: match protocol.zip(local) {
                Some(_) => range(Protocol::Tcp, self.source_port_range_min, self.source_port_range_max)?,
                None => PortSet::all(),
            },
        })
    }
}
