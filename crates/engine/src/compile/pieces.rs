//! Cuts a rule into the pieces that get an ACL each.
//!
//! A node follows a change of pods cheaply only in an ACL with one peer and one protocol or named
//! port; `set_edits` says why. A domain name has ACLs of its own for two more reasons: a log line
//! can then tell the name, and a connection stays open by its name's label after the address has expired.

use std::borrow::Cow;
use std::collections::BTreeSet;

use ipnet::IpNet;
use model::objects::{Block, DomainName, Peer, PortRef, PortSet, Protocol, Rule, Selection};
use sha2::{Digest, Sha256};

/// Each ACL costs northd time. A rule that would make more pieces than this, apart from those of names, stays whole.
const MAX_PIECES: usize = 32;

/// The time that `ovn-controller` takes for an ACL grows with the square of its CIDRs.
pub const MAX_CIDRS: usize = 1000;

/// One of a rule's domain names.
#[derive(Clone, Debug)]
pub struct RuleDomain {
    pub name: DomainName,
    /// Among the rule's names, from 0.
    pub position: usize,
}

impl RuleDomain {
    /// What OVN marks the connections with that are allowed for this name. Zero would mean no label.
    pub(super) fn label(&self) -> u32 {
        let digest = Sha256::digest(self.name.as_str());
        u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]).max(1)
    }
}

pub(super) struct Piece<'a> {
    pub rule: Cow<'a, Rule>,
    /// For a piece that has one domain name as its peer.
    pub domain: Option<RuleDomain>,
    /// Among the pieces with the same `domain`, from 0.
    pub number: usize,
}

/// How far to cut a rule, beyond giving each domain name a piece.
#[derive(Clone, Copy)]
pub(super) enum Cut<'a> {
    NoFurther,
    /// By protocol and named port, and into a piece for each selection that passes this test.
    ByPortAndPeer(&'a dyn Fn(&Selection) -> bool),
}

pub(super) fn pieces<'a>(rule: &'a Rule, cut: Cut) -> Vec<Piece<'a>> {
    let mut others: Vec<_> = rule.peers.iter().filter(|peer| !is_name(peer)).cloned().collect();
    let cidr_lists = if matches!(cut, Cut::NoFurther) { Vec::new() } else { take_long_cidr_lists(rule, &mut others) };
    let (mut peer_lists, ports) = match cut {
        Cut::ByPortAndPeer(stands_alone) => (cut_peers(others.clone(), stands_alone), cut_ports(rule)),
        Cut::NoFurther => (vec![others.clone()], vec![all_ports(rule)]),
    };
    let names_a_set =
        !rule.named_ports.is_empty() || others.iter().any(|peer| matches!(peer, Peer::Selected(_) | Peer::Service(_)));
    let mut ports_of_others = ports.clone();
    if !names_a_set || peer_lists.len() * ports.len() > MAX_PIECES {
        (peer_lists, ports_of_others) = (vec![others], vec![all_ports(rule)]);
    }
    peer_lists.extend(cidr_lists);
    if peer_lists.len() * ports_of_others.len() == 1 && rule.domain_names().next().is_none() {
        return vec![Piece { rule: Cow::Borrowed(rule), domain: None, number: 0 }];
    }

    let mut pieces = Vec::new();
    let mut add = |peer_lists: &[Vec<Peer>], ports: &[PiecePorts], domain: Option<RuleDomain>| {
        let pairs = peer_lists.iter().flat_map(|peers| ports.iter().map(move |ports| (peers, ports)));
        for (number, (peers, (ports, named_ports))) in pairs.enumerate() {
            let (peers, ports, named_ports) = (peers[..].into(), ports.clone(), named_ports.clone());
            let rule = Cow::Owned(Rule { action: rule.action, name: None, peers, ports, named_ports });
            pieces.push(Piece { rule, domain: domain.clone(), number });
        }
    };
    add(&peer_lists, &ports_of_others, None);
    let mut seen = BTreeSet::new();
    for (position, name) in rule.domain_names().enumerate().filter(|(_, name)| seen.insert(name.clone())) {
        add(&[vec![Peer::Selected(name.selection())]], &ports, Some(RuleDomain { name, position }));
    }
    pieces
}

/// The rule with one peer in place of all its domain names, for an ACL that need not tell them apart.
pub(super) fn with_names_merged(rule: &Rule) -> Cow<'_, Rule> {
    if rule.domain_names().next().is_none() {
        return Cow::Borrowed(rule);
    }
    let names = Peer::Selected(DomainName::selection_of_all(rule.domain_names()));
    let peers = rule.peers.iter().filter(|peer| !is_name(peer)).cloned().chain([names]).collect();
    Cow::Owned(Rule { peers, ..rule.clone() })
}

/// If the rule has too many CIDRs for one ACL, takes its blocks out of `peers` and returns them as several lists.
fn take_long_cidr_lists(rule: &Rule, peers: &mut Vec<Peer>) -> Vec<Vec<Peer>> {
    if rule.count_cidrs() <= MAX_CIDRS {
        return Vec::new();
    }
    peers.retain(|peer| !matches!(peer, Peer::Block(_)));
    let nets = IpNet::aggregate(&rule.blocks().flat_map(Block::nets).collect());
    let as_peer = |net: &IpNet| Peer::Block(Block::new(*net, Vec::new()));
    nets.chunks(MAX_CIDRS).map(|nets| nets.iter().map(as_peer).collect()).collect()
}

fn is_name(peer: &Peer) -> bool {
    matches!(peer, Peer::Selected(selection) if DomainName::selected_by(selection).is_some())
}

/// CIDRs name no set, so they go with the first selection.
fn cut_peers(mut peers: Vec<Peer>, stands_alone: &dyn Fn(&Selection) -> bool) -> Vec<Vec<Peer>> {
    if peers.contains(&Peer::Any) {
        return vec![peers];
    }
    let mut alone: Vec<_> =
        peers.extract_if(.., |peer| peer.service().is_some() || peer.selection().is_some_and(stands_alone)).collect();
    if !alone.is_empty() && !peers.iter().any(|peer| matches!(peer, Peer::Selected(_))) {
        peers.insert(0, alone.remove(0));
    }
    [peers].into_iter().chain(alone.into_iter().map(|peer| vec![peer])).collect()
}

/// Numbered ports, and named ones.
type PiecePorts = (PortSet, Box<[PortRef]>);

fn all_ports(rule: &Rule) -> PiecePorts {
    (rule.ports.clone(), rule.named_ports.clone())
}

fn cut_ports(rule: &Rule) -> Vec<PiecePorts> {
    if rule.ports.is_all() {
        return vec![all_ports(rule)];
    }
    let of_protocols = Protocol::ALL.map(|it| rule.ports.intersection(&PortSet::range(it, PortSet::EVERY_PORT)));
    let numbered = of_protocols.into_iter().filter(|ports| !ports.is_empty()).map(|ports| (ports, Box::default()));
    numbered.chain(rule.named_ports.iter().map(|port| (PortSet::default(), [port.clone()].into()))).collect()
}
