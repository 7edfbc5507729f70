//! All objects at one moment, and changes to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Id, Kind, Name, Namespace, Node, Object, Pod, Policy, Port, Switch};

/// An object's new version, or its deletion.
pub type Change = (Id, Option<Object>);

/// One version of every object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster(BTreeMap<Id, Object>);

macro_rules! getter {
    ($name:ident, $record:ident) => {
        pub fn $name(&self, id: &Id) -> Option<&Arc<$record>> {
            match self.0.get(id)? {
                Object::$record(record) => Some(record),
                _ => None,
            }
        }
    };
}

impl Cluster {
    getter!(node, Node);
    getter!(pod, Pod);
    getter!(policy, Policy);
    getter!(port, Port);
    getter!(switch, Switch);

    pub fn namespace(&self, name: &Name) -> Option<&Namespace> {
        match self.0.get(&Id::global(Kind::Namespace, name.clone()))? {
            Object::Namespace(namespace) => Some(namespace),
            _ => None,
        }
    }

    pub fn get(&self, id: &Id) -> Option<&Object> {
        self.0.get(id)
    }

    /// Stores or removes an object, and returns the version it replaces.
    pub fn set(&mut self, id: Id, object: Option<Object>) -> Option<Object> {
        match object {
            Some(object) => self.0.insert(id, object),
            None => self.0.remove(&id),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Id, &Object)> {
        self.0.iter()
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Id, &Object)> {
        self.0.range(Id::global(kind, "")..).take_while(move |(id, _)| id.kind == kind)
    }

    pub fn within<'a>(&'a self, kind: Kind, namespace: &'a Name) -> impl Iterator<Item = (&'a Id, &'a Object)> {
        self.0
            .range(Id::new(kind, namespace.clone(), "")..)
            .take_while(move |(id, _)| id.kind == kind && id.namespace == *namespace)
    }

    pub fn pods(&self) -> impl Iterator<Item = (&Id, &Arc<Pod>)> {
        self.of_kind(Kind::Pod).filter_map(as_pod)
    }

    pub fn pods_in<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = (&'a Id, &'a Arc<Pod>)> {
        self.within(Kind::Pod, namespace).filter_map(as_pod)
    }

    pub fn policies(&self, kind: Kind) -> impl Iterator<Item = (&Id, &Arc<Policy>)> {
        self.of_kind(kind).filter_map(|(id, object)| match object {
            Object::Policy(policy) => Some((id, policy)),
            _ => None,
        })
    }
}

fn as_pod<'a>((id, object): (&'a Id, &'a Object)) -> Option<(&'a Id, &'a Arc<Pod>)> {
    match object {
        Object::Pod(pod) => Some((id, pod)),
        _ => None,
    }
}

impl Extend<(Id, Object)> for Cluster {
    fn extend<I: IntoIterator<Item = (Id, Object)>>(&mut self, objects: I) {
        self.0.extend(objects);
    }
}
