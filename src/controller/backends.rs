//! Follows the EndpointSlices of the Services that policies name, and tells the driver their backends.
//!
//! The events of those policies pass through here. Each goes on only after the backends of its Services, so neither
//! a restart nor an edit leaves a rule without them for a moment. Until a policy names a Service, no slice is watched.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use model::objects::{Backends, Change, EndpointSlice, Id, Kind, Object, ServiceName};
use tokio::sync::mpsc::{Receiver, Sender};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::input::Input;
use crate::clients::backoff::Backoff;
use crate::clients::kubernetes::{Source, WatchEvent, is_forbidden, list_slices_of};

const RETRY: Duration = Duration::from_secs(1);

/// `inbox` gets the policies' events, and whatever else must keep its order with them. `to_inbox` is its sender.
pub async fn run(
    slices: Source,
    to_inbox: Sender<Input>,
    mut inbox: Receiver<Input>,
    driver: Sender<Input>,
) -> anyhow::Result<Infallible> {
    let (start, started) = oneshot::channel();
    let watch = async {
        started.await?;
        slices.clone().follow(to_inbox).await
    };
    let relay = async {
        let (mut services, mut start, mut warnings) =
            (NamedServices::default(), Some(start), Backoff::for_api_server());
        loop {
            let input = tokio::select! {
                input = inbox.recv() => input.context("every watch has ended")?,
                () = sleep(RETRY), if !services.unlisted.is_empty() => WatchEvent::Changed(Vec::new()).into(),
            };
            let [before, after] = match &input {
                Input::Watch(event) => services.handle(event, &slices, &mut warnings).await,
                _ => Default::default(),
            };
            start.take_if(|_| !services.slices.is_empty()).map(|start| start.send(()));
            let input =
                if let Input::Watch(event) = input { without_slices(event).map(Input::Watch) } else { Some(input) };
            let changes = |changes: Vec<_>| (!changes.is_empty()).then(|| WatchEvent::Changed(changes).into());
            for input in [changes(before), input, changes(after)].into_iter().flatten() {
                driver.send(input).await.ok().context("the controller has stopped")?;
            }
        }
    };
    tokio::select! {
        outcome = watch => outcome,
        outcome = relay => outcome,
    }
}

/// Of the slices, the driver is told only whether their watch works.
fn without_slices(event: WatchEvent) -> Option<WatchEvent> {
    match event {
        WatchEvent::Changed(changes) if changes.iter().any(|(id, _)| id.kind == Kind::EndpointSlice) => None,
        WatchEvent::Listed(Kind::EndpointSlice, _) => Some(WatchEvent::Resumed(Kind::EndpointSlice)),
        other => Some(other),
    }
}

#[derive(Default)]
struct NamedServices {
    /// Only the policies that name some.
    by_policy: BTreeMap<Id, BTreeSet<ServiceName>>,
    /// Each named Service has an entry.
    slices: BTreeMap<ServiceName, BTreeMap<Id, Arc<EndpointSlice>>>,
    /// The named Services whose first list has failed so far.
    unlisted: BTreeSet<ServiceName>,
    /// The Service of each slice in `slices`.
    owners: BTreeMap<Id, ServiceName>,
}

impl NamedServices {
    /// Returns the changes of backends that go before the event, and those that go after it.
    async fn handle(&mut self, event: &WatchEvent, source: &Source, warnings: &mut Backoff) -> [Vec<Change>; 2] {
        let (mut changed, mut has_other_names) = (BTreeSet::new(), false);
        let changes: Vec<_> = match event {
            WatchEvent::Changed(changes) => changes.iter().map(|(id, object)| (id.clone(), object.as_ref())).collect(),
            WatchEvent::Listed(kind, objects) => {
                self.deletions_of(*kind).chain(objects.iter().map(|(id, it)| (id.clone(), Some(it)))).collect()
            }
            WatchEvent::Absent(kind) => self.deletions_of(*kind).collect(),
            _ => Vec::new(),
        };
        for (id, object) in changes {
            if id.kind == Kind::EndpointSlice {
                self.set_slice(id, object, &mut changed);
            } else {
                has_other_names |= self.set_policy(id, object);
            }
        }
        let mut gone = Vec::new();
        if has_other_names {
            let named: BTreeSet<_> = self.by_policy.values().flatten().cloned().collect();
            gone.extend(self.slices.extract_if(.., |name, _| !named.contains(name)).map(|(name, _)| (name.id(), None)));
            self.owners.retain(|_, name| named.contains(name));
            let new: BTreeSet<_> = named.into_iter().filter(|name| !self.slices.contains_key(name)).collect();
            self.slices.extend(new.iter().map(|name| (name.clone(), BTreeMap::new())));
            self.unlisted.retain(|name| self.slices.contains_key(name));
            self.unlisted.extend(new);
        }
        // The watch may still deliver older versions of these, but it ends on the newest.
        for (id, slice) in self.list_new_slices(source, event, warnings).await {
            self.set_slice(id, Some(&slice), &mut changed);
        }
        let backends = |name: ServiceName| {
            let slices = self.slices.get(&name).into_iter().flat_map(BTreeMap::values).map(Arc::as_ref);
            (name.id(), Backends::of(slices).map(|backends| Object::Backends(Arc::new(backends))))
        };
        [changed.into_iter().map(backends).collect(), gone]
    }

    /// A list of policies waits for these, or a restart would empty the sets. An edit does not wait twice, since the
    /// edits behind it may close something. Without the right to the slices, the watch warns, and brings them once it may.
    async fn list_new_slices(
        &mut self,
        source: &Source,
        event: &WatchEvent,
        warnings: &mut Backoff,
    ) -> Vec<(Id, Object)> {
        while !self.unlisted.is_empty() {
            match list_slices_of(source, &self.unlisted).await {
                Err(error) if !is_forbidden(&error) => warnings.warn_once(&error),
                slices => {
                    warnings.succeed();
                    self.unlisted.clear();
                    return slices.unwrap_or_default();
                }
            }
            if !matches!(event, WatchEvent::Listed(..)) {
                break;
            }
            warnings.back_off(Duration::ZERO).await;
        }
        Vec::new()
    }

    fn deletions_of<'a>(&self, kind: Kind) -> impl Iterator<Item = (Id, Option<&'a Object>)> {
        self.by_policy.keys().chain(self.owners.keys()).filter(move |id| id.kind == kind).map(|id| (id.clone(), None))
    }

    /// Returns whether it names other Services than before.
    fn set_policy(&mut self, id: Id, policy: Option<&Object>) -> bool {
        let names: BTreeSet<_> =
            policy.and_then(Object::as_policy).into_iter().flat_map(|it| it.services()).cloned().collect();
        let has_changed = self.by_policy.remove(&id).unwrap_or_default() != names;
        self.by_policy.extend((!names.is_empty()).then_some((id, names)));
        has_changed
    }

    /// A slice's label, and so its Service, can change.
    fn set_slice(&mut self, id: Id, slice: Option<&Object>, changed: &mut BTreeSet<ServiceName>) {
        if let Some(old) = self.owners.remove(&id) {
            self.slices.get_mut(&old).map(|slices| slices.remove(&id));
            changed.insert(old);
        }
        if let Some(Object::EndpointSlice(slice)) = slice
            && let Some(slices) = self.slices.get_mut(&slice.service_name())
        {
            slices.insert(id.clone(), slice.clone());
            self.owners.insert(id, slice.service_name());
            changed.insert(slice.service_name());
        }
    }
}
