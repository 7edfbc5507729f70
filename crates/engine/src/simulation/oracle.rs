//! The cluster states that the database may hold after a commit.
//!
//! The oracle knows only what the simulation has told a controller, and never
//! asks the engine. A namespace commits as a whole, so a commit is right if it
//! shows each namespace as it was at some moment when the engine could have
//! read it.

use std::collections::BTreeMap;

use model::objects::{Change, Cluster, Id, Kind, Name, Object};

/// Objects that must commit together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum OracleScope {
    Namespace(Name),
    ClusterPolicy(Id),
    DnsAnswers,
    Backends(Id),
    NodesAndSwitches,
}

impl OracleScope {
    fn of(id: &Id) -> Self {
        match id.kind {
            Kind::Namespace => Self::Namespace(id.name.clone()),
            _ if !id.namespace.is_empty() => Self::Namespace(id.namespace.clone()),
            Kind::Policy(_) => Self::ClusterPolicy(id.clone()),
            Kind::Backends => Self::Backends(id.clone()),
            Kind::DnsAnswer => Self::DnsAnswers,
            _ => Self::NodesAndSwitches,
        }
    }
}

type ObjectVersion = Vec<(Id, Object)>;

#[derive(Default)]
pub struct Oracle {
    /// The newest version of everything that the controller has been told.
    told: Cluster,
    /// The versions of each scope that the database may still hold, oldest first.
    history: BTreeMap<OracleScope, Vec<ObjectVersion>>,
    /// How many versions of each scope the next commit must leave behind.
    outdated: BTreeMap<OracleScope, usize>,
}

impl Oracle {
    pub fn tell(&mut self, changes: &[Change]) {
        for (id, object) in changes {
            self.told.set(id.clone(), object.clone());
        }
    }

    pub fn tell_list(&mut self, kinds: &[Kind], objects: &[(Id, Object)]) {
        let old = kinds.iter().flat_map(|kind| self.told.of_kind(*kind));
        self.tell(&old.map(|(id, _)| (id.clone(), None)).collect::<Vec<_>>());
        self.told.extend(objects.iter().cloned());
    }

    /// Notes that the engine may read what it has been told so far.
    pub fn offer(&mut self) {
        let mut newest: BTreeMap<_, ObjectVersion> =
            self.history.keys().map(|scope| (scope.clone(), Vec::new())).collect();
        for (id, object) in self.told.iter() {
            newest.entry(OracleScope::of(id)).or_default().push((id.clone(), object.clone()));
        }
        for (scope, version) in newest {
            let versions = self.history.entry(scope).or_insert_with(|| vec![Vec::new()]);
            if versions.last() != Some(&version) {
                versions.push(version);
            }
        }
    }

    /// Notes that the next commit must show all that the engine has been told so far.
    pub fn require(&mut self) {
        self.offer();
        self.outdated = self.history.iter().map(|(scope, versions)| (scope.clone(), versions.len() - 1)).collect();
    }

    /// The database holds what was required, and may never go back before it.
    pub fn advance(&mut self) {
        for (scope, count) in std::mem::take(&mut self.outdated) {
            self.history.get_mut(&scope).unwrap().drain(..count);
        }
    }

    /// What was required has been refused, so the engine may hold it back for now.
    pub fn relent(&mut self) {
        self.outdated.clear();
    }

    /// Every state that is allowed, with the newest first.
    pub fn states(&self) -> impl Iterator<Item = Cluster> {
        let oldest: usize = self.history.values().map(|versions| versions.len() - 1).sum();
        let counts: Vec<_> = self.history.values().map(Vec::len).collect();
        (0..=oldest).flat_map(move |total| ages(&counts, total)).map(|ages| {
            let mut cluster = Cluster::default();
            for (versions, age) in self.history.values().zip(ages) {
                cluster.extend(versions[versions.len() - 1 - age].iter().cloned());
            }
            cluster
        })
    }
}

/// Every way to go `total` versions back in scopes that have these numbers of versions.
fn ages(counts: &[usize], total: usize) -> Vec<Vec<usize>> {
    let Some((count, rest)) = counts.split_first() else {
        return if total == 0 { vec![Vec::new()] } else { Vec::new() };
    };
    let with_first = |age| ages(rest, total - age).into_iter().map(move |rest| [vec![age], rest].concat());
    (0..*count).filter(|age| *age <= total).flat_map(with_first).collect()
}
