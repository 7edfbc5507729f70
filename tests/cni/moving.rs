//! The steps of docs/deploy.md, over and back, with every probe traced after each.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::cluster::{Objects, UNUSUAL};
use crate::launch::node_address;
use crate::support::api::{Api, path};
use crate::support::*;
use crate::verdicts::{Probe, Probes, Verdicts};

/// A CNI that has not written to NB for this long has finished.
const QUIET: Duration = Duration::from_secs(3);

pub trait RealCni {
    /// The flags that `ovn-netpol` needs beside it.
    fn flags(&self) -> Vec<&'static str>;

    /// Starts its controller anew, with as much of its policy support as can be turned off either on or off.
    fn restart(&mut self, site: &Site, enforces_policy: bool);

    /// The addresses that it has given a pod on the default network, once it has.
    fn addresses_of(&self, pod: &Value) -> Option<Vec<String>>;

    /// The port that the other tests would make in place of one that it has made.
    fn stand_in_for(&self, port: &StandInPort) -> StandInPort;

    /// The departures from the API that could make the two differ on a probe, each in words from `check`'s finding.
    fn departures(&self, probe: &Probe, we_allow: bool) -> Vec<&'static str>;
}

pub struct Move<'a> {
    pub site: &'a Site,
    pub api: &'a Api,
    pub cni: &'a mut dyn RealCni,
}

impl Move<'_> {
    /// Has the CNI make the ports of the pods, and then its rows for the policies.
    pub fn create(&mut self, objects: &Objects) {
        self.cni.restart(self.site, true);
        objects.pods.iter().for_each(|pod| drop(self.api.apply(pod)));
        for pod in &objects.pods {
            let addresses = match pod["spec"]["hostNetwork"] == true {
                true => vec![node_address(1)],
                false => wait_for("the CNI has given the pod its addresses", || {
                    self.cni.addresses_of(&self.api.get(&path(pod)))
                }),
            };
            let entries: Value = addresses.iter().map(|ip| json!({"ip": ip})).collect();
            let status = json!({"phase": "Running", "podIP": addresses[0], "podIPs": entries});
            self.api.call("PATCH", &format!("{}/status", path(pod)), &json!({"status": status}));
        }
        objects.policies.iter().for_each(|policy| drop(self.api.apply(policy)));
        self.wait_until_quiet();
        // Kube-OVN lets nodes reach their pods only at its start and once a minute.
        self.restart_cni(true);
    }

    pub fn over_and_back(&mut self) {
        let probes = Probes::of(self.site);
        probes.ports().for_each(|port| assert_eq!(*port, self.cni.stand_in_for(port)));
        let (theirs, count) = probes.trace(self.site);
        assert!((count / 10..count * 19 / 20).contains(&theirs.len()), "the CNI allows {} of {count}", theirs.len());
        let foretold = self.check();

        let controller = Controller::spawn(self.site, &self.cni.flags()).ready();
        let beside = probes.trace(self.site).0;
        self.restart_cni_beside(&controller, false);
        let beside_leftovers = probes.trace(self.site).0;
        self.delete_leftover_groups();
        let ours = probes.trace(self.site).0;
        // Kube-OVN runs without load balancers here.
        let stays = ["not-enforced", "no-load-balancer", "untracked-switch"];
        let left: Vec<_> =
            self.check().into_iter().filter(|finding| !stays.iter().any(|it| finding["topic"] == *it)).collect();
        assert_eq!(left, [(); 0].map(|()| Value::Null), "after the move");

        self.restart_cni_beside(&controller, true);
        let beside_again = probes.trace(self.site).0;
        controller.stop();
        run(self.site.command(binary()).arg("cleanup"));
        let theirs_again = probes.trace(self.site).0;

        println!("{count} probes; the CNI allows {}, and we allow {}", theirs.len(), ours.len());
        self.assert_explained(&theirs, &ours, &foretold);
        // Of the numbers that pods give a port's name, Kube-OVN takes whichever it meets first after each start.
        let changed = theirs.symmetric_difference(&theirs_again).filter(|probe| probe.namespace != UNUSUAL);
        assert_none(changed, "differ after moving back");
        for (both, theirs) in [(&beside, &theirs), (&beside_leftovers, &theirs), (&beside_again, &theirs_again)] {
            assert_none(both.difference(&(theirs | &ours)), "are open beside the CNI, though both deny them");
            assert_none((theirs & &ours).difference(both), "are closed beside the CNI, though both allow them");
        }
    }

    /// Each difference must be a known departure, which `check` has foretold for the pod's namespace.
    fn assert_explained(&self, theirs: &Verdicts, ours: &Verdicts, foretold: &[Value]) {
        let is_foretold = |words: &str, probe: &Probe| {
            let findings = foretold.iter().filter(|finding| finding["message"].as_str().unwrap().contains(words));
            let mut objects = findings.flat_map(|finding| finding["objects"].as_array().unwrap());
            objects.any(|object| {
                let policy = object.as_str().unwrap().split_once(' ').unwrap().1;
                policy.split_once('/').is_none_or(|(namespace, _)| namespace == probe.namespace)
            })
        };
        let (mut counts, mut unexplained) = (BTreeMap::<_, usize>::new(), Vec::new());
        for probe in theirs.symmetric_difference(ours) {
            let we_allow = ours.contains(probe);
            match self.cni.departures(probe, we_allow).into_iter().find(|words| is_foretold(words, probe)) {
                Some(words) => *counts.entry(words).or_default() += 1,
                None => unexplained.push((probe, if we_allow { "only we allow it" } else { "only the CNI allows it" })),
            }
        }
        println!("differences, by departure: {counts:?}");
        assert_none(unexplained.into_iter(), "differ for no known reason");
    }

    fn delete_leftover_groups(&self) {
        for finding in self.check().iter().filter(|finding| finding["topic"] == "cni-rows") {
            for group in finding["objects"].as_array().unwrap() {
                println!("the CNI left {group}");
                self.site.nbctl(&group.as_str().unwrap().replace("Port_Group", "pg-del"));
            }
        }
    }

    pub fn check(&self) -> Vec<Value> {
        let output = self.cli(&["check", "-o", "json"]);
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", stderr(&output)));
        answer["findings"].as_array().unwrap().clone()
    }

    fn cli(&self, args: &[&str]) -> std::process::Output {
        try_run(self.site.command(binary()).args(args).args(self.cni.flags()))
    }

    /// A restart runs the CNI's garbage collector. We are paused meanwhile, so that no repair can hide a loss.
    fn restart_cni_beside(&mut self, controller: &Controller, enforces_policy: bool) {
        controller.daemon.signal(Signal::SIGSTOP);
        self.restart_cni(enforces_policy);
        let answer: Value = serde_json::from_slice(&self.cli(&["verify", "-o", "json"]).stdout).unwrap();
        for difference in answer["differences"].as_array().unwrap() {
            // Each start of Kube-OVN moves every ACL of tier 0, whoever owns it. We have only rechecks there.
            let is_moved = |detail: &Value| detail.as_str().unwrap().ends_with(": tier is 2, not 0");
            assert_eq!(difference["state"], "changed", "{difference}");
            assert!(difference["details"].as_array().unwrap().iter().all(is_moved), "{difference}");
        }
        controller.daemon.signal(Signal::SIGCONT);
        wait_until("our rows are as they should be", || self.cli(&["verify"]).status.success());
    }

    fn restart_cni(&mut self, enforces_policy: bool) {
        self.cni.restart(self.site, enforces_policy);
        self.wait_until_quiet();
    }

    fn wait_until_quiet(&self) {
        let (mut size, mut since) = (0, Instant::now());
        wait_until("NB is quiet", || {
            let now = std::fs::metadata(self.site.path("ovnnb_db.db")).unwrap().len();
            if std::mem::replace(&mut size, now) != now {
                since = Instant::now();
            }
            since.elapsed() > QUIET
        });
    }
}

#[track_caller]
fn assert_none<T: std::fmt::Debug>(probes: impl Iterator<Item = T>, what: &str) {
    let lines: Vec<_> = probes.map(|probe| format!("{probe:?}")).collect();
    let sample: Vec<_> = lines.iter().step_by(lines.len() / 20 + 1).map(String::as_str).collect();
    assert!(lines.is_empty(), "{} probes {what}, such as:\n{}", lines.len(), sample.join("\n"));
}
