//! The cluster's DNSNameResolver objects, and which of them to create and delete.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::objects::{DomainName, Id, Kind, Name, NameResolver, Resolution, Wildcards};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResolverEdit {
    Create(Kind, DomainName),
    Delete(Id),
}

#[derive(Clone, Copy, PartialEq)]
enum Availability {
    Unknown,
    Installed,
    Absent,
    Forbidden,
}

pub struct Resolvers {
    /// The first that is installed gets our objects.
    forms: Vec<(Kind, Availability)>,
    /// No plugin would ever fill an object of ours there.
    is_on_openshift: bool,
    objects: BTreeMap<Id, Arc<NameResolver>>,
    /// Why the object of a name could not be created.
    refusals: BTreeMap<DomainName, Name>,
}

impl Resolvers {
    pub fn new(forms: impl IntoIterator<Item = Kind>) -> Self {
        let forms = forms.into_iter().map(|kind| (kind, Availability::Unknown)).collect();
        Self { forms, is_on_openshift: false, objects: BTreeMap::new(), refusals: BTreeMap::new() }
    }

    /// Returns whether that is news.
    pub fn set_on_openshift(&mut self, is_on_openshift: bool) -> bool {
        std::mem::replace(&mut self.is_on_openshift, is_on_openshift) != is_on_openshift
    }

    /// A whole list of this form comes next.
    pub fn note_installed(&mut self, kind: Kind) {
        self.reset(kind, Availability::Installed);
    }

    pub fn note_absent(&mut self, kind: Kind) {
        self.reset(kind, Availability::Absent);
    }

    pub fn note_forbidden(&mut self, kind: Kind) {
        self.reset(kind, Availability::Forbidden);
    }

    fn reset(&mut self, kind: Kind, availability: Availability) {
        self.objects.retain(|id, _| id.kind != kind);
        self.forms.iter_mut().filter(|form| form.0 == kind).for_each(|form| form.1 = availability);
    }

    pub fn note_refusal(&mut self, name: DomainName, reason: Name) {
        self.refusals.insert(name, reason);
    }

    /// Returns the version that it replaces.
    pub fn set(&mut self, id: Id, object: Option<Arc<NameResolver>>) -> Option<Arc<NameResolver>> {
        let Some(object) = object else { return self.objects.remove(&id) };
        self.refusals.remove(&object.name);
        self.objects.insert(id, object)
    }

    pub fn serving<'a>(&'a self, name: &'a DomainName) -> impl Iterator<Item = (&'a Id, &'a NameResolver)> {
        self.objects.iter().filter(move |(_, object)| object.name == *name).map(|(id, object)| (id, &**object))
    }

    /// How a wildcard fares.
    pub fn resolution(&self, name: &DomainName) -> Resolution {
        let has = |availability| self.forms.iter().any(|form| form.1 == availability);
        match self.refusals.get(name) {
            _ if self.is_on_openshift => Resolution::Unserved(Wildcards::ON_OPENSHIFT.into()),
            _ if self.serving(name).next().is_some() => Resolution::Resolved,
            Some(reason) if has(Availability::Installed) => Resolution::Unserved(reason.clone()),
            _ if has(Availability::Unknown) || has(Availability::Installed) => Resolution::Pending,
            _ if has(Availability::Forbidden) => {
                Resolution::Unserved("RBAC does not let us read DNSNameResolver".into())
            }
            _ => Resolution::Unserved(Wildcards::NO_RESOLVER.into()),
        }
    }

    /// What gives each of these names an object, and leaves none of ours for another name.
    pub fn edits(&mut self, names: &BTreeSet<&DomainName>) -> BTreeSet<ResolverEdit> {
        let names = if self.is_on_openshift { &BTreeSet::new() } else { names };
        self.refusals.retain(|name, _| names.contains(name));
        let Some((kind, ..)) = self.forms.iter().find(|form| form.1 == Availability::Installed) else {
            return BTreeSet::new();
        };
        let ours = || self.objects.iter().filter(|(_, object)| object.is_ours);
        let served: BTreeSet<_> = ours().map(|(_, object)| &object.name).collect();
        let missing = names.difference(&served).map(|name| ResolverEdit::Create(*kind, (*name).clone()));
        let unwanted =
            ours().filter(|(_, object)| !names.contains(&object.name)).map(|(id, _)| ResolverEdit::Delete(id.clone()));
        missing.chain(unwanted).collect()
    }
}
