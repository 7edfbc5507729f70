//! Holds each namespace to its budget, and says which objects are past it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::budget::{Ledger, PODS_PER_POINT, over_budget};
use super::{EndpointId, GroupKey, Index};
use crate::compile::Budget;
use crate::objects::{Id, Kind, L4Port, Name, NamedPort, Object, Pod, Problem};

/// What the budget needs to know of a namespace's pods.
#[derive(Default)]
pub struct Tenant {
    pub pods: usize,
    /// For each port name, how many pods give it each number.
    numbers: BTreeMap<Name, BTreeMap<L4Port, usize>>,
}

impl Tenant {
    pub fn numbers_of(&self, name: &Name) -> usize {
        self.numbers.get(name).map_or(0, BTreeMap::len)
    }

    /// The pod's named ports, less those past the budget. Every number of a name becomes
    /// a term in the ACLs of each namespace that uses the name, so there must be few.
    pub fn named_ports(&self, pod: &Pod, budget: &Budget) -> Arc<[NamedPort]> {
        let is_among_lowest = |port: &&NamedPort| {
            let mut numbers = self.numbers.get(&port.name).into_iter().flat_map(BTreeMap::keys);
            numbers.nth(budget.numbers_per_namespace).is_none_or(|first_refused| port.l4_port < *first_refused)
        };
        let kept = || within_pod_budget(pod, budget).filter(is_among_lowest);
        if kept().count() == pod.ports.len() { pod.ports.clone() } else { kept().cloned().collect() }
    }

    /// Counts one pod in and another out. Returns whether any policy's cost or any pod's ports may have changed.
    fn replace(&mut self, old: Option<&Pod>, new: Option<&Pod>, budget: &Budget) -> Effect {
        let before = self.pods / PODS_PER_POINT;
        self.pods = self.pods + usize::from(new.is_some()) - usize::from(old.is_some());
        let mut effect = Effect { costs: self.pods / PODS_PER_POINT != before, ports: false };
        let mut note_new_count = |count| {
            effect.costs = true;
            effect.ports |= count > budget.numbers_per_namespace;
        };
        for port in new.into_iter().flat_map(|pod| within_pod_budget(pod, budget)) {
            let numbers = self.numbers.entry(port.name.clone()).or_default();
            *numbers.entry(port.l4_port).or_default() += 1;
            if numbers[&port.l4_port] == 1 {
                note_new_count(numbers.len());
            }
        }
        for port in old.into_iter().flat_map(|pod| within_pod_budget(pod, budget)) {
            let Some(numbers) = self.numbers.get_mut(&port.name) else { continue };
            match numbers.get_mut(&port.l4_port) {
                Some(pods) if *pods > 1 => *pods -= 1,
                _ => {
                    note_new_count(numbers.len());
                    numbers.remove(&port.l4_port);
                }
            }
            if numbers.is_empty() {
                self.numbers.remove(&port.name);
            }
        }
        effect
    }
}

/// What must be worked out again after a pod has changed.
struct Effect {
    costs: bool,
    ports: bool,
}

/// A name that one pod gives too many numbers means nothing on that pod.
fn within_pod_budget<'a>(pod: &'a Pod, budget: &Budget) -> impl Iterator<Item = &'a NamedPort> {
    let most = budget.numbers_per_pod;
    pod.ports.chunk_by(|a, b| a.name == b.name).filter(move |ports| ports.len() <= most).flatten()
}

impl Index {
    /// The pods and policies that are past their namespace's budget.
    pub fn over_budget(&self) -> &BTreeMap<Id, Problem> {
        &self.over_budget
    }

    /// Every reason why a pod or policy is not enforced as written.
    pub fn shortfalls(&self) -> impl Iterator<Item = (&Id, &Problem)> {
        let problems = self.cluster.iter().flat_map(|(id, object)| object.problems().iter().map(move |p| (id, p)));
        self.over_budget.iter().chain(problems.filter(|(_, problem)| problem.affects_enforcement()))
    }

    /// Those that have gone past it since the last call.
    pub fn take_newly_over_budget(&mut self) -> Vec<(Id, Problem)> {
        let ids = std::mem::take(&mut self.newly_over_budget).into_iter();
        ids.filter_map(|id| Some((id.clone(), self.over_budget.get(&id)?.clone()))).collect()
    }

    pub(super) fn count_pod(&mut self, namespace: &Name, old: Option<&Object>, new: Option<&Object>) {
        let [old, new] = [old, new].map(|object| if let Some(Object::Pod(pod)) = object { Some(&**pod) } else { None });
        let tenant = self.tenants.entry(namespace.clone()).or_default();
        let Effect { costs, ports } = tenant.replace(old, new, &self.settings.budget);
        if tenant.pods == 0 {
            self.tenants.remove(namespace);
        }
        if costs {
            self.stale_budgets.insert(namespace.clone());
        }
        if ports {
            self.stale_named_ports.insert(namespace.clone());
        }
    }

    /// The named ports that count on a pod. Notes the pod as over budget if some do not.
    pub(super) fn admit_named_ports(&mut self, id: &EndpointId, pod: Option<&Pod>) -> Arc<[NamedPort]> {
        let budget = &self.settings.budget;
        let kept = pod.zip(self.tenants.get(&id.namespace)).map(|(pod, tenant)| tenant.named_ports(pod, budget));
        let kept = kept.unwrap_or_default();
        let refused = pod.and_then(|pod| pod.ports.iter().find(|port| kept.binary_search(port).is_err()));
        let problem = refused.map(|port| {
            over_budget(format_args!(
                "the port name {:?} has too many numbers for the budget (--namespace-budget \
                 numbers-per-pod={},numbers-per-namespace={}), so rules that use the name miss this pod's ports",
                port.name, budget.numbers_per_pod, budget.numbers_per_namespace
            ))
        });
        self.set_over_budget(Id::new(Kind::Pod, id.namespace.clone(), id.name.clone()), problem);
        kept
    }

    pub(super) fn settle_budgets(&mut self) {
        while let Some(namespace) = self.stale_named_ports.pop_first() {
            let Some(tenant) = self.tenants.get(&namespace) else { continue };
            let outdated =
                self.cluster.pods_in(&namespace).map(|(id, pod)| (EndpointId::pod(id), pod)).filter(|(id, pod)| {
                    let kept = tenant.named_ports(pod, &self.settings.budget);
                    self.endpoints.get(id).is_some_and(|endpoint| endpoint.named_ports != kept)
                });
            outdated.map(|(id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.refresh(id));
        }
        while let Some(namespace) = self.stale_budgets.pop_first() {
            for (id, problem) in self.changed_admissions(&namespace) {
                self.stale.insert(GroupKey::Policy(id.clone()));
                self.set_over_budget(id, problem);
            }
        }
    }

    /// Policies are charged from the oldest on, so that a new one never displaces one that is in force.
    fn changed_admissions(&self, namespace: &Name) -> Vec<(Id, Option<Problem>)> {
        let mut policies: Vec<_> = self.cluster.policies_in(namespace).collect();
        policies.sort_by_key(|(_, policy)| policy.created);
        let (budget, no_pods) = (&self.settings.budget, Tenant::default());
        let mut ledger = Ledger::new(budget, namespace, self.tenants.get(namespace).unwrap_or(&no_pods));
        let verdicts =
            policies.into_iter().map(|(id, policy)| (id, ledger.admit(policy).err().map(|e| e.problem(budget))));
        let changed = verdicts.filter(|(id, problem)| self.over_budget.get(*id) != problem.as_ref());
        changed.map(|(id, problem)| (id.clone(), problem)).collect()
    }

    pub(super) fn set_over_budget(&mut self, id: Id, problem: Option<Problem>) {
        let Some(problem) = problem else {
            self.newly_over_budget.remove(&id);
            self.over_budget.remove(&id);
            return;
        };
        if self.over_budget.insert(id.clone(), problem).is_none() {
            self.newly_over_budget.insert(id);
        }
    }
}
