//! Pods that files do not hold, but that the cluster could have.
//!
//! For each selector that bears on a change there is a pod that barely matches it, and one that
//! barely fails each of its negative requirements. Pods that combine two selectors, or give a port
//! name a number that some rule has, are kept in reserve for a change that seems to open nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::objects::{
    Cluster, Direction, Id, Kind, L4Port, Labels, NAMESPACE_LABEL, Name, NamedPort, Object, Operator, Peer, Pod,
    Policy, PortRef, Protocol, Selection, Selector,
};

use super::changes::Changes;

const MAX_FOR_A_SELECTION: usize = 256;
const MAX_COMBINED: usize = 1000;
const MAX_PORT_NUMBERS: usize = 32;
/// Stands for a value that no selector names, since no real label can have it.
const ANY_VALUE: Name = Name::new_inline("*");

type LabelMap = BTreeMap<Name, Name>;

#[derive(Default)]
pub struct PossiblePods {
    pub pods: BTreeMap<Id, PossiblePod>,
    /// The numbers that stand for port names on these pods.
    pub ports: Vec<NamedPort>,
    /// Whether a selector has more ways to match than were tried.
    pub lacks_single: bool,
    /// Whether there are more pairs of selectors than were tried.
    pub lacks_combined: bool,
}

pub struct PossiblePod {
    pub description: String,
    /// Whether its namespace is made up too.
    pub is_elsewhere: bool,
    pub is_combined: bool,
}

/// The labels of a namespace and of a pod in it. If `namespace` lacks `NAMESPACE_LABEL`, the namespace is made up.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Sketch {
    namespace: LabelMap,
    labels: LabelMap,
    /// The number of all its named ports. With none, each has a number that stands for its name.
    port: Option<u16>,
}

impl PossiblePods {
    /// Adds the same pods to both clusters. The namespaces in `focus` get their own, whatever selects them.
    pub fn add_to(clusters: &mut [Cluster; 2], changes: &Changes, focus: &[String]) -> Self {
        guess_namespace_labels(clusters, changes);
        let mut finder = Finder { clusters, focus, sketches: BTreeMap::new(), is_cut_short: false };
        let changed_selections = finder.add_for_changes(changes);
        let (singles, lacks_single) = (std::mem::take(&mut finder.sketches), std::mem::take(&mut finder.is_cut_short));
        finder.add_combinations(&changed_selections);
        let Finder { sketches: mut combined, is_cut_short: lacks_combined, .. } = finder;
        combined.retain(|sketch, _| !singles.contains_key(sketch));

        let names: BTreeSet<_> = singles.values().chain(combined.values()).flatten().collect();
        // No two numbers are neighbours, so each shows by itself in a list of ports.
        let numbers = (1..u16::MAX - 1).rev().step_by(2);
        let ports = names.into_iter().zip(numbers).map(|(PortRef { name, protocol }, port)| NamedPort {
            name: name.clone(),
            l4_port: L4Port { protocol: protocol.unwrap_or(Protocol::Tcp), port },
        });
        let mut possible = Self { ports: ports.collect(), lacks_single, lacks_combined, ..Self::default() };
        possible.ports.sort();

        let mut all: Vec<_> =
            singles.iter().map(|it| (false, it)).chain(combined.iter().map(|it| (true, it))).collect();
        // Of pods that policy treats alike the first is kept, so the simplest go first.
        all.sort_by_key(|(is_combined, (sketch, _))| (*is_combined, sketch.labels.len() + sketch.namespace.len()));
        let mut made_up = BTreeMap::new();
        for (number, (is_combined, (sketch, names))) in all.into_iter().enumerate() {
            let named = sketch.namespace.get(NAMESPACE_LABEL);
            let namespace = named
                .unwrap_or_else(|| made_up.entry(&sketch.namespace).or_insert(format!("({number})").into()))
                .clone();
            // A namespace that is added had no labels before, and one that is removed keeps its own.
            let before = clusters[0].namespace(&namespace).map(|it| it.labels.clone());
            let known = before.or_else(|| clusters[1].namespace(&namespace).map(|_| Labels::default()));
            let namespace_labels = known.unwrap_or_else(|| sketch.namespace.clone().into());
            let is_named =
                |port: &&NamedPort| names.iter().any(|name| name.resolve(std::slice::from_ref(port)).next().is_some());
            let ports = possible
                .ports
                .iter()
                .filter(is_named)
                .map(|NamedPort { name, l4_port }| NamedPort {
                    name: name.clone(),
                    l4_port: L4Port { port: sketch.port.unwrap_or(l4_port.port), ..*l4_port },
                })
                .collect();
            let pod = Object::Pod(Arc::new(Pod { labels: sketch.labels.clone().into(), ports, ..Pod::default() }));
            let id = Id::new(Kind::Pod, namespace, format!("({number:07})"));
            for cluster in &mut *clusters {
                cluster.assume_namespace(&id.namespace, &namespace_labels);
                cluster.set(id.clone(), Some(pod.clone()));
            }
            possible
                .pods
                .insert(id, PossiblePod { description: sketch.describe(), is_elsewhere: named.is_none(), is_combined });
        }
        possible
    }
}

impl Sketch {
    fn describe(&self) -> String {
        let list = |labels: &LabelMap| {
            let label = |(key, value): (&Name, &Name)| {
                if *value == ANY_VALUE { key.to_string() } else { format!("{key}={value}") }
            };
            labels.iter().map(label).collect::<Vec<_>>().join(",")
        };
        let name = self.namespace.get(NAMESPACE_LABEL);
        let pod = match (self.labels.is_empty(), name) {
            (true, Some(_)) => "any other pod".to_owned(),
            (true, None) => "any pod".to_owned(),
            (false, _) => format!("any pod with {}", list(&self.labels)),
        };
        let pod = self.port.iter().fold(pod, |pod, port| format!("{pod} and its named port on {port}"));
        match name {
            Some(name) => format!("{pod} in {name}"),
            None if self.namespace.is_empty() => format!("{pod} in any other namespace"),
            None => format!("{pod} in any other namespace with {}", list(&self.namespace)),
        }
    }
}

struct Finder<'a> {
    clusters: &'a [Cluster; 2],
    focus: &'a [String],
    /// Each with the port names that it defines.
    sketches: BTreeMap<Sketch, BTreeSet<PortRef>>,
    is_cut_short: bool,
}

/// Pods that a policy names, and the names of the ports that it lets them receive on.
type Mention = (Selection, Vec<PortRef>);

impl Finder<'_> {
    /// Returns what the changed policies mention.
    fn add_for_changes(&mut self, changes: &Changes) -> BTreeSet<Mention> {
        let clusters = self.clusters;
        let namespace_labels = |cluster: &Cluster, name| cluster.namespace(name).map(|it| it.labels.clone());
        let changed = |kind| changes.ids.iter().filter(move |id| id.kind == kind);
        let versions = |id: &'_ Id| clusters.each_ref().map(|it| it.get(id).and_then(Object::labels).cloned());
        let mut pods = Vec::new();
        for (id, cluster) in changed(Kind::Pod).flat_map(|id| clusters.iter().map(move |cluster| (id, cluster))) {
            pods.extend(namespace_labels(cluster, &id.namespace).zip(cluster.get(id).and_then(Object::labels)));
        }
        let relabelled: Vec<_> = changed(Kind::Namespace)
            .filter_map(|id| match versions(id) {
                [Some(old), Some(new)] => Some((&id.name, old, new)),
                [None, Some(new)] => {
                    Some((&id.name, LabelMap::from([(NAMESPACE_LABEL.into(), id.name.clone())]).into(), new))
                }
                _ => None,
            })
            .collect();

        if !changes.ids.is_empty() {
            self.sketches.insert(Sketch::default(), BTreeSet::new());
        }
        let (mut changed_mentions, mut mentioned) = (BTreeSet::new(), BTreeSet::new());
        for (id, policy) in clusters.iter().flat_map(Cluster::policies) {
            let mut bears_on_a_change = changes.contains(id);
            for selection in policy.selections() {
                let Selection { namespaces, labels, .. } = selection;
                bears_on_a_change =
                    bears_on_a_change || pods.iter().any(|(home, own)| labels.matches(own) && namespaces.matches(home));
                for (name, ..) in
                    relabelled.iter().filter(|(_, old, new)| namespaces.matches(old) != namespaces.matches(new))
                {
                    changed_mentions.insert((Selection::pods(Selector::namespace(name), labels.clone()), Vec::new()));
                    bears_on_a_change = true;
                }
            }
            if bears_on_a_change {
                let home = Selection::pods(policy.subject.namespaces.clone(), Selector::default());
                mentioned.insert((home, Vec::new()));
                if changes.contains(id) { &mut changed_mentions } else { &mut mentioned }.extend(mentions(policy));
            }
        }
        mentioned.union(&changed_mentions).for_each(|(selection, ports)| self.add(selection, ports, None));
        changed_mentions
    }

    fn add_combinations(&mut self, changed: &BTreeSet<Mention>) {
        if changed.is_empty() {
            return;
        }
        let all: BTreeSet<_> =
            self.clusters.iter().flat_map(Cluster::policies).flat_map(|(_, policy)| mentions(policy)).collect();
        let both = |a: &Selector, b: &Selector| Selector::new([a.requirements(), b.requirements()].concat());
        let rules = self.clusters[1].policies().flat_map(|(_, policy)| policy.all_rules());
        let ranges = rules.flat_map(|rule| Protocol::ALL.into_iter().flat_map(|protocol| rule.ports.ranges(protocol)));
        let numbers: BTreeSet<_> = ranges.map(|range| *range.start()).filter(|number| *number > 0).collect();
        for (selection, ports) in changed.iter().filter(|(_, ports)| !ports.is_empty()) {
            self.is_cut_short |= numbers.len() > MAX_PORT_NUMBERS;
            if self.sketches.len() < MAX_COMBINED {
                numbers.iter().take(MAX_PORT_NUMBERS).for_each(|number| self.add(selection, ports, Some(*number)));
            }
        }
        for (ours, our_ports) in changed {
            for (theirs, their_ports) in &all {
                if self.sketches.len() >= MAX_COMBINED {
                    self.is_cut_short = true;
                    return;
                }
                let homes = ours.namespaces.only_namespace().zip(theirs.namespaces.only_namespace());
                if homes.is_none_or(|(our_home, their_home)| our_home == their_home) {
                    let selection =
                        Selection::pods(both(&ours.namespaces, &theirs.namespaces), both(&ours.labels, &theirs.labels));
                    self.add(&selection, &[&our_ports[..], their_ports].concat(), None);
                }
            }
        }
    }

    fn add(&mut self, selection: &Selection, ports: &[PortRef], port: Option<u16>) {
        if !selection.kind.includes_pods() || selection.is_impossible() {
            return;
        }
        let (mut namespaces, labels) = (near_matches(&selection.namespaces), near_matches(&selection.labels));
        for name in self.focus.iter().map(Name::from) {
            if self
                .clusters
                .iter()
                .filter_map(|it| it.namespace(&name))
                .any(|it| selection.namespaces.matches(&it.labels))
            {
                namespaces.push([(NAMESPACE_LABEL.into(), name)].into());
            }
        }
        let mut pairs = namespaces.iter().flat_map(|namespace| labels.iter().map(move |labels| (namespace, labels)));
        for (namespace, labels) in pairs.by_ref().take(MAX_FOR_A_SELECTION) {
            let mut namespace = namespace.clone();
            match namespace.get(NAMESPACE_LABEL).cloned() {
                Some(name) if name == ANY_VALUE => drop(namespace.remove(NAMESPACE_LABEL)),
                // A namespace that we know has the labels that it has.
                Some(name) if self.clusters.iter().any(|cluster| cluster.namespace(&name).is_some()) => {
                    namespace.retain(|key, _| key == NAMESPACE_LABEL);
                }
                _ => {}
            }
            self.sketches
                .entry(Sketch { namespace, labels: labels.clone(), port })
                .or_default()
                .extend(ports.iter().cloned());
        }
        self.is_cut_short |= pairs.next().is_some();
    }
}

/// Where a changed policy names a namespace that the files only imply, and asks for labels on it too, it is taken to have them.
fn guess_namespace_labels(clusters: &mut [Cluster; 2], changes: &Changes) {
    let policies = clusters.iter().flat_map(Cluster::policies).filter(|(id, _)| changes.contains(id));
    let mut guesses = BTreeMap::<Name, LabelMap>::new();
    for Selection { namespaces, .. } in policies.flat_map(|(_, policy)| policy.selections()) {
        if let Some(name) = namespaces.only_namespace().filter(|_| namespaces.requirements().len() > 1) {
            guesses.entry(name.clone()).or_default().extend(near_matches(namespaces).into_iter().take(1).flatten());
        }
    }
    for (name, labels) in guesses {
        if clusters.iter().all(|cluster| cluster.namespace(&name).is_none_or(|it| it.is_assumed)) {
            for cluster in &mut *clusters {
                cluster.set(Id::global(Kind::Namespace, name.clone()), None);
                cluster.assume_namespace(&name, &labels.clone().into());
            }
        }
    }
}

fn mentions(policy: &Policy) -> Vec<Mention> {
    let received = policy.rules(Direction::Ingress).iter().flat_map(|rule| &rule.named_ports).cloned().collect();
    let mut mentions = vec![(policy.subject.clone(), received)];
    for direction in Direction::BOTH {
        for rule in policy.rules(direction) {
            let ports = if direction == Direction::Egress { rule.named_ports.to_vec() } else { Vec::new() };
            mentions.extend(rule.peers.iter().map(|peer| match peer {
                Peer::Selected(selection) => (selection.clone(), ports.clone()),
                Peer::Any | Peer::Block(_) => {
                    (Selection::pods(Selector::default(), Selector::default()), ports.clone())
                }
            }));
        }
    }
    mentions
}

/// The fewest labels that match, in each way; then those with each label that makes them fail, and with one for every key.
/// It stops soon after `MAX_FOR_A_SELECTION`.
fn near_matches(selector: &Selector) -> Vec<LabelMap> {
    let with_each = |maps: &[LabelMap], key: &Name, values: &[Name]| -> Vec<LabelMap> {
        let pairs = values.iter().flat_map(|value| maps.iter().map(move |map| (map, value)));
        let with =
            |(map, value): (&LabelMap, &Name)| map.clone().into_iter().chain([(key.clone(), value.clone())]).collect();
        pairs.take(MAX_FOR_A_SELECTION + 1).map(with).collect()
    };
    let (mut matching, mut forbidden) = (vec![LabelMap::new()], Vec::new());
    for requirement in selector.requirements() {
        match &requirement.operator {
            Operator::In(values) => matching = with_each(&matching, &requirement.key, values),
            Operator::Exists => matching = with_each(&matching, &requirement.key, &[ANY_VALUE]),
            Operator::NotIn(values) => forbidden.push((&requirement.key, values.to_vec())),
            Operator::Absent => forbidden.push((&requirement.key, vec![ANY_VALUE])),
        }
    }
    let failing = forbidden.iter().flat_map(|(key, values)| with_each(&matching, key, values));
    let failing_all = forbidden.iter().fold(matching.clone(), |maps, (key, values)| with_each(&maps, key, values));
    let failing = failing.chain(failing_all.into_iter().filter(|_| forbidden.len() > 1));
    matching.iter().cloned().chain(failing).take(MAX_FOR_A_SELECTION + 1).collect()
}
