//! What the kernel datapath does with each kind of packet, on one node and across the tunnel, in both families.

use crate::messages::Outcome::{Dropped, Echoed, TooBig};
use crate::messages::Protocol::{self, Udp};
use crate::pods::{Expectation, Prober, expect};
use crate::shop::*;
use crate::support::{assert_has, deny, run, staged, wait_for, with};
use crate::tools::{NODES, apply, cli, kubectl, wait_for_datapaths, wait_for_flows};

fn of_size(size: usize, mut expectations: Vec<Expectation>) -> Vec<Expectation> {
    expectations.iter_mut().for_each(|it| it.attempt.size = size);
    expectations
}

/// Returns the number of verdicts.
pub fn every_kind_gets_its_verdict(shop: &Shop) -> usize {
    let (servers, mut verdicts) = (shop.all_servers(), 0);
    let direct = Shop::client_expectations(&Protocol::ALL, &servers, 0);
    let through_service = Shop::client_expectations(&Protocol::ALL, &shop.service, SERVICE_OFFSET);
    let fragmented = of_size(4000, Shop::client_expectations(&[Udp], &servers, 0));
    // The router's answer must get past the default deny, as a part of the connection.
    let outside = BEYOND_NARROW_LINK.map(|address| address.parse().unwrap());
    let too_big = of_size(1330, expect(&TooBig, &[Udp], &outside, OPEN));
    for node in NODES {
        let mut client = Prober::new(&format!("client-{node}"));
        verdicts +=
            [&direct, &through_service, &fragmented, &too_big].map(|it| client.assert(it)).iter().sum::<usize>();
    }
    let as_stranger = [(Dropped, OPEN), (Echoed, PUBLIC)].map(|(it, port)| expect(&it, &Protocol::ALL, &servers, port));
    let hairpin = expect(&Echoed, &Protocol::ALL, &shop.service, DENIED_ON_INGRESS + SERVICE_OFFSET);
    verdicts + Prober::new("stranger").assert(&as_stranger.concat()) + Prober::new("server-n1").assert(&hairpin)
}

pub fn open_connections_are_cut_and_resume(shop: &Shop) -> usize {
    let (mut client, mut verdicts) = (Prober::new("client-n1"), 0);
    for (is_open, outcome) in [(true, Echoed), (false, Dropped), (true, Echoed)] {
        apply([&switchable(is_open)]);
        wait_for_flows();
        wait_for_datapaths();
        let mut held = expect(&outcome, &Protocol::ALL, &shop.all_servers(), SWITCHABLE);
        held.iter_mut().for_each(|it| it.attempt.holds_connection = true);
        verdicts += client.assert(&held);
    }
    verdicts
}

pub fn a_staged_policy_logs_and_drops_nothing(shop: &Shop) -> usize {
    let policy = deny("shop/stranger", &["Egress"]);
    apply([&staged(&with(policy, "/spec/podSelector", crate::support::app("stranger")))]);
    wait_for_flows();
    let verdicts = Prober::new("stranger").assert(&expect(&Echoed, &Protocol::ALL, &shop.servers[0], PUBLIC));

    let log = tempfile::NamedTempFile::new().unwrap();
    let rows = wait_for("the node has logged each protocol", || {
        std::fs::write(&log, kubectl("get --raw /api/v1/nodes/n2/proxy/logs/ovn-controller.log")).unwrap();
        Some(run(cli("n2").arg("logs").arg(log.path()))).filter(|rows| rows.matches("84/").count() >= 3)
    });
    assert_has(&rows, &["staged", "shop/stranger", "shop/server-n1", "84/tcp", "84/udp", "84/sctp"]);
    verdicts
}
