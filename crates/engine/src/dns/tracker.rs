//! Keeps an answer for each name that a policy has.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use model::objects::{Change, DnsAnswer, DomainName, Family, Object, Resolution, SeenRecord};

use super::leases::Leases;
use super::{Limits, Lookup};

/// A name is looked up again when its TTL runs out, but within these bounds.
const MIN_REFRESH: Duration = Duration::from_secs(1);
const MAX_REFRESH: Duration = Duration::from_secs(30);
/// After a failure, and for a name that has no address.
const RETRY: Duration = Duration::from_secs(5);

struct Tracked {
    leases: Leases,
    resolution: Resolution,
    /// Whether an answer has ever had an IPv6 address.
    has_ipv6: bool,
    /// After a failed lookup, Kube-OVN's plugin gives each expired address the current time. These are
    /// the addresses that it has listed during a failure, each with that time, although no pod looked them up then.
    false_sightings: BTreeSet<(IpAddr, Option<i64>)>,
    /// `None` for a wildcard, and while a lookup is under way.
    next_lookup: Option<Instant>,
    /// When to look at its leases again.
    next_check: Option<Instant>,
    /// When to forget it, if no policy has it now. It is kept for a while, since a policy that
    /// is replaced, or whose edit is refused, needs the same addresses again.
    forget_at: Option<Instant>,
}

pub struct Tracker {
    limits: Limits,
    names: BTreeMap<DomainName, Tracked>,
    /// The names for which there is no room.
    refused: BTreeSet<DomainName>,
    /// The names whose answer may have changed.
    stale: BTreeSet<DomainName>,
    /// `next_lookup` and `next_check` of every name, in the order of time.
    lookups: BTreeSet<(Instant, DomainName)>,
    checks: BTreeSet<(Instant, DomainName)>,
    /// The earliest time for another lookup.
    next_slot: Option<Instant>,
    /// How many servers each lookup asks.
    servers: u32,
}

impl Tracker {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            names: BTreeMap::new(),
            refused: BTreeSet::new(),
            stale: BTreeSet::new(),
            lookups: BTreeSet::new(),
            checks: BTreeSet::new(),
            next_slot: None,
            servers: 1,
        }
    }

    /// Says which names the policies have. If there are too many, the first ones count.
    pub fn want(&mut self, mut names: Vec<DomainName>, now: Instant) {
        let refused: BTreeSet<_> = names.split_off(names.len().min(self.limits.names)).into_iter().collect();
        self.stale.extend(self.refused.symmetric_difference(&refused).cloned());
        self.refused = refused;
        let wanted = BTreeSet::from_iter(names);
        for (name, tracked) in &mut self.names {
            let forget_at = tracked.forget_at.or(Some(now + self.limits.grace)).filter(|_| !wanted.contains(name));
            if std::mem::replace(&mut tracked.forget_at, forget_at) != forget_at {
                self.stale.insert(name.clone());
            }
        }
        for name in wanted {
            self.names.entry(name).or_insert_with_key(|name| {
                let next_lookup = (!name.is_wildcard()).then_some(now);
                self.lookups.extend(next_lookup.map(|due| (due, name.clone())));
                self.stale.insert(name.clone());
                Tracked {
                    leases: Leases::default(),
                    resolution: Resolution::Pending,
                    has_ipv6: false,
                    false_sightings: BTreeSet::new(),
                    next_lookup,
                    next_check: None,
                    forget_at: None,
                }
            });
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &DomainName> {
        self.names.keys()
    }

    /// A name to look up now. Its outcome must come back to `note_lookup`.
    pub fn next_lookup(&mut self, now: Instant) -> Option<DomainName> {
        self.lookup_due().filter(|due| *due <= now)?;
        let (_, name) = self.lookups.pop_first()?;
        self.names.get_mut(&name)?.next_lookup = None;
        // Each server is asked for both families.
        self.next_slot = Some(now + Duration::from_secs(2) * self.servers / self.limits.queries_per_second);
        Some(name)
    }

    fn lookup_due(&self) -> Option<Instant> {
        self.lookups.first().map(|(due, _)| self.next_slot.map_or(*due, |slot| slot.max(*due)))
    }

    /// When there will be something to do without any further input.
    pub fn due(&self) -> Option<Instant> {
        self.lookup_due().into_iter().chain(self.checks.first().map(|(due, _)| *due)).min()
    }

    pub fn note_lookup(&mut self, name: &DomainName, Lookup { families, least_ttl, servers }: &Lookup, now: Instant) {
        self.servers = (*servers).max(1);
        let Some(tracked) = self.names.get_mut(name) else { return };
        for (family, records) in Family::BOTH.into_iter().zip(families) {
            records.iter().for_each(|records| tracked.leases.answer(family, records, now));
        }
        let [has_ipv4, has_ipv6] = families.each_ref().map(|records| records.as_ref().is_ok_and(|it| !it.is_empty()));
        tracked.has_ipv6 |= has_ipv6;
        tracked.resolution = match families {
            [Err(reason), _] => Resolution::Failing(reason.clone()),
            // Some servers fail on AAAA for a name that has only A records, and that name works.
            [_, Err(reason)] if tracked.has_ipv6 || !has_ipv4 => Resolution::Failing(reason.clone()),
            _ if has_ipv4 || has_ipv6 => Resolution::Resolved,
            _ => Resolution::NotFound,
        };
        let longest_pause = if tracked.resolution == Resolution::Resolved { MAX_REFRESH } else { RETRY };
        let due = now + least_ttl.unwrap_or(RETRY).clamp(MIN_REFRESH, longest_pause);
        reschedule(&mut self.lookups, name, &mut tracked.next_lookup, Some(due));
        self.stale.insert(name.clone());
    }

    /// Takes in the answers that pods were given, from all of a name's objects. `unix_time` is `now` in seconds since 1970.
    pub fn note_seen<'a>(
        &mut self,
        name: &DomainName,
        records: impl Iterator<Item = &'a SeenRecord>,
        unix_time: i64,
        now: Instant,
    ) {
        let Some(tracked) = self.names.get_mut(name) else { return };
        let sighting = |record: &SeenRecord| (record.address, record.seen);
        let (ignored, trusted): (Vec<_>, Vec<_>) =
            records.partition(|record| record.follows_failure || tracked.false_sightings.contains(&sighting(record)));
        tracked.false_sightings = ignored.iter().copied().map(sighting).collect();
        let dated = trusted.iter().filter_map(|record| {
            let age = record.seen.and_then(|seen| unix_time.saturating_sub(seen).try_into().ok()).unwrap_or(0);
            Some((record.address, record.ttl, now.checked_sub(Duration::from_secs(age))?))
        });
        tracked.leases.note_seen(&dated.collect::<Vec<_>>(), &self.limits, now);
        if name.is_wildcard() {
            tracked.leases.keep_current(&trusted.iter().chain(&ignored).map(|record| record.address).collect(), now);
        }
        self.stale.insert(name.clone());
    }

    /// Says how each wildcard fares, which no lookup of ours can tell.
    pub fn judge_wildcards(&mut self, resolution: impl Fn(&DomainName) -> Resolution) {
        for (name, tracked) in self.names.iter_mut().filter(|(name, _)| name.is_wildcard()) {
            let new = resolution(name);
            if tracked.resolution != new {
                tracked.resolution = new;
                self.stale.insert(name.clone());
            }
        }
    }

    /// Keeps the addresses that an earlier writer has left in the database, since pods may have them cached.
    pub fn adopt(&mut self, stored: BTreeMap<DomainName, BTreeSet<IpAddr>>, now: Instant) {
        for (name, addresses) in stored {
            if let Some(tracked) = self.names.get_mut(&name) {
                tracked.leases.adopt(addresses.into_iter(), &self.limits, now);
                self.stale.insert(name);
            }
        }
    }

    /// The answers that may have changed since the last call.
    pub fn take_changes(&mut self, now: Instant) -> Vec<Change> {
        self.stale.extend(self.checks.iter().take_while(|(due, _)| *due <= now).map(|(_, name)| name.clone()));
        let stale = std::mem::take(&mut self.stale);
        let change =
            |name: DomainName| (name.id(), self.answer(&name, now).map(|answer| Object::DnsAnswer(Arc::new(answer))));
        stale.into_iter().map(change).collect()
    }

    fn answer(&mut self, name: &DomainName, now: Instant) -> Option<DnsAnswer> {
        let tracked = self.check(name, now).map(|tracked| DnsAnswer {
            addresses: tracked.leases.addresses().collect(),
            resolution: if tracked.leases.is_overflowing() {
                Resolution::TooManyAddresses
            } else {
                tracked.resolution.clone()
            },
        });
        if self.refused.contains(name) {
            return Some(DnsAnswer { addresses: Box::default(), resolution: Resolution::TooManyNames });
        }
        tracked
    }

    /// Drops what has expired, which may be the whole name.
    fn check(&mut self, name: &DomainName, now: Instant) -> Option<&Tracked> {
        let tracked = self.names.get_mut(name)?;
        if tracked.forget_at.is_some_and(|time| time <= now) {
            reschedule(&mut self.lookups, name, &mut tracked.next_lookup, None);
            reschedule(&mut self.checks, name, &mut tracked.next_check, None);
            self.names.remove(name);
            return None;
        }
        let next = tracked.leases.prune(&self.limits, now).into_iter().chain(tracked.forget_at).min();
        reschedule(&mut self.checks, name, &mut tracked.next_check, next);
        self.names.get(name)
    }
}

/// Moves a name's entry in a timetable.
fn reschedule(
    timetable: &mut BTreeSet<(Instant, DomainName)>,
    name: &DomainName,
    time: &mut Option<Instant>,
    new: Option<Instant>,
) {
    if let Some(old) = std::mem::replace(time, new) {
        timetable.remove(&(old, name.clone()));
    }
    timetable.extend(new.map(|new| (new, name.clone())));
}
