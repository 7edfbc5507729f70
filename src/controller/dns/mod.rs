//! Connects the tracker of domain names to the engine, and to the tasks that ask DNS and the API server.

pub mod lookups;
pub mod resolvers;
mod server;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Instant;

use engine::dns::{Limits, Lookup, ResolverEdit, Resolvers, Tracker};
use engine::reconcile::Engine;
use jiff::Timestamp;
use model::kinds::RESOLVERS;
use model::objects::{Change, DomainName, Name, Object};
use tokio::sync::{mpsc, watch};

use crate::clients::kubernetes::WatchEvent;

pub struct DnsConfig {
    /// Empty for the cluster's own.
    pub servers: Vec<SocketAddr>,
    pub limits: Limits,
    /// Where our DNSNameResolver objects go, if they have a namespace.
    pub namespace: Name,
}

pub enum DnsEvent {
    LookedUp(DomainName, Lookup),
    /// Of DNSNameResolver objects.
    Watch(WatchEvent),
    /// The object for a name could not be created, for this reason.
    Refused(DomainName, Name),
}

pub struct Dns {
    tracker: Tracker,
    resolvers: Resolvers,
    lookups: mpsc::UnboundedSender<DomainName>,
    edits: watch::Sender<Option<BTreeSet<ResolverEdit>>>,
    /// Whether the names or their objects have changed since the edits were worked out.
    has_stale_edits: bool,
    was_writing: bool,
}

impl Dns {
    pub fn new(
        limits: Limits,
        lookups: mpsc::UnboundedSender<DomainName>,
        edits: watch::Sender<Option<BTreeSet<ResolverEdit>>>,
    ) -> Self {
        let resolvers = Resolvers::new(RESOLVERS.map(|descriptor| descriptor.kind));
        Self { tracker: Tracker::new(limits), resolvers, lookups, edits, has_stale_edits: false, was_writing: false }
    }

    pub fn due(&self) -> Option<Instant> {
        self.tracker.due()
    }

    pub fn handle(&mut self, event: DnsEvent, now: Instant) {
        match event {
            DnsEvent::LookedUp(name, lookup) => return self.tracker.note_lookup(&name, &lookup, now),
            DnsEvent::Watch(WatchEvent::Changed(changes)) => {
                return changes.into_iter().for_each(|change| self.note_object(change, now));
            }
            DnsEvent::Watch(WatchEvent::Listed(kind, objects)) => {
                self.resolvers.note_installed(kind);
                objects.into_iter().for_each(|(id, object)| self.note_object((id, Some(object)), now));
            }
            DnsEvent::Watch(WatchEvent::Absent(kind)) => self.resolvers.note_absent(kind),
            DnsEvent::Watch(WatchEvent::Forbidden(kind)) => self.resolvers.note_forbidden(kind),
            DnsEvent::Watch(WatchEvent::Interrupted(_) | WatchEvent::Resumed(_)) => {}
            DnsEvent::Refused(name, reason) => self.resolvers.note_refusal(name, reason),
        }
        self.has_stale_edits = true;
    }

    fn note_object(&mut self, (id, object): Change, now: Instant) {
        let new = if let Some(Object::NameResolver(resolver)) = object { Some(resolver) } else { None };
        let old = self.resolvers.set(id, new.clone());
        for name in old.iter().chain(&new).map(|resolver| &resolver.name).collect::<BTreeSet<_>>() {
            self.note_seen(name, now);
        }
        // Most changes are new answers in an object that stays.
        self.has_stale_edits |= old.map(|old| old.is_ours) != new.map(|new| new.is_ours);
    }

    fn note_seen(&mut self, name: &DomainName, now: Instant) {
        let records = self.resolvers.serving(name).flat_map(|(_, resolver)| &resolver.records);
        self.tracker.note_seen(name, records, Timestamp::now().as_second(), now);
    }

    /// Gives the engine the current answers, and starts the lookups that are due. It must run
    /// before each call for a transaction, so that a new writer's first one drops no address.
    pub fn advance(&mut self, engine: &mut Engine, now: Instant) {
        if let Some(names) = engine.take_domain_names() {
            let known: BTreeSet<_> = self.tracker.names().cloned().collect();
            self.tracker.want(names.clone(), now);
            names.iter().filter(|name| !known.contains(name)).for_each(|name| self.note_seen(name, now));
            self.has_stale_edits = true;
        }
        self.has_stale_edits |= self.resolvers.set_on_openshift(engine.index().cluster().is_openshift());
        if let Some(replica) = engine.replica_to_take_over() {
            self.tracker.adopt(replica.domain_addresses(), now);
        }
        let mut changes = self.tracker.take_changes(now);
        let is_writing = engine.is_leading() && engine.is_warm();
        let has_forgotten = changes.iter().any(|(_, answer)| answer.is_none());
        if std::mem::take(&mut self.has_stale_edits) || has_forgotten || is_writing != self.was_writing {
            self.was_writing = is_writing;
            self.update_resolvers(is_writing);
            changes.extend(self.tracker.take_changes(now));
        }
        if !changes.is_empty() {
            engine.observe(changes, now);
        }
        if let Some(name) = self.tracker.next_lookup(now) {
            // This fails only if that task has ended, and then the controller ends too.
            let _ = self.lookups.send(name);
        }
    }

    /// Only the writer edits the objects, and only once it knows every policy.
    fn update_resolvers(&mut self, is_writing: bool) {
        self.tracker.judge_wildcards(|name| self.resolvers.resolution(name));
        let names: BTreeSet<_> = self.tracker.names().collect();
        let edits = if is_writing { self.resolvers.edits(&names) } else { BTreeSet::new() };
        self.edits.send_if_modified(|old| {
            let is_news = old.as_ref().map_or(!names.is_empty(), |old| *old != edits);
            if is_news {
                *old = Some(edits);
            }
            is_news
        });
    }
}
