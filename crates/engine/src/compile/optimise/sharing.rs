//! Splits a NetworkPolicy's rules into parts that other policies may have too.
//!
//! These rules only allow, so splitting one by its peers changes no verdict. Each part
//! that looks outside its namespace becomes a [`SharedRule`]: one ACL, on one port
//! group that holds the pods of every policy with that part. A policy's few blocks
//! on the same ports are merged into one.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use internment::ArcIntern;
use ipnet::IpNet;
use model::objects::{
    Action, Block, Direction, LogLevels, Name, Network, Networks, Peer, Policy, PortRef, PortSet, Protocol, Rule,
    Selection,
};

use super::Passing;
use crate::compile::Isolation;
use crate::compile::key::RowKey;
use crate::compile::name_text::{gist_of_selection, hashed_name};

/// Each part repeats its rule's ports. A rule is left whole if its parts times its ports exceed this.
const MAX_REPEATED_PORTS: usize = 64;
/// A longer list of CIDRs is not merged with another, since it is worth more as the same rule in many namespaces.
const MAX_MERGED_CIDRS: u32 = 8;
/// How much of its meaning a shared rule spells out, in bytes.
const MEANING_LIMIT: usize = 1000;

/// What several policies may have in common. Two are equal if their direction, peer and ports are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SharedRule(ArcIntern<SharedRuleData>);

#[derive(Debug)]
struct SharedRuleData {
    /// It ends in a hash of all that the rule does, so it alone tells two rules apart.
    name: Name,
    meaning: String,
    direction: Direction,
    /// Those of the pods that it governs.
    networks: Networks,
    effect: SharedEffect,
    /// For a part of a rule, whether it is written as a `pass`. For the others, whether they allow what is passed.
    passes: bool,
}

/// What a shared rule allows.
#[derive(Debug)]
pub enum SharedEffect {
    /// Essential traffic and, for ingress, the pod's own node. It drops all that no other rule allows.
    DefaultDeny(Isolation),
    /// The same without the drop, for the namespaces that log.
    Exemptions(Isolation),
    /// One part of a policy's rule.
    Allows(Rule),
}

impl SharedRule {
    /// The default deny of the namespaces that do not log.
    pub fn default_deny(isolation: Isolation, space: &Network, passes: bool) -> Self {
        let (words, effect) = (isolation.words(), SharedEffect::DefaultDeny(isolation));
        Self::isolating(isolation, space, "only the", words, RowKey::new("shared-deny"), effect, passes)
    }

    /// What the other namespaces need beside their own drop.
    pub fn exemptions(isolation: Isolation, space: &Network, passes: bool) -> Self {
        let (key, effect) = (RowKey::new("shared-exemptions"), SharedEffect::Exemptions(isolation));
        Self::isolating(isolation, space, "the", &["exempt"], key, effect, passes)
    }

    fn isolating(
        Isolation { direction, is_lax }: Isolation,
        space: &Network,
        article: &str,
        words: &[&str],
        key: RowKey,
        effect: SharedEffect,
        passes: bool,
    ) -> Self {
        let networks = Networks::Within(space.clone());
        let more = if is_lax { ", DHCP, and what is not TCP, UDP or SCTP" } else { "" };
        let meaning = format!("{article} {direction} that an isolated pod needs in order to work{networks}{more}");
        let key = key.number(is_lax.into()).networks(&networks);
        Self::new(direction, &networks, words, key, meaning, effect, passes)
    }

    /// These peers, on the ports of the `whole` rule.
    fn allowing(direction: Direction, networks: &Networks, whole: &Rule, peers: Box<[Peer]>, passes: bool) -> Self {
        let rule = Rule {
            action: Action::Allow,
            name: None,
            peers,
            ports: whole.ports.clone(),
            named_ports: whole.named_ports.clone(),
        };
        let key = RowKey::new("shared-allow").ports(&whole.ports).named_ports(&whole.named_ports);
        let (words, key, described) = match rule.selections().next() {
            Some(selection) => {
                (gist_of_selection(selection).into(), key.number(0).selection(selection), selection.to_string())
            }
            None => {
                let nets = IpNet::aggregate(&rule.blocks().flat_map(Block::nets).collect());
                let described = nets.iter().map(IpNet::to_string).collect::<Vec<_>>().join(", ");
                let key = key.number(1).nets(&nets).networks(networks);
                (vec!["cidrs".to_owned()], key, format!("{described}{networks}"))
            }
        };
        let named_ports = whole.named_ports.iter().map(ToString::to_string);
        let ports = match whole.ports.is_all() {
            true => "any port".to_owned(),
            false => whole.ports.parts().into_iter().chain(named_ports).collect::<Vec<_>>().join(", "),
        };
        let preposition = if direction == Direction::Ingress { "from" } else { "to" };
        let meaning = format!("{direction} on {ports} {preposition} {described}");
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        Self::new(direction, networks, &words, key, meaning, SharedEffect::Allows(rule), passes)
    }

    fn new(
        direction: Direction,
        networks: &Networks,
        words: &[&str],
        key: RowKey,
        mut meaning: String,
        effect: SharedEffect,
        passes: bool,
    ) -> Self {
        let words = [&["shared", direction.as_str()], words].concat();
        // With other names, a namespace takes up the `pass` and its allow in one commit.
        let key = if passes { key.text("pass") } else { key };
        let name = hashed_name(&words, key.number(direction as usize)).into();
        meaning.truncate(meaning.floor_char_boundary(MEANING_LIMIT));
        meaning.shrink_to_fit();
        Self(ArcIntern::new(SharedRuleData { name, meaning, direction, networks: networks.clone(), effect, passes }))
    }

    pub fn name(&self) -> &Name {
        &self.0.name
    }

    /// What it allows, in words.
    pub fn meaning(&self) -> &str {
        &self.0.meaning
    }

    pub fn direction(&self) -> Direction {
        self.0.direction
    }

    pub fn networks(&self) -> &Networks {
        &self.0.networks
    }

    /// Whether it lets in each pod's own node, or does the like for egress, and so has a group for each node.
    pub fn is_by_node(&self) -> bool {
        !matches!(self.0.effect, SharedEffect::Allows(_))
    }

    pub fn passes(&self) -> bool {
        self.0.passes
    }

    pub fn effect(&self) -> &SharedEffect {
        &self.0.effect
    }
}

/// The peers that one part takes from its rule.
enum PartPeers {
    Selected(Selection),
    /// Every `ipBlock`.
    Blocks,
}

/// A piece of one of a policy's rules.
pub struct Part {
    /// The rule's index in its direction.
    pub index: usize,
    peers: PartPeers,
    pub shared: SharedRule,
}

impl Part {
    pub fn is_of_blocks(&self) -> bool {
        matches!(self.peers, PartPeers::Blocks)
    }
}

/// The parts of a policy that can be shared. A rule that logs has some only if they pass, since it must log under its own name.
pub fn split(policy: &Policy, log: LogLevels, passing: &Passing) -> Vec<Part> {
    let (is_logged, mut parts) = (log.of(Action::Allow).is_some(), Vec::new());
    for direction in Direction::BOTH {
        let passes = |index| passing.includes_shared(policy, direction, index);
        let shared = |index, peers| {
            let rule = &policy.rules(direction)[index];
            SharedRule::allowing(direction, &policy.subject.networks, rule, peers, passes(index))
        };
        let mut with_blocks = BTreeMap::<_, Vec<_>>::new();
        for (index, rule) in policy.rules(direction).iter().enumerate().filter(|(at, _)| !is_logged || passes(*at)) {
            for peers in shareable_peers(policy, direction, rule) {
                let PartPeers::Selected(selection) = &peers else {
                    with_blocks.entry(merging_key(index, rule)).or_default().push((index, rule));
                    continue;
                };
                parts.push(Part { index, shared: shared(index, [Peer::Selected(selection.clone())].into()), peers });
            }
        }
        for rules in with_blocks.into_values() {
            let blocks = rules.iter().flat_map(|(_, rule)| rule.blocks()).cloned().map(Peer::Block);
            let shared = shared(rules[0].0, blocks.collect());
            let part = |(index, _)| Part { index, peers: PartPeers::Blocks, shared: shared.clone() };
            parts.extend(rules.into_iter().map(part));
        }
    }
    parts
}

/// The blocks of a policy's rules with the same key are one shared rule.
fn merging_key(index: usize, rule: &Rule) -> (&PortSet, &[PortRef], Option<usize>) {
    let is_long = rule.blocks().map(|block| block.size).fold(0, u32::saturating_add) > MAX_MERGED_CIDRS;
    (&rule.ports, &rule.named_ports, is_long.then_some(index))
}

/// How many parts `split` makes of a rule that does not log.
pub fn count_parts(policy: &Policy, direction: Direction, rule: &Rule) -> usize {
    shareable_peers(policy, direction, rule).len()
}

/// At most how many shared rules the parts of a policy that does not log come to.
pub fn count_shared_rules(policy: &Policy) -> usize {
    let (mut selected, mut merged) = (0, BTreeSet::new());
    for direction in Direction::BOTH {
        for (index, rule) in policy.rules(direction).iter().enumerate() {
            for peers in shareable_peers(policy, direction, rule) {
                match peers {
                    PartPeers::Selected(_) => selected += 1,
                    PartPeers::Blocks => merged.extend([(direction, merging_key(index, rule))]),
                }
            }
        }
    }
    selected + merged.len()
}

/// The policy without these parts. Its rules keep their indices.
pub fn remainder<'a>(policy: &'a Policy, parts: &[&Part]) -> Cow<'a, Policy> {
    let mut policy = Cow::Borrowed(policy);
    for Part { index, peers, shared } in parts {
        let Some(rules) = &mut policy.to_mut().rules[shared.direction() as usize] else { continue };
        let mut kept = std::mem::take(&mut rules[*index].peers).into_vec();
        kept.retain(|peer| match (peers, peer) {
            (PartPeers::Selected(taken), Peer::Selected(selection)) => selection != taken,
            (PartPeers::Blocks, Peer::Block(_)) => false,
            _ => true,
        });
        rules[*index].peers = kept.into();
    }
    policy
}

fn shareable_peers(policy: &Policy, direction: Direction, rule: &Rule) -> Vec<PartPeers> {
    let ranges: usize = Protocol::ALL.into_iter().map(|protocol| rule.ports.ranges(protocol).count()).sum();
    let ports = if rule.ports.is_all() { 1 } else { ranges + rule.named_ports.len() };
    // A cluster policy's rules have priorities of their own.
    let is_ordered = !policy.is_allow_list();
    // In ingress, a named port takes its number from the policy's own pods.
    let names_own_pods = direction == Direction::Ingress && !rule.named_ports.is_empty();
    if is_ordered || names_own_pods || ports == 0 || rule.peers.contains(&Peer::Any) {
        return Vec::new();
    }
    let looks_outside = |selection: &&Selection| selection.looks_outside(&policy.source.namespace);
    let selected = rule.selections().filter(looks_outside).cloned().map(PartPeers::Selected);
    let blocks = rule.blocks().any(|block| block.size > 0).then_some(PartPeers::Blocks);
    let peers: Vec<_> = selected.chain(blocks).collect();
    let needs_no_splitting = rule.peers.len() == 1 || rule.selections().next().is_none();
    if needs_no_splitting || peers.len() * ports <= MAX_REPEATED_PORTS { peers } else { Vec::new() }
}

impl PartialEq for SharedRuleData {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for SharedRuleData {}

impl PartialOrd for SharedRuleData {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for SharedRuleData {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name.cmp(&other.name)
    }
}

impl Hash for SharedRuleData {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
