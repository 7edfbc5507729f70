//! What changes between two clusters: the policies, the connections, and what deserves a warning.

use std::collections::BTreeSet;

use engine::compile::Form;
use engine::index::EndpointId;
use model::objects::{Cluster, Id, Kind, Name, Object, Selection, Services};
use serde::Serialize;

use super::caveats::{assumed_address, caveats};
use super::changes::{ChangeKind, Changes};
use super::cni_changes::gaps_of_cni;
use super::difference::{ConnectionSet, differences};
use super::dns::DnsPods;
use super::fingerprint::Distinctions;
use super::isolation::IsolatedDirections;
use super::mistakes::Inventory;
use super::names::stand_in_for_answers;
use super::parties::Parties;
use super::possible::Sketches;
use super::proposal::Proposal;
use super::rule_uses::RuleUses;
use super::unknown_labels::asks_for_labels;
use super::witness::Search;
use super::world::{World, families_in_use};
use super::{examples, is_listed, on_two_cores};
use crate::{Answer, Diagnostic, Extent, Gap, Snapshot};

/// The positions of the two worlds.
const BEFORE: usize = 0;
const AFTER: usize = 1;

pub struct Comparison {
    pub policies: Vec<PolicyChange>,
    pub parties: Parties,
    pub opened: ConnectionSet,
    pub closed: ConnectionSet,
    /// The workloads that a policy governed, and that move to the host network, where none does.
    pub moved_to_host_network: Vec<String>,
    /// The other workloads that were not there before.
    pub new_on_host_network: Vec<String>,
    /// If the proposal asks for them.
    pub reasons: Option<ComparisonReasons>,
}

pub struct ComparisonReasons {
    /// The rules that allow what opens, and those that allowed what closes.
    pub rules: [RuleUses; 2],
    /// For each class, after the change.
    pub isolation: Vec<Option<IsolatedDirections>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyChange {
    pub policy: Id,
    pub change: ChangeKind,
    pub selects_no_known_workload: bool,
}

pub fn compare(snapshot: &Snapshot, proposal: &Proposal) -> anyhow::Result<Answer<Comparison>> {
    let (mut clusters, of_applying) = proposal.clusters(snapshot)?;
    let [mut of_services, of_old_services] = [AFTER, BEFORE].map(|side| snapshot.gaps_of_services(&clusters[side]));
    of_services.extend(Vec::from_iter(of_old_services.into_iter().filter(|gap| !of_services.contains(gap))));
    let changes = Changes::between(&clusters);
    let inexact_names = stand_in_for_answers(&mut clusters, snapshot.names.wildcards);
    let families: Vec<_> = on_two_cores(clusters.each_ref(), families_in_use).into_iter().flatten().collect();
    let mut worlds =
        on_two_cores(clusters, |cluster| World::with_cni_acls(&cluster, snapshot, Form::Plain, &families, None));
    worlds[BEFORE].is_before = true;
    let mut services = snapshot.services.clone();
    services.extend(proposal.files.services.clone());
    let review = Review { snapshot, proposal, worlds: worlds.each_ref(), changes: &changes, services: &services };

    let mut gaps = proposal.files.gaps_since(
        &snapshot.documents,
        proposal.replaces,
        |it| proposal.removes(it),
        !changes.ids.is_empty(),
    );
    let changed_keys = changes.label_keys(review.worlds.map(World::cluster));
    gaps.extend(of_services.into_iter().filter(|_| !changes.ids.is_empty()));
    gaps.extend(snapshot.documents.gaps_of_labels(&changed_keys).chain(snapshot.unread_gaps()));
    let (([opened, closed], parties), warnings) = rayon::join(|| review.connections(&mut gaps), || review.warnings());
    gaps.extend(review.unknown_labels([&opened, &closed].map(|set| set.count(&parties) == 0)));
    gaps.extend(gaps_of_cni(review.worlds, &changes, snapshot.extent == Extent::Files, opened.count(&parties) == 0));
    let of_dns = DnsPods::find(review.worlds, &services).warnings(review.worlds, &parties, &changes);
    let diagnostics = [review.notes_on_inputs(), of_applying, warnings, of_dns, inexact_names].concat();
    let [moved_to_host_network, new_on_host_network] = review.on_host_network();
    let reasons = proposal.wants_reasons.then(|| ComparisonReasons {
        rules: [(&opened, AFTER), (&closed, BEFORE)].map(|(set, at)| set.rule_uses(&worlds[at], at, &parties)),
        isolation: IsolatedDirections::of_classes(&worlds[AFTER], &parties),
    });
    let policies = review.policies();
    let comparison =
        Comparison { policies, parties, opened, closed, moved_to_host_network, new_on_host_network, reasons };
    // Freeing large worlds takes longer than printing the answer, which need not wait for it.
    rayon::spawn(|| drop(worlds));
    Ok(Answer::new(comparison, diagnostics, gaps))
}

struct Review<'a> {
    snapshot: &'a Snapshot,
    proposal: &'a Proposal<'a>,
    worlds: [&'a World; 2],
    changes: &'a Changes,
    services: &'a Services,
}

impl Review<'_> {
    fn is_shown(&self, namespace: &str) -> bool {
        is_listed(self.proposal.namespaces, namespace)
    }

    fn inventory<'a>(&'a self, world: &'a World) -> Inventory<'a> {
        Inventory { world, extent: &self.snapshot.extent, services: self.services }
    }

    /// The opened and the closed. Either is empty only if no pod that could exist has such a connection.
    fn connections(&self, gaps: &mut Vec<Gap>) -> ([ConnectionSet; 2], Parties) {
        let Self { worlds, changes, proposal: Proposal { namespaces, .. }, .. } = *self;
        let judge = |possible: &Sketches| {
            let parties = Parties::new(&worlds, possible, &Distinctions::default());
            (
                differences(worlds, &parties, changes, |class| class.kind.is_pod() && self.is_shown(&class.namespace)),
                parties,
            )
        };
        let mut possible = examples::for_changes(worlds, changes, namespaces);
        let (sets, parties) = judge(&possible);
        let (search, shown) = (Search::new(worlds, &parties), &Vec::from_iter(namespaces.iter().map(Name::from)));
        let witnesses = on_two_cores([(&sets[0], AFTER), (&sets[1], BEFORE)], |(set, gainer)| {
            if set.count(&parties) > 0 || changes.ids.is_empty() {
                None
            } else {
                search.find_gain(gainer, changes, shown)
            }
        });
        if witnesses.iter().all(Option::is_none) {
            return (sets, parties);
        }
        for (sketch, port_names) in witnesses.iter().flatten().flatten() {
            possible.entry(sketch.clone()).or_default().extend(port_names.iter().cloned());
        }
        let (sets, parties) = judge(&possible);
        let is_unconfirmed =
            sets.iter().zip(witnesses).any(|(set, witness)| witness.is_some() && set.count(&parties) == 0);
        gaps.extend(is_unconfirmed.then_some(Gap::NoExample));
        (sets, parties)
    }

    /// A known pod is judged as if a namespace that we have not read had no labels. That can hide what its own change does.
    fn unknown_labels(&self, [opens_nothing, closes_nothing]: [bool; 2]) -> Option<Gap> {
        let [before, after] = self.worlds.map(World::cluster);
        let selections =
            || [before, after].into_iter().flat_map(Cluster::policies).flat_map(|(_, policy)| policy.selections());
        let is_in_doubt = |id: &&Id| {
            let (old, Some(new)) = (before.pod(id), after.pod(id)) else { return false };
            let takes =
                |it: &Selection| [old, Some(new)].map(|pod| pod.is_some_and(|pod| it.labels.matches(&pod.labels)));
            (opens_nothing || (closes_nothing && old.is_some()))
                && after.namespace(&id.namespace).is_some_and(|it| it.is_assumed)
                && selections().any(|it| asks_for_labels(it) && takes(it).contains(&true))
                && (old.is_some_and(|old| old.ports != new.ports)
                    || selections().map(takes).any(|[old, new]| old != new))
        };
        let namespaces: BTreeSet<_> =
            self.changes.ids.iter().filter(is_in_doubt).map(|id| id.namespace.clone()).collect();
        (!namespaces.is_empty()).then(|| Gap::UnknownLabels(Vec::from_iter(namespaces)))
    }

    /// Warnings about the files, except for the documents that are unchanged.
    fn notes_on_inputs(&self) -> Vec<Diagnostic> {
        let (Self { snapshot, proposal, .. }, files) = (self, self.proposal.files);
        let (base, is_live) = (&snapshot.documents, snapshot.extent != Extent::Files);
        let mut warnings = files.warnings_beyond(base);
        if proposal.replaces || (proposal.prunes && !is_live) {
            warnings.extend(base.warnings_beyond(files));
        }
        warnings.retain(|warning| warning.object.as_ref().is_none_or(|id| self.changes.contains(id)));
        let mut notes: Vec<_> = warnings.into_iter().map(|warning| warning.diagnostic.clone()).collect();
        if proposal.replaces {
            notes.extend(base.empty_inputs.iter().chain(&files.empty_inputs).cloned().map(Diagnostic::NoObject));
        }
        if is_live {
            notes.extend(Diagnostic::of_unknown_namespaces(self.worlds[1].cluster(), proposal.namespaces));
            notes.extend(snapshot.diagnostics.iter().cloned());
        }
        let limits = snapshot.limits();
        notes.extend(files.left_out.iter().copied().map(Diagnostic::LeftToCni).filter(|it| !limits.contains(it)));
        [notes, limits].concat()
    }

    fn policies(&self) -> Vec<PolicyChange> {
        let [before, after] = self.worlds;
        let changes = self.changes.ids.iter().filter_map(|id| {
            let (change, world, policy) = match (before.cluster().policy(id), after.cluster().policy(id)) {
                (None, new) => (ChangeKind::Added, after, new?),
                (Some(_), Some(new)) => (ChangeKind::Changed, after, new),
                (Some(old), None) => (ChangeKind::Removed, before, old),
            };
            Some(PolicyChange {
                policy: id.clone(),
                change,
                selects_no_known_workload: self.inventory(world).governs_nothing(policy),
            })
        });
        changes.collect()
    }

    /// The warnings that the change introduces.
    fn warnings(&self) -> Vec<Diagnostic> {
        let [before, after] = self.worlds;
        let old_shortfalls: BTreeSet<_> =
            before.index.shortfalls().map(|(id, problem)| (id, problem.to_string())).collect();
        let shortfalls = after
            .index
            .shortfalls()
            .filter(|(id, problem)| self.changes.contains(id) || !old_shortfalls.contains(&(id, problem.to_string())));
        // The changed objects come first, so that the summary never leaves them out for others.
        let (ours, others): (Vec<_>, Vec<_>) = shortfalls.partition(|(id, _)| self.changes.contains(id));
        let mut warnings = Diagnostic::of_problems(ours.into_iter().chain(others));
        warnings.extend(caveats(after, |namespace| self.changes.touch(namespace)));

        let policies: Vec<_> = after.policies().filter(|(id, _)| self.changes.contains(id)).collect();
        for (id, policy) in &policies {
            warnings.extend(
                self.inventory(after).mistakes(policy).into_iter().map(|it| Diagnostic::Mistake((*id).clone(), it)),
            );
        }
        if policies.iter().any(|(_, policy)| policy.blocks().next().is_some()) && after.has_assumed_addresses() {
            warnings.push(assumed_address(after));
        }
        let ids = self.changes.ids.iter().filter(|id| id.kind.is_policy() && !id.namespace.is_empty());
        let outside: Vec<_> = ids.filter(|id| !self.is_shown(&id.namespace)).cloned().collect();
        warnings.extend((!outside.is_empty()).then_some(Diagnostic::OutsideNamespaces(outside)));
        warnings
    }

    /// The workloads that come to the host network: those that a policy governed, and the others.
    /// They reach every namespace from their node, so `--namespace` hides none.
    fn on_host_network(&self) -> [Vec<String>; 2] {
        let ([before, after], mut names) = (self.worlds, [BTreeSet::new(), BTreeSet::new()]);
        for id in &self.changes.ids {
            let Some(pod) = after.cluster().host_network_pod(id) else { continue };
            let mut earlier = before.cluster().within(Kind::Pod, &id.namespace).filter_map(|(other, it)| match it {
                Object::HostNetworkPod(it) => Some((other, it)),
                _ => None,
            });
            if earlier.any(|(other, it)| other == id || (it.workload.is_some() && it.workload == pod.workload)) {
                continue;
            }
            let endpoint = before.usable_endpoints(&EndpointId::pod(id)).into_iter().next();
            let governs = |policy| endpoint.is_some_and(|it| before.index.policy_for(policy, it).is_some());
            let was_governed = before.cluster().policies().any(|(_, policy)| governs(policy));
            names[usize::from(!was_governed)].insert(format!(
                "{}/{}",
                id.namespace,
                pod.workload.as_ref().unwrap_or(&id.name)
            ));
        }
        names.map(Vec::from_iter)
    }
}
