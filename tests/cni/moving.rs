//! The steps of docs/deploy.md, over and back, with every probe traced after each.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::cluster::{Objects, UNUSUAL};
use crate::launch::node_address;
use crate::support::agreement::{assert_answers_agree, assert_foretold};
use crate::support::api::{Api, path};
use crate::support::cni_acls::{expected, stored};
use crate::support::paths::{Paths, Probe, assert_none};
use crate::support::*;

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
        for object in &objects.of_cni {
            self.api.apply(object);
        }
        self.wait_until_quiet();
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
        let probes = self.paths();
        // The stand-ins have no security groups.
        let is_plain = |port: &&StandInPort| !port.external_ids.keys().any(|key| key.starts_with("associated_sg"));
        probes.pod_ports.iter().filter(is_plain).for_each(|port| assert_eq!(*port, self.cni.stand_in_for(port)));
        let (theirs, count) = (probes.trace(self.site), probes.probes().len());
        assert!((count / 50..count * 19 / 20).contains(&theirs.len()), "the CNI allows {} of {count}", theirs.len());
        let foretold = self.preflight();

        let controller = Controller::spawn(self.site, &self.cni.flags()).ready();
        let (beside, foretold_beside) = (probes.trace(self.site), self.preflight());
        self.restart_cni_beside(&controller, false);
        let (beside_leftovers, foretold_late) = (probes.trace(self.site), self.preflight());
        self.delete_leftover_groups();
        let ours = probes.trace(self.site);
        // Kube-OVN runs without load balancers here.
        let stays = ["not-enforced", "no-load-balancer", "untracked-switch"];
        let left: Vec<_> =
            self.check().into_iter().filter(|finding| !stays.iter().any(|it| finding["topic"] == *it)).collect();
        assert_eq!(left, [(); 0].map(|()| Value::Null), "after the move");

        self.restart_cni_beside(&controller, true);
        let beside_again = probes.trace(self.site);
        controller.stop();
        run(self.site.command(binary()).arg("cleanup"));
        let theirs_again = probes.trace(self.site);

        println!("{count} probes; the CNI allows {}, and we allow {}", theirs.len(), ours.len());
        for (before, foretold) in [(&theirs, foretold), (&beside, foretold_beside), (&beside_leftovers, foretold_late)]
        {
            assert_foretold(&probes, &foretold, [before, &ours]);
        }
        // Of the numbers that pods give a port's name, Kube-OVN takes whichever it meets first after each start.
        let changed = theirs.symmetric_difference(&theirs_again).filter(|probe| !probe.has_end_in(UNUSUAL));
        assert_none(changed, "differ after moving back");
        for (both, theirs) in [(&beside, &theirs), (&beside_leftovers, &theirs), (&beside_again, &theirs_again)] {
            // Each end may allow under only one of the two what the other end allows under only the other.
            let is_one_sided = |probe: &&Probe| probe.from.pod.is_none() || probe.to.pod.is_none();
            assert_none(
                both.difference(&(theirs | &ours)).filter(is_one_sided),
                "are open beside the CNI, though both deny them",
            );
            assert_none((theirs & &ours).difference(both), "are closed beside the CNI, though both allow them");
        }
    }

    /// With us in the CNI's place, the commands must give OVN's verdicts, and the stand-ins must have the CNI's ACLs.
    pub fn judge_answers(&mut self, objects: &Objects, kinds: &str) {
        let controller = Controller::spawn(self.site, &self.cni.flags()).ready();
        self.restart_cni_beside(&controller, false);
        let [real, stand_ins] =
            [stored(self.site), expected(&objects.of_cni, &[("n1", node_address(1)), ("n2", node_address(2))])];
        assert_none(real.difference(&stand_ins), "ACLs have no stand-in");
        assert_none(stand_ins.difference(&real), "stand-ins are no ACL of the CNI");
        let paths = self.paths();
        let reasons = assert_answers_agree(self.site, (&paths, &paths.trace(self.site)), &self.cni.flags(), kinds);
        println!("the reasons: {reasons:#?}");
    }

    fn paths(&self) -> Paths {
        Paths::of(self.site, &[1, 2].map(node_address))
    }

    fn preflight(&self) -> Value {
        self.check_report()["verdictChanges"].take()
    }

    fn delete_leftover_groups(&self) {
        for finding in self.check().iter().filter(|finding| finding["topic"] == "cni-rows") {
            for group in finding["objects"].as_array().unwrap() {
                println!("the CNI left {group}");
                self.site.nbctl(&group.as_str().unwrap().replace("Port_Group", "pg-del"));
            }
        }
    }

    fn check(&self) -> Vec<Value> {
        self.check_report()["findings"].as_array().unwrap().clone()
    }

    fn check_report(&self) -> Value {
        let output = self.cli(&["check", "-o", "json"]);
        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", stderr(&output)));
        assert!(!report["findings"].to_string().contains("not fully judged"), "{}", report["findings"]);
        report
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
