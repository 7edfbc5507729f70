//! OVN's processes on node n1, with the ports of its pods bound, and what they spend.

use std::fmt;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::changes::Round;
use crate::launch::chassis;
use crate::rig::{Rig, cpu_seconds, memory_mib, millis, quantile};
use crate::support::process::Daemon;
use crate::support::rpc::lookup;

/// No commit for this long means that a change is complete.
const QUIET: Duration = Duration::from_millis(400);

/// Processes that together use less CPU than this in a second have nothing to do.
const IDLE_MILLIS: f64 = 100.0;

pub struct Chassis<'a> {
    rig: &'a Rig,
    sb: &'a Daemon,
    ovn_controller: Daemon,
    northd: Daemon,
    vswitchd: Daemon,
    _ovsdb: Daemon,
}

/// Milliseconds of CPU.
#[derive(Clone, Copy, Default)]
pub struct Cpu {
    /// `ovn-controller` and `ovs-vswitchd`.
    pub node: f64,
    pub northd: f64,
    pub databases: f64,
}

impl Cpu {
    pub fn total(self) -> f64 {
        self.node + self.northd + self.databases
    }

    fn combine(self, other: Self, operator: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            node: operator(self.node, other.node),
            northd: operator(self.northd, other.northd),
            databases: operator(self.databases, other.databases),
        }
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { node, northd, databases } = self;
        write!(f, "{:.1} ms of CPU (node {node:.1}, northd {northd:.1}, databases {databases:.1})", self.total())
    }
}

pub type Change<'a> = &'a dyn Fn(Round);

impl<'a> Chassis<'a> {
    /// Starts new processes, so that their memory is that of the rows now in NB.
    pub fn start(rig: &'a Rig, sb: &'a Daemon, local_ports: &[String]) -> Self {
        let site = &rig.site;
        site.shell("rm -f db.db br-int.mgmt");
        let (northd, ovsdb) = (site.serve("northd", &[]), site.serve_database("db", &[]));
        let mut vswitchd = site.serve("vswitchd", &["--enable-dummy=override"]);
        vswitchd.wait_until("the bridge exists", || site.path("br-int.mgmt").exists());

        let ids = format!("system-id={} external_ids:hostname=n1 external_ids:ovn-encap-ip=192.0.0.1", chassis(1));
        // With millions of flows, `ovn-controller` pauses within a bundle for longer than the default 10 s.
        let mut commands = format!("set Open_vSwitch . external_ids:{ids} other_config:bundle-idle-timeout=900\n");
        let is_local = |port: &&Value| local_ports.iter().any(|name| port["name"] == **name);
        for (n, port) in rig.select("Logical_Switch_Port", &["name", "options"]).iter().filter(is_local).enumerate() {
            commands +=
                &format!("-- add-port br-int p{n} -- set Interface p{n} external_ids:iface-id={}", port["name"]);
            commands.extend(
                lookup(&port["options"], "iface-id-ver").map(|uid| format!(" external_ids:iface-id-ver={uid}")),
            );
            commands += " type=dummy\n";
        }
        site.shell(&format!("xargs ovs-vsctl < {}", site.write("ports", commands)));

        site.shell("ovn-nbctl --wait=sb sync");
        let mut ovn_controller = site.serve("ovn-controller", &[]);
        ovn_controller.wait_until("the flows of every port are installed", || {
            std::thread::sleep(Duration::from_millis(200));
            let installed =
                site.shell("ovs-vsctl --bare --columns=name find Interface external_ids:ovn-installed=true");
            installed.split_whitespace().count() == local_ports.len()
        });
        let chassis = Self { rig, sb, ovn_controller, northd, vswitchd, _ovsdb: ovsdb };
        chassis.wait_until_idle();
        chassis
    }

    /// Waits until the switch enforces what NB holds.
    pub fn sync(&self) {
        self.rig.site.shell("ovn-nbctl --timeout=900 --wait=hv sync");
    }

    fn wait_until_idle(&self) {
        self.sync();
        loop {
            let before = self.cpu().total();
            std::thread::sleep(Duration::from_secs(1));
            if self.cpu().total() - before < IDLE_MILLIS {
                return;
            }
        }
    }

    pub fn flows(&self) -> f64 {
        self.sync();
        assert!(!self.ovn_controller.log().contains("error parsing"), "ovn-controller cannot read a match");
        let summary = self.rig.site.shell("ovs-ofctl -O OpenFlow15 dump-aggregate br-int");
        summary.rsplit_once("flow_count=").unwrap().1.parse().unwrap()
    }

    /// The resident MiB of `ovn-controller` and `ovs-vswitchd`.
    pub fn memory(&self) -> f64 {
        [&self.ovn_controller, &self.vswitchd].map(|daemon| memory_mib(daemon.pid(), "VmRSS")).iter().sum()
    }

    fn cpu(&self) -> Cpu {
        let of = |daemons: &[&Daemon]| daemons.iter().map(|daemon| cpu_seconds(daemon.pid()) * 1e3).sum();
        Cpu {
            node: of(&[&self.ovn_controller, &self.vswitchd]),
            northd: of(&[&self.northd]),
            databases: of(&[self.rig.nb.as_ref().unwrap(), self.sb]),
        }
    }

    /// The mean cost of a change, less that of a round with no change.
    pub fn cost(&self, change: Change) -> Cpu {
        let commits = self.rig.commits();
        let measure = |change: &dyn Fn()| {
            let before = self.cpu();
            change();
            let count = std::iter::from_fn(|| commits.recv_timeout(QUIET).ok()).count();
            self.sync();
            (self.cpu().combine(before, |now, before| now - before), count)
        };
        let mut mean = Cpu::default();
        for round in Round::all() {
            // A commit that comes late belongs to the change too.
            let mut busy = vec![measure(&|| change(round))];
            let empty = loop {
                match measure(&|| ()) {
                    (empty, 0) => break empty,
                    late => busy.push(late),
                }
            };
            for (cpu, _) in busy {
                let share = cpu.combine(empty, |cpu, empty| (cpu - empty) / Round::COUNT as f64);
                mean = mean.combine(share, |mean, share| mean + share);
            }
        }
        mean
    }

    /// The median milliseconds from a change's request until its flows are installed.
    pub fn delay(&self, change: Change) -> f64 {
        let commits = self.rig.commits();
        let delays = Round::all().map(|round| {
            let sent = Instant::now();
            change(round);
            commits.recv_timeout(Duration::from_secs(60)).expect("the change made no commit");
            loop {
                commits.try_iter().for_each(drop);
                self.sync();
                let delay = millis(sent.elapsed());
                if commits.recv_timeout(QUIET).is_err() {
                    break delay;
                }
            }
        });
        quantile(delays.collect(), 0.5)
    }
}
