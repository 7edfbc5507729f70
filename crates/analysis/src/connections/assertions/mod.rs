//! Answers `test`: proves each assertion, or finds a connection that breaks it.
//!
//! The classes of known pods and outside addresses are tried first. If none breaks a `Denied`, the solver looks among all
//! pods that could exist, and what it finds is then tried in the same way.

mod counterexample;
mod invocation;
mod pairs;

use std::collections::BTreeSet;

pub use counterexample::Counterexample;
use model::objects::{Assertion, Expectation, Family, Id, Kind, Name, Object, Peer, Policy, Selection};
use rayon::prelude::*;

use self::pairs::ClassPairs;
use super::caveats::assumed_address;
use super::fingerprint::Distinctions;
use super::mistakes::Inventory;
use super::parties::Parties;
use super::possible::Sketches;
use super::present::Present;
use super::unknown_labels::asks_for_labels;
use super::witness::Search;
use super::world::World;
use crate::diagnostic::brief;
use crate::{Answer, Diagnostic, Extent, Gap, Snapshot, Unread};

const SIDES: [&str; 2] = ["from", "to"];
const NO_CONNECTION: &str = "it is about no connection that has a pod at one end";

pub enum Outcome {
    /// In all that was judged. The answer's own gaps bear on it too.
    Holds,
    Broken(Box<Counterexample>),
    /// It is about nothing, for this reason.
    Empty(String),
    Undecided(Gap),
}

/// An outcome for each assertion, in order.
pub fn prove(
    snapshot: &Snapshot,
    assertions: &[&Assertion],
    enforces_staged: bool,
) -> anyhow::Result<Answer<Vec<Outcome>>> {
    let asked = Distinctions {
        peers: assertions.iter().flat_map(|it| it.all_peers()).cloned().collect(),
        port_names: assertions.iter().flat_map(|it| &it.named_ports).cloned().collect(),
        ..Distinctions::default()
    };
    let families: Vec<_> = assertions.iter().flat_map(|it| named_families(it)).collect();
    let Present { world, mut notes, mut gaps } = Present::of(snapshot, &[], enforces_staged, &families)?;
    let left_out = snapshot.unread.iter().filter(|(_, why)| !matches!(why, Unread::Forbidden(_)));
    gaps.extend(left_out.filter(|(kind, _)| kind.is_policy()).map(|(kind, _)| Gap::KindLeftOut(*kind)));
    gaps.extend(snapshot.documents.unjudged_connections(&*snapshot.settings.cni).map(Gap::UnjudgedObject));
    let inventory = Inventory { world: &world, extent: &snapshot.extent, services: &snapshot.services };
    notes.extend(remarks(assertions, &inventory));

    let parties = Parties::new(&[&world], &Sketches::new(), &asked);
    let (known, search) = (ClassPairs::new(&world, &parties), Search::new([&world; 2], &parties));
    let judge = |assertion: &&Assertion| match (find_typo(assertion, &inventory), assertion.expect) {
        (Some(reason), _) => Outcome::Empty(reason),
        (None, Expectation::Denied) => match known.judge_denied(assertion) {
            Outcome::Holds if !search.has_any_connection(assertion) => Outcome::Empty(NO_CONNECTION.to_owned()),
            outcome => outcome,
        },
        (None, Expectation::Allowed) => match known.judge_allowed(assertion) {
            Outcome::Holds => doubt_about_allowed(assertion, &inventory).map_or(Outcome::Holds, Outcome::Undecided),
            outcome => outcome,
        },
    };
    let mut outcomes: Vec<_> = assertions.iter().map(judge).collect();

    let families: Vec<_> = assertions.iter().map(|assertion| known.families(assertion)).collect();
    let witnesses = assertions.par_iter().zip(&outcomes).zip(&families).map(|((assertion, outcome), families)| {
        let is_open = matches!((outcome, assertion.expect), (Outcome::Holds, Expectation::Denied));
        if is_open { search.find_violation(assertion, families) } else { None }
    });
    for (at, witness) in witnesses.collect::<Vec<_>>().into_iter().enumerate() {
        let Some(possible) = witness else { continue };
        let parties = Parties::new(&[&world], &possible, &asked);
        outcomes[at] = match ClassPairs::new(&world, &parties).judge_denied(assertions[at]) {
            Outcome::Holds => Outcome::Undecided(Gap::NoCounterexample),
            outcome => outcome,
        };
    }
    Ok(snapshot.answer(outcomes, notes, gaps))
}

fn named_families(assertion: &Assertion) -> impl Iterator<Item = Family> {
    let peers = assertion.sides.iter().flat_map(|side| &side.peers);
    peers.filter_map(Peer::block).map(|block| Family::of(block.cidr.addr()))
}

/// The selectors of `from` and `to`, each with the name of its field.
fn selections(assertion: &Assertion) -> impl Iterator<Item = (String, &Selection)> {
    assertion.sides.iter().zip(SIDES).flat_map(|(side, field)| {
        side.peers.iter().enumerate().filter_map(move |(at, peer)| Some((format!("{field}[{at}]"), peer.selection()?)))
    })
}

/// A selector that takes no workload. `Denied` may be about pods that an operator makes, or about namespaces that we lack.
fn find_typo(assertion: &Assertion, inventory: &Inventory) -> Option<String> {
    selections(assertion).filter(|(_, selection)| !inventory.has_pod_of(selection)).find_map(|(field, selection)| {
        let on_hosts = inventory.on_host_network(selection);
        if let Some(workload) = on_hosts.first() {
            return Some(format!("{field} selects only workloads on the host network, such as {workload}"));
        }
        if let Some(name) = selection.namespaces.only_namespace().filter(|name| inventory.never_hears_of(name)) {
            return Some(format!("{field} names the namespace {name}, which the files lack; add it if it exists"));
        }
        let may_be_unseen = inventory.implies_pod_of(selection) || !inventory.knows_namespaces_of(selection);
        let is_typo = assertion.expect == Expectation::Allowed || !may_be_unseen;
        is_typo.then(|| format!("{field} selects no workload: {}", brief(selection)))
    })
}

/// Why the workloads that we see, and their labels, may not be all that the assertion depends on.
fn doubt_about_allowed(assertion: &Assertion, Inventory { world, extent, .. }: &Inventory) -> Option<Gap> {
    let homes = assertion.sides.each_ref().map(|side| side.namespaces());
    if let Extent::Namespaces(read) = extent {
        let is_read = |peer: &Peer| match peer {
            Peer::Selected(it) => it.namespaces.only_namespace().is_some_and(|name| read.contains(name)),
            _ => peer.block().is_some(),
        };
        if !assertion.sides.iter().flat_map(|side| &side.peers).all(is_read) {
            return Some(Gap::UnreadNamespaces);
        }
    }
    let is_unlabelled = |(id, _): &(&Id, _)| {
        world.cluster().namespace(&id.name).is_some_and(|it| it.is_assumed)
            && world.cluster().pods_in(&id.name).next().is_some()
            && homes.iter().any(|home| home.as_ref().is_none_or(|names| names.contains(&id.name)))
    };
    let unlabelled: Vec<Name> =
        world.cluster().of_kind(Kind::Namespace).filter(is_unlabelled).map(|(id, _)| id.name.clone()).collect();
    let labels_matter = assertion.all_peers().filter_map(Peer::selection).any(asks_for_labels)
        || world.policies().any(|(_, policy)| can_deny_for_a_label(policy))
        || world
            .cluster()
            .of_kind(Kind::ClusterUserDefinedNetwork)
            .any(|(_, object)| matches!(object, Object::UserDefinedNetwork(network) if network.selects_by_label()));
    (labels_matter && !unlabelled.is_empty()).then_some(Gap::UnknownLabels(unlabelled))
}

/// Whether a namespace that gains a label can lose a connection by this policy.
fn can_deny_for_a_label(policy: &Policy) -> bool {
    policy.selections().any(|it| asks_for_labels(it) && (!policy.is_allow_list() || it.namespaces.refuses_labels()))
}

/// What the `Denied` assertions leave out or assume.
fn remarks(assertions: &[&Assertion], inventory: &Inventory) -> Vec<Diagnostic> {
    let (world, mut notes, mut on_hosts): (&World, _, _) = (inventory.world, Vec::new(), BTreeSet::new());
    for assertion in assertions {
        for (_, selection) in selections(assertion) {
            on_hosts.extend(inventory.on_host_network(selection));
            if !inventory.has_pod_of(selection) && find_typo(assertion, inventory).is_none() {
                notes.push(Diagnostic::PeerUnseen { assertion: assertion.name.clone(), peer: selection.clone() });
            }
        }
    }
    notes.extend((!on_hosts.is_empty()).then(|| Diagnostic::AssertedOnHostNetwork(Vec::from_iter(on_hosts))));
    if world.blocks().next().is_some() && world.has_assumed_addresses() {
        notes.push(assumed_address(world));
    }
    let names = world.cluster().domain_names();
    if !names.is_empty() && assertions.iter().flat_map(|it| &it.sides[1].peers).any(|peer| peer.block().is_some()) {
        notes.push(Diagnostic::NamesMayBeInBlocks(names));
    }
    if assertions.iter().any(|assertion| assertion.expect == Expectation::Denied) {
        notes.push(Diagnostic::NeverStopped);
        notes.extend(world.exempts_icmp().then_some(Diagnostic::IcmpNeverStopped));
    }
    notes
}
