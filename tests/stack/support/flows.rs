//! Compares the OpenFlow flows that a node has reached step by step with those that it computes afresh.

use std::collections::BTreeSet;

use super::datapath::Datapath;
use super::site::Site;

/// Recomputes the node's flows, and fails if that changes any.
#[track_caller]
pub fn assert_flows_follow_rows(site: &Site, datapath: &Datapath, after: &str) {
    datapath.wait_for_flows();
    let reached = dump(site);
    site.shell("ovn-appctl -t ovn-controller inc-engine/recompute");
    datapath.wait_for_flows();
    let fresh = dump(site);
    assert!(fresh.iter().any(|flow| flow.contains("ct(")), "the node has no flow of a policy");
    let differences = [("stale", reached.difference(&fresh)), ("missing", fresh.difference(&reached))];
    let lines: Vec<_> = (differences.into_iter())
        .flat_map(|(state, flows)| flows.take(5).map(move |flow| format!("{state}: {flow}{}", acls_of(site, flow))))
        .collect();
    assert!(lines.is_empty(), "after {after}, the node's flows are not those of its rows:\n{}", lines.join("\n"));
}

fn dump(site: &Site) -> BTreeSet<String> {
    site.shell("ovs-ofctl -O OpenFlow15 --no-stats dump-flows br-int").lines().map(normalise).collect()
}

/// Leaves out what may depend on history: the order of conjunctions, and which of two ACLs with
/// the same flow has installed it, which shows in the flow's cookie and in its log line.
fn normalise(flow: &str) -> String {
    let (selector, actions) = flow.split_once(" actions=").unwrap();
    let selector: Vec<_> = selector.split(", ").filter(|field| !field.contains("cookie=")).map(str::trim).collect();
    let actions = match actions.split_once("controller(userdata=00.00.00.07.") {
        Some((before, log)) => before.to_owned() + log.split_once(')').unwrap().1.trim_start_matches(','),
        None => actions.to_owned(),
    };
    let mut actions: Vec<_> = actions.split_inclusive(')').map(|action| action.trim_start_matches(',')).collect();
    if actions.iter().all(|action| action.starts_with("conjunction(")) {
        actions.sort_unstable();
    }
    format!("{} actions={}", selector.join(","), actions.join(","))
}

/// The matches of the logical flows whose conjunctions a flow is part of, each on a line of its own.
fn acls_of(site: &Site, flow: &str) -> String {
    let ids = flow.split("conjunction(").skip(1).map(|rest| rest.split(',').next().unwrap());
    let script = |id| {
        format!(
            "cookie=$(ovs-ofctl -O OpenFlow15 dump-flows br-int conj_id={id} | grep -o -m1 'cookie=0x[0-9a-f]*' | cut -c10-)
             ovn-sbctl --bare --columns=match list Logical_Flow $(printf %08x 0x$cookie)"
        )
    };
    ids.map(|id| format!("\n    of {}", site.shell(&format!("({}) || true", script(id))))).collect()
}
