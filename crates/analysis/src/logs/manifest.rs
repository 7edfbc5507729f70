//! One suggested NetworkPolicy, as YAML with comments or as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use ipnet::IpNet;
use model::objects::{
    Direction, DomainName, L4Port, NAMESPACE_LABEL, Name, Operator, PortSet, Protocol, Selector, ServiceName,
};
use serde_json::{Value, json};

use super::directory::WorkloadPath;
use crate::connections::DNS_NAMESPACES;

/// With more than this in one direction, a policy is neither readable nor sure to fit its namespace's budget.
const MAX_OUTSIDE_ADDRESSES: usize = 200;
const MAX_PORTS_OF_A_PEER: usize = 200;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum DraftPeer {
    /// By their namespace and their labels.
    Pods(Name, Selector),
    Node(IpNet),
    Outside(IpNet),
    /// Only an ExtendedNetworkPolicy or a staged policy can have these two.
    Service(ServiceName),
    Domain(DomainName),
}

pub struct Draft {
    pub subject: WorkloadPath,
    name: String,
    labels: Selector,
    /// The ports of each peer. DNS is kept apart from the rest.
    allowed: BTreeMap<(Direction, RuleTopic, DraftPeer), BTreeSet<L4Port>>,
    /// The directions in which nothing else isolates its pods.
    isolates: BTreeSet<Direction>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RuleTopic {
    Dns,
    /// Such a rule has no ports, so that it follows those of the Services.
    Services,
    Other,
}

struct DraftRule<'a> {
    topic: RuleTopic,
    peers: Vec<DraftPeer>,
    ports: &'a BTreeSet<L4Port>,
}

impl Draft {
    pub fn new(subject: WorkloadPath, labels: Selector) -> Self {
        Self { subject, name: String::new(), labels, allowed: BTreeMap::new(), isolates: BTreeSet::new() }
    }

    pub fn allow(&mut self, direction: Direction, peer: DraftPeer, port: L4Port, isolates: bool) {
        // OpenShift's DNS pods listen on another port.
        let is_dns_namespace =
            matches!(&peer, DraftPeer::Pods(namespace, _) if DNS_NAMESPACES.contains(&namespace.as_str()));
        let is_dns = direction == Direction::Egress && (port.port == 53 || (port.port == 5353 && is_dns_namespace));
        let topic = match peer {
            DraftPeer::Service(_) => RuleTopic::Services,
            _ if is_dns => RuleTopic::Dns,
            _ => RuleTopic::Other,
        };
        self.allowed
            .entry((direction, topic, peer))
            .or_default()
            .extend((topic != RuleTopic::Services).then_some(port));
        self.isolates.extend(isolates.then_some(direction));
    }

    /// Removes what is too much to list, as with a public server or a port scan. Returns a remark on each.
    pub fn drop_crowds(&mut self) -> Vec<String> {
        let (subject, mut remarks) = (&self.subject, Vec::new());
        for direction in Direction::BOTH {
            let is_outside = |key: &(_, _, _)| key.0 == direction && matches!(key.2, DraftPeer::Outside(_));
            let count = self.allowed.keys().filter(|key| is_outside(key)).count();
            if count > MAX_OUTSIDE_ADDRESSES {
                self.allowed.retain(|key, _| !is_outside(key));
                remarks.push(format!(
                    "the {direction} of {subject} with {count} outside addresses: write a wider ipBlock for them"
                ));
            }
        }
        for ((direction, ..), ports) in self.allowed.extract_if(.., |_, ports| ports.len() > MAX_PORTS_OF_A_PEER) {
            remarks.push(format!(
                "the {direction} of {subject} with one peer on {} ports: that looks like a scan",
                ports.len()
            ));
        }
        remarks
    }

    pub fn is_empty(&self) -> bool {
        self.allowed.is_empty()
    }

    /// `taken` has the namespace and the name of each other policy.
    pub fn choose_name(&mut self, taken: &mut BTreeSet<(Name, Name)>) {
        let short = self.subject.name.rsplit('/').next().unwrap_or_default();
        let stem = format!("allow-{short:.200}");
        let stem = stem.trim_end_matches(['-', '.']);
        let mut names = (1..).map(|number| if number == 1 { stem.to_owned() } else { format!("{stem}-{number}") });
        self.name = names.find(|name| taken.insert((self.subject.namespace.clone(), name.into()))).unwrap_or_default();
    }

    fn directions(&self) -> impl Iterator<Item = Direction> {
        Direction::BOTH.into_iter().filter(|direction| self.allowed.keys().any(|key| key.0 == *direction))
    }

    /// Peers with the same ports share a rule.
    fn rules(&self, direction: Direction) -> Vec<DraftRule<'_>> {
        let mut peers_by_ports = BTreeMap::<_, Vec<_>>::new();
        for ((_, topic, peer), ports) in self.allowed.iter().filter(|(key, _)| key.0 == direction) {
            peers_by_ports.entry((*topic, ports)).or_default().push(peer.clone());
        }
        peers_by_ports
            .into_iter()
            .map(|((topic, ports), peers)| DraftRule { topic, peers: merge_blocks(peers), ports })
            .collect()
    }

    fn peer(&self, peer: &DraftPeer) -> Value {
        match peer {
            DraftPeer::Pods(namespace, labels) if *namespace == self.subject.namespace => {
                json!({"podSelector": selector(labels)})
            }
            DraftPeer::Pods(namespace, labels) => {
                json!({"namespaceSelector": {"matchLabels": {NAMESPACE_LABEL: namespace}}, "podSelector": selector(labels)})
            }
            DraftPeer::Node(net) | DraftPeer::Outside(net) => json!({"ipBlock": {"cidr": net}}),
            DraftPeer::Service(service) if *service == ServiceName::API_SERVER => json!({"apiServer": {}}),
            DraftPeer::Service(service) => {
                json!({"service": {"namespace": service.namespace(), "name": service.name()}})
            }
            DraftPeer::Domain(name) => json!({"domainNames": [name.as_str()]}),
        }
    }

    pub fn to_json(&self, api_version: &str, kind: &str) -> Value {
        let mut spec = json!({"podSelector": selector(&self.labels), "policyTypes": self.policy_types()});
        for direction in self.directions() {
            let rule = |rule: DraftRule| {
                let peers: Value = rule.peers.iter().map(|peer| self.peer(peer)).collect();
                let mut json = json!({peers_key(direction): peers});
                if !rule.ports.is_empty() {
                    json["ports"] = ports(rule.ports);
                }
                json
            };
            spec[direction.as_str()] = self.rules(direction).into_iter().map(rule).collect();
        }
        let metadata = json!({"namespace": self.subject.namespace, "name": self.name});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    }

    fn policy_types(&self) -> Value {
        self.directions().map(|direction| format!("{direction:?}")).collect()
    }

    pub fn write_yaml(&self, api_version: &str, kind: &str, out: &mut dyn Write) -> fmt::Result {
        writeln!(out, "# For {}.", self.subject.to_string().escape_debug())?;
        for direction in self.directions().filter(|direction| self.isolates.contains(direction)) {
            writeln!(
                out,
                "# Nothing isolates its {direction} yet. This policy does, so enforce any staged rules for it too."
            )?;
        }
        writeln!(out, "apiVersion: {api_version}\nkind: {kind}")?;
        writeln!(out, "metadata:\n  namespace: {}\n  name: {}", scalar(&self.subject.namespace), scalar(&self.name))?;
        writeln!(
            out,
            "spec:\n  podSelector: {}\n  policyTypes: {}",
            flow(&selector(&self.labels)),
            flow(&self.policy_types())
        )?;
        for direction in self.directions() {
            writeln!(out, "  {direction}:")?;
            self.rules(direction).iter().try_for_each(|rule| self.write_rule(direction, rule, out))?;
        }
        Ok(())
    }

    fn write_rule(&self, direction: Direction, rule: &DraftRule, out: &mut dyn Write) -> fmt::Result {
        if rule.topic == RuleTopic::Dns {
            let has_tcp = rule.ports.iter().any(|port| port.protocol == Protocol::Tcp);
            writeln!(
                out,
                "    # DNS{}",
                if has_tcp { "" } else { ". Long answers need TCP too, which was not logged." }
            )?;
        }
        writeln!(out, "    - {}:", peers_key(direction))?;
        for peer in &rule.peers {
            let comment = match peer {
                DraftPeer::Pods(..) | DraftPeer::Service(_) | DraftPeer::Domain(_) => "",
                DraftPeer::Node(_) => "  # A node. The pods on its host network have this address too.",
                DraftPeer::Outside(_) => "  # Outside the cluster. Check whose it is, and whether it can change.",
            };
            let fields = self.peer(peer);
            let fields: Vec<_> = fields
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, value)| format!("{key}: {}", flow(value)))
                .collect();
            writeln!(out, "        - {}{comment}", fields.join("\n          "))?;
        }
        if rule.ports.is_empty() { Ok(()) } else { writeln!(out, "      ports: {}", flow(&ports(rule.ports))) }
    }
}

fn peers_key(direction: Direction) -> &'static str {
    if direction == Direction::Ingress { "from" } else { "to" }
}

/// Neighbouring addresses become one block, which holds no other address.
fn merge_blocks(peers: Vec<DraftPeer>) -> Vec<DraftPeer> {
    let (mut merged, mut nodes, mut outside) = (Vec::new(), Vec::new(), Vec::new());
    for peer in peers {
        match peer {
            DraftPeer::Pods(..) | DraftPeer::Service(_) | DraftPeer::Domain(_) => merged.push(peer),
            DraftPeer::Node(net) => nodes.push(net),
            DraftPeer::Outside(net) => outside.push(net),
        }
    }
    merged.extend(IpNet::aggregate(&nodes).into_iter().map(DraftPeer::Node));
    merged.extend(IpNet::aggregate(&outside).into_iter().map(DraftPeer::Outside));
    merged
}

fn selector(selector: &Selector) -> Value {
    let (mut fields, mut expressions) = (json!({}), Vec::new());
    for requirement in selector.requirements() {
        match &requirement.operator {
            Operator::In(values) => fields["matchLabels"][requirement.key.as_str()] = json!(values.first()),
            _ => expressions.push(json!({"key": requirement.key, "operator": "DoesNotExist"})),
        }
    }
    if !expressions.is_empty() {
        fields["matchExpressions"] = expressions.into();
    }
    fields
}

/// Three or more neighbouring ports become a range.
fn ports(ports: &BTreeSet<L4Port>) -> Value {
    let set: PortSet = ports.iter().copied().map(PortSet::from).collect();
    let ranges =
        Protocol::ALL.into_iter().flat_map(|protocol| set.ranges(protocol).map(move |range| (protocol, range)));
    let items = ranges.flat_map(|(protocol, range)| {
        let protocol = protocol.as_str().to_uppercase();
        if range.len() > 2 {
            return vec![json!({"protocol": protocol, "port": range.start(), "endPort": range.end()})];
        }
        range.map(|port| json!({"protocol": protocol, "port": port})).collect()
    });
    items.collect()
}

/// A value on one line of YAML.
fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().collect();
            // These read better after what they add to.
            fields.sort_by_key(|(key, _)| matches!(key.as_str(), "endPort" | "matchExpressions"));
            let fields: Vec<_> =
                fields.into_iter().map(|(key, value)| format!("{}: {}", scalar(key), flow(value))).collect();
            format!("{{{}}}", fields.join(", "))
        }
        other => other.to_string(),
    }
}

/// With quotes wherever YAML could take the text for something else.
fn scalar(text: &str) -> String {
    let is_keyword = ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"]
        .contains(&text.to_lowercase().as_str());
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    if is_word && !is_keyword { text.to_owned() } else { Value::from(text).to_string() }
}
