//! Counts a namespace's pods and the numbers that they give each port name.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::objects::{L4Port, Name, NamedPort, Pod};

use super::Budget;

/// What the budget needs to know of a namespace's pods.
#[derive(Default)]
pub struct Tenant {
    pub pods: usize,
    /// For each port name, how many pods give it each number.
    numbers: BTreeMap<Name, BTreeMap<L4Port, usize>>,
}

impl Tenant {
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

    /// Counts one pod in and another out. Returns whether that can change which named ports of the others count.
    pub fn replace(&mut self, old: Option<&Pod>, new: Option<&Pod>, budget: &Budget) -> bool {
        self.pods = self.pods + usize::from(new.is_some()) - usize::from(old.is_some());
        let mut affects_others = false;
        let mut note_new_count = |count| affects_others |= count > budget.numbers_per_namespace;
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
        affects_others
    }
}

/// A name that one pod gives too many numbers means nothing on that pod.
fn within_pod_budget<'a>(pod: &'a Pod, budget: &Budget) -> impl Iterator<Item = &'a NamedPort> {
    let most = budget.numbers_per_pod;
    pod.ports.chunk_by(|a, b| a.name == b.name).filter(move |ports| ports.len() <= most).flatten()
}
