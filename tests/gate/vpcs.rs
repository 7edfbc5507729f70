//! The pods of files are in the VPC of their Subnet.

use super::*;
use crate::command::assert_has;

fn subnet(vpc: &str, range: &str) -> Value {
    object(
        "kubeovn.io/v1",
        "Subnet",
        &format!("{vpc}-net"),
        json!({"vpc": vpc, "cidrBlock": range, "namespaces": [vpc]}),
    )
}

fn tenants() -> Vec<Value> {
    let workloads = ["shop/db", "shop/web", "blue/web"].map(deployment);
    let closed = policy("shop/db", json!({"podSelector": app("db")}));
    [&workloads[..], &[subnet("shop", "10.0.0.0/24"), subnet("blue", "10.1.0.0/24"), closed]].concat()
}

#[test]
fn a_rule_for_every_namespace_opens_only_what_is_in_the_same_vpc() {
    let from_webs = db_accepts(json!({"namespaceSelector": {}, "podSelector": app("web")}));
    let answer = plan(&tenants(), &[from_webs], " --cni=kube-ovn --all-pairs");
    assert!(
        changes(&answer).contains(&"+ shop/deployment/web on shop -> shop/deployment/db on shop all"),
        "{}",
        answer.out
    );
    assert!(!answer.out.contains("blue/deployment/web") && !answer.err.contains("matches nothing"), "{}", answer.out);
}

#[test]
fn a_relabelled_pod_of_a_vpc_opens_to_the_pods_that_could_be_there() {
    let base = [
        tenants(),
        vec![policy(
            "shop/public",
            json!({"podSelector": app("db"), "ingress": [{"from": [{"podSelector": app("x")}]}]}),
        )],
    ]
    .concat();
    let relabelled = with(deployment("shop/web"), "/spec/template/metadata/labels/app", "x".into());
    assert_eq!(plan(&base, &[relabelled], " --cni=kube-ovn --fail-on=opened").status, 1);
}

/// Each routes the other's range to it, if `is_routed`.
fn peering(is_routed: bool) -> Vec<Value> {
    let vpc = |name, peer, own, far, range| {
        let routes = Vec::from_iter(is_routed.then(|| json!({"cidr": range, "nextHopIP": format!("169.254.0.{far}")})));
        let peerings = json!([{"remoteVpc": peer, "localConnectIP": format!("169.254.0.{own}/30")}]);
        object("kubeovn.io/v1", "Vpc", name, json!({"vpcPeerings": peerings, "staticRoutes": routes}))
    };
    vec![vpc("shop", "blue", 1, 2, "10.1.0.0/24"), vpc("blue", "shop", 2, 1, "10.0.0.0/24")]
}

#[test]
fn a_new_peering_opens_what_policy_leaves_open() {
    let answer = plan(&tenants(), &peering(true), " --cni=kube-ovn --all-pairs");
    assert!(
        changes(&answer).contains(&"+ blue/deployment/web on blue -> shop/deployment/web on shop all"),
        "{}",
        answer.out
    );
    assert!(!answer.out.contains("-> shop/deployment/db") && !answer.out.contains("Not judged"), "{}", answer.out);
}

#[test]
fn a_pod_that_could_exist_is_judged_across_a_peering() {
    // Only a pod of the other VPC can have an address in this range, and none is taken to.
    let private = with(subnet("shop", "10.0.0.0/24"), "/spec/private", true.into());
    let exception = [with(private.clone(), "/spec/allowSubnets", json!(["10.1.0.0/28"]))];
    let beside = |vpcs| {
        plan(&[vec![private.clone(), subnet("blue", "10.1.0.0/24")], vpcs].concat(), &exception, " --cni=kube-ovn")
    };
    assert_has(&beside(peering(true)).out, &["at an address in 10.1.0.0/28 in any other namespace on blue"]);
    assert_eq!(beside(Vec::new()).out, "No connection changes.\n");
    let harmless = plan(
        &[tenants(), peering(true)].concat(),
        &[policy("blue/closed", json!({}))],
        " --cni=kube-ovn --fail-on=opened",
    );
    assert_eq!(harmless.status, 0, "{}", harmless.out);
}

#[test]
fn a_vpc_reaches_the_outside_only_by_a_route() {
    let vpc = |spec| vec![object("kubeovn.io/v1", "Vpc", "shop", spec)];
    let question = "explain -f - --cni=kube-ovn --from=shop/web --to=203.0.113.9 --port=443";
    assert_has(&run(question, json!(tenants()).to_string()).out, &["DENIED", "VPC shop has no route"]);
    let through_gateway = vpc(json!({"staticRoutes": [{"cidr": "0.0.0.0/0", "nextHopIP": "10.0.0.254"}]}));
    let answer = plan(&tenants(), &through_gateway, " --cni=kube-ovn --all-pairs");
    assert!(
        changes(&answer).iter().any(|line| line.starts_with("+ shop/deployment/web on shop -> 0.0.0.0/0")),
        "{}",
        answer.out
    );
    let steered = vpc(json!({"policyRoutes": [{"action": "drop", "match": "ip", "priority": 1}]}));
    assert_has(&run(question, json!([tenants(), steered].concat()).to_string()).out, &["VPC shop has policy routes"]);
}

#[test]
fn a_pod_in_a_second_vpc_displaces_no_policy() {
    let guest = with(
        deployment("shop/guest"),
        "/spec/template/metadata/annotations",
        json!({"ovn.kubernetes.io/logical_switch": "blue-net"}),
    );
    let base = [tenants(), vec![policy("shop/open", json!({"ingress": [{}]}))]].concat();
    let answer = plan(&base, std::slice::from_ref(&guest), " --cni=kube-ovn --namespace-budget=rules=1");
    assert_has(&answer.out, &["shop/deployment/guest on blue -> any pod but the pods of other networks all"]);
    assert!(!answer.err.contains("budget"), "{}", answer.err);
}

#[test]
fn a_route_over_half_a_peering_leads_nowhere() {
    let route = |next_hop: &str| json!([{"cidr": "0.0.0.0/0", "nextHopIP": next_hop}]);
    let [spoke, hub] = [(0, "169.254.0.2"), (1, "10.1.0.254")]
        .map(|(at, hop)| with(peering(false).remove(at), "/spec/staticRoutes", route(hop)));
    let base = [tenants(), vec![spoke, with(hub.clone(), "/spec/vpcPeerings", json!([]))]].concat();
    let answer = plan(&base, &[hub], " --cni=kube-ovn --all-pairs");
    assert!(
        changes(&answer).iter().any(|line| line.starts_with("+ shop/deployment/web on shop -> 0.0.0.0/0")),
        "{}",
        answer.out
    );
}

#[test]
fn a_peering_connects_nothing_until_it_has_routes() {
    let base = [tenants(), peering(false)].concat();
    let question = "explain -f - --cni=kube-ovn --from=blue/web --to=shop/web --port=80";
    assert_has(&run(question, json!(base).to_string()).out, &["DENIED", "not connected"]);
    assert_eq!(plan(&base, &peering(true), " --cni=kube-ovn --fail-on=opened").status, 1);
}
