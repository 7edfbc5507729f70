//! The ACLs of any owner: random matches are read as OVN reads them, and what is not read is said.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::paths::{Place, Probe, TRAFFIC};
use crate::support::rpc::Rpc;
use crate::support::*;

const TESTS: [&str; 34] = [
    "1",
    "0",
    "ip",
    "ip4",
    "ip6",
    "tcp",
    "udp",
    "sctp",
    "icmp",
    "icmp4",
    "icmp6",
    "arp",
    "ip4.mcast",
    "ip4.src == 10.128.0.10",
    "ip4.src != 10.128.0.0/255.255.255.0",
    "ip4.dst == {10.128.0.11/31, 192.0.2.1}",
    "10.128.0.12 != ip4.dst",
    "ip6.src == fd00:10::a/127",
    "ip6.dst != {fd00:10::b fd00:10::c}",
    "ip4.src == $some",
    "ip6.dst == $some_ip6",
    "ip4.dst != $some",
    "inport == @some",
    "outport == {@some, \"shop_p12\"}",
    "inport == \"shop_p11\"",
    "tcp.dst == 0x50",
    "tcp.dst != {80, 443}",
    "53 <= udp.dst <= 80",
    "81 > tcp.dst",
    "86 > sctp.dst >= 85",
    "tcp.dst > 80 /* high */",
    "ip.proto == {6, 17}",
    "icmp4.type == 8",
    "eth.type == 0x86dd",
];

fn random_match(rng: &mut Rng, depth: u32) -> String {
    match rng.u8(..6) {
        0..4 if depth > 0 => {
            let terms: Vec<_> = (0..rng.u8(2..4)).map(|_| random_match(rng, depth - 1)).collect();
            format!("({})", terms.join(if rng.bool() { " && " } else { " || " }))
        }
        4 => format!("!({})", random_match(rng, depth.saturating_sub(1))),
        _ => TESTS[rng.usize(..TESTS.len())].to_owned(),
    }
}

/// Replaces the one ACL of the switch.
fn set_acl(stack: &Stack, direction: &str, r#match: &str) {
    let row = json!({"direction": direction, "priority": 9, "match": r#match, "action": "drop"});
    Rpc::connect(&stack.site.path("ovnnb_db.sock")).transact([
        json!({"op": "insert", "table": "ACL", "uuid-name": "acl", "row": row}),
        json!({"op": "update", "table": "Logical_Switch", "where": [], "row": {"acls": ["named-uuid", "acl"]}}),
    ]);
    stack.add_foreign("sync");
}

fn three_pods(stack: &Stack) -> [Value; 3] {
    let pods = [10, 11, 12].map(|n| pod(&format!("shop/p{n}"), &format!("p{n}"), n));
    stack.create(&pods);
    stack.add_foreign(
        "pg-add some shop_p10 shop_p11 -- create Address_Set name=some addresses=10.128.0.11,192.0.2.0/24",
    );
    pods
}

#[test]
fn a_match_that_is_read_takes_what_it_takes_in_ovn() {
    let stack = Stack::new(Ovn::New);
    let pods = three_pods(&stack);
    let (rng, mut read, mut partial) =
        (&mut Rng::with_seed(std::env::var("MATCH_SEED").map_or(1, |it| it.parse().unwrap())), 0, 0);
    for _ in 0..std::env::var("MATCHES").map_or(50, |count| count.parse().unwrap()) {
        let (text, direction) = (random_match(rng, 2), ["from-lport", "to-lport"][rng.usize(..2)]);
        set_acl(&stack, direction, &text);
        let matrix: Value = serde_json::from_slice(&stack.cli(&["matrix", "-o", "json"]).stdout).unwrap();
        if matrix["incomplete"].as_array().is_some_and(|gaps| !gaps.is_empty()) {
            assert_has(&matrix["incomplete"].to_string(), &["which OVN refuses"]);
            continue;
        }
        let (mut tracer, mut verdicts) = (stack.tracer(), Vec::new());
        for ((from, to), family) in [(0, 1), (1, 2), (2, 0)].into_iter().flat_map(|pair| [(pair, 0), (pair, 1)]) {
            let (from, to) = (&pods[from], &pods[to]);
            let lines = matrix["connections"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| it["from"] == name(from) && it["to"] == name(to));
            let lines: Vec<_> = lines.filter(|it| !it["family"].to_string().contains(['6', '4'][family])).collect();
            for (protocol, port) in TRAFFIC {
                let nowhere = Place { pod: None, address: [0; 4].into(), port: None };
                let probe = Probe { from: nowhere.clone(), to: nowhere, protocol, port };
                let is_delivered = tracer.delivers(&end(from, family), &end(to, family), protocol, port);
                let is_listed = lines.iter().any(|line| probe.is_in(&line["ports"]));
                assert_eq!(
                    is_listed,
                    is_delivered,
                    "{direction} {text}: {} to {}, family {family}, {port}/{protocol}",
                    name(from),
                    name(to)
                );
                verdicts.push(is_delivered);
            }
        }
        read += 1;
        partial += usize::from(verdicts.contains(&true) && verdicts.contains(&false));
    }
    assert!(read >= 20 && partial >= 10, "{read} matches were read, and {partial} took some of the traffic");
}

#[test]
fn an_answer_names_an_acl_of_unknown_origin_and_says_what_it_cannot_judge() {
    let stack = Stack::new(Ovn::New);
    three_pods(&stack);
    let explain = || stdout(&stack.cli(&["explain", "--from=shop/p10", "--to=shop/p11", "--port=80"]));
    set_acl(&stack, "to-lport", "tcp.dst == 80");
    let uuid = stack.site.nbctl("get Logical_Switch n1 acls");
    assert_has(
        &explain(),
        &["DENIED", "deny: an ACL on n1, with the match tcp.dst == 80", &format!("(ACL {})", &uuid[1..9])],
    );
    stack.add_foreign("acl-add n1 to-lport 9 tcp allow");
    assert_has(&explain(), &["OVN may follow either"]);
    stack.add_foreign("create Address_Set name=even addresses=10.128.0.0/255.255.0.1");
    set_acl(&stack, "to-lport", "ip4.src == $even");
    assert_has(&explain(), &["DENIED", "an address mask with gaps"]);
    for (text, why) in
        [("eth.src == 0a:00:00:00:00:01", "it tests eth.src"), ("ip4.src == $gone", "gone, which the database lacks")]
    {
        set_acl(&stack, "to-lport", text);
        assert_has(&explain(), &["not fully judged", why]);
        assert_has(&stdout(&stack.cli(&["check"])), &["verdict-change: Some ACLs are not fully judged", why]);
    }
}
