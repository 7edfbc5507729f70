//! Splits a policy's rules into parts that other policies may have too.
//!
//! Splitting a rule by its peers changes no verdict. Each part that looks outside its
//! namespace becomes a [`SharedRule`]: one ACL, on one port group that holds the pods
//! of every policy with that part. A policy's few blocks on the same ports are merged into one.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use internment::ArcIntern;
use ipnet::IpNet;
use model::objects::{
    Action, Block, Direction, EndpointKind, Name, Network, Networks, Peer, Policy, PolicyKind, Protocol, Rule,
    Selection, Tier,
};

use super::merging::MergedBlocks;
use crate::compile::key::RowKey;
use crate::compile::name_text::{gist_of_selection, hashed_name};
use crate::compile::{Isolation, ovn_tier};

/// Each part repeats its rule's ports. A rule is left whole if its parts times its ports exceed this.
const MAX_REPEATED_PORTS: usize = 64;
/// A longer list of CIDRs is not merged with another, since it is worth more as the same rule in many namespaces.
const MAX_MERGED_CIDRS: usize = 8;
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
}

/// What a shared rule does.
#[derive(Debug)]
pub enum SharedEffect {
    /// It allows essential traffic and, for ingress, the pod's own node. It drops all that no other rule allows.
    DefaultDeny(Isolation),
    /// The same without the drop, for the namespaces that log.
    Exemptions(Isolation),
    /// One part of a policy's rule.
    Part(Rule, Placement),
}

/// Where the ACL of a shared part goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    /// Among the rules of NetworkPolicies.
    Allow,
    /// Likewise, but written as a `pass`.
    Pass,
    /// Among the rules of cluster policies, at this OVN priority.
    Ordered { kind: &'static PolicyKind, tier: Tier, priority: u16 },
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
        // With other names, a namespace takes up the `pass` and its allow in one commit.
        let key = if passes { key.text("pass") } else { key };
        Self::new(direction, &networks, words, key, meaning, effect)
    }

    /// These peers, on the ports of the `whole` rule.
    fn part(direction: Direction, networks: &Networks, whole: &Rule, peers: Box<[Peer]>, placement: Placement) -> Self {
        let rule = Rule {
            action: whole.action,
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
        let (opening, verb) = match whole.action {
            Action::Allow => ("", "allow"),
            Action::Deny => ("no ", "deny"),
            Action::Pass => ("the next tier to decide on ", "pass"),
        };
        let meaning = format!("{opening}{direction} on {ports} {preposition} {described}");
        let mut words: Vec<_> = words.iter().map(String::as_str).collect();
        let key = match placement {
            Placement::Allow => key,
            Placement::Pass => key.text("pass"),
            Placement::Ordered { kind, tier, priority } => {
                words.splice(..0, ["last", verb]);
                key.text(kind.name).number(ovn_tier(tier).into()).number(priority.into()).text(verb)
            }
        };
        Self::new(direction, networks, &words, key, meaning, SharedEffect::Part(rule, placement))
    }

    fn new(
        direction: Direction,
        networks: &Networks,
        words: &[&str],
        key: RowKey,
        mut meaning: String,
        effect: SharedEffect,
    ) -> Self {
        let words = [&["shared", direction.as_str()], words].concat();
        let name = hashed_name(&words, key.number(direction as usize)).into();
        meaning.truncate(meaning.floor_char_boundary(MEANING_LIMIT));
        meaning.shrink_to_fit();
        Self(ArcIntern::new(SharedRuleData { name, meaning, direction, networks: networks.clone(), effect }))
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
        !matches!(self.0.effect, SharedEffect::Part(..))
    }

    /// The kind of the cluster policies that it acts for. `None` if it acts for NetworkPolicies.
    pub fn cluster_kind(&self) -> Option<&'static PolicyKind> {
        match self.0.effect {
            SharedEffect::Part(_, Placement::Ordered { kind, .. }) => Some(kind),
            _ => None,
        }
    }

    pub fn effect(&self) -> &SharedEffect {
        &self.0.effect
    }
}

/// The peers that one part takes from its rule.
#[derive(Clone)]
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

/// The parts of a policy that can be shared. A rule that has no placement is left whole.
pub fn split(
    policy: &Policy,
    merged: &MergedBlocks,
    placement_of: impl Fn(Direction, usize) -> Option<Placement>,
) -> Vec<Part> {
    let mut parts = Vec::new();
    for direction in Direction::BOTH {
        let rules = policy.rules(direction);
        for (peers, indices) in merged_parts(policy, direction, |index| placement_of(direction, index).is_some()) {
            let Some(placement) = placement_of(direction, indices[0]) else { continue };
            let taken = match &peers {
                PartPeers::Selected(selection) => [Peer::Selected(selection.clone())].into(),
                PartPeers::Blocks if let Some(blocks) = merged.get(policy, direction, indices[0]) => blocks.into(),
                PartPeers::Blocks => {
                    indices.iter().flat_map(|index| rules[*index].blocks()).cloned().map(Peer::Block).collect()
                }
            };
            let shared = SharedRule::part(direction, &policy.subject.networks, &rules[indices[0]], taken, placement);
            parts.extend(indices.into_iter().map(|index| Part { index, peers: peers.clone(), shared: shared.clone() }));
        }
    }
    parts
}

/// The peers of each shared rule, with the indices of the rules that give them.
fn merged_parts(
    policy: &Policy,
    direction: Direction,
    is_split: impl Fn(usize) -> bool,
) -> Vec<(PartPeers, Vec<usize>)> {
    let (mut parts, mut with_blocks) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (index, rule) in policy.rules(direction).iter().enumerate().filter(|(index, _)| is_split(*index)) {
        for peers in shareable_peers(policy, direction, rule) {
            if let PartPeers::Selected(_) = peers {
                parts.push((peers, vec![index]));
            } else {
                let stays_apart = (rule.count_cidrs() > MAX_MERGED_CIDRS).then_some(index);
                with_blocks.entry((&rule.ports, &rule.named_ports, stays_apart)).or_default().push(index);
            }
        }
    }
    parts.extend(with_blocks.into_values().map(|indices| (PartPeers::Blocks, indices)));
    parts
}

/// Whether `split` makes a part of the rule's blocks, which may take in others.
pub(super) fn has_mergeable_blocks(policy: &Policy, direction: Direction, rule: &Rule) -> bool {
    (1..=MAX_MERGED_CIDRS).contains(&rule.count_cidrs()) && count_parts(policy, direction, rule) > 0
}

/// How many parts `split` makes of a rule that does not log.
pub fn count_parts(policy: &Policy, direction: Direction, rule: &Rule) -> usize {
    shareable_peers(policy, direction, rule).len()
}

/// At most how many shared rules the parts of a policy that does not log come to.
pub fn count_shared_rules(policy: &Policy) -> usize {
    Direction::BOTH.into_iter().map(|direction| merged_parts(policy, direction, |_| true).len()).sum()
}

/// The policy without these parts. Its rules keep their indices.
pub fn remainder<'a>(policy: &'a Policy, parts: &[Part]) -> Cow<'a, Policy> {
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
    // In ingress, a named port takes its number from the policy's own pods.
    let names_own_pods = direction == Direction::Ingress && !rule.named_ports.is_empty();
    if names_own_pods || ports == 0 || rule.peers.contains(&Peer::Any) {
        return Vec::new();
    }
    // A domain name keeps ACLs of its own; `pieces` says why.
    let looks_outside =
        |it: &&Selection| it.looks_outside(&policy.source.namespace) && it.kind != EndpointKind::DomainName;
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
