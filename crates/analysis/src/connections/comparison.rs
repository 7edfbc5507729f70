//! What changes between two clusters: the policies, the connections, and what deserves a warning.

use std::collections::BTreeSet;

use engine::compile::Form;
use engine::index::{Endpoint, EndpointId, Settings};
use engine::northbound::DatabaseFacts;
use model::objects::{Cluster, Direction, Id, Services, Wildcards, first_few};
use serde::Serialize;

use super::changes::{Changes, Verb};
use super::difference::{ConnectionSet, Difference};
use super::dns::Dns;
use super::lint::Linter;
use super::names::stand_in_for_answers;
use super::parties::{Class, HIDDEN_POD, Parties, PartyKind};
use super::possible::PossiblePods;
use super::world::{ASSUMPTION, World, is_placeholder};
use super::{caveats, is_listed, on_two_cores, summarise};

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
    let dns = Dns::find(&mut clusters, &services);
    let possible =
        if is_partial { PossiblePods::add_to(&mut clusters, &changes, &namespaces) } else { PossiblePods::default() };
    let settings = Settings { form: Form::Plain, ..settings };
    let [before, after] =
        &on_two_cores(clusters, |cluster| World::new(cluster, settings.clone(), facts.clone(), &families));

    let is_meant = |namespace: &str| is_listed(&namespaces, namespace);
    // A namespace whose labels are not known could be any of those that a cluster policy selects.
    let has_unknown_labels = |name: &String| after.cluster().namespace(&name.into()).is_none_or(|it| it.is_assumed);
    let shows_elsewhere = changes.has_cluster_policy() && namespaces.iter().any(has_unknown_labels);
    let is_shown = |class: &Class| {
        matches!(class.kind, PartyKind::Pods | PartyKind::Possible)
            && (is_meant(&class.namespace) || shows_elsewhere && class.namespace.is_empty())
    };
    let parties = Parties::new(&[before, after], &possible);
    let difference = Difference::new([before, after], &parties);
    let [mut opened, mut closed] = difference.connections(|class| !class.is_combined, is_shown);
    if opened.count(&parties) == 0 && parties.classes.iter().any(|class| class.is_combined) {
        let [all_opened, all_closed] = difference.connections(|_| true, is_shown);
        opened = all_opened;
        if closed.count(&parties) == 0 {
            closed = all_closed;
        }
    }
    let is_incomplete = possible.lacks_single || (possible.lacks_combined && opened.count(&parties) == 0);
    drop(difference);

    let review = Review { worlds: [before, after], changes: &changes, possible: &possible, is_partial };
    let policies = review.policies();
    let mut warnings = [review.warnings(&dns), inexact_names].concat();
    if is_incomplete {
        warnings.push("The selectors can be matched in more ways than were tried, so pods that the files lack may be affected too.".to_owned());
    }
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
    possible: &'a PossiblePods,
    is_partial: bool,
}

impl Review<'_> {
    fn linter<'a>(&'a self, world: &'a World) -> Linter<'a> {
        Linter { world, possible: self.possible, is_partial: self.is_partial }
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
    fn warnings(&self, dns: &Dns) -> Vec<String> {
        let [before, after] = self.worlds;
        let old_shortfalls: BTreeSet<_> =
            before.index.shortfalls().map(|(id, problem)| (id, problem.to_string())).collect();
        let shortfalls = after.index.shortfalls().filter(|(id, problem)| {
            !self.possible.pods.contains_key(id)
                && (self.changes.contains(id) || !old_shortfalls.contains(&(id, problem.to_string())))
        });
        // The changed objects come first, so that the summary never leaves them out for others.
        let (ours, others): (Vec<_>, Vec<_>) = shortfalls.partition(|(id, _)| self.changes.contains(id));
        let mut warnings = summarise(ours.into_iter().chain(others));
        warnings.extend(caveats(after, |namespace| self.changes.touch(namespace)));

        let policies: Vec<_> = after.policies().filter(|(id, _)| self.changes.contains(id)).collect();
        for (id, policy) in &policies {
            warnings.extend(self.linter(after).warnings(policy).into_iter().map(|warning| format!("{id}: {warning}")));
        }
        let is_real = |it: &&Endpoint| {
            it.pod.is_some() && it.id.name != HIDDEN_POD && !self.possible.pods.contains_key(&it.id.pod_id())
        };
        let mut addresses = after.index.endpoints().iter().filter(is_real).flat_map(Endpoint::addresses);
        if policies.iter().any(|(_, policy)| policy.blocks().next().is_some()) && addresses.any(is_placeholder) {
            warnings.push(ASSUMPTION.to_owned());
        }
        let of_egress =
            policies.iter().filter(|(_, policy)| policy.is_allow_list() && policy.governs(Direction::Egress));
        let governed: BTreeSet<_> = of_egress
            .flat_map(|(_, policy)| after.index.endpoints().select(&policy.subject))
            .map(|pod| &pod.id)
            .collect();
        warnings.extend(dns.warnings(self.worlds, self.possible, |pod| governed.contains(&pod.id)));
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
