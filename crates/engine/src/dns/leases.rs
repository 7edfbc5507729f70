//! The addresses of one name, each with the time until which it stays.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use model::objects::Family;

use super::Limits;

/// Resolvers cache for no longer than this, whatever an answer says.
const MAX_TTL: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, Default)]
struct Lease {
    /// When the last pod's cache can have dropped it. `None` if it was only adopted.
    cached_until: Option<Instant>,
    /// How long it stays for the sake of an earlier writer, whose TTLs are not known.
    adopted_until: Option<Instant>,
    /// Whether the last answer for its family held it. For a wildcard, whether a DNSNameResolver lists it.
    is_current: bool,
}

impl Lease {
    fn end(self, limits: &Limits) -> Option<Instant> {
        let beyond_ttl = if self.is_current { limits.outage.max(limits.grace) } else { limits.grace };
        self.cached_until.map(|until| until + beyond_ttl).max(self.adopted_until)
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

    /// Takes in the addresses that pods were given, each with its TTL and the time. One that has expired stays out.
    pub fn note_seen(&mut self, records: &[(IpAddr, Duration, Instant)], limits: &Limits, now: Instant) {
        for (address, ttl, time) in records {
            if *time + MAX_TTL.min(*ttl) + limits.grace > now || self.leases.contains_key(address) {
                self.hear(*address, *ttl, *time);
            }
        }
    }

    /// Takes these as the last answer of a name that has no lookups, so that they outlast an outage.
    pub fn keep_current(&mut self, addresses: &BTreeSet<IpAddr>, now: Instant) {
        self.retire(|address| !addresses.contains(&address), now);
        self.leases.iter_mut().for_each(|(address, lease)| lease.is_current = addresses.contains(address));
    }

    /// Takes in the addresses that another writer has left, if they are new. Their TTLs are not known.
    pub fn adopt(&mut self, addresses: impl Iterator<Item = IpAddr>, limits: &Limits, now: Instant) {
        let lease = Lease { adopted_until: Some(now + limits.outage + limits.grace), ..Lease::default() };
        for address in addresses {
            self.leases.entry(address).or_insert(lease);
        }
    }

    fn hear(&mut self, address: IpAddr, ttl: Duration, time: Instant) -> &mut Lease {
        let lease = self.leases.entry(address).or_default();
        lease.cached_until = lease.cached_until.max(Some(time + MAX_TTL.min(ttl)));
        lease
    }

    fn retire(&mut self, is_replaced: impl Fn(IpAddr) -> bool, now: Instant) {
        for (_, lease) in self.leases.iter_mut().filter(|(address, lease)| lease.is_current && is_replaced(**address)) {
            // After an outage its TTL is long over, and pods may have been served it all along.
            (lease.cached_until, lease.is_current) = (lease.cached_until.max(Some(now)), false);
        }
    }

    /// Removes what has expired and, beyond the limit, what is least likely to be in use. Returns when to do so next.
    pub fn prune(&mut self, limits: &Limits, now: Instant) -> Option<Instant> {
        self.leases.retain(|_, lease| lease.end(limits) > Some(now));
        if let excess @ 1.. = self.leases.len().saturating_sub(limits.addresses) {
            // When each would leave if DNS answered as usual. An address that was only adopted goes first.
            let needed_until = |lease: &Lease| lease.cached_until.map(|until| until + limits.grace);
            let rank = |lease: &Lease| (lease.is_current && needed_until(lease) > Some(now), needed_until(lease));
            let mut ranked: Vec<_> = self.leases.iter().map(|(address, lease)| (rank(lease), *address)).collect();
            ranked.sort_unstable();
            for ((_, needed_until), address) in ranked.into_iter().take(excess) {
                self.leases.remove(&address);
                self.overflows_until = self.overflows_until.max(needed_until);
            }
        }
        self.overflows_until.take_if(|until| *until <= now);
        self.leases.values().filter_map(|lease| lease.end(limits)).chain(self.overflows_until).min()
    }
}
