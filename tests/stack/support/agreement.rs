//! Holds `explain`, `matrix` and the preflight of `check` to what `ovn-trace` finds.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde_json::Value;

use super::paths::{Paths, Place, Probe, TRAFFIC, Verdicts, assert_none};
use super::{Site, binary, stderr, try_run};

fn answer(site: &Site, args: &[&str]) -> Value {
    let output = try_run(site.command(binary()).args(args).args(["-o", "json"]));
    let answer: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{args:?}: {}", stderr(&output)));
    assert!(answer["incomplete"].as_array().is_none_or(Vec::is_empty), "{args:?}: {}", answer["incomplete"]);
    answer
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn holds(range: &Value, place: &Place) -> bool {
    range.as_str().unwrap().parse::<IpNet>().is_ok_and(|net| net.contains(&place.address))
}

/// Asks with the database, and with only an export of these kinds. Returns the reasons that `explain` has given both ways.
pub fn assert_answers_agree(
    site: &Site,
    (paths, traced): (&Paths, &Verdicts),
    flags: &[&str],
    kinds: &str,
) -> BTreeSet<String> {
    let count = paths.probes().len();
    assert!((count / 50..count * 9 / 10).contains(&traced.len()), "OVN delivers {} of {count}", traced.len());
    site.shell(&format!("kubectl get namespaces,nodes,pods,networkpolicies,{kinds} -A -o json >export.json"));
    let sources = [[flags, &["--no-inherit"]].concat(), [flags, &["-f", "export.json"]].concat()];
    sources.iter().for_each(|source| assert_matrix_agrees(site, paths, traced, source));

    // A process for each question is slow. So each pair is asked about one kind of traffic in one family, and those take turns.
    let mut reasons = BTreeSet::new();
    let pairs = paths.pairs();
    let is_asked = |(from, to): &(&Place, &Place)| {
        let has_both_families =
            |place: &Place| paths.places.iter().filter(|it| it.port.is_some() && it.port == place.port).count() > 1;
        let turn =
            [from, to].map(|place| place.port.iter().flat_map(|name| name.bytes()).map(usize::from).sum::<usize>());
        !(has_both_families(from) && has_both_families(to))
            || from.address.is_ipv4() == (turn[0] + turn[1]).is_multiple_of(2)
    };
    for (at, (from, to)) in pairs.into_iter().filter(is_asked).enumerate() {
        let (protocol, port) = TRAFFIC[at % TRAFFIC.len()];
        let probe = Probe { from: from.clone(), to: to.clone(), protocol, port };
        let [from, to] = [from, to].map(|place| place.pod.clone().unwrap_or(place.address.to_string()));
        let traffic = if protocol == "icmp" { protocol.to_owned() } else { format!("{port}/{protocol}") };
        let mut question = vec!["explain", "--from", &from, "--to", &to, "--port", &traffic];
        question.extend(probe.from.address.is_ipv6().then_some("--ipv6"));
        let [live, of_files] = sources.each_ref().map(|source| {
            let answer = answer(site, &[&question[..], source].concat());
            assert_eq!(answer["allowed"], traced.contains(&probe), "{probe:?}, {source:?}: {answer:#}");
            let steps = ["egress", "ingress"].into_iter().flat_map(|direction| list(&answer[direction]["steps"]));
            let texts = steps.map(|step| &step["reason"]).chain(list(&answer["notes"]));
            texts.map(|text| text.as_str().unwrap().to_owned()).collect::<BTreeSet<_>>()
        });
        reasons.extend(&live & &of_files);
    }
    println!("OVN delivers {} of {count} probes", traced.len());
    reasons
}

/// It leaves out what a pod's own node may do.
fn assert_matrix_agrees(site: &Site, paths: &Paths, traced: &Verdicts, source: &[&str]) {
    let matrix = answer(site, &[&["matrix"], source].concat());
    let party_of = |place: &Place| {
        let is_its_party = |party: &&Value| match place.pod.as_ref().and_then(|pod| pod.split_once('/')) {
            Some((namespace, name)) => {
                party["namespace"] == namespace && list(&party["members"]).contains(&name.into())
            }
            None => party["kind"] == "network" && list(&party["members"]).iter().any(|range| holds(range, place)),
        };
        list(&matrix["parties"]).iter().find(is_its_party).map(|party| &party["name"])
    };
    let is_listed = |probe: &Probe| {
        let (ends, other_family) =
            ([&probe.from, &probe.to].map(party_of), if probe.from.address.is_ipv4() { '6' } else { '4' });
        list(&matrix["connections"]).iter().any(|it| {
            [Some(&it["from"]), Some(&it["to"])] == ends
                && !it["family"].to_string().contains(other_family)
                && probe.is_in(&it["ports"])
        })
    };
    let is_no_node = |place: &Place| {
        place.pod.is_some() || (place.port.is_none() && !place.address.to_string().starts_with("192.0.0."))
    };
    let probes = paths.probes().into_iter().filter(|probe| is_no_node(&probe.from) && is_no_node(&probe.to));
    let wrong = probes
        .map(|probe| (traced.contains(&probe), probe))
        .filter(|(is_traced, probe)| is_listed(probe) != *is_traced);
    assert_none(wrong, &format!("get another verdict from OVN than from matrix {source:?}"));
}

/// `foretold` is the field `verdictChanges` of `check`.
pub fn assert_foretold(paths: &Paths, foretold: &Value, [before, after]: [&Verdicts; 2]) {
    let name_of = |place: &Place| {
        let ends = list(&foretold["ends"]).iter().filter(|end| holds(&end["range"], place));
        let ends = ends.filter(|end| {
            let first_word = end["name"].as_str().unwrap().split(' ').next().unwrap();
            let is_a_pod = paths.places.iter().any(|it| it.pod.as_deref() == Some(first_word));
            place.pod.as_ref().map_or(!is_a_pod, |pod| pod == first_word)
        });
        let length = |end: &&Value| end["range"].as_str().unwrap().parse::<IpNet>().unwrap().prefix_len();
        ends.max_by_key(length).map(|end| &end["name"])
    };
    let change_of = |probe: &Probe| {
        let (from, to) = name_of(&probe.from).zip(name_of(&probe.to))?;
        let family = if probe.from.address.is_ipv4() { 4 } else { 6 };
        let mut changes =
            list(&foretold["connections"]).iter().filter(|it| it["family"] == family && probe.is_in(&it["ports"]));
        changes.find(|it| list(&it["from"]).contains(from) && list(&it["to"]).contains(to))
    };
    let found = |probe: &Probe| match (before.contains(probe), after.contains(probe)) {
        (false, true) => Some("opens"),
        (true, false) => Some("closes"),
        _ => None,
    };
    let wrong = paths.probes().into_iter().filter_map(|probe| {
        let told = |field| change_of(&probe).and_then(|change| change[field].as_str());
        let (causes, found) = (["now", "after"].map(told), found(&probe));
        (told("change") != found).then(|| format!("{:?} for {causes:?}, not {found:?}: {probe:?}", told("change")))
    });
    assert_none(wrong, "are foretold otherwise than they are found");
    println!(
        "{} probes open and {} close, as foretold",
        after.difference(before).count(),
        before.difference(after).count()
    );
}
