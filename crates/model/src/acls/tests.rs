//! What the parser makes of matches. `tests/stack/matches.rs` holds it to OVN's own reading.

use proptest::prelude::*;

use super::{MatchExpr, RowName, parse_match};
use crate::objects::{Family, PortSet, Protocol, Side};

fn doubt(text: &str) -> Option<String> {
    parse_match(text).doubt(false)
}

#[test]
fn a_negated_comparison_still_asks_for_its_protocol() {
    let tcp = |ports| MatchExpr::Traffic(PortSet::range(Protocol::Tcp, ports));
    assert_eq!(parse_match("!(tcp.dst > 80)"), MatchExpr::all([tcp(0..=65535), tcp(0..=80)]));
    let in_set = MatchExpr::Among(Side::Source, RowName::AddressSet("a".into()));
    assert_eq!(parse_match("ip6.src != $a"), MatchExpr::all([MatchExpr::Family(Family::V6), in_set.negated()]));
}

#[test]
fn what_is_not_read_is_named() {
    for (text, words) in [
        ("eth.src == 00:00:00:00:00:01", "tests eth.src"),
        ("tcp && udp || ip", "mixes && and ||"),
        ("!tcp", "negates tcp"),
        ("ip4.src == fd00::1", "no IPv4 address"),
        ("tcp.dst == 65536", "no number"),
        ("tcp.dst == {80", "ends too soon"),
        ("udp.src == 53", "the source port"),
        ("ip.proto == 47", "a protocol by its number"),
        ("ip4.src = 10.0.0.1", "out of place"),
        ("", "ends too soon"),
        (&"(".repeat(100_000), "too many levels"),
    ] {
        assert!(doubt(text).is_some_and(|doubt| doubt.contains(words)), "{text:.40}: {:?}", doubt(text));
    }
}

#[test]
fn an_unread_test_does_not_matter_beside_one_that_never_holds() {
    let multicast = "ip4.mcast || mldv1 || (ip6.dst[120..127] == 0xff && ip6.dst[116] == 1)";
    assert_eq!(
        [multicast, "arp && arp.op == 1", "ct.est && ct_mark.blocked == 1"].map(parse_match),
        [const { MatchExpr::FALSE }; 3]
    );
}

const WORDS: &str = "( ) { } , ! && || == != < <= > >= 0 1 80 0x50 65536 ip ip4 tcp arp tcp.dst udp.src ip4.src ip6.dst \
    inport ip.proto icmp4.type ct.est 10.0.0.0/8 10.0.0.1/255.0.0.0 fd00::/300 $a @b \" \"p\" /* */ // é [ .";

fn fuzzing() -> ProptestConfig {
    ProptestConfig { cases: 20_000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(fuzzing())]

    #[test]
    fn parentheses_and_a_double_negation_change_nothing(
        words in prop::collection::vec(prop::sample::select(WORDS.split(' ').collect::<Vec<_>>()), 0..8),
        space in prop::sample::select(&["", " "][..]),
    ) {
        let text = words.join(space);
        let plain = parse_match(&text);
        if !matches!(plain, MatchExpr::Unknown(_)) {
            prop_assert_eq!(parse_match(&format!("!(!({text}\n))")), plain);
        }
    }

    #[test]
    fn text_that_no_match_has_is_never_taken_for_one(text in prop::collection::vec(any::<char>(), 0..12)) {
        let text = format!("ip && {}\n;", String::from_iter(text));
        prop_assert!(doubt(&text).is_some());
    }
}
