//! kubectl, Helm and the nodes of the cluster that `hack/cluster` has started.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{binary, root, run, try_run};

pub const NODES: [&str; 2] = ["n1", "n2"];

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this with hack/test-cluster"))
}

pub fn folder() -> PathBuf {
    variable("CLUSTER_FOLDER").into()
}

pub fn has_central_database() -> bool {
    variable("CLUSTER_CNI") == "kube-ovn"
}

/// The arguments are split at spaces.
#[track_caller]
pub fn kubectl(args: &str) -> String {
    run(Command::new("kubectl").args(args.split(' ')))
}

#[track_caller]
pub fn get(what: &str) -> Value {
    serde_json::from_str(&kubectl(&format!("get -o json {what}"))).unwrap()
}

#[track_caller]
pub fn apply<'a>(objects: impl IntoIterator<Item = &'a Value>) {
    let mut kubectl = Command::new("kubectl");
    let mut kubectl = kubectl.args(["apply", "-f", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)});
    kubectl.stdin.take().unwrap().write_all(list.to_string().as_bytes()).unwrap();
    assert!(kubectl.wait().unwrap().success());
}

/// The controller's Deployment or DaemonSet.
pub fn workload() -> &'static str {
    if has_central_database() { "deployment/ovn-netpol" } else { "daemonset/ovn-netpol" }
}

pub enum Version {
    Current,
    Released,
}

/// These are the commands of docs/deploy.md.
pub fn install(version: Version) {
    let (tree, mut values) = match version {
        Version::Current => (root().to_owned(), vec![]),
        Version::Released => (variable("RELEASED_TREE").into(), vec!["image.tag=released"]),
    };
    values.push("image.repository=registry.example/ovn-netpol");
    values.extend(has_central_database().then_some("nbDb={tcp:192.0.2.1:6641}"));
    roll_out(&tree, &["install", "--create-namespace"], &values);
}

pub fn upgrade(values: &[&str]) {
    roll_out(root(), &["upgrade", "--reset-then-reuse-values"], values);
}

fn roll_out(tree: &Path, verb: &[&str], values: &[&str]) {
    let mut helm = Command::new("helm");
    helm.args(verb).args(["-n", "ovn-netpol", "ovn-netpol"]).arg(tree.join("manifests/chart"));
    run(helm.args(values.iter().map(|value| format!("--set={value}"))));
    kubectl(&format!("-n ovn-netpol rollout status {} --timeout=400s", workload()));
}

pub fn uninstall() {
    run(Command::new("helm").args(["uninstall", "ovn-netpol", "-n", "ovn-netpol"]));
}

/// The address of the database that has a node's ports.
fn database(node: &str) -> String {
    let zone = if has_central_database() { "central" } else { node };
    format!("unix:{}/{zone}/ovnnb_db.sock", folder().display())
}

/// The program, outside the cluster.
pub fn cli(node: &str) -> Command {
    let mut command = Command::new(binary());
    command.env("OVN_NB_DB", database(node));
    command
}

pub fn nbctl(node: &str, args: &str) -> String {
    run(Command::new("ovn-nbctl").args(["--timeout=400", "--db", &database(node)]).args(args.split(' ')))
}

/// Waits until every node enforces what the cluster asks.
pub fn wait_for_flows() {
    for node in NODES {
        crate::support::wait_until("the rows are right", || try_run(cli(node).arg("verify")).status.success());
    }
    // In a zone of its own, the other node's chassis is remote and is not waited for.
    NODES.into_iter().for_each(|node| drop(nbctl(node, "--wait=hv sync")));
}

/// Waits until the kernels have caught up too. They cache what the flows did to each open connection, and
/// `ovs-vswitchd` corrects that cache in rounds. The first round to end may have begun before the change.
pub fn wait_for_datapaths() {
    for node in NODES {
        let mut console = UnixStream::connect(folder().join(format!("{node}.console"))).unwrap();
        console.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        // The console repeats the command, and so the command must not hold its own answer.
        writeln!(console, "ovs-appctl revalidator/wait && ovs-appctl revalidator/wait && echo caught''up").unwrap();
        assert!(BufReader::new(console).split(b'\n').any(|line| line.unwrap().trim_ascii().ends_with(b"caughtup")));
    }
}

/// A node that does nothing at all, until this is dropped.
pub struct Frozen(UnixStream);

impl Frozen {
    pub fn new(node: &str) -> Self {
        let mut monitor = UnixStream::connect(folder().join(format!("{node}.monitor"))).unwrap();
        writeln!(monitor, "stop").unwrap();
        Self(monitor)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        // The monitor forgets a command whose connection closes at once, so wait for the answer to a later one.
        writeln!(self.0, "cont\ninfo status").unwrap();
        let mut lines = BufReader::new(&self.0).lines();
        lines.find(|line| line.as_ref().unwrap().contains("running"));
    }
}
