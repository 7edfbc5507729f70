//! A pod under an egress default deny reaches the API server, one Service and one domain, while their addresses change.

use std::net::IpAddr;
use std::process::Command;

use serde_json::{Value, json};

use crate::messages::Outcome::{self, Dropped, Echoed};
use crate::messages::Protocol::Tcp;
use crate::pods::{Expectation, Prober, Watch, addresses, expect, pod};
use crate::support::{
    app, assert_has, binary, deny, extended, namespace, policy, run, slice, try_run, wait_until, with,
};
use crate::tools::{apply, folder, get, kubectl, upgrade, wait_for_datapaths};

/// More addresses of the cluster's host, from hack/cluster.d/host.
const SECOND_API_SERVER: &str = "192.0.2.2";
const SITES: [&str; 2] = ["203.0.113.1", "203.0.113.2"];

/// The handshake alone tells the verdict, so the server need not echo.
fn connects(outcome: &Outcome, addresses: &[IpAddr], port: u16) -> Vec<Expectation> {
    let mut expectations = expect(outcome, &[Tcp], addresses, port);
    expectations.iter_mut().for_each(|it| it.attempt.size = 0);
    expectations
}

fn at(address: &str) -> [IpAddr; 1] {
    [address.parse().unwrap()]
}

fn start_pod(name: &str, app: &str, node: &str) -> Vec<IpAddr> {
    apply([&with(pod(name, app, node), "/metadata/namespace", "app".into())]);
    kubectl(&format!("-n app wait pod/{name} --for=condition=Ready --timeout=400s"));
    addresses(&format!("app/{name}"))
}

/// The host's DNS server then gives `api.example` this address.
fn move_name(address: &str) {
    std::fs::write(folder().join("names/hosts"), format!("{address} api.example\n")).unwrap();
}

fn wait_until_in_force() {
    run(Command::new(binary()).args(["wait", "--timeout=300"]));
    wait_for_datapaths();
}

/// Returns the number of verdicts.
pub fn a_pod_reaches_what_it_names_and_nothing_else() -> usize {
    move_name(SITES[0]);
    upgrade(&["flags={--dns-server=192.0.2.1,--dns-grace=1}"]);

    let spec = json!({"ipFamilyPolicy": "RequireDualStack", "selector": {"app": "db"}, "ports": [{"port": 5432, "targetPort": 80}]});
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "app", "name": "db"}, "spec": spec});
    let egress = json!([
        {"to": [{"apiServer": {}}, {"service": {"name": "db"}}]},
        {"to": [{"domainNames": ["api.example"]}], "ports": [{"port": 8443}]},
    ]);
    let out = extended(&policy(
        "app/out",
        json!({"podSelector": app("client"), "policyTypes": ["Egress"], "egress": egress}),
    ));
    apply([&namespace("app", json!({}))]);
    kubectl("-n app wait serviceaccount/default --for=create --timeout=400s");
    apply([&service, &deny("app/deny", &["Egress"]), &out]);
    let [_, first, second] = [("client", "client", "n1"), ("first", "db", "n2"), ("second", "other", "n1")]
        .map(|(name, app, node)| start_pod(name, app, node));
    kubectl("-n app wait enp/out --for=jsonpath={.status.conditions[0].reason}=Enforced --timeout=400s");
    wait_until_in_force();

    let front: Vec<IpAddr> = serde_json::from_value(get("-n app service/db")["spec"]["clusterIPs"].take()).unwrap();
    let always = [
        connects(&Echoed, &at("10.96.0.1"), 443),
        connects(&Dropped, &at("192.0.2.1"), 8443),
        connects(&Dropped, &[&first[..], &second].concat(), 81),
        connects(&Dropped, &SITES.map(at).concat(), 8444),
    ];
    // What is open before the addresses change, and what is open afterwards.
    let changing = |[old, new]: [&Outcome; 2]| {
        [
            connects(old, &first, 80),
            connects(new, &second, 80),
            connects(&Echoed, &front, 5432),
            connects(new, &at(SECOND_API_SERVER), 6443),
            connects(new, &at(SITES[1]), 8443),
        ]
        .concat()
    };
    let mut client = Prober::new("app/client");
    let mut verdicts = client.assert(&[changing([&Echoed, &Dropped]), connects(&Echoed, &at(SITES[0]), 8443)].concat());
    let watch = Watch::start("app/client", always.concat());

    kubectl("-n app label pod second app=db --overwrite");
    kubectl("-n app label pod first app=other --overwrite");
    let second_api_server = with(
        slice("default/second", "kubernetes", &[SECOND_API_SERVER], &[]),
        "/ports",
        json!([{"name": "https", "port": 6443}]),
    );
    apply([&second_api_server]);
    move_name(SITES[1]);
    let after = [changing([&Dropped, &Echoed]), connects(&Dropped, &at(SITES[0]), 8443)].concat();
    wait_until("every address has moved", || client.surprises(&briefly(&after)).is_empty());
    verdicts += client.assert(&after) + watch.stop();

    let refusal = try_run(Command::new("helm").args(["uninstall", "ovn-netpol", "-n", "ovn-netpol"]));
    assert!(!refusal.status.success());
    assert_has(&String::from_utf8_lossy(&refusal.stderr), &["ExtendedNetworkPolicies in app"]);
    let status: Value = serde_json::from_str(&run(Command::new("helm").args([
        "status",
        "ovn-netpol",
        "-n",
        "ovn-netpol",
        "-o",
        "json",
    ])))
    .unwrap();
    assert_eq!(status["info"]["status"], "uninstalling");
    run(Command::new("helm").args(["rollback", "ovn-netpol", &status["version"].to_string(), "-n", "ovn-netpol"]));
    verdicts += client.assert(&after);
    kubectl("-n app delete enp/out");
    kubectl("delete namespace app --wait=false");
    kubectl("-n default delete endpointslice second");
    upgrade(&["flags=null"]);
    verdicts
}

/// For attempts that are repeated until they succeed.
fn briefly(expectations: &[Expectation]) -> Vec<Expectation> {
    let mut expectations = expectations.to_vec();
    expectations.iter_mut().for_each(|it| it.attempt.patience = std::time::Duration::from_secs(2));
    expectations
}
