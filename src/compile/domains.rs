//! Gives each domain name of a rule an ACL of its own.
//!
//! Names often share addresses, and some releases of `ovn-controller` crash when an address is in
//! two sets of one ACL. An ACL for each name also lets a log line tell the name, and lets a
//! connection stay open by its name's label after the address has expired.

use std::borrow::Cow;
use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use crate::objects::{DomainName, Peer, Rule};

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

/// The rule without its names, and then the rule with each name as its only peer.
pub(super) fn split_by_name(rule: &Rule) -> Vec<(Option<RuleDomain>, Cow<'_, Rule>)> {
    if rule.domain_names().next().is_none() {
        return vec![(None, Cow::Borrowed(rule))];
    }
    let with_peers = |peers| {
        let (ports, named_ports) = (rule.ports.clone(), rule.named_ports.clone());
        Cow::Owned(Rule { action: rule.action, name: None, peers, ports, named_ports })
    };
    let is_name =
        |peer: &Peer| matches!(peer, Peer::Selected(selection) if DomainName::selected_by(selection).is_some());
    let mut pieces = vec![(None, with_peers(rule.peers.iter().filter(|peer| !is_name(peer)).cloned().collect()))];
    let mut seen = BTreeSet::new();
    for (position, name) in rule.domain_names().enumerate().filter(|(_, name)| seen.insert(name.clone())) {
        let peers = [Peer::Selected(name.selection())].into();
        pieces.push((Some(RuleDomain { name, position }), with_peers(peers)));
    }
    pieces
}
