//! Keeps a node's flows equal to its rows when an address set is edited.
//!
//! `ovn-controller` applies such an edit address by address. It takes the edit as done if it has
//! added or removed as many flows as the match has mentions of the set. It does not see a flow that
//! two ACLs share. So where an address has two flows and one is shared, the count fits and that one
//! stays wrong. And where two sets of one ACL give an address the same flow, some releases abort.
//!
//! Neither can happen while each address has at most one flow for each mention. For any other ACL
//! we make OVN expand the whole match again, by naming each set twice, as in `{$a, $a}`: it drops
//! the duplicates, and with them its note of the set that each flow came from.

use model::objects::Family;

use super::{Expr, SetRef, SpecialTraffic};

/// How `ovn-controller` is to follow an edit of the sets that a match names. Only `for_match` makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SetEdits {
    is_address_by_address: bool,
}

impl SetEdits {
    /// An ACL has flows of its own on each switch of a node, so one that `spans_switches` gives an address several.
    pub(super) fn for_match(when: &Expr<SetRef>, spans_switches: bool) -> Self {
        let has_one_flow_each = |family| Expansion::of(when, family).set_flows.iter().all(|flows| *flows <= 1);
        Self { is_address_by_address: !spans_switches && Family::BOTH.into_iter().all(has_one_flow_each) }
    }

    pub(super) fn is_address_by_address(self) -> bool {
        self.is_address_by_address
    }
}

/// What OVN makes of a match in one address family. No count is too low, and two stands for several.
#[derive(Clone, Copy, Default)]
struct Expansion {
    /// The conjunctions of which a packet must satisfy one.
    alternatives: usize,
    /// By side: how many flows an address can get from the sets there.
    set_flows: [usize; 2],
    /// By side: whether the address is tested at all.
    is_tested: [bool; 2],
}

const SEVERAL: usize = 2;

impl Expansion {
    const ONE: Self = Self { alternatives: 1, set_flows: [0; 2], is_tested: [false; 2] };

    fn of(when: &Expr<SetRef>, family: Family) -> Self {
        let testing = |side: usize, set_flows| {
            let mut expansion = Self::ONE;
            (expansion.set_flows[side], expansion.is_tested[side]) = (set_flows, true);
            expansion
        };
        match when {
            Expr::All(terms) => terms.iter().map(|term| Self::of(term, family)).fold(Self::ONE, Self::and),
            Expr::Any(terms) => terms.iter().map(|term| Self::of(term, family)).fold(Self::default(), Self::or),
            Expr::Among(side, set) if set.family == family => testing(*side as usize, 1),
            Expr::Nets(side, of, _) if *of == family => testing(*side as usize, 0),
            Expr::Among(..) | Expr::Nets(..) => Self::default(),
            Expr::InGroup(_) | Expr::Ip | Expr::Ports(..) | Expr::Special(SpecialTraffic::NewConnection) => Self::ONE,
            Expr::Special(_) => Self { alternatives: SEVERAL, ..Self::ONE },
        }
    }

    fn or(self, other: Self) -> Self {
        Self {
            alternatives: SEVERAL.min(self.alternatives + other.alternatives),
            set_flows: [0, 1].map(|side| SEVERAL.min(self.set_flows[side] + other.set_flows[side])),
            is_tested: [0, 1].map(|side| self.is_tested[side] || other.is_tested[side]),
        }
    }

    fn and(self, other: Self) -> Self {
        let alternatives = SEVERAL.min(self.alternatives * other.alternatives);
        if alternatives == 0 {
            return Self::default();
        }
        let set_flows = [0, 1].map(|side| {
            let flows = self.set_flows[side] * other.alternatives + other.set_flows[side] * self.alternatives;
            // OVN intersects two tests of one field, and a few added addresses then give other flows than the whole set.
            let is_intersected = flows > 0 && self.is_tested[side] && other.is_tested[side];
            if is_intersected { SEVERAL } else { SEVERAL.min(flows) }
        });
        Self { alternatives, set_flows, is_tested: [0, 1].map(|side| self.is_tested[side] || other.is_tested[side]) }
    }
}

#[cfg(test)]
mod tests {
    use model::objects::{PortSet, Protocol};

    use super::*;
    use crate::compile::Side::{self, Destination, Source};

    fn set(side: Side, name: &str) -> Expr<SetRef> {
        let family = if name.ends_with('6') { Family::V6 } else { Family::V4 };
        Expr::Among(side, SetRef { name: name.into(), family })
    }

    fn port(protocol: Protocol, number: u16) -> Expr<SetRef> {
        Expr::ports(&PortSet::range(protocol, number..=number))
    }

    fn text(terms: impl IntoIterator<Item = Expr<SetRef>>, spans_switches: bool) -> String {
        let when = Expr::all(terms);
        when.text("group", SetEdits::for_match(&when, spans_switches))
    }

    #[test]
    fn a_set_is_named_once_where_an_address_has_one_flow() {
        let dual_stack = |side, name| Expr::any(["4", "6"].map(|family| set(side, &format!("{name}{family}"))));
        let block = Expr::nets(Source, ["192.0.2.0/24".parse().unwrap()]);
        for terms in [
            vec![dual_stack(Source, "a"), port(Protocol::Tcp, 80)],
            vec![dual_stack(Source, "a"), dual_stack(Destination, "b"), port(Protocol::Tcp, 80)],
            vec![Expr::any([set(Source, "a4"), block]), port(Protocol::Udp, 53)],
        ] {
            assert!(!text(terms, false).contains('{'));
        }
    }

    #[test]
    fn a_set_is_named_twice_where_an_address_can_have_more() {
        let (a, tcp) = (set(Source, "a4"), port(Protocol::Tcp, 80));
        let named = Expr::all([set(Destination, "http4"), tcp.clone()]);
        for (terms, spans_switches) in [
            (vec![a.clone(), tcp.clone()], true),
            (vec![a.clone(), Expr::any([tcp.clone(), port(Protocol::Udp, 80)])], false),
            (vec![a.clone(), Expr::any([tcp.clone(), named])], false),
            (vec![Expr::any([a.clone(), set(Source, "b4")]), tcp], false),
            (vec![a.clone(), Expr::nets(Source, ["192.0.2.0/24".parse().unwrap()])], false),
            (vec![a, Expr::Special(SpecialTraffic::Icmp)], false),
        ] {
            let text = text(terms, spans_switches);
            assert!(text.contains("ip4.src == {$a4, $a4}"), "{text}");
        }
    }
}
