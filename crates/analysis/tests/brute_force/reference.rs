//! Random policies, and their verdicts as the APIs define them. This shares no code with the product.

use fastrand::Rng;
use serde_json::{Value, json};

pub const POD_KEYS: [&str; 3] = ["a", "b", "c"];
/// A label's value. No selector names the last.
const VALUES: [Option<&str>; 4] = [None, Some("x"), Some("y"), Some("other")];
/// No rule names the last.
const PORTS: [u16; 3] = [80, 81, 82];

/// For each key, the bits of the `VALUES` that it accepts.
type Selector<const KEYS: usize> = [u8; KEYS];
const ANY: u8 = 0b1111;

#[derive(Clone, Copy)]
pub struct Pod {
    /// The index of its namespace's `team`, or `None` in `shop`, whose team is `x`.
    pub team: Option<usize>,
    pub labels: [usize; 3],
}

#[derive(Clone, Copy)]
pub struct Pods {
    /// `None` is `shop`.
    pub teams: Option<Selector<1>>,
    pub labels: Selector<3>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Port {
    Any,
    Number(u16),
    Named,
}

#[derive(Clone)]
pub struct Rule {
    pub action: &'static str,
    pub peer: Pods,
    pub port: Port,
}

#[derive(Clone)]
pub struct Policy {
    /// `None` for a NetworkPolicy.
    pub tier: Option<&'static str>,
    pub subject: Pods,
    pub is_ingress: bool,
    pub rules: Vec<Rule>,
}

/// An end that is `None` is outside the cluster.
pub struct Connection {
    pub ends: [Option<Pod>; 2],
    pub port: u16,
    pub is_named: bool,
}

impl Pods {
    pub fn random(rng: &mut Rng, is_in_shop: bool) -> Self {
        let mut accepted =
            || [0b0010, 0b0100, 0b0110, 0b1011, 0b1110, 0b0001].get(rng.usize(..11)).copied().unwrap_or(ANY);
        Self { teams: (!is_in_shop).then(|| [accepted()]), labels: [(); 3].map(|()| accepted()) }
    }

    pub fn has(&self, pod: Option<Pod>) -> bool {
        pod.is_some_and(|Pod { team, labels }| {
            self.teams.map_or(team.is_none(), |[teams]| teams >> team.unwrap_or(1) & 1 == 1)
                && self.labels.iter().zip(labels).all(|(accepted, value)| accepted >> value & 1 == 1)
        })
    }

    pub fn json(&self) -> Value {
        let shop = json!({"matchLabels": {"kubernetes.io/metadata.name": "shop"}});
        let namespaces = self.teams.map_or(shop, |teams| selector(&["team"], &teams));
        json!({"namespaceSelector": namespaces, "podSelector": selector(&POD_KEYS, &self.labels)})
    }
}

fn selector(keys: &[&str], accepted: &[u8]) -> Value {
    let expressions = keys.iter().zip(accepted).filter_map(|(key, accepted)| {
        let named = |is_accepted| {
            [1, 2].into_iter().filter(move |at| (accepted >> at & 1 == 1) == is_accepted).map(|at| VALUES[at])
        };
        let (operator, values): (_, Vec<_>) = match *accepted {
            ANY => return None,
            0b1110 => ("Exists", Vec::new()),
            0b0001 => ("DoesNotExist", Vec::new()),
            0b1011 => ("NotIn", named(false).collect()),
            _ => ("In", named(true).collect()),
        };
        Some(json!({"key": key, "operator": operator, "values": values}))
    });
    json!({"matchExpressions": expressions.collect::<Value>()})
}

impl Rule {
    pub fn random(rng: &mut Rng, tier: Option<&str>) -> Self {
        let action = if tier.is_some() { ["Accept", "Deny", "Deny", "Pass"][rng.usize(..4)] } else { "Accept" };
        let (is_in_shop, port) =
            (rng.bool(), [Port::Any, Port::Any, Port::Number(80), Port::Number(81), Port::Named][rng.usize(..5)]);
        Self { action, peer: Pods::random(rng, is_in_shop), port }
    }
}

impl Policy {
    pub fn random(rng: &mut Rng) -> Self {
        let tier = [None, None, None, Some("Admin"), Some("Baseline")][rng.usize(..5)];
        let rules = (0..rng.usize(1..3)).map(|_| Rule::random(rng, tier)).collect();
        let is_in_shop = tier.is_none() || rng.bool();
        Self { tier, subject: Pods::random(rng, is_in_shop), is_ingress: rng.bool(), rules }
    }

    /// `number` is its name and its priority.
    pub fn json(&self, number: usize) -> Value {
        let (direction, peers, listed) =
            if self.is_ingress { ("ingress", "from", "Ingress") } else { ("egress", "to", "Egress") };
        let rules = self.rules.iter().map(|Rule { action, peer, port }| match (self.tier, port) {
            (None, Port::Any) => json!({peers: [peer.json()]}),
            (None, Port::Number(port)) => json!({peers: [peer.json()], "ports": [{"port": port}]}),
            (None, Port::Named) => json!({peers: [peer.json()], "ports": [{"port": "web"}]}),
            (_, port) => {
                let protocols = match port {
                    Port::Any => Value::Null,
                    Port::Number(port) => json!([{"tcp": {"destinationPort": {"number": port}}}]),
                    Port::Named => json!([{"destinationNamedPort": "web"}]),
                };
                json!({"action": action, peers: [{"pods": peer.json()}], "protocols": protocols})
            }
        });
        let (rules, name): (Value, _) = (rules.collect(), format!("p{number}"));
        match self.tier {
            None => json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name},
                "spec": {"podSelector": self.subject.json()["podSelector"], "policyTypes": [listed], direction: rules}}),
            Some(tier) => {
                json!({"apiVersion": "policy.networking.k8s.io/v1alpha2", "kind": "ClusterNetworkPolicy", "metadata": {"name": name},
                "spec": {"tier": tier, "priority": number, "subject": {"pods": self.subject.json()}, direction: rules}})
            }
        }
    }
}

pub fn allows(policies: &[Policy], Connection { ends, port, is_named }: &Connection, protocol_is_tcp: bool) -> bool {
    [false, true].into_iter().all(|is_ingress| {
        let (subject, peer) = (ends[usize::from(is_ingress)], ends[usize::from(!is_ingress)]);
        let of_tier = |tier| {
            policies.iter().filter(move |it| it.tier == tier && it.is_ingress == is_ingress && it.subject.has(subject))
        };
        let first_action = |tier| {
            let has_port = |rule: &Rule| match rule.port {
                Port::Any => true,
                Port::Number(number) => protocol_is_tcp && number == *port,
                // Only a NetworkPolicy gives a protocol beside the name.
                Port::Named => *is_named && (protocol_is_tcp || Option::is_some(&tier)),
            };
            of_tier(tier)
                .flat_map(|it| &it.rules)
                .find(|rule| rule.peer.has(peer) && has_port(rule))
                .map(|rule| rule.action)
        };
        match first_action(Some("Admin")) {
            Some(action @ ("Accept" | "Deny")) => action == "Accept",
            _ if of_tier(None).next().is_some() => first_action(None).is_some(),
            _ => first_action(Some("Baseline")) != Some("Deny"),
        }
    })
}

/// Every connection that these selections and the policies can tell from another, each with whether it is TCP.
pub fn every_connection<'a>(policies: impl Iterator<Item = &'a Policy>, others: &[Pods]) -> Vec<(Connection, bool)> {
    let teams = [None, Some(0), Some(1), Some(2), Some(3)];
    let pods =
        teams.into_iter().flat_map(|team| (0..64).map(move |n| Some(Pod { team, labels: [n % 4, n / 4 % 4, n / 16] })));
    // One of the pods that every selector treats alike is enough.
    let of_policies = policies.flat_map(|it| it.rules.iter().map(|rule| rule.peer).chain([it.subject]));
    let selections: Vec<_> = of_policies.chain(others.iter().copied()).collect();
    let mut ends: Vec<_> = pods.map(|pod| (selections.iter().map(|it| it.has(pod)).collect::<Vec<_>>(), pod)).collect();
    ends.sort_by(|a, b| a.0.cmp(&b.0));
    ends.dedup_by(|a, b| a.0 == b.0);
    let ends: Vec<_> = ends.into_iter().map(|(_, pod)| pod).chain([None]).collect();
    let mut connections = Vec::new();
    for ends in ends.iter().flat_map(|from| ends.iter().map(|to| [*from, *to])).filter(|[a, b]| a.or(*b).is_some()) {
        for (port, is_tcp) in PORTS.map(|port| (port, true)).into_iter().chain([(82, false)]) {
            connections
                .extend([false, ends[1].is_some()].map(|is_named| (Connection { ends, port, is_named }, is_tcp)));
        }
    }
    connections
}

/// Whether some connection opens, and whether some closes.
pub fn changes(versions: &[Vec<Policy>; 2]) -> [bool; 2] {
    let mut found = [false; 2];
    for (connection, is_tcp) in every_connection(versions.iter().flatten(), &[]) {
        let [old, new] = versions.each_ref().map(|it| allows(it, &connection, is_tcp));
        found = [found[0] || (new && !old), found[1] || (old && !new)];
    }
    found
}
