//! What the rows of ovn-kubernetes tell `check`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::json;

use super::{GATEWAY_ROUTER_PORT, OvnKubernetes};
use crate::cni::{
    Answers, Cni, CniPolicyGroup, DetectedSettings, Remark, RowQuery, SAMPLED_ACLS, Setting, Survey, Surveyor,
};
use crate::objects::{Cluster, Id, Kind, Name, Network};

pub(super) const ADMIN_KINDS: [&str; 2] = ["AdminNetworkPolicy", "BaselineAdminNetworkPolicy"];
const HAIRPIN_ACLS: &str = "hairpin ACLs";
const SETS_WITH_NODE: &str = "sets with a node's management address";
const SETS_WITH_INTERFACE: &str = "sets with its primary address too";

impl Surveyor for OvnKubernetes {
    fn queries(&self, cluster: &Cluster) -> Vec<RowQuery> {
        let owned_by = |owner| json!(["external_ids", "includes", ["map", [["k8s.ovn.org/owner-type", owner]]]]);
        let groups = |kind| RowQuery {
            name: kind,
            table: "Port_Group",
            columns: &["name"],
            conditions: json!([owned_by(kind)]),
        };
        let sets = |name, addresses: &[IpAddr]| RowQuery {
            name,
            table: "Address_Set",
            columns: &["name"],
            conditions: json!([owned_by("PodSelector"), ["addresses", "includes", ["set", addresses]]]),
        };
        let mut queries = Vec::from(ADMIN_KINDS.map(groups));
        queries.push(RowQuery::of_sampled_acls());
        let conditions = json!([owned_by("NetpolDefault")]);
        queries.push(RowQuery { name: HAIRPIN_ACLS, table: "ACL", columns: &["match"], conditions });
        // Any one node shows what the CNI puts into the sets that stand for the nodes.
        let mut nodes = cluster.of_kind(Kind::Node).filter_map(|(id, node)| Some((id, node.as_node()?)));
        let sample = nodes.find_map(|(id, node)| {
            Some((*self.probe_addresses(cluster, &id.name, &Network::DEFAULT).first()?, node.network.primary.first()))
        });
        if let Some((management, primary)) = sample {
            queries.push(sets(SETS_WITH_NODE, &[management]));
            queries.extend(primary.map(|primary| sets(SETS_WITH_INTERFACE, &[management, *primary])));
        }
        queries
    }

    fn survey(&self, cluster: &Cluster, shown: &DetectedSettings, rows: &Answers) -> Survey {
        // OpenShift's operator sets the flag, and undoes any change to it.
        let disable_flag = (!cluster.is_openshift()).then_some("--enable-admin-network-policy=false");
        let groups = ADMIN_KINDS.into_iter().flat_map(|kind| {
            rows.rows_of(kind).iter().map(move |row| CniPolicyGroup { kind, name: row.name.clone(), disable_flag })
        });
        let flags = [
            self.hairpin_flag(rows),
            self.join_flag(cluster),
            self.host_flag(cluster, rows),
            self.overlay_flag(shown, rows),
        ];
        Survey {
            policy_groups: groups.collect(),
            always_enforced: &["NetworkPolicy"],
            sampled_kinds: sampled_kinds(rows),
            wrong_flags: flags.into_iter().flatten().collect(),
            unsafe_release: None,
            // Each of its switches has load balancers, and so tracks connections.
            untracked_switches: None,
        }
    }
}

impl OvnKubernetes {
    fn hairpin_flag(&self, rows: &Answers) -> Option<Remark> {
        let words = rows.rows_of(HAIRPIN_ACLS).iter().flat_map(|acl| acl.r#match.split([' ', '(', ')']));
        let mut theirs: Vec<IpAddr> = words.filter_map(|word| word.parse().ok()).collect();
        theirs.sort();
        theirs.dedup();
        let list = theirs.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(",");
        Remark::about(
            theirs.iter().filter(|address| !self.hairpin_address.contains(address)),
            "A pod's call to itself through a Service comes from an address that we do not allow.",
            &format!("Pass --hairpin-address {list}."),
        )
    }

    /// We compute the addresses of other nodes' routers from `--join-subnet`. This tests that on the routers of this database.
    fn join_flag(&self, cluster: &Cluster) -> Option<Remark> {
        let is_misplaced = |id: &&Id| {
            let port = cluster.port(&Id::global(Kind::RouterPort, format!("{GATEWAY_ROUTER_PORT}{}", id.name)));
            let assumed = cluster.node(id).map_or(&[][..], |node| &node.network.gateway_router);
            port.is_some_and(|port| assumed.iter().any(|address| !port.addresses.contains(address)))
        };
        Remark::about(
            cluster.of_kind(Kind::Node).map(|(id, _)| id).filter(is_misplaced),
            "The gateway routers are not in the subnet that --join-subnet names.",
            "Pass the CNI's join subnets to --join-subnet.",
        )
    }

    fn host_flag(&self, cluster: &Cluster, rows: &Answers) -> Option<Remark> {
        let is_known = self.host_network_namespaces().iter().any(|name| cluster.namespace(&name.into()).is_some());
        Remark::about(
            set_names(rows, SETS_WITH_NODE).filter(|_| !is_known),
            "The CNI has a namespace that stands for the nodes, but --host-network-namespace names none that exists.",
            "Pass the value of the CNI's own --host-network-namespace.",
        )
    }

    fn overlay_flag(&self, shown: &DetectedSettings, rows: &Answers) -> Option<Remark> {
        let is_known = self.no_overlay || shown.contains(&Setting::NoOverlay);
        Remark::about(
            set_names(rows, SETS_WITH_INTERFACE).filter(|_| !is_known),
            "The CNI counts the nodes' primary addresses as part of its host-network namespace.",
            "Pass --no-overlay.",
        )
    }
}

/// It samples egress firewalls and multicast too, and those ACLs still decide.
fn sampled_kinds(rows: &Answers) -> BTreeSet<&'static str> {
    let owners = rows.rows_of(SAMPLED_ACLS).iter().filter_map(|acl| acl.external_ids.get("k8s.ovn.org/owner-type"));
    let kind_of = |owner: &Name| match owner.as_str() {
        "NetworkPolicy" | "NetpolNamespace" | "NetpolNode" => Some("NetworkPolicy"),
        owner => ADMIN_KINDS.into_iter().find(|kind| *kind == owner),
    };
    owners.filter_map(kind_of).collect()
}

fn set_names<'a>(rows: &'a Answers, query: &str) -> impl Iterator<Item = String> + use<'a> {
    rows.rows_of(query).iter().map(|set| format!("Address_Set {}", set.name))
}
