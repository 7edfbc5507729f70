//! Says a set of connections in few lines, by naming whole namespaces and "everything else".
//!
//! The connections with the same ports that meet at one class are a fan, and each fan offers a few lines.
//! Those are taken, the largest first, until they cover the set. Two lines may overlap, but each is true.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use model::objects::{Direction, Name, first_few};
use rustc_hash::{FxHashMap, FxHashSet};

use super::connection::Connection;
use super::difference::ConnectionSet;
use super::parties::{Class, Parties, PartyKind};

/// More names than this at one end go on one line, with a count.
const MOST_LINES: usize = 8;
/// How many workloads each of these is taken to be worth, in ordering the lines by width.
const POSSIBLE_POD: u64 = 10;
const OPEN_WORLD: u64 = 100_000;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct SummaryLine {
    width: Reverse<(u64, u32)>,
    pub from: String,
    pub to: String,
    pub ports: String,
}

/// Some classes, with one name for them all or a name for each of their parties.
#[derive(Clone, PartialEq)]
struct Term {
    names: Vec<String>,
    classes: Vec<usize>,
    /// That of each name.
    width: u64,
}

/// Every class of the source reaches every class of the destination, on the same ports.
struct LineGroup {
    from: Rc<Term>,
    to: Rc<Term>,
    label: usize,
}

/// The widest first.
pub fn summarise_connections(set: &ConnectionSet, parties: &Parties) -> BTreeSet<SummaryLine> {
    let (labels, label_of) = labels(set, parties);
    let namer = Namer::new(parties, &set.counted);
    let mut blocks = Direction::BOTH
        .map(|direction| blocks(set, &label_of, direction, &namer))
        .into_iter()
        .flatten()
        .collect::<Vec<_>>();
    blocks.sort_by_key(|block| Reverse(block.from.classes.len() * block.to.classes.len()));

    let real = set.connections.iter().zip(&label_of).filter(|(connection, _)| parties.count(connection) > 0);
    let mut uncovered: FxHashSet<_> =
        real.map(|(connection, label)| (connection.from, connection.to, *label)).collect();
    let mut lines = BTreeSet::new();
    for LineGroup { from, to, label } in blocks {
        let count_before = uncovered.len();
        for (from, to) in from.classes.iter().flat_map(|from| to.classes.iter().map(move |to| (*from, *to))) {
            uncovered.remove(&(from, to, label));
        }
        if uncovered.len() == count_before {
            continue;
        }
        let (ports, port_count) = &labels[label];
        let width = Reverse((from.width.saturating_mul(to.width), *port_count));
        let pairs = from.names.iter().flat_map(|from| to.names.iter().map(move |to| (from, to)));
        let pairs = pairs.filter(|(from, to)| from != to || !namer.is_one_pod(from));
        lines.extend(pairs.map(|(from, to)| SummaryLine {
            width,
            from: from.clone(),
            to: to.clone(),
            ports: ports.clone(),
        }));
    }
    lines
}

/// Each distinct label with the number of its ports, and for each connection the index of its own.
fn labels(set: &ConnectionSet, parties: &Parties) -> (Vec<(String, u32)>, Vec<usize>) {
    let (mut labels, mut by_text, mut by_ports) = (Vec::new(), FxHashMap::default(), FxHashMap::default());
    let mut label_of = Vec::new();
    for connection in &set.connections {
        let kind = parties.classes[connection.to].kind;
        label_of.push(*by_ports.entry((&connection.ports, connection.family, kind)).or_insert_with(|| {
            *by_text.entry(connection.label(parties.port_names(kind))).or_insert_with_key(|text| {
                labels.push((text.clone(), connection.ports.size()));
                labels.len() - 1
            })
        }));
    }
    (labels, label_of)
}

/// The blocks for the fans in one direction. A hub is the class at which a fan meets.
/// Hubs with the same namespace, peers and ports share their blocks.
fn blocks(set: &ConnectionSet, label_of: &[usize], direction: Direction, namer: &Namer) -> Vec<LineGroup> {
    let mut fans = BTreeMap::<_, Vec<_>>::new();
    for (Connection { from, to, .. }, label) in set.connections.iter().zip(label_of) {
        let (hub, peer) = if direction == Direction::Ingress { (*to, *from) } else { (*from, *to) };
        fans.entry((hub, *label)).or_default().push(peer);
    }
    let mut hubs = BTreeMap::<_, Vec<_>>::new();
    for ((hub, label), mut peers) in fans {
        peers.sort_unstable();
        hubs.entry((&namer.parties.classes[hub].namespace, label, peers)).or_default().push(hub);
    }
    let mut blocks = Vec::new();
    for ((_, label, peers), hubs) in hubs {
        let own = namer.terms(hubs.iter().copied());
        let theirs = namer.peer_terms(&peers, &namer.parties.classes[hubs[0]], direction, &own);
        let [own, theirs] = [own, theirs].map(|terms| shorten(terms).into_iter().map(Rc::new).collect::<Vec<_>>());
        let (from, to) = if direction == Direction::Ingress { (theirs, own) } else { (own, theirs) };
        blocks.extend(
            from.iter().flat_map(|from| to.iter().map(|to| LineGroup { from: from.clone(), to: to.clone(), label })),
        );
    }
    blocks
}

struct Namer<'a> {
    parties: &'a Parties,
    /// The classes that count, by namespace.
    by_namespace: BTreeMap<&'a Name, Vec<usize>>,
    class_count: usize,
    pod_class_count: usize,
}

impl<'a> Namer<'a> {
    fn new(parties: &'a Parties, counted: &[bool]) -> Self {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for (index, class) in parties.classes.iter().enumerate().filter(|(index, _)| counted[*index]) {
            by_namespace.entry(&class.namespace).or_default().push(index);
        }
        let pod_class_count = by_namespace.values().flatten().filter(|it| parties.classes[**it].kind.is_pod()).count();
        Self { parties, pod_class_count, class_count: by_namespace.values().map(Vec::len).sum(), by_namespace }
    }

    /// Whether this names a party that cannot call itself.
    fn is_one_pod(&self, name: &str) -> bool {
        let found =
            self.parties.list.binary_search_by(|party| (party.kind, party.name.as_str()).cmp(&(PartyKind::Pods, name)));
        found.is_ok_and(|index| !self.parties.list[index].replicated)
    }

    /// Each party by its name, or a whole namespace as `shop/*`. The widest come first.
    fn terms(&self, classes: impl Iterator<Item = usize>) -> Vec<Term> {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for index in classes {
            let Class { kind, namespace, parties, .. } = &self.parties.classes[index];
            let names = parties.iter().map(|party| self.parties.list[*party].name.clone()).collect();
            by_namespace.entry(namespace).or_default().push(Term {
                names,
                classes: vec![index],
                width: width(*kind, namespace),
            });
        }
        let mut terms = Vec::new();
        for (namespace, each) in by_namespace {
            if !namespace.is_empty() && names(&each).len() > 1 && each.len() == self.by_namespace[namespace].len() {
                terms.push(joined(format!("{namespace}/*"), &each));
            } else {
                terms.extend(each);
            }
        }
        terms.sort_by_key(|term| Reverse(term.width));
        terms
    }

    /// Names the sorted peers of a hub, by what they leave out if that is shorter. "Else" leaves out the hub's `own` terms.
    fn peer_terms(&self, peers: &[usize], hub: &Class, direction: Direction, own: &[Term]) -> Vec<Term> {
        let terms = self.terms(peers.iter().copied());
        let name_count = names(&terms).len();
        let classes = &self.parties.classes;
        let pod_count = peers.iter().filter(|peer| classes[**peer].kind.is_pod()).count();
        // "Any pod" must hold for those of the namespaces that nothing names too.
        let is_pods_alone = pod_count == peers.len() && peers.iter().any(|peer| classes[*peer].namespace.is_empty());
        if name_count < 3 || peers.len() * 2 < if is_pods_alone { self.pod_class_count } else { self.class_count } {
            return terms;
        }
        let is_left_out = |index: &usize| {
            let peer = &classes[*index];
            peers.binary_search(index).is_err()
                && (peer.kind.is_pod() || !is_pods_alone)
                && if direction == Direction::Ingress { peer.may_call(hub) } else { hub.may_call(peer) }
        };
        let left_out = self.terms(self.by_namespace.values().flatten().copied().filter(is_left_out));
        let (itself, others): (Vec<_>, Vec<_>) = left_out.into_iter().partition(|term| own.contains(term));
        let others = names(&others);
        // A list that can be given whole is better than exceptions that cannot.
        if others.len() + 1 >= name_count || (others.len() > 2 && name_count <= MOST_LINES) {
            return terms;
        }
        let all = match (is_pods_alone, itself.is_empty()) {
            (true, true) => "any pod",
            (true, false) => "any other pod",
            (false, true) => "everything",
            (false, false) => "everything else",
        };
        let but_others = if others.is_empty() { String::new() } else { format!(" but {}", first_few(&others)) };
        vec![joined(format!("{all}{but_others}"), &terms)]
    }
}

fn width(kind: PartyKind, namespace: &Name) -> u64 {
    match kind {
        PartyKind::Possible if !namespace.is_empty() => POSSIBLE_POD,
        PartyKind::Possible | PartyKind::Network => OPEN_WORLD,
        PartyKind::Pods | PartyKind::Nodes | PartyKind::Hosts | PartyKind::Domain => 1,
    }
}

fn names(terms: &[Term]) -> Vec<&String> {
    terms.iter().flat_map(|term| &term.names).collect()
}

fn joined(name: String, terms: &[Term]) -> Term {
    let width = terms.iter().map(|term| term.width * term.names.len() as u64).sum();
    Term { names: vec![name], classes: terms.iter().flat_map(|term| &term.classes).copied().collect(), width }
}

fn shorten(terms: Vec<Term>) -> Vec<Term> {
    if names(&terms).len() <= MOST_LINES { terms } else { vec![joined(first_few(&names(&terms)), &terms)] }
}
