//! Chooses the possible pods that an answer lists: for a selector, those that barely match it and those that barely fail.
//!
//! They make an answer easy to read. That it misses nothing is the work of `witness`.

use std::collections::BTreeSet;

use model::objects::{Kind, NAMESPACE_LABEL, Name, Network, Networks, Object, Operator, PortRef, Selection, Selector};

use super::changes::Changes;
use super::fingerprint::mentions;
use super::possible::{ANY_VALUE, LabelMap, Sketch, Sketches, known_labels, name_label};
use super::world::World;

/// With more combinations of two lists than this, each item of one is combined only with the first of the other.
const MAX_COMBINATIONS: usize = 256;

/// For the selectors that bear on a change. The namespaces in `focus` get their own, whatever selects them.
pub fn for_changes(worlds: [&World; 2], changes: &Changes, focus: &[String]) -> Sketches {
    let clusters = worlds.map(World::cluster);
    let changed = |kind| changes.ids.iter().filter(move |id| id.kind == kind);
    let mut pods = Vec::new();
    for (id, cluster) in changed(Kind::Pod).flat_map(|id| clusters.map(|cluster| (id, cluster))) {
        pods.extend(cluster.namespace(&id.namespace).zip(cluster.get(id).and_then(Object::labels)));
    }
    let relabelled: Vec<_> = changed(Kind::Namespace)
        .filter_map(|id| {
            let [old, new] = clusters.map(|cluster| cluster.get(id).and_then(Object::labels).cloned());
            Some((&id.name, old.unwrap_or_else(|| name_label(&id.name).into()), new?))
        })
        .collect();

    let mut mentioned = BTreeSet::new();
    for (id, policy) in clusters.iter().flat_map(|cluster| cluster.policies()) {
        let mut bears_on_a_change = changes.contains(id);
        for Selection { namespaces, labels, .. } in policy.selections() {
            bears_on_a_change |= pods.iter().any(|(home, own)| labels.matches(own) && namespaces.matches(&home.labels));
            for (name, ..) in
                relabelled.iter().filter(|(_, old, new)| namespaces.matches(old) != namespaces.matches(new))
            {
                mentioned.insert((Selection::pods(Selector::namespace(name), labels.clone()), Vec::new()));
                bears_on_a_change = true;
            }
        }
        if bears_on_a_change {
            mentioned.insert((Selection::pods(policy.subject.namespaces.clone(), Selector::default()), Vec::new()));
            mentioned.extend(mentions(policy));
        }
    }
    let mut sketches = Sketches::from_iter((!changes.ids.is_empty()).then(Default::default));
    for (selection, ports) in &mentioned {
        let is_selected = |name: &Name| {
            let mut versions = clusters.iter().filter_map(|cluster| cluster.namespace(name));
            versions.any(|namespace| selection.namespaces.matches(&namespace.labels))
        };
        let in_focus = focus.iter().map(Name::from).filter(is_selected).map(|name| name_label(&name));
        let namespaces = [near_matches(&selection.namespaces), in_focus.collect()].concat();
        add(&mut sketches, selection, [namespaces, near_matches(&selection.labels)], ports, &worlds);
    }
    sketches
}

/// For the selectors that can take pods which the world lacks: those that look beyond one namespace or take nothing.
pub fn for_what_is_absent(world: &World) -> Sketches {
    let mut sketches = Sketches::new();
    let of_selectors = world.policies().flat_map(|(_, policy)| {
        mentions(policy).filter(|(mention, _)| policy.selections().any(|selection| selection == mention))
    });
    for (selection, ports) in of_selectors.collect::<BTreeSet<_>>() {
        if selection.namespaces.only_namespace().is_none()
            || world.index.endpoints().select(&selection).next().is_none()
        {
            let labels = [&selection.namespaces, &selection.labels].map(fewest_labels);
            add(&mut sketches, &selection, labels, &ports, &[world]);
        }
    }
    sketches
}

fn add(
    sketches: &mut Sketches,
    selection: &Selection,
    [namespaces, labels]: [Vec<LabelMap>; 2],
    ports: &[PortRef],
    worlds: &[&World],
) {
    if !selection.kind.includes_pods() || selection.is_impossible() {
        return;
    }
    let network = match &selection.networks {
        Networks::Only(networks) => networks.first().cloned().unwrap_or_default(),
        _ => Network::DEFAULT,
    };
    for (namespace, labels) in combinations(&namespaces, &labels) {
        let mut namespace = namespace.clone();
        match namespace.get(NAMESPACE_LABEL) {
            Some(name) if *name == ANY_VALUE => drop(namespace.remove(NAMESPACE_LABEL)),
            Some(name) if known_labels(worlds, name).is_some() => namespace = name_label(name),
            _ => {}
        }
        let sketch = Sketch { namespace, labels: labels.clone(), network: network.clone(), ..Sketch::default() };
        sketches.entry(sketch).or_default().extend(ports.iter().cloned());
    }
}

fn combinations<'a, A, B>(firsts: &'a [A], seconds: &'a [B]) -> impl Iterator<Item = (&'a A, &'a B)> {
    let are_few = firsts.len() * seconds.len() <= MAX_COMBINATIONS;
    firsts.iter().enumerate().flat_map(move |(position, first)| {
        seconds.iter().take(if are_few || position == 0 { usize::MAX } else { 1 }).map(move |second| (first, second))
    })
}

fn with_each(maps: &[LabelMap], key: &Name, values: &[Name]) -> Vec<LabelMap> {
    let with =
        |(value, map): (&Name, &LabelMap)| map.clone().into_iter().chain([(key.clone(), value.clone())]).collect();
    combinations(values, maps).map(with).collect()
}

/// The smallest sets of labels that match.
pub fn fewest_labels(selector: &Selector) -> Vec<LabelMap> {
    selector.requirements().iter().fold(vec![LabelMap::new()], |maps, requirement| match &requirement.operator {
        Operator::In(values) => with_each(&maps, &requirement.key, values),
        Operator::Exists => with_each(&maps, &requirement.key, &[ANY_VALUE]),
        Operator::NotIn(_) | Operator::Absent => maps,
    })
}

/// The same, and then with each label that makes them fail.
fn near_matches(selector: &Selector) -> Vec<LabelMap> {
    let matching = fewest_labels(selector);
    let failing = selector.requirements().iter().flat_map(|requirement| match &requirement.operator {
        Operator::NotIn(values) => with_each(&matching, &requirement.key, values),
        Operator::Absent => with_each(&matching, &requirement.key, &[ANY_VALUE]),
        Operator::In(_) | Operator::Exists => Vec::new(),
    });
    matching.iter().cloned().chain(failing).collect()
}
