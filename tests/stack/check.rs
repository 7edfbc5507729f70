//! `ovn-netpol check`, and the same findings from `run`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::cnis::{add_kube_ovn_port, kube_ovn};
use crate::support::datapath::Datapath;
use crate::support::*;

/// Each finding as its topic, its objects and its fix.
pub fn check(stack: &Stack, flags: &[&str]) -> Vec<String> {
    let output = stack.cli(&[&["check", "-o", "json"], flags].concat());
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", stderr(&output)));
    let findings = answer["findings"].as_array().unwrap();
    assert_eq!(output.status.code(), Some(i32::from(!findings.is_empty())));
    assert_eq!(answer["clean"], findings.is_empty());
    findings.iter().map(|it| format!("{} {} {}", it["topic"].as_str().unwrap(), it["objects"], it["fix"])).collect()
}

#[track_caller]
pub fn assert_findings(findings: &[String], expected: &[(&str, &str)]) {
    assert_eq!(findings.len(), expected.len(), "{findings:#?}");
    for (finding, (start, part)) in findings.iter().zip(expected) {
        assert!(finding.starts_with(start), "{finding} does not start with {start}");
        assert_has(finding, &[part]);
    }
}

#[test]
fn under_ovn_kubernetes_it_names_each_fault_with_its_objects_and_its_fix() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_crd();
    stack.api.install_admin_crds();
    stack.create([&pod("shop/db", "db", 11), &allow("shop/in", "web", "db", 80), &node("n1", &["192.0.2.1"])]);
    // These are the CNI's own rows for that policy.
    stack.add_foreign(
        "pg-add its shop_db -- --tier=2 acl-add its to-lport 1000 'outport == @its' drop \
         -- --tier=2 acl-add its to-lport 1001 'ip4.src == 10.128.0.2 || ip6.src == fd00:10::2' allow",
    );
    assert_has(&stdout(&stack.cli(&["check"])), &["Clean:", "no ServiceAccount ovn-netpol/ovn-netpol yet"]);
    assert_eq!(stack.cli(&["check", "--nb-db", "unix:nowhere"]).status.code(), Some(2));
    assert_findings(
        &check(&stack, &["--cni=kube-ovn"]),
        &[(r#"wrong-flag ["Pod shop/db"]"#, "--cni ovn-kubernetes"), ("no-controller", "shop/in")],
    );
    let near_budget = check(&stack, &["--namespace-budget=rules=1"]);
    assert_findings(&near_budget, &[(r#"near-budget ["Namespace shop: rules 1 of 1"]"#, "--namespace-budget")]);

    let owned_by = |owner| format!("'external_ids:\"k8s.ovn.org/owner-type\"={owner}'");
    stack.add_foreign(&format!(
        "create Port_Group name=frozen {} -- create Address_Set name=hosts addresses=10.128.0.2 {} \
         -- --id=@acl create ACL direction=to-lport priority=1001 action=allow 'match=\"ip4.src == 169.254.7.5\"' {} \
         -- add Port_Group theirs acls @acl",
        owned_by("AdminNetworkPolicy"),
        owned_by("PodSelector"),
        owned_by("NetpolDefault")
    ));
    stack.site.nbctl("set NB_Global . options:default_acl_drop=true");
    stack.create([
        &annotated(allow("shop/named", "web", "db", "http"), "ovn.kubernetes.io/enable_log", "true"),
        &cluster_policy("orphan", "Admin", 1, json!({})),
    ]);
    stack.site.shell("kubectl -n shop create serviceaccount weak");
    let (flags, commits) = (["--enforce=np,anp", "--service-account=shop/weak"], stack.commits());
    assert_findings(
        &check(&stack, &flags),
        &[
            (r#"wrong-flag ["169.254.7.5"]"#, "--hairpin-address 169.254.7.5"),
            (r#"wrong-flag ["Address_Set hosts"]"#, "--host-network-namespace"),
            (r#"unsafe-option ["NB_Global"]"#, "default_acl_drop"),
            (
                "missing-rights",
                r#""watch networkpolicies","list adminnetworkpolicies","watch adminnetworkpolicies","patch adminnetworkpolicies/status"]"#,
            ),
            (r#"cni-rows ["Port_Group frozen"]"#, "--enable-admin-network-policy=false"),
            (r#"not-enforced ["NetworkPolicy shop/named"]"#, "Remove the annotation"),
            (r#"not-enforced ["ClusterNetworkPolicy orphan"]"#, "Add the kind to --enforce"),
        ],
    );
    assert_eq!(stack.commits(), commits);

    let controller = stack.controller(&flags[..1]);
    for (topic, count) in
        [("wrong-flag", 2), ("unsafe-option", 1), ("cni-rows", 1), ("not-enforced", 2), ("missing-rights", 0)]
    {
        controller.wait_for_metric(&format!("findings{{topic=\"{topic}\"}}"), count);
    }
    controller.wait_for_log("topic=verdict-change");
    assert_has(
        &controller.warnings().join("\n"),
        &["(Port_Group frozen)", "(ClusterNetworkPolicy orphan)", "enable_log"],
    );
}

#[test]
fn under_kube_ovn_it_foretells_the_move_and_is_clean_after_it() {
    let stack = kube_ovn(Ovn::New);
    stack.api.apply(&pod("shop/db", "db", 11));
    add_kube_ovn_port(&stack, "db", None, 11);
    stack.api.apply(&deny("shop/deny", &["Egress"]));
    stack.api.apply(&node("n1", &["192.0.2.1"]));
    // The group of a node has the key `np` too, and stays.
    stack.add_foreign(
        "pg-add node.n1 db.shop -- set Port_Group node.n1 external_ids:np=node/n1 external_ids:node=n1 \
         -- --tier=2 --apply-after-lb acl-add node.n1 from-lport 3000 'ip4.dst == 192.0.2.1 && ip4.src == $node.n1_ip4' allow-related \
         -- --tier=2 acl-add node.n1 to-lport 3000 'ip4.src == 192.0.2.1 && ip4.dst == $node.n1_ip4' allow-related \
         -- --id=@acl create ACL name=shop/deny direction=from-lport tier=2 priority=2000 action=drop external_ids:parent=deny.shop \
            options:apply-after-lb=true 'match=\"inport == @deny.shop && (tcp || udp || sctp)\"' \
         -- pg-add deny.shop db.shop -- set Port_Group deny.shop external_ids:np=shop/deny acls=@acl",
    );
    assert_findings(
        &check(&stack, &[]),
        &[
            (r#"wrong-flag ["NetworkPolicy shop/deny"]"#, "--np-enforcement lax"),
            (r#"unsafe-release ["Kube-OVN 1.14 or earlier"]"#, "1.15"),
            (r#"cni-rows ["Port_Group deny.shop"]"#, "--enable-np=false"),
            ("verdict-change", "shop/db -> node n1 (192.0.2.1): all (IPv4)"),
            ("verdict-change", "all but tcp, udp, sctp (IPv4)"),
        ],
    );
    let causes = "pass now (Kube-OVN's rule for a pod and its own node), and will be dropped (the pod is isolated";
    assert_has(&stdout(&stack.cli(&["check", "--np-enforcement=lax"])), &["The move closes", causes]);
    assert!(check(&stack, &["-n", "default"]).iter().all(|finding| !finding.starts_with("verdict-change")));

    stack.add_foreign("pg-del deny.shop -- acl-del node.n1 -- set NB_Global . external_ids:kube-ovn-version=v1.15.0");
    let unenforced = [
        (r#"no-controller ["NetworkPolicy shop/deny"]"#, "Install ovn-netpol"),
        ("verdict-change", "-> shop/db"),
        ("verdict-change", "shop/db -> "),
    ];
    assert_findings(&check(&stack, &[]), &unenforced);
    let _controller = stack.controller(&[]);
    assert_findings(&check(&stack, &[]), &[]);
}

#[test]
fn it_says_when_no_controller_runs_and_when_the_rows_fall_behind() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_crd();
    let guard =
        cluster_policy("guard", "Admin", 1, json!({"ingress": [{"action": "Deny", "from": [{"namespaces": {}}]}]}));
    stack.create([&pod("shop/db", "db", 11), &guard]);
    let status = || stack.api.get(&api::path(&guard))["status"].to_string();
    let [leader, standby] = [(); 2].map(|()| stack.controller(&["--leader-elect"]));
    wait_until("the policy is enforced", || status().contains("True"));
    leader.stop();
    assert_findings(&check(&stack, &[]), &[]);

    standby.daemon.signal(Signal::SIGSTOP);
    stack.create([&pod("shop/new", "new", 12)]);
    assert_findings(&check(&stack, &[]), &[("drift", "Port_Group np_cluster_guard_")]);
    standby.daemon.signal(Signal::SIGCONT);
    stack.settle();
    standby.stop();
    assert_findings(&check(&stack, &[]), &[("no-controller []", "ovn-netpol cleanup")]);

    let cleanup = |flags: &[&str]| stdout(&stack.cli(&[&["cleanup"], flags].concat()));
    cleanup(&[]);
    let closes = ("verdict-change", "shop/db, shop/new -> shop/db, shop/new: all");
    assert_findings(&check(&stack, &[]), &[(r#"no-controller ["ClusterNetworkPolicy guard"]"#, "Install"), closes]);
    let expected = ["our conditions from 1 policies", "the Lease default/ovn-netpol"];
    assert_has(&cleanup(&["--remove=statuses,lease", "--dry-run"]), &expected);
    assert_has(&cleanup(&["--remove=statuses,lease"]), &expected);
    assert!(!status().contains("Enforced"));
    assert_has(&cleanup(&["--remove=lease"]), &["There is no such Lease", "--lease-namespace"]);

    stack.api.install_staged_crd();
    stack.api.apply(&staged(&deny("shop/trial", &["Ingress"])));
    assert_findings(&check(&stack, &[]), &[("no-controller", "StagedNetworkPolicy shop/trial"), closes]);
}

#[test]
fn a_policy_is_not_enforced_while_a_dpu_has_a_database_that_nobody_attends() {
    let stack = Stack::new(Ovn::New);
    stack.api.install_crd();
    let guard = cluster_policy("guard", "Admin", 1, json!({}));
    let dpu_host = |name, labels| with(node(name, &["192.0.2.9"]), "/metadata/labels", labels);
    let wait_for_reason = |reason: &str| {
        wait_until(reason, || stack.api.get(&api::path(&guard))["status"]["conditions"][0]["reason"] == reason)
    };
    // The port of n1 is in this database, as it would be if the controller ran on that node's DPU.
    stack.create([&guard, &dpu_host("n1", json!({"k8s.ovn.org/dpu-host": ""}))]);
    let _controller = stack.controller(&[]);
    wait_for_reason("Enforced");

    stack.api.apply(&dpu_host("n9", json!({"k8s.ovn.org/dpu-host": ""})));
    wait_for_reason("NoControllerOnDpu");
    assert_findings(&check(&stack, &[]), &[(r#"not-enforced ["ClusterNetworkPolicy guard"]"#, "--enforce")]);
    stack.api.apply(&dpu_host("n9", json!({"k8s.ovn.org/dpu-host": "", "ovn-netpol.io/enforced-on-dpu": ""})));
    wait_for_reason("Enforced");
}

#[test]
fn on_openshift_it_advises_to_leave_admin_policies_to_the_cni() {
    let stack = Stack::new(Ovn::New);
    stack.api.apply(&openshift_node("n1"));
    stack.add_foreign("create Port_Group name=its 'external_ids:\"k8s.ovn.org/owner-type\"=AdminNetworkPolicy'");
    assert_findings(&check(&stack, &[]), &[(r#"cni-rows ["Port_Group its"]"#, "--enforce=np,snp,cnp")]);
    assert_findings(&check(&stack, &["--enforce=np,snp,cnp"]), &[]);
}

#[test]
fn our_rules_take_the_packets_that_the_cni_would_sample_and_it_says_so() {
    let stack = Stack::new(Ovn::New);
    let pods = [pod("shop/web", "web", 10), pod("shop/db", "db", 11)];
    stack.create(pods.iter().chain([&allow("shop/in", "web", "db", 80)]));
    stack.add_foreign(
        "--id=@collector create Sample_Collector id=1 name=all probability=65535 set_id=1 \
         -- create Sampling_App type=acl-new id=2 -- --id=@sample create Sample metadata=4660 collectors=@collector \
         -- --id=@acl create ACL direction=to-lport tier=2 priority=1001 action=allow-related sample_new=@sample \
            'match=\"outport == @its && tcp.dst == 80\"' 'external_ids:\"k8s.ovn.org/owner-type\"=NetworkPolicy' \
         -- pg-add its shop_db -- add Port_Group its acls @acl",
    );
    let datapath = Datapath::start(&stack.site);
    stack
        .site
        .shell("ovs-vsctl --id=@bridge get Bridge br-int -- create Flow_Sample_Collector_Set id=1 bridge=@bridge");
    let [web, db] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    let sampled_after_a_connection = || {
        datapath.sync();
        web.connect(db.addresses[0], 80);
        datapath.sync();
        let flows =
            stack.site.shell("ovs-ofctl -O OpenFlow15 dump-flows br-int | grep 'sample(' | grep -o 'n_packets=[0-9]*'");
        flows.lines().map(|count| count["n_packets=".len()..].parse::<u32>().unwrap()).sum::<u32>()
    };
    let before = sampled_after_a_connection();
    assert_ne!(before, 0);

    let _controller = stack.controller(&[]);

    assert_eq!(sampled_after_a_connection(), before);
    let is_about_samples = |finding: &String| finding.starts_with(r#"lost-samples ["NetworkPolicy"]"#);
    assert!(check(&stack, &[]).iter().any(is_about_samples));
    assert!(!check(&stack, &["--enforce=cnp"]).iter().any(is_about_samples));
}
