//! The pods of files are in the VPC of their Subnet.

use super::*;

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

#[test]
fn a_change_beside_peered_vpcs_is_incomplete() {
    let peered = |vpc, peer, own| {
        object("kubeovn.io/v1", "Vpc", vpc, json!({"vpcPeerings": [{"remoteVpc": peer, "localConnectIP": own}]}))
    };
    let base =
        [tenants(), vec![peered("shop", "blue", "169.254.0.1/30"), peered("blue", "shop", "169.254.0.2/30")]].concat();
    let answer = plan(&base, &[policy("blue/closed", json!({}))], " --cni=kube-ovn --fail-on=opened");
    assert!(answer.status == 1 && answer.out.contains("routed to each other"), "{}", answer.out);
}
