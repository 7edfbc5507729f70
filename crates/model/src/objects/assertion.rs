//! What a ConnectivityTest claims about connections. Only the commands read it.

use serde::{Deserialize, Serialize};

use super::{Name, Peer, PortRef, PortSet};

#[derive(Clone, PartialEq)]
pub struct ConnectivityTest {
    pub namespace: Name,
    pub name: Name,
    /// There is at least one.
    pub assertions: Vec<Assertion>,
}

#[derive(Clone, PartialEq)]
pub struct Assertion {
    pub name: String,
    pub expect: Expectation,
    /// The sources, then the destinations.
    pub sides: [PeerSet; 2],
    pub ports: PortSet,
    pub named_ports: Box<[PortRef]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Expectation {
    Allowed,
    Denied,
}

/// All that one of the peers takes and none of the exceptions does.
#[derive(Clone, PartialEq)]
pub struct PeerSet {
    pub peers: Box<[Peer]>,
    pub except: Box<[Peer]>,
}

impl Assertion {
    /// Those of both sides, with their exceptions.
    pub fn all_peers(&self) -> impl Iterator<Item = &Peer> {
        self.sides.iter().flat_map(|side| side.peers.iter().chain(&side.except))
    }
}

impl PeerSet {
    /// The namespaces that it is confined to, if each of its peers names one.
    pub fn namespaces(&self) -> Option<Vec<Name>> {
        self.peers.iter().map(|peer| peer.selection()?.namespaces.only_namespace().cloned()).collect()
    }
}
