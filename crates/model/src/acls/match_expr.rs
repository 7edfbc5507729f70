//! What a match asks of the first packet of a connection.

use ipnet::IpNet;

use crate::objects::{EndpointKind, Family, Name, Networks, PortSet, Selection, Side};

/// `E` names some ends: by the name of a row when a match has been read, and by `Ends` when it is judged.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MatchExpr<E> {
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Box<Self>),
    Family(Family),
    Traffic(PortSet),
    /// No range here is a /0, which is written as `Family`.
    Nets(Side, Vec<IpNet>),
    Among(Side, E),
    /// It takes only traffic that we do not tell apart, such as that from one source port. The text says which.
    Unusual(&'static str),
    /// It could not be read, for this reason. It is judged as if it took nothing.
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RowName {
    AddressSet(Name),
    PortGroup(Name),
    Port(Name),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Ends {
    /// In any address space.
    Selected(Selection),
    /// Some single addresses of the database, by the number of their set.
    Stored(usize),
}

impl<E> MatchExpr<E> {
    pub const TRUE: Self = Self::All(Vec::new());
    pub const FALSE: Self = Self::Any(Vec::new());

    pub fn constant(holds: bool) -> Self {
        if holds { Self::TRUE } else { Self::FALSE }
    }

    pub fn is_false(&self) -> bool {
        matches!(self, Self::Any(terms) if terms.is_empty())
    }

    pub fn all(terms: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for term in terms {
            match term {
                Self::All(inner) => flat.extend(inner),
                term if term.is_false() => return term,
                term => flat.push(term),
            }
        }
        if flat.len() == 1 { flat.remove(0) } else { Self::All(flat) }
    }

    pub fn any(terms: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for term in terms {
            match term {
                Self::Any(inner) => flat.extend(inner),
                Self::All(inner) if inner.is_empty() => return Self::TRUE,
                term => flat.push(term),
            }
        }
        if flat.len() == 1 { flat.remove(0) } else { Self::Any(flat) }
    }

    pub fn negated(self) -> Self {
        match self {
            Self::All(terms) if terms.is_empty() => Self::FALSE,
            Self::Any(terms) if terms.is_empty() => Self::TRUE,
            other => Self::Not(other.into()),
        }
    }

    pub fn nets(side: Side, nets: impl IntoIterator<Item = IpNet>) -> Self {
        let (whole, parts): (Vec<_>, Vec<_>) = nets.into_iter().partition(|net| net.prefix_len() == 0);
        let families = whole.into_iter().map(|net| Self::Family(Family::of(net.addr())));
        Self::any(families.chain((!parts.is_empty()).then_some(Self::Nets(side, parts))))
    }

    /// Replaces each name of some ends by what `resolve` makes of it.
    pub fn resolve<T>(&self, resolve: &mut impl FnMut(Side, &E) -> MatchExpr<T>) -> MatchExpr<T> {
        match self {
            Self::All(terms) => MatchExpr::all(terms.iter().map(|term| term.resolve(resolve))),
            Self::Any(terms) => MatchExpr::any(terms.iter().map(|term| term.resolve(resolve))),
            Self::Not(term) => term.resolve(resolve).negated(),
            Self::Family(family) => MatchExpr::Family(*family),
            Self::Traffic(ports) => MatchExpr::Traffic(ports.clone()),
            Self::Nets(side, nets) => MatchExpr::Nets(*side, nets.clone()),
            Self::Among(side, ends) => resolve(*side, ends),
            Self::Unusual(what) => MatchExpr::Unusual(what),
            Self::Unknown(why) => MatchExpr::Unknown(why.clone()),
        }
    }

    /// Those that must all hold.
    pub fn terms(&self) -> &[Self] {
        if let Self::All(terms) = self { terms } else { std::slice::from_ref(self) }
    }

    /// The single tests that it is made of, each with whether it is under a negation.
    pub fn tests(&self) -> Vec<(&Self, bool)> {
        match self {
            Self::All(terms) | Self::Any(terms) => terms.iter().flat_map(Self::tests).collect(),
            Self::Not(term) => term.tests().into_iter().map(|(test, _)| (test, true)).collect(),
            test => vec![(test, false)],
        }
    }

    /// Why it may take other connections than we judge it to.
    pub(super) fn doubt(&self, ignores_unusual: bool) -> Option<String> {
        self.tests().into_iter().find_map(|(test, _)| match test {
            Self::Unknown(why) => Some(why.clone()),
            Self::Unusual(what) if !ignores_unusual => Some(format!("it depends on {what}")),
            _ => None,
        })
    }
}

impl MatchExpr<Ends> {
    pub fn selected(side: Side, selection: Selection) -> Self {
        Self::Among(side, Ends::Selected(selection))
    }

    pub fn any_pod(side: Side) -> Self {
        Self::selected(side, Selection::all(EndpointKind::Pod).on(&Networks::All))
    }
}
