//! ExtendedNetworkPolicy, which has NetworkPolicy's spec and more kinds of peer.

use std::sync::Arc;

use serde::Deserialize;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use super::network_policy::{IpBlock, PeerSpec, ReadPeer, Spec, read_spec};
use crate::cni::Cni;
use crate::fields::{Checked, Conditions, LabelSelector, Metadata, Problems, indexed};
use crate::objects::{
    EndpointKind, Kind, Name, Object, Operator, Peer, Policy, PolicyKind, Requirement, SERVICE_ACCOUNT_LABEL, Scope,
    Selection, Selector, ServiceName, ServicePeer, is_dns_label, is_dns_subdomain,
};

const KIND: &PolicyKind = &PolicyKind { name: "ExtendedNetworkPolicy", scope: Scope::Namespace, rank: 5 };

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::Policy(KIND),
    api_version: "ovn-netpol.io/v1alpha1",
    plural: "extendednetworkpolicies",
    installation: Installation::CrdWithOptionalRbac,
    list_limits: &[],
    decoder: Decoder::of::<ExtendedNetworkPolicy>(),
};

#[derive(Deserialize)]
struct ExtendedNetworkPolicy {
    metadata: Metadata,
    #[serde(default)]
    spec: Checked<Spec<ExtendedPeer>>,
    #[serde(default)]
    status: Conditions,
}

impl Resource for ExtendedNetworkPolicy {
    fn convert(self, cni: &dyn Cni) -> Converted {
        let Self { metadata, spec, status } = self;
        let policy =
            Policy { status: Some(Box::new(status.convert(&metadata))), ..read_spec(KIND, &metadata, &spec, cni) };
        (metadata, Some(Object::Policy(Arc::new(policy))))
    }
}

/// NetworkPolicy's fields are repeated here, since a flattened struct would hide unknown fields.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExtendedPeer {
    pod_selector: Option<LabelSelector>,
    namespace_selector: Option<LabelSelector>,
    ip_block: Option<IpBlock>,
    api_server: Option<NoFields>,
    service: Option<ObjectName>,
    domain_names: Option<Vec<String>>,
    service_account: Option<ObjectName>,
    nodes: Option<LabelSelector>,
}

#[derive(Deserialize)]
struct NoFields {}

#[derive(Deserialize)]
struct ObjectName {
    /// The policy's own, if it is left out.
    namespace: Option<Name>,
    #[serde(default)]
    name: Name,
}

impl ReadPeer for ExtendedPeer {
    fn read(&self, field: &str, home: &Selector, cni: &dyn Cni, problems: &mut Problems) -> Vec<Peer> {
        let Self { pod_selector, namespace_selector, ip_block, .. } = self;
        let is_usual = pod_selector.is_some() || namespace_selector.is_some() || ip_block.is_some();
        let (is_egress, is_destination) = (
            field.starts_with("spec.egress"),
            [self.api_server.is_some(), self.service.is_some(), self.domain_names.is_some()],
        );
        let others = [is_usual, self.service_account.is_some(), self.nodes.is_some()];
        let peers = if [is_destination, others].concat().into_iter().filter(|is_given| *is_given).count() != 1 {
            let kinds = "selectors, an ipBlock, apiServer, service, domainNames, serviceAccount and nodes";
            problems.invalid(field, format!("a peer needs exactly one of {kinds}"))
        } else if !is_egress && is_destination.contains(&true) {
            problems.invalid(field, "apiServer, service and domainNames are only for egress")
        } else if is_usual {
            let (pod_selector, namespace_selector) = (pod_selector.clone(), namespace_selector.clone());
            Some(
                PeerSpec { pod_selector, namespace_selector, ip_block: ip_block.clone() }
                    .read(field, home, cni, problems),
            )
        } else if let Some(names) = &self.domain_names {
            domain_names(&format!("{field}.domainNames"), names, problems)
        } else {
            self.single_peer(field, is_egress, home, problems).map(|peer| vec![peer])
        };
        peers.unwrap_or_default()
    }
}

impl ExtendedPeer {
    fn single_peer(&self, field: &str, is_egress: bool, home: &Selector, problems: &mut Problems) -> Option<Peer> {
        if let Some(nodes) = &self.nodes {
            let kind = if is_egress { EndpointKind::Node } else { EndpointKind::SendingNode };
            let labels = nodes.convert(&format!("{field}.nodes"), problems)?;
            return Some(Peer::Selected(Selection { labels, ..Selection::all(kind) }));
        }
        if let Some(account) = &self.service_account {
            let (namespace, name) =
                account.check(&format!("{field}.serviceAccount"), is_dns_subdomain, home, problems)?;
            let operator = if name == "default" { Operator::Absent } else { Operator::In([name.clone()].into()) };
            let labels = Selector::new([Requirement { key: SERVICE_ACCOUNT_LABEL.into(), operator }]);
            return Some(Peer::Selected(Selection::pods(Selector::namespace(namespace), labels)));
        }
        let service = match &self.service {
            Some(service) => {
                let (namespace, name) = service.check(&format!("{field}.service"), is_dns_label, home, problems)?;
                ServiceName::new(namespace, name)
            }
            None => ServiceName::API_SERVER,
        };
        Some(Peer::Service(Box::new(ServicePeer { service, targets: None })))
    }
}

impl ObjectName {
    /// Its namespace and its name.
    fn check<'a>(
        &'a self,
        field: &str,
        is_name: fn(&str) -> bool,
        home: &'a Selector,
        problems: &mut Problems,
    ) -> Option<(&'a Name, &'a Name)> {
        let (namespace, name) = (self.namespace.as_ref().or(home.only_namespace())?, &self.name);
        if !is_dns_label(namespace) {
            problems.invalid(&format!("{field}.namespace"), format!("{namespace:.80?} is not a valid namespace"))
        } else if !is_name(name) {
            problems.invalid(&format!("{field}.name"), format!("{name:.80?} is not a valid name"))
        } else {
            Some((namespace, name))
        }
    }
}

fn domain_names(field: &str, names: &[String], problems: &mut Problems) -> Option<Vec<Peer>> {
    if names.is_empty() {
        return problems.invalid(field, "at least one item is required");
    }
    let names = indexed(field, names).filter_map(|(field, text)| problems.domain_name(&field, text));
    Some(names.map(|name| Peer::Selected(name.selection())).collect())
}
