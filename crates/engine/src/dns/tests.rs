use std::time::{Duration, Instant};

use model::objects::{DnsAnswer, DomainName, Resolution, SeenRecord};

use super::*;

const LIMITS: Limits = Limits {
    grace: Duration::from_secs(10),
    outage: Duration::from_secs(100),
    names: 2,
    addresses: 3,
    queries_per_second: 4,
};

/// A tracker of one name, and the answer that it last gave.
struct Rig {
    tracker: Tracker,
    start: Instant,
    answer: Option<DnsAnswer>,
}

fn name(text: &str) -> DomainName {
    DomainName::parse(text).unwrap()
}

fn address(host: u8) -> IpAddr {
    [192, 0, 2, host].into()
}

impl Rig {
    fn new() -> Self {
        let (mut tracker, start) = (Tracker::new(LIMITS), Instant::now());
        tracker.want(vec![name("a.example")], start);
        Self { tracker, start, answer: None }
    }

    fn time(&self, second: u64) -> Instant {
        self.start + Duration::from_secs(second)
    }

    /// `None` is a failure. Each address has a TTL of 30 seconds.
    fn hear(&mut self, second: u64, hosts: Option<&[u8]>) {
        let records = hosts.map(|hosts| hosts.iter().map(|host| (address(*host), Duration::from_secs(30))).collect());
        let lookup =
            Lookup { families: [records.ok_or("silence".into()), Ok(Records::new())], least_ttl: None, servers: 1 };
        self.tracker.note_lookup(&name("a.example"), &lookup, self.time(second));
    }

    /// Each record is an address with a TTL of 30 seconds, and the second in which a pod got it.
    fn see(&mut self, second: u64, domain: &str, records: &[(u8, i64)]) {
        self.see_after(false, second, domain, records);
    }

    fn see_after(&mut self, follows_failure: bool, second: u64, domain: &str, records: &[(u8, i64)]) {
        let record = |(host, seen): &(u8, i64)| SeenRecord {
            name: name("a.example"),
            address: address(*host),
            ttl: Duration::from_secs(30),
            seen: Some(*seen),
            follows_failure,
        };
        let records: Vec<_> = records.iter().map(record).collect();
        self.tracker.note_seen(&name(domain), records.iter(), second as i64, self.time(second));
    }

    /// The last bytes of the name's addresses.
    fn hosts_at(&mut self, second: u64) -> Vec<u8> {
        for (_, object) in self.tracker.take_changes(self.time(second)) {
            self.answer = object.and_then(|object| object.as_dns_answer().cloned());
        }
        let addresses = self.answer.iter().flat_map(|answer| &answer.addresses);
        addresses.map(|address| model::objects::address_bits(*address) as u8).collect()
    }

    fn resolution(&self) -> &Resolution {
        &self.answer.as_ref().unwrap().resolution
    }
}

#[test]
fn an_address_stays_for_its_ttl_and_the_grace_after_the_last_answer_that_held_it() {
    let mut rig = Rig::new();
    rig.hear(0, Some(&[1]));
    rig.hear(5, Some(&[1]));
    rig.hear(6, Some(&[2]));
    assert_eq!(rig.hosts_at(44), [1, 2]);
    assert_eq!(rig.hosts_at(45), [2]);
}

#[test]
fn an_outage_keeps_the_last_answer_for_its_time_and_nxdomain_does_not() {
    let mut rig = Rig::new();
    rig.hear(0, Some(&[1]));
    rig.hear(30, None);
    assert_eq!(rig.hosts_at(129), [1]);
    assert_eq!(*rig.resolution(), Resolution::Failing("silence".into()));
    assert_eq!(rig.hosts_at(130), [0; 0]);

    rig.hear(200, Some(&[2]));
    rig.hear(230, Some(&[]));
    assert_eq!(rig.hosts_at(239), [2]);
    assert_eq!(*rig.resolution(), Resolution::NotFound);
    assert_eq!(rig.hosts_at(240), [0; 0]);
}

#[test]
fn the_answer_that_ends_an_outage_leaves_the_old_address_its_grace() {
    let mut rig = Rig::new();
    rig.hear(0, Some(&[1]));
    rig.hear(90, Some(&[2]));
    assert_eq!(rig.hosts_at(99), [1, 2]);
    assert_eq!(rig.hosts_at(100), [2]);
}

#[test]
fn an_adopted_address_outlasts_an_answer_that_lacks_it() {
    let mut rig = Rig::new();
    rig.tracker.adopt([(name("a.example"), [address(1)].into())].into(), rig.time(0));
    rig.hear(1, Some(&[2]));
    assert_eq!(rig.hosts_at(109), [1, 2]);
    assert_eq!(rig.hosts_at(110), [2]);
}

#[test]
fn an_address_that_a_pod_was_given_counts_from_that_moment() {
    let mut rig = Rig::new();
    rig.see(100, "a.example", &[(1, 0), (2, 80), (3, i64::MAX)]);
    assert_eq!(rig.hosts_at(119), [2, 3]);
    assert_eq!(rig.hosts_at(120), [3]);
    assert_eq!(rig.hosts_at(140), [0; 0]);
}

#[test]
fn a_wildcard_keeps_what_its_object_lists_through_an_outage() {
    let mut rig = Rig::new();
    rig.tracker.want(vec![name("*.example.com")], rig.start);
    rig.hosts_at(10);
    rig.see(20, "*.example.com", &[(1, 20), (2, 20)]);
    rig.see(30, "*.example.com", &[(2, 20)]);
    assert_eq!([59, 60, 149, 150].map(|second| rig.hosts_at(second)), [&[1, 2][..], &[2], &[2], &[]]);
}

#[test]
fn adopted_addresses_are_the_first_to_make_room_and_that_is_no_overflow() {
    let mut rig = Rig::new();
    rig.tracker.adopt([(name("a.example"), [1, 2, 3].map(address).into())].into(), rig.time(0));
    rig.see(5, "a.example", &[(9, 5)]);
    assert_eq!(rig.hosts_at(5), [2, 3, 9]);
    assert_ne!(*rig.resolution(), Resolution::TooManyAddresses);
}

#[test]
fn a_failed_lookup_of_the_plugin_revives_no_address_and_evicts_none() {
    let mut rig = Rig::new();
    rig.tracker.want(vec![name("*.example.com")], rig.start);
    rig.hosts_at(10);
    let listed = |old_ones_at, live_one_at| [(1, old_ones_at), (2, old_ones_at), (3, old_ones_at), (9, live_one_at)];
    rig.see(500, "*.example.com", &listed(0, 500));
    rig.see_after(true, 510, "*.example.com", &listed(510, 500));
    assert_eq!(rig.hosts_at(510), [9]);

    // The plugin recovers, and leaves the times that it wrote during the failure.
    rig.see(515, "*.example.com", &listed(510, 515));
    assert_eq!(rig.hosts_at(515), [9]);
    assert_ne!(*rig.resolution(), Resolution::TooManyAddresses);
    rig.see(520, "*.example.com", &[(1, 520), (2, 510), (9, 515)]);
    assert_eq!(rig.hosts_at(520), [1, 9]);
}

#[test]
fn a_failure_of_one_family_counts_unless_the_name_never_had_ipv6() {
    let mut rig = Rig::new();
    let has = |address: &str| Ok(vec![(address.parse().unwrap(), Duration::from_secs(30))]);
    let [v4, v6, fails] = [has("192.0.2.1"), has("2001:db8::1"), Err("SERVFAIL".into())];
    let works = [[&v4, &fails], [&fails, &v6], [&v4, &v6], [&v4, &fails]].map(|families| {
        let lookup = Lookup { families: families.map(Clone::clone), least_ttl: None, servers: 1 };
        rig.tracker.note_lookup(&name("a.example"), &lookup, rig.start);
        rig.hosts_at(0);
        *rig.resolution() == Resolution::Resolved
    });
    assert_eq!(works, [true, false, true, false]);
}

#[test]
fn past_the_limit_the_oldest_addresses_make_room() {
    let mut rig = Rig::new();
    rig.hear(0, Some(&[9, 8]));
    rig.hear(1, Some(&[1]));
    rig.hear(2, Some(&[2, 3]));
    assert_eq!(rig.hosts_at(2), [1, 2, 3]);
    assert_eq!(*rig.resolution(), Resolution::TooManyAddresses);
    rig.hosts_at(40);
    assert_eq!(*rig.resolution(), Resolution::Resolved);
}

#[test]
fn a_name_that_comes_back_soon_has_its_addresses_and_one_that_does_not_is_forgotten() {
    let mut rig = Rig::new();
    rig.hear(0, Some(&[1]));
    rig.tracker.want(Vec::new(), rig.time(1));
    rig.tracker.want(vec![name("a.example")], rig.time(9));
    assert_eq!(rig.hosts_at(20), [1]);
    rig.tracker.want(Vec::new(), rig.time(20));
    rig.hosts_at(30);
    assert_eq!(rig.answer, None);
    assert_eq!(rig.tracker.due(), None);
}

#[test]
fn names_and_queries_are_bounded() {
    let mut rig = Rig::new();
    rig.tracker.want(["a.example", "b.example", "c.example"].map(name).into(), rig.start);
    rig.hosts_at(0);
    assert_eq!(*rig.resolution(), Resolution::TooManyNames);
    let looked_up = [0, 499, 500, 5000].map(|ms| rig.tracker.next_lookup(rig.start + Duration::from_millis(ms)));
    assert_eq!(looked_up, [Some(name("a.example")), None, Some(name("b.example")), None]);
}
