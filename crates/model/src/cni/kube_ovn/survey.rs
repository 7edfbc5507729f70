//! What the rows of Kube-OVN tell `check`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{KubeOvn, NpEnforcement};
use crate::cni::survey::policies_where;
use crate::cni::{Answers, CniPolicyGroup, DetectedSettings, Remark, RowQuery, SAMPLED_ACLS, Survey, Surveyor};
use crate::objects::{Cluster, Kind, Policy};

/// The key in `external_ids` that marks the port group of each kind of cluster policy.
pub(super) const CLUSTER_KINDS: [(&str, &str); 3] =
    [("anp", "AdminNetworkPolicy"), ("banp", "BaselineAdminNetworkPolicy"), ("cnp", "ClusterNetworkPolicy")];
/// Earlier releases delete the port groups and ACLs of other owners. They also do not record their version.
const FIRST_SAFE_RELEASE: (u32, u32) = (1, 15);

const GROUPS: &str = "port groups";
/// The key `np` is on the groups of nodes and subnets too, so only this ACL marks that of a NetworkPolicy.
const DEFAULT_DENIES: &str = "default denies";
const SWITCHES: &str = "switches";
const STATEFUL_ACLS: &str = "stateful ACLs";

impl Surveyor for KubeOvn {
    fn queries(&self, cluster: &Cluster) -> Vec<RowQuery> {
        let drops = json!([["priority", "==", 2000], ["action", "==", "drop"]]);
        let mut queries = vec![
            RowQuery::of_sampled_acls(),
            RowQuery { name: GROUPS, table: "Port_Group", columns: &["name", "external_ids"], conditions: json!([]) },
            RowQuery {
                name: DEFAULT_DENIES,
                table: "ACL",
                columns: &["name", "match", "external_ids"],
                conditions: drops,
            },
        ];
        let mut switches = cluster.of_kind(Kind::Switch).filter_map(|(id, _)| cluster.switch(id));
        if switches.any(|switch| !switch.has_load_balancer) {
            let (all, stateful) = (json!([]), json!([["action", "==", "allow-related"]]));
            queries.extend([
                RowQuery {
                    name: SWITCHES,
                    table: "Logical_Switch",
                    columns: &["_uuid", "name", "acls"],
                    conditions: all,
                },
                RowQuery { name: STATEFUL_ACLS, table: "ACL", columns: &["_uuid"], conditions: stateful },
            ]);
        }
        queries
    }

    fn survey(&self, cluster: &Cluster, _shown: &DetectedSettings, rows: &Answers) -> Survey {
        let mut policy_groups = Vec::new();
        let denying: BTreeSet<_> =
            rows.rows_of(DEFAULT_DENIES).iter().filter_map(|acl| acl.external_ids.get("parent")).collect();
        for group in rows.rows_of(GROUPS) {
            let has = |key| group.external_ids.contains_key(key);
            let (kind, disable_flag) = match CLUSTER_KINDS.into_iter().find(|(key, _)| has(*key)) {
                Some((_, kind)) => (kind, "--enable-anp=false"),
                None if has("np") && denying.contains(&group.name) => ("NetworkPolicy", "--enable-np=false"),
                None => continue,
            };
            policy_groups.push(CniPolicyGroup { kind, name: group.name.clone(), disable_flag: Some(disable_flag) });
        }
        Survey {
            policy_groups,
            always_enforced: &[],
            // It samples no other kind.
            sampled_kinds: rows.rows_of(SAMPLED_ACLS).iter().map(|_| "NetworkPolicy").collect(),
            wrong_flags: self.enforcement_flag(cluster, rows).into_iter().chain(router_flag(cluster)).collect(),
            unsafe_release: unsafe_release(rows),
            untracked_switches: untracked_switches(cluster, rows),
        }
    }
}

impl KubeOvn {
    /// A default deny is named after its policy, and its match shows whether it is lax.
    fn enforcement_flag(&self, cluster: &Cluster, rows: &Answers) -> Option<Remark> {
        let theirs: BTreeMap<_, _> =
            rows.rows_of(DEFAULT_DENIES).iter().map(|acl| (acl.name.as_str(), acl.r#match.contains("sctp"))).collect();
        let differs =
            |policy: &Policy| theirs.get(&*policy.source.id().path()).is_some_and(|is_lax| *is_lax != policy.is_lax());
        let other_mode = if self.np_enforcement == NpEnforcement::Lax { "standard" } else { "lax" };
        Remark::about(
            policies_where(cluster, differs),
            &format!("Kube-OVN's enforcement of these policies is {other_mode}, and ours would not be."),
            &format!("Pass --np-enforcement {other_mode}."),
        )
    }
}

/// Every cluster has some pod in its default VPC, such as that of its DNS.
fn router_flag(cluster: &Cluster) -> Option<Remark> {
    let running = || cluster.pods().filter(|(_, pod)| pod.running && !pod.has_only_attachments);
    let is_wrong = running().next().is_some() && running().all(|(_, pod)| pod.address_space.is_separate());
    Remark::about(
        is_wrong.then_some("--cluster-router"),
        "No pod is in the VPC that we take for the default one, so a pod with no port in the database is taken for one of a custom VPC.",
        "Pass the value of Kube-OVN's own --cluster-router.",
    )
}

fn unsafe_release(rows: &Answers) -> Option<Remark> {
    let version = rows.global.external_ids.get("kube-ovn-version");
    let is_unsafe = match version {
        Some(version) => release(version).is_some_and(|release| release < FIRST_SAFE_RELEASE),
        None => rows.rows_of(GROUPS).iter().any(|group| group.external_ids.contains_key("np")),
    };
    Remark::about(
        is_unsafe.then(|| format!("Kube-OVN {}", version.map_or("1.14 or earlier", |version| version))),
        "Each start of this release's controller deletes our rows, which opens every pod until we have put them back.",
        "Upgrade Kube-OVN to 1.15 or later.",
    )
}

fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers =
        version.trim_start_matches('v').split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

/// The ACLs of port groups do not count, since they come and go with the pods and the policies.
fn untracked_switches(cluster: &Cluster, rows: &Answers) -> Option<Remark> {
    let stateful: BTreeSet<_> = rows.rows_of(STATEFUL_ACLS).iter().map(|acl| acl.uuid).collect();
    let untracked = rows.rows_of(SWITCHES).iter().filter(|row| {
        cluster.switch_with(row.uuid).is_some_and(|switch| !switch.has_load_balancer)
            && !row.acls.iter().any(|acl| stateful.contains(acl))
    });
    Remark::about(
        untracked.map(|switch| format!("Logical_Switch {}", switch.name)),
        "These switches have no load balancer and no stateful ACL of their own, so they track connections only while a \
         policy governs one of their pods. A deny does not cut a connection that was opened before that, if its server \
         speaks next.",
        "Give the Subnet `acls: [{direction: to-lport, priority: 1, match: nd, action: allow-related}]`, which allows \
         nothing new.",
    )
}
