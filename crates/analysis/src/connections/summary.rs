//! Says a set of connections in few lines, by naming whole namespaces and "everything else".
//!
//! The connections with the same ports that meet at one class are a fan, and each fan offers a few lines.
//! Those are taken, the largest first, until they cover the set. Two lines may overlap, but each is true.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use model::objects::{Direction, Family, Name, PortSet, first_few};
use rustc_hash::FxHashMap;

use super::connection::Connection;
use super::parties::{Class, Parties, PartyKind};

/// How many workloads each of these is taken to be worth, in ordering the lines by width.
const POSSIBLE_POD: u64 = 10;
const OPEN_WORLD: u64 = 100_000;

pub struct SummaryLine {
    width: Reverse<(u64, u32)>,
    pub from: Rc<LineEnd>,
    pub to: Rc<LineEnd>,
    pub ports: String,
}

#[derive(PartialEq)]
pub struct LineEnd {
    pub name: String,
    pub shape: EndShape,
    /// By their index.
    pub classes: Vec<usize>,
}

#[derive(Clone, PartialEq)]
pub enum EndShape {
    /// By its index. Its class may have others.
    Party(usize),
    /// Every party of it.
    Namespace(Name),
    /// More parties than can be named.
    Several,
    /// Everything or any pod, perhaps with exceptions.
    All,
}

/// Some classes, and how they are named.
#[derive(Clone, PartialEq)]
enum Term {
    /// One class, with a name for each of its parties.
    Class(usize),
    /// With one name for them all, and their width.
    Joined(Rc<LineEnd>, u64),
}

/// Some traffic, and its words.
struct PortLabel {
    text: String,
    ports: PortSet,
    family: Option<Family>,
}

/// A connection between classes, in little memory. Its ports go by the index of their label.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Link {
    from: u32,
    to: u32,
    label: u32,
}

/// Every class of the source reaches every class of the destination, on the same ports.
struct LineGroup {
    from: Term,
    to: Term,
    label: u32,
}

/// The widest line comes first. Each connection comes with whether it needs a line. The others only help to name things.
/// `counted` tells for each class whether it exists where these connections do.
/// More than `most_names` at one end go on one line, with a count.
pub fn summarise(
    connections: impl Iterator<Item = (Connection, bool)>,
    counted: &[bool],
    parties: &Parties,
    most_names: usize,
) -> Vec<SummaryLine> {
    let (labels, mut links) = label(connections, parties);
    links.sort_unstable();
    let namer = Namer::new(parties, counted, most_names);
    let mut groups: Vec<_> =
        Direction::BOTH.into_iter().flat_map(|it| line_groups(&links, &labels, it, &namer)).collect();
    groups.sort_by_key(|group| Reverse(group.from.classes().len() * group.to.classes().len()));

    let mut uncovered = FixedBitSet::with_capacity(links.len());
    uncovered.extend((0..links.len()).filter(|at| links[*at].1));
    let mut lines = Vec::new();
    for LineGroup { from, to, label } in groups {
        let mut is_needed = false;
        for (from, to) in from.classes().iter().flat_map(|from| to.classes().iter().map(move |to| (*from, *to))) {
            let link = Link { from: from as u32, to: to as u32, label };
            if let Ok(at) = links.binary_search_by_key(&link, |(link, _)| *link) {
                is_needed |= uncovered[at];
                uncovered.remove(at);
            }
        }
        if !is_needed {
            continue;
        }
        let PortLabel { text, ports, .. } = &labels[label as usize];
        let width = Reverse((namer.width(&from).saturating_mul(namer.width(&to)), ports.size()));
        let (sources, destinations) = (namer.ends(&from), namer.ends(&to));
        let pairs = sources.iter().flat_map(|from| destinations.iter().map(move |to| (from.clone(), to.clone())));
        let pairs = pairs.filter(|(from, to)| from.shape != to.shape || !namer.is_one_pod(from));
        lines.extend(pairs.map(|(from, to)| SummaryLine { width, from, to, ports: text.clone() }));
    }
    lines.sort_by(|a, b| a.key().cmp(&b.key()));
    lines.dedup_by(|a, b| a.key() == b.key() && (&a.from, &a.to) == (&b.from, &b.to));
    lines
}

impl SummaryLine {
    fn key(&self) -> impl Ord {
        (self.width, &self.from.name, &self.to.name, &self.ports)
    }
}

/// The distinct labels, and each connection with whether it needs a line.
fn label(
    connections: impl Iterator<Item = (Connection, bool)>,
    parties: &Parties,
) -> (Vec<PortLabel>, Vec<(Link, bool)>) {
    let (mut labels, mut by_text, mut by_ports) = (Vec::new(), FxHashMap::default(), FxHashMap::default());
    let links = connections.map(|(connection, is_wanted)| {
        let kind = parties.classes[connection.to].kind;
        let label = *by_ports.entry((connection.ports.clone(), connection.family, kind)).or_insert_with(|| {
            *by_text.entry(connection.label(parties.port_names(kind))).or_insert_with_key(|text| {
                labels.push(PortLabel {
                    text: text.clone(),
                    ports: connection.ports.clone(),
                    family: connection.family,
                });
                labels.len() as u32 - 1
            })
        });
        let link = Link { from: connection.from as u32, to: connection.to as u32, label };
        (link, is_wanted && parties.count(&connection) > 0)
    });
    let links = links.collect();
    (labels, links)
}

/// Those for the fans in one direction. A hub is the class at which a fan meets.
/// Hubs with the same namespace, peers and ports share their lines. The links are sorted.
fn line_groups(links: &[(Link, bool)], labels: &[PortLabel], direction: Direction, namer: &Namer) -> Vec<LineGroup> {
    let mut fans = BTreeMap::<_, Vec<_>>::new();
    for (Link { from, to, label }, _) in links {
        let (hub, peer) = if direction == Direction::Ingress { (*to, *from) } else { (*from, *to) };
        fans.entry((hub as usize, *label)).or_default().push(peer as usize);
    }
    let includes = |wide: u32, narrow: u32| {
        let [wide, narrow] = [wide, narrow].map(|label| &labels[label as usize]);
        wide.family.is_none_or(|it| narrow.family == Some(it)) && narrow.ports.difference(&wide.ports).is_empty()
    };
    let mut hubs = BTreeMap::<_, Vec<_>>::new();
    for (&(hub, label), peers) in &fans {
        let others = fans.range((hub, 0)..(hub + 1, 0)).filter(|((_, it), _)| *it != label && includes(*it, label));
        let mut with_more: Vec<_> = others.flat_map(|(_, peers)| peers).copied().collect();
        with_more.sort_unstable();
        hubs.entry((&namer.parties.classes[hub].namespace, label, peers, with_more)).or_default().push(hub);
    }
    let mut groups = Vec::new();
    for ((_, label, peers, with_more), hubs) in hubs {
        let own = namer.terms(hubs.iter().copied());
        let theirs = namer.peer_terms([peers, &with_more], &namer.parties.classes[hubs[0]], direction, &own);
        let [own, theirs] = [own, theirs].map(|terms| namer.shorten(terms));
        let (from, to) = if direction == Direction::Ingress { (theirs, own) } else { (own, theirs) };
        groups.extend(
            from.iter().flat_map(|from| to.iter().map(|to| LineGroup { from: from.clone(), to: to.clone(), label })),
        );
    }
    groups
}

impl Term {
    fn classes(&self) -> &[usize] {
        match self {
            Self::Class(class) => std::slice::from_ref(class),
            Self::Joined(end, _) => &end.classes,
        }
    }
}

struct Namer<'a> {
    parties: &'a Parties,
    /// The classes that count, by namespace.
    by_namespace: BTreeMap<&'a Name, Vec<usize>>,
    class_count: usize,
    pod_class_count: usize,
    most_names: usize,
}

impl<'a> Namer<'a> {
    fn new(parties: &'a Parties, counted: &[bool], most_names: usize) -> Self {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for (index, class) in parties.classes.iter().enumerate().filter(|(index, _)| counted[*index]) {
            by_namespace.entry(&class.namespace).or_default().push(index);
        }
        let pod_class_count = by_namespace.values().flatten().filter(|it| parties.classes[**it].kind.is_pod()).count();
        Self {
            parties,
            most_names,
            pod_class_count,
            class_count: by_namespace.values().map(Vec::len).sum(),
            by_namespace,
        }
    }

    /// Whether this is a party that cannot call itself.
    fn is_one_pod(&self, end: &LineEnd) -> bool {
        matches!(end.shape, EndShape::Party(index) if !self.parties.list[index].replicated)
    }

    /// Each party by its name, or a whole namespace as `shop/*`. The widest come first.
    fn terms(&self, classes: impl Iterator<Item = usize>) -> Vec<Term> {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for class in classes {
            by_namespace.entry(&self.parties.classes[class].namespace).or_default().push(Term::Class(class));
        }
        let mut terms = Vec::new();
        for (namespace, each) in by_namespace {
            let is_whole = !namespace.is_empty() && each.len() == self.by_namespace[namespace].len();
            if is_whole && self.names(&each).len() > 1 {
                terms.push(self.join(format!("{namespace}/*"), EndShape::Namespace(namespace.clone()), &each));
            } else {
                terms.extend(each);
            }
        }
        terms.sort_by_key(|term| Reverse(self.width(term)));
        terms
    }

    /// Names the sorted peers of a hub, by what they leave out if that is shorter. "Else" leaves out the hub's `own`
    /// term, if that is one name.
    /// The peers that have these ports and more get a line of their own, but are no exception to "everything".
    fn peer_terms(
        &self,
        [peers, with_more]: [&[usize]; 2],
        hub: &Class,
        direction: Direction,
        own: &[Term],
    ) -> Vec<Term> {
        let terms = self.terms(peers.iter().copied());
        let name_count = self.names(&terms).len();
        let classes = &self.parties.classes;
        let pod_count = peers.iter().filter(|peer| classes[**peer].kind.is_pod()).count();
        // "Any pod" must hold for those of the namespaces that nothing names too.
        let is_pods_alone = pod_count == peers.len() && peers.iter().any(|peer| classes[*peer].namespace.is_empty());
        let class_count = if is_pods_alone { self.pod_class_count } else { self.class_count };
        if name_count < 2 || (peers.len() + with_more.len()) * 2 < class_count {
            return terms;
        }
        let is_left_out = |index: &usize| {
            let peer = &classes[*index];
            [peers, with_more].iter().all(|some| some.binary_search(index).is_err())
                && (peer.kind.is_pod() || !is_pods_alone)
                && if direction == Direction::Ingress { peer.may_call(hub) } else { hub.may_call(peer) }
        };
        let left_out = self.terms(self.by_namespace.values().flatten().copied().filter(is_left_out));
        let (itself, others): (Vec<_>, Vec<_>) =
            left_out.into_iter().partition(|term| own == [term.clone()] && self.names(own).len() == 1);
        let mut others = self.names(&others);
        let is_apart = |index: &usize| {
            let peer = &classes[*index];
            peer.kind.is_pod() && hub.kind.is_pod() && !(peer.may_call(hub) && hub.may_call(peer))
        };
        let of_other_networks = "the pods of other networks".to_owned();
        others.extend(self.by_namespace.values().flatten().any(is_apart).then_some(&of_other_networks));
        // A list that can be given whole is better than exceptions that cannot.
        if others.len() + 1 >= name_count || (others.len() > 2 && name_count <= self.most_names) {
            return terms;
        }
        let all = match (is_pods_alone, itself.is_empty()) {
            (true, true) => "any pod",
            (true, false) => "any other pod",
            (false, true) => "everything",
            (false, false) => "everything else",
        };
        let but_others = if others.is_empty() { String::new() } else { format!(" but {}", first_few(&others)) };
        vec![self.join(format!("{all}{but_others}"), EndShape::All, &terms)]
    }

    /// That of each of its names.
    fn width(&self, term: &Term) -> u64 {
        let Class { kind, namespace, .. } = match term {
            Term::Class(class) => &self.parties.classes[*class],
            Term::Joined(_, width) => return *width,
        };
        match kind {
            PartyKind::Possible if !namespace.is_empty() => POSSIBLE_POD,
            PartyKind::Possible | PartyKind::Network => OPEN_WORLD,
            PartyKind::Pods | PartyKind::Nodes | PartyKind::Hosts | PartyKind::Domain => 1,
        }
    }

    fn names<'t>(&'t self, terms: &'t [Term]) -> Vec<&'t String> {
        let mut names = Vec::new();
        for term in terms {
            match term {
                Term::Class(class) => {
                    names.extend(self.parties.classes[*class].parties.iter().map(|it| &self.parties.list[*it].name))
                }
                Term::Joined(end, _) => names.push(&end.name),
            }
        }
        names
    }

    fn ends(&self, term: &Term) -> Vec<Rc<LineEnd>> {
        match term {
            Term::Class(class) => self.parties.classes[*class].parties.iter().map(|it| self.parties.end(*it)).collect(),
            Term::Joined(end, _) => vec![end.clone()],
        }
    }

    fn join(&self, name: String, shape: EndShape, terms: &[Term]) -> Term {
        let width = terms.iter().map(|term| self.width(term) * self.names(std::slice::from_ref(term)).len() as u64);
        let classes = terms.iter().flat_map(Term::classes).copied().collect();
        Term::Joined(Rc::new(LineEnd { name, shape, classes }), width.sum())
    }

    fn shorten(&self, terms: Vec<Term>) -> Vec<Term> {
        let names = self.names(&terms);
        if names.len() <= self.most_names {
            terms
        } else {
            vec![self.join(first_few(&names), EndShape::Several, &terms)]
        }
    }
}

impl Parties {
    /// One party as the end of a line.
    pub fn end(&self, party: usize) -> Rc<LineEnd> {
        let (name, classes) = (self.list[party].name.clone(), vec![self.list[party].class]);
        Rc::new(LineEnd { name, shape: EndShape::Party(party), classes })
    }

    /// The indexes of those that the end of a line stands for.
    pub fn behind(&self, end: &LineEnd) -> Vec<usize> {
        match end.shape {
            EndShape::Party(party) => vec![party],
            _ => self.in_classes(end.classes.iter().copied()),
        }
    }

    pub fn in_classes(&self, classes: impl Iterator<Item = usize>) -> Vec<usize> {
        classes.flat_map(|class| &self.classes[class].parties).copied().collect()
    }
}
