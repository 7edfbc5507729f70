//! The addresses of one name, each with the time until which it stays.

use std::collections::BTreeMap;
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
    /// Whether the last answer for its family held it.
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
        for (_, lease) in
            self.leases.iter_mut().filter(|(address, lease)| lease.is_current && Family::of(**address) == family)
        {
            // After an outage its TTL is long over, and pods may have been served it all along.
            *lease = Lease { cached_until: lease.cached_until.max(now), is_current: false };
        }
        for (address, ttl) in records {
            self.extend(*address, now + MAX_TTL.min(*ttl)).is_current = true;
        }
    }

    /// Takes in an address that a pod was given this long ago.
    pub fn note_seen(&mut self, address: IpAddr, ttl: Duration, age: Duration, now: Instant) {
        if let Some(cached_until) = (now + MAX_TTL.min(ttl)).checked_sub(age) {
            self.extend(address, cached_until);
        }
    }

    /// Takes in the addresses that another writer has left, if they are new. Their TTLs are not known.
    pub fn adopt(&mut self, addresses: impl Iterator<Item = IpAddr>, limits: &Limits, now: Instant) {
        for address in addresses {
            self.leases.entry(address).or_insert(Lease { cached_until: now + limits.outage, is_current: false });
        }
    }

    fn extend(&mut self, address: IpAddr, cached_until: Instant) -> &mut Lease {
        let lease = self.leases.entry(address).or_insert(Lease { cached_until, is_current: false });
        lease.cached_until = lease.cached_until.max(cached_until);
        lease
    }

    /// Removes what has expired, and then the oldest beyond the limit. Returns when to do so next.
    pub fn prune(&mut self, limits: &Limits, now: Instant) -> Option<Instant> {
        self.leases.retain(|_, lease| lease.end(limits) > now);
        self.overflows_until.take_if(|until| *until <= now);
        if let excess @ 1.. = self.leases.len().saturating_sub(limits.addresses) {
            let mut by_age: Vec<_> =
                self.leases.iter().map(|(address, lease)| (lease.is_current, lease.cached_until, *address)).collect();
            by_age.sort_unstable();
            for (_, cached_until, address) in by_age.into_iter().take(excess) {
                self.leases.remove(&address);
                self.overflows_until = self.overflows_until.max(Some(cached_until.max(now) + limits.grace));
            }
        }
        self.leases.values().map(|lease| lease.end(limits)).chain(self.overflows_until).min()
    }
}
