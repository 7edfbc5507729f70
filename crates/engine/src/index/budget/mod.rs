//! Holds each namespace to its budget, and knows which objects are past it.

mod costs;
mod ledger;
mod limits;
mod overlap;
mod seen;
mod tenant;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use ledger::Usage;
use ledger::{Cost, Excess, Ledger, Sharing};
pub use limits::Budget;
use model::objects::{
    Cluster, Direction, Id, Name, NamedPort, Networks, Pod, Policy, PolicyRef, Problem, Selection, Selector, Tier,
};
use rustc_hash::FxHashMap;
use tenant::Tenant;

type Charged<'a> = (&'a Id, &'a Policy, Result<Sharing, Excess>);

pub struct Budgets {
    limits: Budget,
    /// The namespaces that have pods.
    tenants: FxHashMap<Name, Tenant>,
    /// Namespaces whose policies must be charged again.
    stale_costs: BTreeSet<Name>,
    /// Namespaces whose pods' named ports must be admitted again.
    stale_ports: BTreeSet<Name>,
    over: BTreeMap<Id, Problem>,
    /// Those of `over` that isolate their whole namespace.
    widened: BTreeSet<Id>,
    /// The policies that are within the budget, but whose namespace already shares as many rules as it may.
    unshared: BTreeSet<Id>,
    /// Those of `over` that have not been reported.
    unreported: BTreeSet<Id>,
}

impl Budgets {
    pub fn new(limits: Budget) -> Self {
        Self {
            limits,
            tenants: FxHashMap::default(),
            stale_costs: BTreeSet::new(),
            stale_ports: BTreeSet::new(),
            over: BTreeMap::new(),
            widened: BTreeSet::new(),
            unshared: BTreeSet::new(),
            unreported: BTreeSet::new(),
        }
    }

    /// The pods and policies that are past their namespace's budget.
    pub fn over(&self) -> &BTreeMap<Id, Problem> {
        &self.over
    }

    pub fn take_unreported(&mut self) -> Vec<(Id, Problem)> {
        let ids = std::mem::take(&mut self.unreported).into_iter();
        ids.filter_map(|id| Some((id.clone(), self.over.get(&id)?.clone()))).collect()
    }

    /// The pods that a policy governs, which past the budget can be more than it selects.
    pub fn subject_of(&self, policy: &Policy) -> Selection {
        let subject = policy.subject.clone();
        if self.widened.contains(&policy.source.id()) {
            Selection {
                labels: Selector::default(),
                networks: Networks::Within(subject.networks.address_space().clone()),
                ..subject
            }
        } else {
            subject
        }
    }

    pub fn may_share(&self, policy: &Id) -> bool {
        !self.unshared.contains(policy)
    }

    /// The named ports that count on a pod.
    pub fn named_ports(&self, namespace: &Name, pod: &Pod) -> Arc<[NamedPort]> {
        self.tenants.get(namespace).map(|tenant| tenant.named_ports(pod, &self.limits)).unwrap_or_default()
    }

    pub fn replace_pod(&mut self, id: &Id, old: Option<&Pod>, new: Option<&Pod>) {
        let tenant = self.tenants.entry(id.namespace.clone()).or_default();
        let affects_others = tenant.replace(old, new, &self.limits);
        if tenant.pods == 0 {
            self.tenants.remove(&id.namespace);
        }
        if affects_others {
            self.stale_ports.insert(id.namespace.clone());
        }
        match new {
            Some(pod) => self.judge_pod(id, pod),
            None => self.forget(id),
        }
    }

    pub fn note_policy_change(&mut self, namespace: &Name) {
        self.stale_costs.insert(namespace.clone());
    }

    /// For an object that is gone. Another of its name is judged and reported anew.
    pub fn forget(&mut self, id: &Id) {
        self.unshared.remove(id);
        self.clear_excess(id);
    }

    fn clear_excess(&mut self, id: &Id) {
        self.over.remove(id);
        self.widened.remove(id);
        self.unreported.remove(id);
    }

    /// Returns the pods whose named ports may no longer count as they did.
    pub fn recheck_named_ports(&mut self, cluster: &Cluster) -> Vec<Id> {
        let mut changed = Vec::new();
        while let Some(namespace) = self.stale_ports.pop_first() {
            for (id, pod) in cluster.pods_in(&namespace) {
                let was_over = self.over.contains_key(id);
                self.judge_pod(id, pod);
                if was_over || self.over.contains_key(id) {
                    changed.push(id.clone());
                }
            }
        }
        changed
    }

    /// Returns the policies that have gone past the budget or are back within it, or whose right to share has changed.
    pub fn recharge_policies(&mut self, cluster: &Cluster) -> Vec<PolicyRef> {
        let mut changed = Vec::new();
        while let Some(namespace) = self.stale_costs.pop_first() {
            for (id, policy, charge) in self.charge(&namespace, cluster).0 {
                let is_reshared = match charge {
                    Ok(Sharing::Refused) => self.unshared.insert(id.clone()),
                    _ => self.unshared.remove(id),
                };
                changed.extend(is_reshared.then(|| policy.source.clone()));
                let excess = charge.err();
                let is_widened = excess == Some(Excess::Subjects);
                if excess.is_some() != self.over.contains_key(id) || is_widened != self.widened.contains(id) {
                    changed.push(policy.source.clone());
                    self.clear_excess(id);
                    self.widened.extend(is_widened.then(|| id.clone()));
                }
                self.record(id, excess.map(|excess| excess.problem(&self.limits, policy.mode)));
            }
        }
        changed
    }

    pub fn usage(&self, namespace: &Name, cluster: &Cluster) -> [Usage; 3] {
        self.charge(namespace, cluster).1
    }

    fn charge<'a>(&self, namespace: &'a Name, cluster: &'a Cluster) -> (Vec<Charged<'a>>, [Usage; 3]) {
        // The oldest are charged first, so that a new policy never displaces one that is in force. Nor does a staged one.
        let mut policies: Vec<_> = cluster.policies_in(namespace).collect();
        policies.sort_by_key(|(_, policy)| (policy.is_staged(), policy.created));
        let has_staged = policies.last().is_some_and(|(_, policy)| policy.is_staged());
        let copies = if has_staged { admin_copies(namespace, cluster) } else { Cost::default() };
        let mut ledger = Ledger::new(&self.limits, namespace, copies);
        let charged = policies.into_iter().map(|(id, policy)| (id, &**policy, ledger.try_charge(policy))).collect();
        (charged, ledger.usage())
    }

    fn judge_pod(&mut self, id: &Id, pod: &Pod) {
        let kept = self.named_ports(&id.namespace, pod);
        let refused = pod.ports.iter().find(|port| kept.binary_search(port).is_err());
        let problem = refused.map(|port| {
            Problem::over_budget(format!(
                "the port name {:?} has too many numbers for the budget (--namespace-budget \
                 numbers-per-pod={},numbers-per-namespace={}), so rules that allow the name miss \
                 this pod, and a Deny or Pass of the name drops on all its ports",
                port.name, self.limits.numbers_per_pod, self.limits.numbers_per_namespace
            ))
        });
        self.record(id, problem);
    }

    fn record(&mut self, id: &Id, problem: Option<Problem>) {
        let Some(problem) = problem else { return self.clear_excess(id) };
        if self.over.insert(id.clone(), problem).is_none() {
            self.unreported.insert(id.clone());
        }
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.tenants.len() + self.over.len() + self.widened.len() + self.unshared.len() + self.unreported.len()
    }
}

/// The ACLs of a namespace's staged policies repeat the Admin tier's rules, in each direction that it has a policy for.
fn admin_copies(namespace: &Name, cluster: &Cluster) -> Cost {
    let Some(record) = cluster.namespace(namespace) else { return Cost::default() };
    let is_governed = |direction: &Direction| cluster.policies_in(namespace).any(|(_, it)| it.governs(*direction));
    let directions = Vec::from_iter(Direction::BOTH.into_iter().filter(is_governed));
    let admin = cluster.cluster_policies().map(|(_, policy)| policy);
    let admin = admin.filter(|policy| policy.tier == Tier::Admin && policy.subject.namespaces.matches(&record.labels));
    Cost::of_copies(admin.flat_map(|policy| directions.iter().flat_map(|direction| policy.rules(*direction))))
}
