//! Fills address sets, and makes and removes them to follow their members.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use model::objects::{EndpointKind, Family, L4Port, Name, Selection};

use super::{FeedContext, Feeds, RunningFeed};
use crate::compile::{Feed, GroupKey, PodSubnets, SetVariant, Sink};
use crate::index::endpoint::Endpoint;
use crate::northbound::Step;
use crate::northbound::rows::{Member, Shape};

impl Feeds {
    pub fn subnets(&self) -> &PodSubnets {
        &self.subnets
    }

    pub fn set_subnets(&mut self, subnets: PodSubnets, context: &mut FeedContext) {
        if subnets == self.subnets {
            return;
        }
        let old = std::mem::replace(&mut self.subnets, subnets);
        for kind in EndpointKind::WITH_PODS {
            let feed = Feed { selection: Selection::all(kind), sink: Sink::Addresses(None) };
            let Some(&slot) = self.slots.get(&feed) else { continue };
            for address in
                context.endpoints.select(&feed.selection).flat_map(|it| it.addresses_on(&feed.selection.networks))
            {
                match [&old, &self.subnets].map(|subnets| subnets.contains(address)) {
                    [true, false] => self.update_address(slot, address, None, Step::Join, context),
                    [false, true] => self.update_address(slot, address, None, Step::Leave, context),
                    _ => {}
                }
            }
            self.update_sets(slot, context);
        }
    }

    pub fn update_stale_sets(&mut self, context: &mut FeedContext) {
        while let Some(slot) = self.stale_sets.pop_first() {
            self.update_sets(slot, context);
        }
    }

    pub(super) fn update_addresses(&mut self, slot: usize, endpoint: &Endpoint, step: Step, context: &mut FeedContext) {
        let feed = self.running[slot].feed.clone();
        // The endpoint joins a set for each number, or the one set that is for any port.
        let (numbers, is_for_any_port) = match &feed.sink {
            Sink::Addresses(Some(port)) => (Some(port.resolve(endpoint.named_ports())), false),
            Sink::OverBudget(port) => (None, endpoint.has_lost_numbers_of(port)),
            _ => (None, true),
        };
        for l4_port in numbers.into_iter().flatten().map(Some).chain(is_for_any_port.then_some(None)) {
            for address in endpoint.addresses_on(&feed.selection.networks) {
                if !(feed.is_of_all_pods() && self.subnets.contains(address)) {
                    self.update_address(slot, address, l4_port, step, context);
                }
            }
        }
    }

    fn update_address(
        &mut self,
        slot: usize,
        address: IpAddr,
        l4_port: Option<L4Port>,
        step: Step,
        context: &mut FeedContext,
    ) {
        let RunningFeed { feed, sets, .. } = &mut self.running[slot];
        let variant = SetVariant { l4_port, family: Family::of(address) };
        let at = sets.binary_search_by_key(&variant, |set| set.0).unwrap_or_else(|at| {
            sets.insert(at, (variant, context.compiler.names.address_set(feed, variant).0));
            at
        });
        let is_first_or_last = context.desired.update_member(&sets[at].1, Member::Address(address), step);
        if is_first_or_last {
            self.stale_sets.insert(slot);
        }
    }

    pub(super) fn update_sets(&mut self, slot: usize, context: &mut FeedContext) {
        self.stale_sets.remove(&slot);
        let feed = self.running[slot].feed.clone();
        if !feed.sink.fills_address_sets() {
            return;
        }
        let wanted = self.wanted_variants(slot, context);
        let mut changed = false;
        for (_, set) in self.running[slot].sets.iter().filter(|(variant, _)| !wanted.contains(variant)) {
            changed |= context.desired.define(set, None).is_some();
        }
        let mut sets = Vec::with_capacity(wanted.len());
        for variant in wanted {
            let (set, external_ids) = context.compiler.names.address_set(&feed, variant);
            let masked_addresses = self.masked_addresses(&feed, variant.family).cloned();
            changed |= context
                .desired
                .define(&set, Some(Shape { external_ids, masked_addresses, ..Shape::default() }))
                .is_none();
            sets.push((variant, set));
        }
        self.running[slot].sets = sets;
        if changed {
            let readers = self.readers.range((slot, GroupKey::FIRST)..).take_while(|(read, _)| *read == slot);
            context.stale.extend(readers.map(|(_, key)| key.clone()));
        }
    }

    /// A set exists while it holds something. A selection with no named port keeps an
    /// empty IPv4 set if it has no other, so that its ACLs stay put while pods come and go.
    fn wanted_variants(&self, slot: usize, context: &FeedContext) -> BTreeSet<SetVariant> {
        let RunningFeed { feed, sets, .. } = &self.running[slot];
        let for_any_port = |family| SetVariant { l4_port: None, family };
        let with_members = sets.iter().filter(|(_, set)| context.desired.size(set) > 0).map(|(variant, _)| *variant);
        let with_masks = Family::BOTH.into_iter().filter(|family| self.masked_addresses(feed, *family).is_some());
        let mut wanted: BTreeSet<_> = with_members.chain(with_masks.map(for_any_port)).collect();
        // A changed answer or backend must never edit an ACL, even if it brings a new family.
        if matches!(feed.selection.kind, EndpointKind::DomainName | EndpointKind::Backends) {
            wanted.extend(Family::BOTH.map(for_any_port));
        }
        if wanted.is_empty() && feed.sink.named_port().is_none() {
            wanted.insert(for_any_port(Family::V4));
        }
        wanted
    }

    fn masked_addresses(&self, feed: &Feed, family: Family) -> Option<&Arc<BTreeSet<Name>>> {
        let entries = self.subnets.masked_addresses(family);
        (feed.is_of_all_pods() && !entries.is_empty()).then_some(entries)
    }
}
