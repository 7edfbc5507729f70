//! NetworkPolicy, with the API server's defaults and checks.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::{Cni, PolicyOptions};
use crate::fields::{Checked, LabelSelector, Metadata, Ports, Problems, indexed};
use crate::objects::{
    Action, Block, Kind, Mode, Name, Networks, Object, Peer, Policy, PolicyKind, PortRef, PortSet, Rule, Scope,
    Selection, Selector, Semantics, Tier, is_port_name,
};

const KIND: &PolicyKind = &PolicyKind { name: "NetworkPolicy", scope: Scope::Namespace, rank: 0 };

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::Policy(KIND),
    api_version: "networking.k8s.io/v1",
    plural: "networkpolicies",
    installation: Installation::BuiltIn,
    list_limits: &[],
    decoder: Decoder::of::<NetworkPolicy>(),
};

#[derive(Deserialize)]
struct NetworkPolicy {
    metadata: Metadata,
    #[serde(default)]
    spec: Checked<Spec<PeerSpec>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec<P: ReadPeer> {
    pod_selector: LabelSelector,
    policy_types: Vec<Name>,
    ingress: Vec<IngressRule<P>>,
    egress: Vec<EgressRule<P>>,
}

/// A peer as one kind of policy writes it.
pub trait ReadPeer: Default {
    /// `home` selects the policy's namespace. What is not valid gives no peer.
    fn read(&self, field: &str, home: &Selector, cni: &dyn Cni, problems: &mut Problems) -> Vec<Peer>;
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IngressRule<P: ReadPeer> {
    from: Vec<P>,
    ports: Vec<PortSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EgressRule<P: ReadPeer> {
    to: Vec<P>,
    ports: Vec<PortSpec>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PeerSpec {
    pub pod_selector: Option<LabelSelector>,
    pub namespace_selector: Option<LabelSelector>,
    pub ip_block: Option<IpBlock>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct IpBlock {
    cidr: Name,
    except: Vec<Name>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PortSpec {
    protocol: Option<Name>,
    port: Option<Value>,
    end_port: Option<i64>,
}

impl Resource for NetworkPolicy {
    fn convert(self, cni: &dyn Cni) -> Converted {
        let policy = read_spec(KIND, &self.metadata, &self.spec, cni);
        (self.metadata, Some(Object::Policy(Arc::new(policy))))
    }
}

/// The enforced policy that an object of this kind with this spec stands for.
pub fn read_spec(
    kind: &'static PolicyKind,
    metadata: &Metadata,
    checked: &Checked<Spec<impl ReadPeer>>,
    cni: &dyn Cni,
) -> Policy {
    let (spec, mut problems) = (&checked.known, Problems::default());
    let home = Selector::namespace(&metadata.namespace);
    let unknown_outside_rules = checked.unknown_outside_rules();
    problems.add_unknown_fields(&unknown_outside_rules, "the policy allows nothing");
    let mut convert = |field: String, peers_key, peers, ports| {
        let rule = rule(&field, peers_key, peers, ports, &home, cni, &mut problems);
        let unknown = checked.unknown_in(&field);
        problems.add_unknown_fields(unknown, "the rule allows nothing");
        if unknown.is_empty() && unknown_outside_rules.is_empty() {
            rule
        } else {
            Rule { peers: Box::default(), ..rule }
        }
    };
    let ingress =
        indexed("spec.ingress", &spec.ingress).map(|(field, r)| convert(field, "from", &r.from, &r.ports)).collect();
    let egress = indexed("spec.egress", &spec.egress).map(|(field, r)| convert(field, "to", &r.to, &r.ports)).collect();
    for (field, name) in indexed("spec.policyTypes", &spec.policy_types)
        .filter(|(_, name)| !["Ingress", "Egress"].contains(&name.as_str()))
    {
        problems.invalid::<()>(&field, format!("{name:?} is neither Ingress nor Egress"));
    }
    let governs = |name, by_default| {
        if spec.policy_types.is_empty() { by_default } else { spec.policy_types.iter().any(|listed| listed == name) }
    };
    let mut rules =
        [governs("Ingress", true).then_some(ingress), governs("Egress", !spec.egress.is_empty()).then_some(egress)];
    let pods = spec.pod_selector.convert("spec.podSelector", &mut problems);
    let PolicyOptions { networks, allows_nothing, is_lax, log, problems: of_annotations } =
        cni.policy_options(&metadata.annotations, &kind.scope);
    problems.extend(of_annotations);
    // Not knowing which pods or networks are meant, isolate them all and allow nothing.
    if pods.is_none() || allows_nothing {
        rules.iter_mut().flatten().for_each(|rules| *rules = Box::default());
    }
    let policy = Policy {
        source: metadata.source(kind),
        mode: Mode::Enforced,
        uid: metadata.uid(),
        tier: Tier::Namespace,
        subject: Selection::pods(home, pods.unwrap_or_default()),
        rules,
        problems: problems.into_first_few(),
        created: metadata.created(),
        log,
        semantics: Semantics::AllowList { is_lax },
        generation: metadata.generation,
        status: None,
    };
    if networks == Networks::default() { policy } else { policy.map_selections(|it| it.on(&networks)) }
}

pub fn rule(
    field: &str,
    peers_key: &str,
    peers: &[impl ReadPeer],
    ports: &[PortSpec],
    home: &Selector,
    cni: &dyn Cni,
    problems: &mut Problems,
) -> Rule {
    let mut peers: Box<[_]> = match peers {
        [] => [Peer::Any].into(),
        peers => indexed(&format!("{field}.{peers_key}"), peers)
            .flat_map(|(field, peer)| peer.read(&field, home, cni, problems))
            .collect(),
    };
    let (ports, named_ports) = match ports {
        [] => (PortSet::all(), Box::default()),
        ports => Ports::split(
            indexed(&format!("{field}.ports"), ports).filter_map(|(field, port)| port.convert(&field, problems)),
        ),
    };
    if !named_ports.is_empty() && peers.iter().any(|peer| peer.service().is_some()) {
        problems
            .invalid::<()>(&format!("{field}.ports"), "a rule for a Service or the API server takes only port numbers");
        peers = Box::default();
    }
    Rule { action: Action::Allow, name: None, peers, ports, named_ports }
}

impl ReadPeer for PeerSpec {
    fn read(&self, field: &str, home: &Selector, cni: &dyn Cni, problems: &mut Problems) -> Vec<Peer> {
        Vec::from_iter(self.convert(field, home, cni, problems))
    }
}

impl PeerSpec {
    fn convert(&self, field: &str, home: &Selector, cni: &dyn Cni, problems: &mut Problems) -> Option<Peer> {
        match (&self.ip_block, self.pod_selector.is_some() || self.namespace_selector.is_some()) {
            (Some(block), false) => block.convert(&format!("{field}.ipBlock"), problems).map(Peer::Block),
            (Some(_), true) => problems.invalid(field, "an ipBlock cannot share a peer with a selector"),
            (None, false) => problems.invalid(field, "a peer needs a podSelector, a namespaceSelector or an ipBlock"),
            (None, true) => {
                let mut convert = |selector: &Option<LabelSelector>, key, absent: Selector| {
                    selector
                        .as_ref()
                        .map_or(Some(absent), |selector| selector.convert(&format!("{field}.{key}"), problems))
                };
                let namespaces = convert(&self.namespace_selector, "namespaceSelector", home.clone());
                let pods = convert(&self.pod_selector, "podSelector", Selector::default());
                let kind = match self.pod_selector {
                    Some(_) => cni.profile().peers_with_pod_selector,
                    None => cni.profile().peers_without_pod_selector,
                };
                Some(Peer::Selected(Selection { kind, ..Selection::pods(namespaces?, pods?) }))
            }
        }
    }
}

impl IpBlock {
    fn convert(&self, field: &str, problems: &mut Problems) -> Option<Block> {
        let cidr = problems.cidr(&format!("{field}.cidr"), &self.cidr)?;
        let field = format!("{field}.except");
        let except = indexed(&field, &self.except).map(|(field, text)| match problems.cidr(&field, text)? {
            hole if cidr.may_except(hole) => Some(hole.net),
            hole => problems.invalid(&field, format!("{} is not strictly inside {}", hole.net, cidr.net)),
        });
        Some(Block::new(cidr.net, except.collect::<Option<_>>()?))
    }
}

impl PortSpec {
    fn convert(&self, field: &str, problems: &mut Problems) -> Option<Ports> {
        let [protocol_field, port_field, end_field] =
            ["protocol", "port", "endPort"].map(|key| format!("{field}.{key}"));
        let protocol = problems.protocol(&protocol_field, self.protocol.as_deref())?;
        if let Some(number) = self.port.as_ref().and_then(Value::as_i64) {
            let first = problems.port(&port_field, number)?;
            return match problems.port(&end_field, self.end_port.unwrap_or(number))? {
                last if last < first => problems.invalid(&end_field, format!("{last} is below the port, {first}")),
                last => Some(Ports::Numbered(PortSet::range(protocol, first..=last))),
            };
        }
        match &self.port {
            _ if self.end_port.is_some() => problems.invalid(&end_field, "an endPort needs a numeric port"),
            None => Some(Ports::Numbered(PortSet::range(protocol, PortSet::EVERY_PORT))),
            Some(Value::String(name)) if is_port_name(name) => {
                Some(Ports::Named(PortRef { name: name.into(), protocol: Some(protocol) }))
            }
            Some(other) => problems.invalid(
                &port_field,
                format!("{other} is neither a port number, which takes no quotes, nor a valid port name"),
            ),
        }
    }
}
