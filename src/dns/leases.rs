//! The addresses of one name, each with the time until which it stays.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::Limits;
use crate::objects::Family;

/// Resolvers cache for no longer than this, whatever an answer says.
const MAX_TTL: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy)]
struct Lease {
    /// When the last pod's cache can have dropped it.
    cached_until: Instant,
    /// When an answer last held it. `None` if it was only adopted.
    heard_at: Option<Instant>,
    /// Whether the last answer for its family held it. For a wildcard, whether a DNSNameResolver lists it.
    is_current: bool,
}

impl Lease {
    fn end(self, limits: &Limits) -> Instant {
        self.cached_until + if self.is_current { limits.outage.max(limits.grace) } else { limits.grace }
    }
}

#[derive(Default)]
pub struct Leases {
    leases: BTreeMap<IpAddr, Lease>,
    /// Until then, some address that had to make room would still have been there.
    overflows_until: Option<Instant>,
}

impl Leases {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.leases.keys().copied()
    }

    pub fn is_overflowing(&self) -> bool {
        self.overflows_until.is_some()
    }

    /// Takes in an answer that replaces the last one of its family.
    pub fn answer(&mut self, family: Family, records: &[(IpAddr, Duration)], now: Instant) {
        self.retire(|address| Family::of(address) == family, now);
        for (address, ttl) in records {
            self.hear(*address, *ttl, now).is_current = true;
        }
    }

    /// Takes in the addresses that pods were given, each with its TTL and the time.
    pub fn note_seen(&mut self, records: &[(IpAddr, Duration, Instant)]) {
        for (address, ttl, time) in records {
            self.hear(*address, *ttl, *time);
        }
    }

    /// Takes these as the last answer of a name that has no lookups, so that they outlast an outage.
    pub fn keep_current(&mut self, addresses: &BTreeSet<IpAddr>, now: Instant) {
        self.retire(|address| !addresses.contains(&address), now);
        self.leases.iter_mut().for_each(|(address, lease)| lease.is_current = addresses.contains(address));
    }

    /// Takes in the addresses that another writer has left, if they are new. Their TTLs are not known.
    pub fn adopt(&mut self, addresses: impl Iterator<Item = IpAddr>, limits: &Limits, now: Instant) {
        let lease = Lease { cached_until: now + limits.outage, heard_at: None, is_current: false };
        for address in addresses {
            self.leases.entry(address).or_insert(lease);
        }
    }

    fn hear(&mut self, address: IpAddr, ttl: Duration, time: Instant) -> &mut Lease {
        let lease =
            self.leases.entry(address).or_insert(Lease { cached_until: time, heard_at: None, is_current: false });
        lease.cached_until = lease.cached_until.max(time + MAX_TTL.min(ttl));
        lease.heard_at = lease.heard_at.max(Some(time));
        lease
    }

    fn retire(&mut self, is_replaced: impl Fn(IpAddr) -> bool, now: Instant) {
        for (_, lease) in self.leases.iter_mut().filter(|(address, lease)| lease.is_current && is_replaced(**address)) {
            // After an outage its TTL is long over, and pods may have been served it all along.
            (lease.cached_until, lease.is_current) = (lease.cached_until.max(now), false);
        }
    }

    /// Removes what has expired, and then the oldest beyond the limit. Returns when to do so next.
    pub fn prune(&mut self, limits: &Limits, now: Instant) -> Option<Instant> {
        self.leases.retain(|_, lease| lease.end(limits) > now);
        self.overflows_until.take_if(|until| *until <= now);
        if let excess @ 1.. = self.leases.len().saturating_sub(limits.addresses) {
            let mut by_age: Vec<_> = self
                .leases
                .iter()
                .map(|(address, lease)| (lease.is_current, lease.heard_at, lease.cached_until, *address))
                .collect();
            by_age.sort_unstable();
            for (.., cached_until, address) in by_age.into_iter().take(excess) {
                self.leases.remove(&address);
                self.overflows_until = self.overflows_until.max(Some(cached_until.max(now) + limits.grace));
            }
        }
        self.leases.values().map(|lease| lease.end(limits)).chain(self.overflows_until).min()
    }
}
