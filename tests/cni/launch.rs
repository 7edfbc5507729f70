//! Starts the CNIs' real controllers on a test's own servers. The benchmarks use this too.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::process::Daemon;
use crate::support::{Site, annotated, node};

pub fn chassis(node: u32) -> String {
    format!("6c1f0a52-3d5e-4a7b-9c11-{node:012x}")
}

pub fn node_address(number: u32) -> String {
    Ipv4Addr::from(0xc000_0000 + number).to_string()
}

/// The node with this number, counted from 1, with the annotations that the node agent of ovn-kubernetes writes.
pub fn ovnkube_node(number: u32) -> Value {
    let (name, address) = (format!("n{number}"), node_address(number));
    let annotations = [
        ("zone-name", name.clone()),
        ("node-chassis-id", chassis(number)),
        ("host-cidrs", json!([format!("{address}/16")]).to_string()),
        ("node-primary-ifaddr", json!({"ipv4": format!("{address}/16")}).to_string()),
        ("node-encap-ips", json!([address]).to_string()),
        ("l3-gateway-config", json!({"default": {"mode": ""}}).to_string()),
    ];
    let mut node = node(&name, &[&address]);
    node["metadata"]["annotations"] =
        annotations.into_iter().map(|(key, value)| (format!("k8s.ovn.org/{key}"), value)).collect();
    node
}

/// NB and SB for the zone of node n1, with the schemas that ovn-kubernetes needs.
pub fn ovnkube_databases(site: &Site) -> [Daemon; 2] {
    let schemas = std::env::var("PEER_SCHEMAS").map(|folder| {
        [("NB_SCHEMA", "nb"), ("SB_SCHEMA", "sb")].map(|(name, db)| (name, format!("{folder}/ovn-{db}.ovsschema")))
    });
    let serve = |name| site.start_database(name, site.server(name).envs(schemas.iter().flatten().cloned()));
    let databases = ["ovnnb_db", "ovnsb_db"].map(serve);
    site.nbctl("init -- set NB_Global . name=n1 options:name=n1");
    site.shell("ovn-sbctl init");
    add_chassis(site, 1);
    databases
}

/// The caller adds the mode and the subnets.
pub fn ovnkube(site: &Site, binary: &Path) -> Command {
    let (mut command, folder) = (site.command(binary), site.path("").display().to_string());
    command.args(["--loglevel=2".to_owned(), format!("--k8s-kubeconfig={folder}kubeconfig")]);
    for db in ["nb", "sb"] {
        command.args([format!("--{db}-run-dir={folder}"), format!("--{db}-db-location={folder}ovn{db}_db.db")]);
    }
    command
}

/// What `ovn-controller` would register.
pub fn add_chassis(site: &Site, node: u32) {
    let (name, address) = (chassis(node), node_address(node));
    site.shell(&format!("ovn-sbctl chassis-add {name} geneve {address} -- set Chassis {name} hostname=n{node}"));
}

/// With the annotation that the node agent of Kube-OVN writes.
pub fn kube_ovn_node(number: u32) -> Value {
    annotated(node(&format!("n{number}"), &[&node_address(number)]), "ovn.kubernetes.io/chassis", chassis(number))
}

pub fn install_kube_ovn_crds(site: &Site, api: &Api) {
    let crds = std::env::var("KUBE_OVN_CRDS").expect("set KUBE_OVN_CRDS to the file of CRDs from Kube-OVN's chart");
    site.shell(&format!("kubectl create -f {crds:?}; kubectl wait --for condition=established crd --all"));
    api.install_attachment_crd();
}

/// It insists on its name and on a log in /var/log, so it gets a link and a mount namespace of its own.
pub fn kube_ovn(site: &Site, binary: &Path, flags: &[&str]) -> Daemon {
    let folder = site.path("").display().to_string();
    site.shell(&format!("ln -sf {binary:?} kube-ovn-controller; mkdir -p log/kube-ovn"));
    let mut command = site.command("unshare");
    command.args(["--mount", "sh", "-c", r#"mount --bind log /var/log && exec ./kube-ovn-controller "$@""#, "sh"]);
    command.args(["nb", "sb"].map(|db| format!("--ovn-{db}-addr=unix:{folder}ovn{db}_db.sock")));
    command.arg(format!("--kubeconfig={folder}kubeconfig"));
    command.args(["--enable-lb=false", "--enable-eip-snat=false", "--enable-metrics=false"]).args(flags);
    command.envs([("POD_NAME", "kube-ovn-controller"), ("POD_NAMESPACE", "kube-system"), ("NODE_NAME", "n1")]);
    let mut controller = Daemon::start(&mut command, site.path("kube-ovn-controller.log"));
    let log = site.path("kube-ovn-controller.log");
    // Its garbage collector runs once its workers have started.
    controller.wait_until("Kube-OVN has started", || {
        std::fs::read_to_string(&log).is_ok_and(|log| log.contains("finish to gc network policy"))
    });
    controller
}

/// It gives up its Lease only if it is asked to stop.
pub fn stop_kube_ovn(mut controller: Daemon) {
    controller.signal(Signal::SIGTERM);
    controller.exit_status();
}
