//! Beside the real cluster manager and controller of ovn-kubernetes, in the zone of node n1.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::cluster::{Objects, seed};
use crate::launch::{node_address, ovnkube, ovnkube_databases, ovnkube_node};
use crate::moving::{Move, RealCni};
use crate::support::api::Api;
use crate::support::controller::http_get;
use crate::support::process::Daemon;
use crate::support::tenants::Tenants;
use crate::support::*;

const METRICS_PORT: u16 = 9409;
const FLAGS: [&str; 10] = [
    "--enable-egress-firewall",
    "--gateway-mode=shared",
    "--gateway-v4-masquerade-subnet=169.254.0.0/17",
    "--gateway-v6-masquerade-subnet=fd69::/112",
    "--cluster-subnets=10.128.0.0/16/24,fd00:10::/48/64",
    "--k8s-service-cidrs=10.96.0.0/16,fd00:96::/112",
    "--host-network-namespace=ovn-host-network",
    "--ovn-config-namespace=kube-system",
    "--enable-multi-network",
    "--enable-network-segmentation",
];

/// Two namespaces share a layer 3 network, and the third has a layer 2 network with the same addresses.
const NETWORKS: [UserNetwork; 3] = [
    UserNetwork { attachment: "red/tenant", name: "cluster_udn_tenant", topology: "layer3" },
    UserNetwork { attachment: "green/tenant", name: "cluster_udn_tenant", topology: "layer3" },
    UserNetwork { attachment: "blue/flat", name: "blue_flat", topology: "layer2" },
];

struct OvnKubernetes {
    binary: PathBuf,
    more_flags: &'static [&'static str],
    controller: Option<Daemon>,
}

impl RealCni for OvnKubernetes {
    /// Its settings are all found without flags.
    fn flags(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn restart(&mut self, site: &Site, enforces_policy: bool) {
        self.controller = None;
        let mut command = ovnkube(site, &self.binary);
        command.args(FLAGS).args(self.more_flags).arg("--init-ovnkube-controller=n1");
        command.arg(format!("--enable-admin-network-policy={enforces_policy}"));
        command.arg(format!("--metrics-bind-address=127.0.0.1:{METRICS_PORT}"));
        let mut controller = Daemon::start(&mut command, site.path("ovnkube-controller.log"));
        controller.wait_until("ovnkube has started", || {
            http_get(METRICS_PORT, "/metrics")
                .is_some_and(|(_, text)| text.contains("resource_name=\"network policy\""))
        });
        self.controller = Some(controller);
    }

    fn addresses_of(&self, pod: &Value) -> Option<Vec<String>> {
        let networks: Value =
            serde_json::from_str(pod["metadata"]["annotations"]["k8s.ovn.org/pod-networks"].as_str()?).ok()?;
        let is_complete = networks.as_object()?.values().any(|network| network["role"] == "primary");
        let cidrs = networks["default"]["ip_addresses"].as_array().filter(|_| is_complete)?;
        Some(cidrs.iter().map(|cidr| cidr.as_str().unwrap().split('/').next().unwrap().to_owned()).collect())
    }

    fn stand_in_for(&self, port: &StandInPort) -> StandInPort {
        let (namespace, pod) = (&port.external_ids["namespace"], port.name.rsplit('_').next().unwrap());
        let network =
            NETWORKS.into_iter().find(|network| network.attachment.starts_with(namespace) && port.name.contains('.'));
        StandInPort::of_ovn_kubernetes(&format!("{namespace}/{pod}"), network)
    }
}

/// A user-defined network needs a gateway on each node.
fn with_gateway(number: u32) -> Value {
    let gateway = json!({
        "mode": "shared", "bridge-id": "breth0", "interface-id": format!("breth0_n{number}"), "mac-address": mac(number),
        "ip-addresses": [format!("{}/16", node_address(number)), format!("fd00:192::{number}/64")],
        "next-hops": [node_address(254), "fd00:192::254"], "node-port-enable": "false", "vlan-id": "0",
    });
    let node =
        annotated(ovnkube_node(number), "k8s.ovn.org/l3-gateway-config", json!({"default": gateway}).to_string());
    annotated(node, "k8s.ovn.org/layer2-topology-version", "2.0")
}

fn move_over(mut objects: Objects, definitions: &[Value], more_flags: &'static [&'static str]) {
    for namespace in &mut objects.namespaces {
        if definitions.iter().any(|definition| text(definition, "namespace") == text(namespace, "name")) {
            namespace["metadata"]["labels"][OWN_NETWORK] = "".into();
        }
    }
    in_cluster(&objects, definitions, more_flags, |steps| steps.over_and_back());
}

fn in_cluster(
    objects: &Objects,
    definitions: &[Value],
    more_flags: &'static [&'static str],
    test: impl FnOnce(&mut Move),
) {
    let site = Site::new(Ovn::New);
    let (_databases, _northd, api) = (ovnkube_databases(&site), site.serve("northd", &[]), Api::start(&site));
    api.install_admin_crds();
    api.install_attachment_crd();
    api.install_open_crd("k8s.ovn.org/v1", "UserDefinedNetwork", "Namespaced");
    api.install_open_crd("k8s.ovn.org/v1", "ClusterUserDefinedNetwork", "Cluster");
    api.install_open_crd("k8s.ovn.org/v1", "EgressFirewall", "Namespaced");
    let more = [namespace("ovn-host-network", json!({"app": "a"})), with_gateway(1), with_gateway(2)];
    objects.namespaces.iter().chain(&more).chain(definitions).for_each(|object| drop(api.apply(object)));

    let binary = PathBuf::from(std::env::var_os("OVNKUBE").expect("run this with hack/test-cni"));
    let mut manager = ovnkube(&site, &binary);
    let mut manager =
        Daemon::start(manager.args(FLAGS).arg("--init-cluster-manager=n1"), site.path("manager-controller.log"));
    manager.wait_until("the node has its subnets", || api.get("/api/v1/nodes/n1").to_string().contains("node-subnets"));
    let mut cni = OvnKubernetes { binary, more_flags, controller: None };
    let mut steps = Move { site: &site, api: &api, cni: &mut cni };
    steps.create(objects);
    test(&mut steps);
}

fn separate_networks() -> [Value; 3] {
    NETWORKS.map(|it| primary_network(it, if it.topology == "layer3" { "10.200.0.0/23/24" } else { "10.200.0.0/24" }))
}

#[test]
fn with_network_policies() {
    move_over(Objects::draw(0, false), &[], &[]);
}

#[test]
fn with_cluster_policies_and_the_icmp_switch() {
    move_over(Objects::draw(1, true), &[], &["--allow-icmp-network-policy"]);
}

#[test]
fn on_user_defined_networks() {
    move_over(Objects::draw(2, false), &separate_networks(), &[]);
}

#[test]
fn with_cluster_policies_on_user_defined_networks() {
    move_over(Objects::draw(3, true), &separate_networks(), &[]);
}

#[test]
fn with_egress_firewalls_and_the_objects_of_user_defined_networks() {
    let objects = Tenants::on_ovn_kubernetes(seed(0)).into();
    in_cluster(&objects, &[], &[], |steps| {
        steps.over_and_back();
        steps.judge_answers(&objects, "egressfirewalls,userdefinednetworks,clusteruserdefinednetworks");
    });
}
