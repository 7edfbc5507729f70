//! What changes between two clusters: the policies, the connections, and what deserves a warning.

use std::collections::BTreeSet;

use engine::compile::Form;
use engine::index::{Endpoint, EndpointId, Settings};
use engine::northbound::DatabaseFacts;
use model::objects::{Cluster, Id, Name, Services, Wildcards, first_few};
use serde::Serialize;

use super::changes::{Changes, Verb};
use super::difference::{ConnectionSet, differences};
use super::dns::Dns;
use super::lint::Linter;
use super::names::stand_in_for_answers;
use super::parties::{Class, Parties};
use super::placeholders::{ASSUMPTION, is_placeholder};
use super::possible::Sketches;
use super::witness::Search;
use super::world::World;
use super::{caveats, examples, is_listed, on_two_cores, summarise};

pub struct Question {
    /// Before and after.
    pub clusters: [Cluster; 2],
    pub settings: Settings,
    pub facts: DatabaseFacts,
    pub services: Services,
    pub wildcards: Wildcards,
    /// Only connections with an end in one of these count. Empty means all.
    pub namespaces: Vec<String>,
    /// Whether the clusters are files, which hold only a part of the real one.
    pub is_partial: bool,
}

pub struct Comparison {
    pub changes: Changes,
    pub policies: Vec<PolicyChange>,
    pub parties: Parties,
    pub opened: ConnectionSet,
    pub closed: ConnectionSet,
    /// The workloads that a policy governed, and that move to the host network, where none does.
    pub ungoverned: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyChange {
    pub policy: Id,
    pub change: Verb,
    pub selects_no_known_workload: bool,
}

pub fn compare(
    Question { mut clusters, settings, facts, services, wildcards, namespaces, is_partial }: Question,
) -> Comparison {
    let changes = Changes::between(&clusters);
    let inexact_names = stand_in_for_answers(&mut clusters, wildcards);
    let families = [World::families(&clusters[0]), World::families(&clusters[1])].concat();
    let settings = Settings { form: Form::Plain, ..settings };
    let worlds = on_two_cores(clusters, |cluster| World::new(&cluster, settings.clone(), facts.clone(), &families));
    let worlds = worlds.each_ref();

    let is_meant = |namespace: &str| is_listed(&namespaces, namespace);
    let judge = |possible: &Sketches| {
        let parties = Parties::new(&worlds, possible);
        let is_shown = |class: &Class| class.kind.is_pod() && is_meant(&class.namespace);
        (differences(worlds, &parties, &changes, is_shown), parties)
    };
    let mut possible = examples::for_changes(worlds, &changes, &namespaces);
    let ([mut opened, mut closed], mut parties) = judge(&possible);
    let search =
        Search { worlds, parties: &parties, changes: &changes, shown: namespaces.iter().map(Name::from).collect() };
    let empty = [(1, &opened), (0, &closed)].into_iter().filter(|(_, set)| set.count(&parties) == 0);
    let witnesses: Vec<_> = empty.filter_map(|(gainer, _)| search.find(gainer)).flatten().collect();
    if !witnesses.is_empty() {
        witnesses.into_iter().for_each(|(sketch, names)| possible.entry(sketch).or_default().extend(names));
        ([opened, closed], parties) = judge(&possible);
    }

    let review = Review { worlds, changes: &changes, is_partial };
    let policies = review.policies();
    let mut warnings =
        [review.warnings(), Dns::find(worlds, &services).warnings(worlds, &parties, &changes), inexact_names].concat();
    let outside: Vec<_> = policies
        .iter()
        .map(|it| &it.policy)
        .filter(|id| !id.namespace.is_empty() && !is_meant(&id.namespace))
        .collect();
    if !outside.is_empty() {
        warnings.push(format!(
            "Only a part of the effect of {} is shown, since --namespace leaves it out.",
            first_few(&outside)
        ));
    }
    let ungoverned = review.moved_to_host_network(is_meant);
    Comparison { changes, policies, parties, opened, closed, ungoverned, warnings }
}

struct Review<'a> {
    worlds: [&'a World; 2],
    changes: &'a Changes,
    is_partial: bool,
}

impl Review<'_> {
    fn linter<'a>(&'a self, world: &'a World) -> Linter<'a> {
        Linter { world, is_partial: self.is_partial }
    }

    fn policies(&self) -> Vec<PolicyChange> {
        let [before, after] = self.worlds;
        let changes = self.changes.ids.iter().filter_map(|id| {
            let (change, world, policy) = match (before.cluster().policy(id), after.cluster().policy(id)) {
                (None, new) => (Verb::Added, after, new?),
                (Some(_), Some(new)) => (Verb::Changed, after, new),
                (Some(old), None) => (Verb::Removed, before, old),
            };
            Some(PolicyChange {
                policy: id.clone(),
                change,
                selects_no_known_workload: self.linter(world).governs_nothing(policy),
            })
        });
        changes.collect()
    }

    /// What was so before the change brings none.
    fn warnings(&self) -> Vec<String> {
        let [before, after] = self.worlds;
        let old_shortfalls: BTreeSet<_> =
            before.index.shortfalls().map(|(id, problem)| (id, problem.to_string())).collect();
        let shortfalls = after
            .index
            .shortfalls()
            .filter(|(id, problem)| self.changes.contains(id) || !old_shortfalls.contains(&(id, problem.to_string())));
        // The changed objects come first, so that the summary never leaves them out for others.
        let (ours, others): (Vec<_>, Vec<_>) = shortfalls.partition(|(id, _)| self.changes.contains(id));
        let mut warnings = summarise(ours.into_iter().chain(others));
        warnings.extend(caveats(after, |namespace| self.changes.touch(namespace)));

        let policies: Vec<_> = after.policies().filter(|(id, _)| self.changes.contains(id)).collect();
        for (id, policy) in &policies {
            warnings.extend(self.linter(after).warnings(policy).into_iter().map(|warning| format!("{id}: {warning}")));
        }
        let mut addresses = after.index.endpoints().iter().filter(|it| it.pod.is_some()).flat_map(Endpoint::addresses);
        if policies.iter().any(|(_, policy)| policy.blocks().next().is_some()) && addresses.any(is_placeholder) {
            warnings.push(ASSUMPTION.to_owned());
        }
        warnings
    }

    fn moved_to_host_network(&self, is_meant: impl Fn(&str) -> bool) -> Vec<String> {
        let [before, after] = self.worlds;
        let moved = self.changes.ids.iter().filter(|id| is_meant(&id.namespace)).filter_map(|id| {
            let (pod, _) = before.cluster().pod(id).zip(after.cluster().host_network_pod(id))?;
            let endpoint = before.usable_endpoints(&EndpointId::pod(id)).into_iter().next()?;
            let is_governed =
                before.cluster().policies().any(|(_, policy)| before.index.policy_for(policy, endpoint).is_some());
            is_governed.then(|| format!("{}/{}", id.namespace, pod.workload.as_ref().unwrap_or(&id.name)))
        });
        Vec::from_iter(moved.collect::<BTreeSet<_>>())
    }
}
