//! Writes an "or" of different fields so that OVN keeps each field's values together.
//!
//! OVN turns `ports && addresses` into a flow for each port and one for each address,
//! but only if the addresses are all of one field. Given `ip4.src == $a || ip6.src == $b`
//! it makes a flow for each pair of a port and an address. With `ip4 &&` before the first
//! and `ip6 &&` before the second it does not. The same holds for TCP beside UDP.

use model::objects::{Family, PortSet, Protocol};

use crate::compile::{Expr, SetRef, Side};

type LinkedMatch = Expr<SetRef>;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Address(Side, Family),
    Port(Protocol),
}

impl Field {
    /// The field that a term compares with a list of values, if that is all it does.
    fn listed_by(term: &LinkedMatch) -> Option<Self> {
        match term {
            Expr::Among(side, set) => Some(Self::Address(*side, set.family)),
            Expr::Nets(side, family, nets) if nets.len() > 1 => Some(Self::Address(*side, *family)),
            Expr::Ports(protocol, ports) => {
                let mut ranges = ports.ranges(*protocol).filter(|range| *range != PortSet::EVERY_PORT);
                let starts_with_range = ranges.next().is_some_and(|first| first.start() != first.end());
                let has_more = ranges.next().is_some();
                (starts_with_range || has_more).then_some(Self::Port(*protocol))
            }
            _ => None,
        }
    }

    /// Holds for every packet that has the field.
    fn guard(self) -> LinkedMatch {
        match self {
            Self::Address(side, family) => Expr::nets(side, [family.every_address()]),
            Self::Port(protocol) => Expr::ports(&PortSet::range(protocol, PortSet::EVERY_PORT)),
        }
    }

    /// A single CIDR needs no guard of its own, but is cheaper under one that is there anyway.
    fn belongs_under_guard(self, term: &LinkedMatch) -> bool {
        match term {
            Expr::Nets(side, family, nets) => {
                self == Self::Address(*side, *family) && nets[..] != [family.every_address()]
            }
            _ => Self::listed_by(term) == Some(self),
        }
    }
}

/// Turns `ip4.src == $a || ip6.src == $b` into `(ip4 && ip4.src == $a) || (ip6 && ip6.src == $b)`.
pub fn guard_fields(expr: &LinkedMatch) -> LinkedMatch {
    let terms = match expr {
        Expr::All(terms) => return Expr::all(terms.iter().map(guard_fields)),
        Expr::Any(terms) => terms,
        _ => return expr.clone(),
    };
    let (mut guarded, mut rest) = (Vec::new(), terms.clone());
    while let Some(field) = rest.iter().find_map(Field::listed_by) {
        let of_field: Vec<_> = rest.extract_if(.., |term| field.belongs_under_guard(term)).collect();
        if of_field.len() == terms.len() {
            // All terms are of one field, so no guard is needed.
            return expr.clone();
        }
        guarded.push(Expr::all([field.guard(), Expr::any(of_field)]));
    }
    Expr::any(guarded.into_iter().chain(rest.iter().map(guard_fields)))
}
