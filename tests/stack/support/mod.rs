//! A private cluster for each test: a real API server and real OVN, with the
//! test playing the kubelet and the CNI.

pub mod agreement;
pub mod api;
pub mod api_proxy;
pub mod asking;
pub mod audit;
#[path = "../../binary/mod.rs"]
mod binary;
pub mod cni_acls;
pub mod controller;
pub mod datapath;
pub mod dns;
pub mod flows;
pub mod heavy;
pub mod kubelet;
pub mod objects;
pub mod paths;
pub mod process;
pub mod proxy;
pub mod random;
pub mod reference;
pub mod rpc;
pub mod site;
pub mod stand_ins;
pub mod tenants;
pub mod trace;

use std::cell::RefCell;
use std::process::Output;

use api::Api;
use audit::{Audit, Rows};
pub use binary::binary;
pub use controller::Controller;
pub use objects::*;
use process::Daemon;
pub use process::{root, run, try_run, wait_for, wait_until};
use proxy::Proxy;
use serde_json::{Value, json};
pub use site::{Ovn, Site};
pub use stand_ins::{StandInPort, UserNetwork};
use trace::{End, Tracer};

/// The port through which all that is not on the switch comes and goes.
pub const OUTSIDE: u32 = 0xfffe;

pub struct Stack {
    pub api: Api,
    pub audit: Audit,
    pub nb: Option<Daemon>,
    /// Flags that `run` and `verify` both get.
    pub flags: Vec<&'static str>,
    /// Other owners' rows, which must be as they were when the test ends.
    foreign: RefCell<Rows>,
    _southbound: [Daemon; 2],
    pub site: Site,
}

impl Stack {
    /// With switch n1, laid out as ovn-kubernetes does it, and namespace `shop`.
    pub fn new(ovn: Ovn) -> Self {
        let stack = Self::bare(ovn);
        stack.lay_out();
        stack.api.apply(&namespace("shop", json!({})));
        stack
    }

    pub fn bare(ovn: Ovn) -> Self {
        let site = Site::new(ovn);
        let nb = site.serve_database("ovnnb_db", &[]);
        let southbound = [site.serve_database("ovnsb_db", &[]), site.serve("northd", &[])];
        let audit = Audit::start(&site.path("ovnnb_db.sock"));
        Self {
            api: Api::start(&site),
            audit,
            nb: Some(nb),
            flags: Vec::new(),
            foreign: RefCell::default(),
            _southbound: southbound,
            site,
        }
    }

    pub fn lay_out(&self) {
        let port = |name: &str, n| {
            format!("-- lsp-add n1 {name} -- lsp-set-addresses {name} '{} {}'", mac(n), ips(n).join(" "))
        };
        self.add_foreign(&format!(
            "ls-add n1 {} {} {} -- pg-add theirs -- acl-add theirs to-lport 5 'outport == @theirs && ip4.src == $their_set' drop \
             -- create Address_Set name=their_set addresses=192.0.2.1 -- meter-add their_meter drop 5 pktps",
            port("k8s-n1", 2),
            port("k8s-n2", 6),
            port("outside", OUTSIDE)
        ));
    }

    /// Writes rows as another owner.
    pub fn add_foreign(&self, args: &str) {
        self.site.nbctl(args);
        *self.foreign.borrow_mut() = self.rows().foreign();
    }

    pub fn rows(&self) -> Rows {
        self.audit.now().rows.clone()
    }

    pub fn commits(&self) -> usize {
        self.audit.now().commits
    }

    pub fn restart_database(&mut self, args: &[&str]) {
        self.nb = None;
        self.nb = Some(self.site.serve_database("ovnnb_db", args));
        self.audit.restart(&self.site.path("ovnnb_db.sock"));
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::start(self.site.path("ovnnb_db.sock"))
    }

    pub fn spawn(&self, args: &[&str]) -> Controller {
        Controller::spawn(&self.site, &[&self.flags, args].concat())
    }

    #[track_caller]
    pub fn controller(&self, args: &[&str]) -> Controller {
        self.spawn(args).ready()
    }

    /// Applies objects, and gives each pod its port.
    #[track_caller]
    pub fn create<'a>(&self, objects: impl IntoIterator<Item = &'a Value>) {
        for object in objects {
            self.api.apply(object);
            if object["kind"] == "Pod" {
                self.add_port(object);
            }
        }
    }

    pub fn add_port(&self, pod: &Value) {
        self.site.nbctl(&StandInPort::of_ovn_kubernetes(&name(pod), None).add_to("n1", host(pod)));
    }

    pub fn cli(&self, args: &[&str]) -> Output {
        try_run(self.site.command(binary()).args(args).args(&self.flags))
    }

    /// Waits until the database holds just what the cluster compiles to.
    #[track_caller]
    pub fn settle(&self) {
        wait_until("the database matches the cluster", || self.cli(&["verify"]).status.success());
    }

    /// The reasons of a namespace's Events, each with the name of its object.
    pub fn events(&self, namespace: &str) -> Vec<String> {
        let events = self.api.get(&format!("/api/v1/namespaces/{namespace}/events"))["items"].take();
        let describe = |event: &Value| {
            format!("{} {}", event["reason"].as_str().unwrap(), event["involvedObject"]["name"].as_str().unwrap())
        };
        events.as_array().unwrap().iter().map(describe).collect()
    }

    pub fn tracer(&self) -> Tracer {
        Tracer::start(&self.site)
    }

    /// OVN's verdict on a TCP connection between two pods, which must be the same in both families.
    #[track_caller]
    pub fn allows(&self, from: &Value, to: &Value, port: u16) -> bool {
        let mut tracer = self.tracer();
        let [v4, v6] = [0, 1].map(|family| tracer.delivers(&end(from, family), &end(to, family), "tcp", port));
        assert_eq!(v4, v6, "IPv4 and IPv6 disagree");
        v4
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if !std::thread::panicking() && self.nb.is_some() {
            let record = self.audit.now();
            assert_eq!(record.faults, [""; 0], "some committed state had a dangling name");
            assert_eq!(record.rows.foreign(), *self.foreign.borrow(), "another owner's rows changed");
        }
    }
}

pub fn port_name(pod: &Value) -> String {
    name(pod).replace('/', "_")
}

/// Family 0 is IPv4.
pub fn end(pod: &Value, family: usize) -> End {
    End { port: port_name(pod), mac: mac(host(pod)), ip: ips(host(pod))[family].clone() }
}

pub fn outside(ip: &str) -> End {
    End { port: "outside".to_owned(), mac: mac(OUTSIDE), ip: ip.to_owned() }
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Makes one test for each OVN version out of each function.
macro_rules! on_both_versions {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn ovn_23_03() {
                super::$test($crate::support::Ovn::Old);
            }

            #[test]
            fn ovn_25_03() {
                super::$test($crate::support::Ovn::New);
            }
        }
    )*};
}

/// The text with its columns closed up, so that a test can name a whole line.
pub fn closed_up(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

/// A table of `matrix` without the pods that merely could exist, which only an answer about files has.
pub fn of_known_parties(table: &str) -> String {
    closed_up(table).split_inclusive('\n').filter(|line| !line.contains("any ")).collect()
}
