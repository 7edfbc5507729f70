//! Beside the real controller of Kube-OVN, and in its place.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::cluster::{Objects, seed};
use crate::launch::{add_chassis, install_kube_ovn_crds, kube_ovn, kube_ovn_node, stop_kube_ovn};
use crate::moving::{Move, RealCni};
use crate::support::api::Api;
use crate::support::process::Daemon;
use crate::support::tenants::Tenants;
use crate::support::*;

const FLAGS: [&str; 4] = [
    "--default-cidr=10.128.0.0/24,fd00:10::/112",
    "--node-switch-cidr=100.64.0.0/16,fd00:64::/112",
    "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
    "--gc-interval=1",
];
/// It is in the namespace `red`, and has a subnet of its own.
const ATTACHMENT: &str = "red/side";

struct KubeOvn {
    binary: PathBuf,
    enforcement: &'static str,
    controller: Option<Daemon>,
}

impl RealCni for KubeOvn {
    fn flags(&self) -> Vec<&'static str> {
        vec!["--cni=kube-ovn", self.enforcement]
    }

    fn restart(&mut self, site: &Site, enforces_policy: bool) {
        if let Some(controller) = self.controller.take() {
            stop_kube_ovn(controller);
        }
        let switches = ["np", "anp"].map(|kind| format!("--enable-{kind}={enforces_policy}"));
        let flags = [&FLAGS[..], &[self.enforcement, &switches[0], &switches[1]]].concat();
        self.controller = Some(kube_ovn(site, &self.binary, &flags));
    }

    fn addresses_of(&self, pod: &Value) -> Option<Vec<String>> {
        let annotations = &pod["metadata"]["annotations"];
        let provider = if annotations["v1.multus-cni.io/default-network"].is_null() { "ovn" } else { "side.red.ovn" };
        let addresses = annotations[format!("{provider}.kubernetes.io/ip_address")].as_str()?;
        Some(addresses.split(',').map(str::to_owned).collect())
    }

    fn stand_in_for(&self, port: &StandInPort) -> StandInPort {
        let provider = port.name.ends_with(".ovn").then_some("side.red.ovn");
        StandInPort::of_kube_ovn(&port.external_ids["pod"], provider, &port.external_ids["ls"])
    }
}

fn move_over(objects: Objects, enforcement: &'static str) {
    in_cluster(&objects, enforcement, |steps| steps.over_and_back());
}

fn in_cluster(objects: &Objects, enforcement: &'static str, test: impl FnOnce(&mut Move)) {
    let site = Site::new(Ovn::New);
    let _databases = ["ovnnb_db", "ovnsb_db"].map(|name| site.serve_database(name, &[]));
    let (_northd, api) = (site.serve("northd", &[]), Api::start(&site));
    add_chassis(&site, 1);
    install_kube_ovn_crds(&site, &api);
    api.install_admin_crds();
    api.install_crd_from(std::env::var("OLDER_CNP_CRD").unwrap().as_ref());
    let definition = attachment_definition(
        ATTACHMENT,
        json!({"cniVersion": "0.3.1", "type": "kube-ovn", "provider": "side.red.ovn"}),
    );
    let spec = json!({"cidrBlock": "10.140.0.0/24", "protocol": "IPv4", "provider": "side.red.ovn"});
    let subnet = json!({"apiVersion": "kubeovn.io/v1", "kind": "Subnet", "metadata": {"name": "side"}, "spec": spec});
    let more = [definition, subnet, kube_ovn_node(1)];
    objects.namespaces.iter().chain(&more).for_each(|object| drop(api.apply(object)));

    let binary = PathBuf::from(std::env::var_os("KUBE_OVN_CONTROLLER").expect("run this with hack/test-cni"));
    let mut steps = Move { site: &site, api: &api, cni: &mut KubeOvn { binary, enforcement, controller: None } };
    steps.create(objects);
    test(&mut steps);
}

#[test]
fn with_network_policies() {
    move_over(Objects::draw(0, false), "--np-enforcement=standard");
}

#[test]
fn with_cluster_policies_and_lax_enforcement() {
    move_over(Objects::draw(1, true), "--np-enforcement=lax");
}

#[test]
fn with_attachments_and_annotations() {
    let mut objects = Objects::draw(2, false);
    for (index, pod) in objects.pods.iter_mut().enumerate().skip(1) {
        // One pod has no main port.
        let key = if index == 3 { "v1.multus-cni.io/default-network" } else { "k8s.v1.cni.cncf.io/networks" };
        if index % 2 == 1 || index == 2 {
            *pod = annotated(pod.take(), key, ATTACHMENT);
        }
    }
    let options = [
        ("network_policy_for", ATTACHMENT),
        ("network_policy_for", "ovn"),
        ("enable_log", "true"),
        ("network_policy_enforcement", "lax"),
        ("network_policy_for", "OVN, red/side"),
    ];
    for (policy, (key, value)) in objects.policies.iter_mut().zip(options) {
        *policy = annotated(policy.take(), &format!("ovn.kubernetes.io/{key}"), value);
    }
    move_over(objects, "--np-enforcement=standard");
}

#[test]
fn with_vpcs_private_subnets_and_security_groups() {
    let objects = Tenants::on_kube_ovn(seed(0)).into();
    in_cluster(&objects, "--np-enforcement=standard", |steps| {
        steps.over_and_back();
        steps.judge_answers(&objects, "vpcs,subnets,security-groups");
    });
}
