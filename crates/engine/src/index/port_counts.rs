//! Counts the pods' ports that this database has, by namespace and address space.

use std::collections::BTreeMap;

use model::objects::{Name, Network};

use crate::northbound::Step;

/// The empty namespace stands for the whole cluster.
#[derive(Default)]
pub struct PortCounts(BTreeMap<(Name, Network), usize>);

impl PortCounts {
    pub fn count(&mut self, namespace: &Name, space: &Network, step: Step) {
        let key = (namespace.clone(), space.clone());
        let old = self.0.remove(&key).unwrap_or(0);
        let new = if step == Step::Join { old + 1 } else { old - 1 };
        self.0.extend((new > 0).then_some((key, new)));
    }

    pub fn has(&self, namespace: &Name, space: &Network) -> bool {
        self.0.contains_key(&(namespace.clone(), space.clone()))
    }

    pub fn has_any(&self, namespace: &Name) -> bool {
        self.with_ports(namespace).next().is_some()
    }

    /// Those in which a namespace's policies can have rows: the default one, and each in which it has a port.
    pub fn spaces_of<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = &'a Network> {
        [&Network::DEFAULT].into_iter().chain(self.with_ports(namespace).filter(|space| space.is_separate()))
    }

    pub fn with_ports<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = &'a Network> {
        let from_first = self.0.range((namespace.clone(), Network::DEFAULT)..).map(|(key, _)| key);
        from_first.take_while(move |(own, _)| own == namespace).map(|(_, space)| space)
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.0.len()
    }
}
