//! Kube-OVN's attachments, and the user-defined networks of ovn-kubernetes.

use serde_json::{Value, json};

use crate::cnis::{BLUE, add_kube_ovn_port, kube_ovn};
use crate::support::datapath::Datapath;
use crate::support::trace::End;
use crate::support::*;

fn explain(stack: &Stack, question: &str) -> String {
    let output = stack.cli(&[&["explain"], &question.split(' ').collect::<Vec<_>>()[..]].concat());
    stdout(&output) + &stderr(&output)
}

#[test]
fn network_policy_for_narrows_a_policy_to_some_ports_and_some_addresses() {
    let stack = kube_ovn(Ovn::New);
    // The pod `side` has no main port, so its status shows the address of its attachment.
    let side = annotated(pod("shop/side", "web", 14), "blue.shop.ovn.kubernetes.io/ip_address", ips(14).join(","));
    // Only a port gives a pod an attachment's address.
    let web = annotated(pod("shop/web", "web", 10), "red.shop.ovn.kubernetes.io/ip_address", "203.0.113.9");
    let web = annotated(web, "ovn.kubernetes.io/ip_address", ips(10).join(","));
    for pod in [&web, &pod("shop/db", "db", 11), &side] {
        stack.api.apply(pod);
    }
    let [web, db, web_blue, db_blue, side] =
        [("web", None, 10), ("db", None, 11), ("web", BLUE, 12), ("db", BLUE, 13), ("side", BLUE, 14)]
            .map(|(owner, provider, n)| add_kube_ovn_port(&stack, owner, provider, n));
    let forged = End { ip: "203.0.113.9".to_owned(), ..web.clone() };
    let controller = stack.controller(&[]);

    let verdicts = |networks: &str| {
        stack.api.apply(&annotated(
            allow("shop/in", "web", "db", 80),
            "ovn.kubernetes.io/network_policy_for",
            networks,
        ));
        wait_until("the policy is in force", || stack.cli(&["verify"]).status.success());
        let mut tracer = stack.tracer();
        let probes = [(&web, 80), (&web_blue, 80), (&side, 80), (&web, 81)];
        [&db, &db_blue].map(|to| probes.map(|(from, port)| tracer.delivers(from, to, "tcp", port)))
    };
    assert_eq!(verdicts(""), [[true, true, true, false]; 2]);
    assert!(!stack.tracer().delivers(&forged, &db, "tcp", 80));
    assert_eq!(verdicts("ovn"), [[true, false, false, false], [true; 4]]);
    assert_eq!(verdicts("shop/blue"), [[true; 4], [false, true, true, false]]);

    let text = explain(&stack, "--from shop/web --to shop/db --port 81 --network shop/blue");
    assert_has(&text, &["DENIED  shop/web (10.128.0.12) on shop/blue -> shop/db (10.128.0.13) on shop/blue"]);
    assert_has(&explain(&stack, "--from shop/web --to shop/db --port 81"), &["ALLOWED  shop/web (10.128.0.10) -> "]);
    assert_has(
        &explain(&stack, "--from shop/web --to 10.128.0.13 --port 80"),
        &["DENIED", "wants pods on network shop/blue"],
    );
    assert_has(
        &explain(&stack, "--from shop/side --to shop/db --port 1 --network x"),
        &["their networks: default, shop/blue"],
    );
    let matrix = stdout(&stack.cli(&["matrix", "--all-pairs"])).split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&matrix, &["shop/side (+1) on shop/blue shop/db on shop/blue 80/tcp"]);
    assert_eq!((controller.metric("running_pods_without_port"), controller.warnings()), (0.0, vec![]));

    assert_eq!(verdicts("blue"), [[true; 4]; 2]);
    controller.wait_for_log("no entry is ovn or NAMESPACE/NAME, so the policy selects nothing");
}

const RED: UserNetwork = UserNetwork { attachment: "red/tenant", name: "cluster_udn_tenant", topology: "layer3" };
const FAR: UserNetwork = UserNetwork { attachment: "far-away/tenant", ..RED };
const FLAT: UserNetwork = UserNetwork { attachment: "flat/own", name: "flat_own", topology: "layer2" };

/// A pod that is host `n` of a user-defined network. Its status has its address on the locked default network.
fn pod_on(network: UserNetwork, name: &str, n: u32, locked: u32) -> Value {
    let namespace = network.attachment.split('/').next().unwrap();
    let entry =
        |role, n| json!({"role": role, "ip_addresses": [format!("{}/16", ips(n)[0]), format!("{}/64", ips(n)[1])]});
    let networks = json!({"default": entry("infrastructure-locked", locked), network.attachment: entry("primary", n)});
    annotated(pod(&format!("{namespace}/{name}"), name, locked), "k8s.ovn.org/pod-networks", networks.to_string())
}

/// The switch of a network, with the node's port as host 2.
pub fn add_switch(stack: &Stack, network: UserNetwork) {
    let (switch, port) = (network.name, format!("k8s-{}_n1", network.name));
    stack.site.nbctl(&format!(
        "ls-add {switch} -- set Logical_Switch {switch} 'external_ids:\"k8s.ovn.org/network\"={switch}' \
         -- lsp-add {switch} {port} -- lsp-set-addresses {port} '{} {}'",
        mac(2),
        ips(2).join(" ")
    ));
}

#[test]
fn policies_apply_on_primary_networks_that_have_the_same_addresses() {
    let mut stack = Stack::new(Ovn::New);
    stack.flags.push("--strict-admission");
    stack.api.install_admin_crds();
    stack.api.install_attachment_crd();
    stack.create(&["red", "far-away", "flat"].map(|name| namespace(name, json!({OWN_NETWORK: ""}))));
    // Host 10 is `web` on one network and `other` on the other. The pod of `far-away` is on another node.
    let local = [
        (RED, "web", 10),
        (RED, "db", 11),
        (RED, "other", 12),
        (FLAT, "other", 10),
        (FLAT, "db", 11),
        (FLAT, "web", 12),
    ];
    stack.api.apply(&with(pod_on(FAR, "web", 13, 99), "/spec/nodeName", "n3".into()));
    [RED, FLAT].into_iter().for_each(|network| add_switch(&stack, network));
    let datapath = Datapath::start(&stack.site);
    let mut locked = 100..;
    let [red_web, red_db, red_other, flat_other, flat_db, flat_web] = local.map(|(network, name, n)| {
        let pod = pod_on(network, name, n, locked.next().unwrap());
        stack.create([&pod]);
        let port = StandInPort::of_ovn_kubernetes(&objects::name(&pod), Some(network));
        stack.site.nbctl(&port.add_to(network.name, n));
        datapath.plug(&port.name, n)
    });
    let node = datapath.plug("k8s-cluster_udn_tenant_n1", 2);
    let rule = json!({"action": "Deny", "from": [{"pods": {"namespaceSelector": {}, "podSelector": app("web")}}], "ports": [{"portNumber": {"protocol": "TCP", "port": 8080}}]});
    let guard = admin_policy("guard", 0, json!({"ingress": [rule]}));
    stack.create([&allow("red/in", "web", "db", 80), &allow("flat/in", "web", "db", 80), &guard]);
    let condition = || stack.api.get(&api::path(&guard))["status"]["conditions"][0]["reason"].clone();

    // While a network has no definition, we say that we do not govern it, and the gate does not hold its pods.
    let _controller = stack.controller(&[]);
    wait_until("the status says that a network is not governed", || condition() == "UnknownNetwork");
    assert_has(&stdout(&stack.cli(&["check"])), &["ungoverned-port:", "Pod flat/db"]);
    assert_has(
        &stderr(&stack.cli(&["matrix"])),
        &["In namespaces far-away, flat, red, no NetworkAttachmentDefinition"],
    );
    datapath.sync();
    red_other.reaches(red_db.addresses, 8080);

    stack.create(&[RED, FAR, FLAT].map(|network| primary_network(network, "10.128.0.0/16")));
    wait_until("the policy is enforced", || condition() == "Enforced");
    stack.settle();
    datapath.sync();
    for (web, other, db) in [(&red_web, &red_other, &red_db), (&flat_web, &flat_other, &flat_db)] {
        web.reaches(db.addresses, 80);
        other.misses(db.addresses, 80);
        web.misses(other.addresses, 8080);
        db.reaches(other.addresses, 8080);
    }
    node.reaches(red_db.addresses, 9090);
    let mut tracer = stack.tracer();
    let from_host_13 = [RED, FLAT].map(|network| {
        let to = StandInPort::of_ovn_kubernetes(
            &network.attachment.replace("tenant", "db").replace("own", "db"),
            Some(network),
        );
        let from = End { port: format!("k8s-{}_n1", network.name), mac: mac(2), ip: ips(13)[0].clone() };
        tracer.delivers(&from, &End { port: to.name, mac: mac(11), ip: ips(11)[0].clone() }, "tcp", 80)
    });
    assert_eq!(from_host_13, [true, false]);

    let text = explain(&stack, "--from 10.128.0.10 --to red/db --port 80");
    assert_has(&text, &["ALLOWED  red/web (10.128.0.10) on cluster_udn_tenant", "NetworkPolicy red/in, ingress[0]"]);
    assert!(!text.contains("NOT IN THE DATABASE"), "{text}");
    assert_has(
        &explain(&stack, "--from 10.128.0.10 --to 10.128.0.11 --port 80 --network flat_own"),
        &["DENIED  flat/other"],
    );
    assert_has(&explain(&stack, "--from red/web --to flat/other --port 80"), &["DENIED", "separate networks"]);
    let matrix: Value = serde_json::from_slice(&stack.cli(&["matrix", "-o", "json"]).stdout).unwrap();
    let connections = matrix["connections"].as_array().unwrap();
    let pairs: Vec<_> = connections.iter().map(|it| ["from", "to"].map(|end| it[end].as_str().unwrap())).collect();
    assert!(pairs.contains(&["far-away/web on cluster_udn_tenant", "red/db on cluster_udn_tenant"]), "{pairs:?}");
    for pair in pairs.iter().filter(|pair| pair.iter().all(|party| party.contains(" on "))) {
        assert_eq!(pair[0].split(" on ").nth(1), pair[1].split(" on ").nth(1));
    }

    // A secondary network is the CNI's: no policy of ours and no gate reaches its ports.
    let side = UserNetwork { attachment: "red/side", name: "side", topology: "layer2" };
    stack.site.nbctl("ls-add side");
    let [from, to] = [("red/other", 20), ("red/db", 21)].map(|(pod, n)| {
        let port = StandInPort::of_ovn_kubernetes(pod, Some(side));
        stack.site.nbctl(&port.add_to("side", n));
        End { port: port.name, mac: mac(n), ip: ips(n)[0].clone() }
    });
    stack.settle();
    assert!(stack.tracer().delivers(&from, &to, "tcp", 8080));
    assert_has(&stdout(&stack.cli(&["check"])), &["on a secondary network", "Pod red/db on red/side"]);
}
