//! The commands that work on files alone.

mod command;

use command::{assert_has, run};
use serde_json::{Value, json};

fn policy(spec: &str) -> String {
    format!(
        "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {{namespace: shop, name: p}}\nspec: {spec}\n"
    )
}

fn workload(kind: &str, app: &str) -> String {
    format!(
        "apiVersion: apps/v1\nkind: {kind}\nmetadata: {{namespace: shop, name: w}}\nspec: {{template: {{metadata: {{labels: {{app: {app}}}}}}}}}\n---\n"
    )
}

fn cluster_policy(spec: &str) -> String {
    format!(
        "apiVersion: policy.networking.k8s.io/v1alpha2\nkind: ClusterNetworkPolicy\nmetadata: {{name: c}}\nspec: {spec}\n"
    )
}

#[test]
fn the_answers_in_the_readme_and_the_manual_are_current() {
    for (page, command) in [
        ("README.md", "test -f examples/shop --tests examples/tests"),
        ("docs/reports.md", "matrix -f examples/shop -n shop -o mermaid"),
        ("docs/reports.md", "matrix -f examples/shop --to shop/db --rules"),
        ("docs/lint.md", "lint -f examples/shop"),
    ] {
        let answer = run(command, "").out;
        let start = answer.split("\n\n").next().filter(|it| it.lines().count() > 2).unwrap();
        assert!(std::fs::read_to_string(page).unwrap().contains(start), "{page} lacks:\n{start}");
    }
}

#[test]
fn matrix_keeps_names_as_text() {
    let owner = json!([{"kind": "Odd", "name": "x\"]; <b>\u{1b}[31m\nend", "controller": true}]);
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "1e3", "ownerReferences": owner}}).to_string();
    assert_has(&run("matrix -f - -o dot", &pod).out, &["x\\\"]; <b>\u{fffd}[31m\u{fffd}end\"]"]);
    assert_has(&run("matrix -f - -o mermaid", &pod).out, &["x#34;#93;#59; #60;b#62;#27;#91;31m#10;end\"]"]);
    assert!(!run("matrix -f -", &pod).out.contains('\u{1b}'));
    assert_eq!(
        serde_json::from_str::<Value>(&run("matrix -f - -o json", &pod).out).unwrap()["parties"][0]["members"][0],
        "1e3"
    );
}

#[test]
fn plan_shows_changes_and_warns_of_likely_mistakes() {
    let same = run("plan --base examples/shop -f examples/shop/app.yaml", "");
    assert_eq!((same.status, same.out.as_str(), same.err.as_str()), (0, "No connection changes.\n", ""));

    let egress = "{podSelector: {matchLabels: {app: web}}, policyTypes: [Egress], egress: [{to: [{podSelector: {matchLabels: {app: apii}}}], ports: [{port: htp}]}DNS]}";
    let changed = run("plan --base examples/shop -f -", policy(&egress.replace("DNS", "")));
    assert_has(&changed.out, &["- shop/web -> shop/api", "8080/tcp"]);
    assert_has(
        &changed.err,
        &["egress[0] has a selector that matches nothing", "undefined named port", "htp/tcp", "cuts off DNS for web;"],
    );
    let dns = ", {to: [{namespaceSelector: {}, podSelector: {matchLabels: {k8s-app: kube-dns}}}], ports: [{port: 53, protocol: UDP}]}";
    let with_dns = run("plan --base examples/shop -f -", policy(&egress.replace("DNS", dns))).err;
    assert_eq!(changed.status, 1, "{with_dns}");
    assert!(!with_dns.contains("DNS"), "{with_dns}");
    assert!(!with_dns.contains("egress[1]"), "{with_dns}");

    assert_has(
        &run("plan --base examples/shop -f examples/shop/app.yaml --prune", "").out,
        &["+ shop/web", "0 closed"],
    );
}

#[test]
fn files_mean_the_same_in_every_form_that_people_have() {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "labels": {"app": "a"}}});
    let selector = json!({"matchLabels": {"app": "a"}});
    let spec = json!({"podSelector": selector, "policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": selector}], "ports": [{"protocol": "TCP", "port": 80}]}]});
    let mut policy = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "p", "namespace": "default"}, "spec": spec});
    let expected = run("render -f -", format!("{pod}\n{policy}")).out;
    assert_has(&expected, &["ports: [default_a]", "tcp.dst == 80) pass", "addresses: [<default/a>]"]);

    let yaml = "---\n# Source: chart/empty.yaml\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata: {1: on, y: .inf}\n---\n\
        apiVersion: v1\nkind: Pod\nmetadata: {name: a, creationTimestamp: null, labels: {app: a}}\n...\n---\n\
        apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata:\n  name: p # the defaults apply\n  annotations:\nspec:\n  podSelector: &a\n    matchLabels: {app: a}\n  \
        egress:\n  ingress:\n  - from:\n    - podSelector: {<<: *a}\n    ports:\n    - port: 80\n";
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [pod, policy]});
    policy.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
    let typed = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicyList", "items": [policy]});
    let utf16 = format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        yaml.to_owned(),
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
        format!("{list:#}"),
        format!("{pod}\n---\n{typed}"),
    ];
    for form in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let answer = run("render -f -", &form);
        assert_eq!(
            (answer.out.as_str(), answer.err.as_str()),
            (expected.as_str(), ""),
            "{}",
            String::from_utf8_lossy(&form)
        );
    }
}

#[test]
fn an_empty_input_gets_a_warning() {
    assert_has(&run("matrix -f examples/shop -", "").err, &["warning: standard input holds no document"]);
}

#[test]
fn workloads_stand_in_for_pods() {
    let template = "template: {metadata: {labels: {app: web}}}";
    for (api, kind, spec) in [
        ("apps/v1", "Deployment", template.to_owned()),
        ("apps/v1", "StatefulSet", format!("replicas: 2, {template}")),
        ("apps/v1", "DaemonSet", template.to_owned()),
        ("batch/v1", "Job", template.to_owned()),
        ("batch/v1", "CronJob", format!("jobTemplate: {{spec: {{{template}}}}}")),
    ] {
        let workload = format!("apiVersion: {api}\nkind: {kind}\nmetadata: {{name: w}}\nspec: {{{spec}}}");
        let status = |to| {
            run(
                &format!(
                    "explain -f examples/shop - --default-namespace shop --from shop/w --to shop/{to} --port 8080"
                ),
                &workload,
            )
            .status
        };
        assert_eq!([status("api"), status("db")], [0, 1], "{kind}");
    }
}

#[test]
fn a_pod_with_no_address_is_in_the_private_range_and_in_no_smaller_block() {
    for (block, flag, status) in [
        ("cidr: 0.0.0.0/0, except: [169.254.169.254/32]", "", 0),
        ("cidr: 0.0.0.0/0, except: [10.0.0.0/8]", "", 1),
        ("cidr: 10.0.0.0/8", "", 0),
        ("cidr: 10.244.0.0/16", "", 1),
        ("cidr: 'fd00::/8'", " -6", 0),
        ("cidr: '::/0', except: ['fc00::/7']", " -6", 1),
    ] {
        let input =
            workload("Deployment", "web") + &policy(&format!("{{ingress: [{{from: [{{ipBlock: {{{block}}}}}]}}]}}"));
        let answer = run(&format!("explain -f - --from shop/w --to shop/w --port 80{flag}"), &input);
        assert_has(&answer.out, &["taken to be in 10.0.0.0/8"]);
        let matrix: Value = serde_json::from_str(&run("matrix -f - -o json", &input).out).unwrap();
        let listed = matrix["connections"].as_array().unwrap().iter().any(|flow| flow["from"] == flow["to"]);
        assert_eq!((answer.status, listed), (status, status == 0), "{block}");
    }
}

#[test]
fn a_name_that_two_workloads_have_needs_its_kind() {
    let input = workload("Deployment", "web") + &workload("DaemonSet", "other");
    let explain =
        |from| run(&format!("explain -f examples/shop - --from shop/{from} --to shop/api --port 8080"), &input);
    assert_has(&explain("w").err, &["shop/daemonset/w, shop/deployment/w"]);
    assert_eq!(["w", "deployment/w", "daemonset/w"].map(|from| explain(from).status), [2, 0, 1]);
}

#[test]
fn an_edited_template_counts_even_beside_the_pods_of_an_export() {
    let owner = json!([{"kind": "DaemonSet", "name": "w", "controller": true}]);
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": "w-1", "labels": {"app": "web"}, "ownerReferences": owner}});
    let export = |app| workload("DaemonSet", app) + &pod.to_string();
    let base = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&base, export("web")).unwrap();
    let plan = |app| run(&format!("plan --base examples/shop {} -f -", base.path().display()), export(app));
    assert_eq!(plan("web").status, 0);
    assert_has(&plan("other").out, &["- shop/daemonset/w", "8080/tcp"]);
}

#[test]
fn a_chart_and_a_binary_secret_are_passed_over() {
    let input = "apiVersion: v2\nname: chart\n---\napiVersion: v1\nkind: Secret\ndata: {key: !!binary /w==}";
    let answer = run("render -f examples/shop -", input);
    assert_eq!((answer.status, answer.out), (0, run("render -f examples/shop", "").out), "{}", answer.err);
}

#[test]
fn replicas_are_not_one_pod_and_a_dated_job_is_not_a_cron_job() {
    let job = "apiVersion: batch/v1\nkind: Job\nmetadata: {namespace: shop, name: move-20260101}\nspec: {template: {}}";
    let to_itself =
        |name| run(&format!("explain -f examples/shop - --from shop/{name} --to shop/{name} --port 1"), job).status;
    assert_eq!([to_itself("move-20260101"), to_itself("web")], [1, 0]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, job).unwrap();
    assert_eq!(run(&format!("plan --base {} -f -", file.path().display()), job).status, 0);
}

#[test]
fn plan_sees_a_change_that_cuts_off_the_host_network() {
    let node = json!({"name": "n1", "annotations": {"k8s.ovn.org/node-subnets": r#"{"default": "10.244.1.0/24"}"#}});
    let objects = [("Node", node), ("Namespace", json!({"name": "ovn-host-network"}))];
    let hosts = objects
        .map(|(kind, metadata)| format!("{}\n---\n", json!({"apiVersion": "v1", "kind": kind, "metadata": metadata})))
        .concat();
    let base = hosts + &policy("{ingress: [{from: [{namespaceSelector: {}}]}]}");
    let answer = run("plan --base examples/shop/app.yaml - -f examples/shop/policies.yaml --prune", base);
    let is_the_cut = |line: &str| line.starts_with("- ovn-host-network/node n1 ") && line.contains("-> shop/*");
    assert!(answer.out.lines().any(is_the_cut), "{}", answer.out);
}

#[test]
fn many_peers_and_named_ports_do_not_multiply_the_rows() {
    let peers: Vec<_> = (0..100).map(|n| json!({"podSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["api", format!("a{n}")]}]}})).collect();
    let ports: Vec<_> =
        (0..100).map(|n| format!("p{n}")).chain(["http".to_owned()]).map(|name| json!({"port": name})).collect();
    let spec = policy(&json!({"policyTypes": ["Egress"], "egress": [{"to": peers, "ports": ports}]}).to_string());
    let run = |command: &str, spec| run(&format!("{command} --namespace-budget terms=20000,overlap=50000"), spec);
    let status =
        |port| run(&format!("explain -f examples/shop - --from shop/web --to shop/api --port {port}"), &spec).status;
    assert_eq!([status(8080), status(9090)], [0, 1]);
    // One set has the port, and one ACL names that set.
    let rows = run("render -f examples/shop/app.yaml -", &spec).out;
    assert_eq!(rows.lines().filter(|line| line.contains("_http_tcp_8080_tcp_v4_")).count(), 2);
}

#[test]
fn a_mistake_in_a_policy_is_an_error_that_names_the_file_the_document_and_the_field() {
    let ingress = |rule: &str| policy(&format!("{{ingress: [{rule}]}}"));
    let admin =
        |more: &str| cluster_policy(&format!("{{tier: Admin, priority: 1, subject: {{namespaces: {{}}}}, {more}}}"));
    let older = |kind: &str, name: &str, spec: &str| {
        format!(
            "apiVersion: policy.networking.k8s.io/v1alpha1\nkind: {kind}NetworkPolicy\nmetadata: {{name: {name}}}\nspec: {spec}\n"
        )
    };
    let baseline =
        |more: &str| older("BaselineAdmin", "default", &format!("{{subject: {{namespaces: {{}}}}, {more}}}"));
    for (document, cause) in [
        (policy("{podSelecter: {}}"), "spec.podSelecter: unknown field"),
        (policy("{podSelector: {app: web}}"), "spec.podSelector.app: unknown field"),
        (policy("{podSelector: {app: }}"), "spec.podSelector.app: unknown field"),
        (policy("{podSelector: []}"), "spec.podSelector: a list is not allowed"),
        (policy("{podSelector: {matchLabels: {app: yes}}}"), "spec.podSelector.matchLabels.app: invalid type: boolean"),
        (
            policy("{podSelector: {matchExpressions: [{key: a, operator: in, values: [b]}]}}"),
            "matchExpressions[0]: the operator \"in\"",
        ),
        (policy("{policyTypes: [ingress]}"), "spec.policyTypes[0]"),
        (policy("{}").replace("spec", "sepc"), "sepc: unknown field"),
        (policy("{}").replace("namespace", "namspace"), "metadata.namspace: unknown field"),
        (policy("{}").replace("NetworkPolicy", "NetworkPolcy"), "kind: networking.k8s.io/v1 has no kind"),
        (policy("{}").replace("io/v1", "io/v2"), "apiVersion: expected networking.k8s.io/v1"),
        (ingress("{to: []}"), "spec.ingress[0].to: unknown field"),
        (ingress("[]"), "spec.ingress[0]: a list is not allowed"),
        (ingress("{from: [{}]}"), "spec.ingress[0].from[0]: a peer needs"),
        (ingress("{from: [{ipBlock: {cidr: 10.0.0.1}}]}"), "from[0].ipBlock.cidr"),
        (
            ingress("{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [11.0.0.0/9]}}]}"),
            "except[0]: 11.0.0.0/9 is not strictly inside",
        ),
        (ingress("{ports: [{port: '80'}]}"), "ports[0].port"),
        (ingress("{ports: [{port: 65536}]}"), "ports[0].port: 65536"),
        (ingress("{ports: [{port: 80, endPort: 79}]}"), "ports[0].endPort"),
        (ingress("{ports: [{protocol: tcp}]}"), "ports[0].protocol"),
        ("{kind: List, itmes: []}".to_owned(), "itmes: unknown field"),
        (workload("Deployment", "web").replace("namespace", "namspace"), "metadata.namspace: unknown field"),
        (admin("").replace("k8s.io", "k8.io"), "apiVersion: expected policy.networking.k8s.io/v1alpha2"),
        (admin("egress: [{action: Deny, to: [{networks: ['::/0', '::/0']}]}]"), "networks[1]: repeats"),
        (
            admin(&format!("ingress: [{{action: Deny, from: [{}]}}]", "{namespaces: {}},".repeat(26))),
            "from: at most 25",
        ),
        (admin(&format!("ingress: [{{name: {}}}]", "n".repeat(101))), "name: at most 100"),
        (older("Admin", "c", "{subject: {namespaces: {}}}"), "spec.priority"),
        (older("Admin", "c", "{tier: Admin, priority: 1, subject: {namespaces: {}}}"), "spec.tier: unknown field"),
        (older("BaselineAdmin", "c", "{subject: {namespaces: {}}}"), "must be named default"),
        (baseline("ingress: [{action: Pass, from: [{namespaces: {}}]}]"), "\"Pass\" is not one of Allow and Deny"),
        (baseline("ingress: [{action: Deny, from: [{namespaces: {}}], protocols: []}]"), "protocols: unknown field"),
        (baseline("egress: [{action: Allow, to: [{domainNames: [a.b]}]}]"), "domainNames: unknown field"),
        (
            baseline(&format!("ingress: [{}]", "{action: Deny, from: [{namespaces: {}}]},".repeat(101))),
            "at most 100 rules",
        ),
        (cluster_policy("{tier: Admin, subject: {namespaces: {}}}"), "spec.priority"),
        (admin("ingress: [{action: Allow, from: [{namespaces: {}}]}]"), "spec.ingress[0].action"),
        (
            admin("ingress: [{action: Deny, from: [{networks: [10.0.0.0/8]}]}]"),
            "spec.ingress[0].from[0].networks: unknown field",
        ),
    ] {
        let answer = run("render -f -", format!("{}---\n{document}", policy("{}")));
        assert_has(&answer.err, &["standard input, document 2", cause]);
        assert_eq!((answer.status, answer.out.as_str()), (2, ""));
    }
}

#[test]
fn input_that_is_ambiguous_or_past_a_limit_is_refused() {
    let bomb: String = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    let large = tempfile::NamedTempFile::new().unwrap();
    large.as_file().set_len(200 << 20).unwrap();
    for (path, input, cause) in [
        ("-", policy("{}").repeat(2), "duplicate"),
        ("-", policy(&format!("{{policyTypes: [{}]}}", "x".repeat(9 << 20))), "larger than the limit of 8 MiB"),
        ("-", r#"{"spec": {}, "spec": {}}"#.to_owned(), "duplicate key \"spec\""),
        ("-", format!("a0: &a0 x\n{bomb}"), "too large or too complex"),
        ("-", format!("a: {}", "[".repeat(100_000)), "invalid YAML"),
        ("-", "[".repeat(100_000), "recursion limit"),
        (large.path().to_str().unwrap(), String::new(), "larger than the limit of 128 MiB"),
    ] {
        let answer = run(&format!("render -f {path}"), input);
        assert_has(&answer.err, &[cause]);
        assert_eq!(answer.status, 2);
    }
}

#[test]
fn every_command_has_examples_and_completions() {
    let script = run("completions bash", "").out;
    for command in ["run", "explain", "matrix", "plan", "diff", "test", "lint", "verify", "render", "cleanup"] {
        assert_has(&run(&format!("{command} --help"), "").out, &["Examples:", &format!("  ovn-netpol {command} ")]);
        assert_has(&script, &[command]);
    }
}

#[test]
fn the_worked_example_in_the_docs_is_what_render_prints() {
    let page = std::fs::read_to_string("docs/architecture.md").unwrap();
    let example = page.split("```text\n").find(|block| block.starts_with("Port_Group")).unwrap();
    let lines: Vec<_> = example.lines().take_while(|line| *line != "```").collect();
    assert_has(&run("render -f examples/shop", "").out, &lines);
}

#[test]
fn a_terminating_pod_is_read_and_explain_says_who_has_its_address() {
    let pod = |name: &str, deleted: Value| {
        let metadata = json!({"namespace": "shop", "name": name, "deletionTimestamp": deleted});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": {"podIPs": [{"ip": "10.0.0.5"}]}})
    };
    let pods = json!([pod("old", json!("2026-01-01T00:00:00Z")), pod("new", Value::Null)]);
    let answer = run("explain -f - --from 192.0.2.1 --to shop/old --port 80", pods.to_string());
    assert_eq!((answer.status, answer.err.as_str()), (0, ""));
    assert_has(&answer.out, &["shop/old names the address 10.0.0.5, but shop/new owns it"]);
}

#[test]
fn an_admin_policy_needs_both_selectors_unless_its_kind_is_left_to_the_cni() {
    let document = "apiVersion: policy.networking.k8s.io/v1alpha1\nkind: AdminNetworkPolicy\nmetadata: {name: a}\n\
                    spec: {priority: 1, subject: {pods: {podSelector: {}}}}\n";
    let refused = run("render -f -", document);
    assert_eq!(refused.status, 2);
    assert_has(&refused.err, &["spec.subject.pods.namespaceSelector"]);

    let left_out = run("render -f - --enforce np,cnp", document);
    assert_eq!(left_out.status, 0);
    assert_has(&left_out.err, &["AdminNetworkPolicy is left to the CNI"]);
}

#[test]
fn each_answer_says_where_the_cni_has_a_further_say() {
    let theirs = "apiVersion: k8s.ovn.org/v1\nkind: EgressFirewall\nmetadata: {namespace: shop, name: default}\n\
                  spec: {egress: [{type: Allow, to: {dnsName: example.com}}]}\n---\n\
                  apiVersion: k8s.cni.cncf.io/v1beta1\nkind: MultiNetworkPolicy\nmetadata: {namespace: shop, name: m}\n";
    let notes = ["In namespace shop, an EgressFirewall has DNS names", "since a MultiNetworkPolicy"];
    assert_has(&run("explain -f examples/shop - --from shop/web --to 203.0.113.9 --port 443", theirs).out, &notes);
    assert_has(&run("matrix -f examples/shop -", theirs).err, &notes);
    assert_has(&run("plan --base examples/shop -f -", theirs).err, &notes);
    let elsewhere = run("explain -f examples/shop - --from monitoring/prometheus --to 203.0.113.9 --port 443", theirs);
    assert!(!elsewhere.out.contains("further say"), "{}", elsewhere.out);
}

#[test]
fn namespaces_on_separate_networks_are_not_connected() {
    let on_network = |namespace: &str, network: &str| {
        let config = json!({"type": "ovn-k8s-cni-overlay", "role": "primary", "name": network}).to_string();
        let labels = json!({"k8s.ovn.org/primary-user-defined-network": ""});
        let metadata = json!({"namespace": namespace, "name": "web"});
        [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}}),
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}),
            json!({"apiVersion": "k8s.cni.cncf.io/v1", "kind": "NetworkAttachmentDefinition", "metadata": metadata, "spec": {"config": config}}),
        ]
    };
    let files = json!([on_network("a", "one"), on_network("b", "one"), on_network("c", "two")].concat()).to_string();
    let matrix: Value = serde_json::from_str(&run("matrix -f - -n a -o json", &files).out).unwrap();
    let from_a = matrix["connections"].as_array().unwrap().iter().filter(|it| it["from"] == "a/web on one");
    assert_eq!(from_a.map(|it| it["to"].as_str().unwrap()).collect::<Vec<_>>(), ["b/web on one", "0.0.0.0/0"]);
    assert_has(&run("explain -f - --from a/web --to b/web --port 80", &files).out, &["ALLOWED"]);
    assert_has(&run("explain -f - --from a/web --to c/web --port 80", &files).out, &["DENIED", "networks one and two"]);
}

#[test]
fn domain_names_are_parties_and_destinations() {
    let cluster = |names: &str| {
        format!(
            "apiVersion: v1\nkind: Pod\nmetadata: {{namespace: shop, name: web}}\n---\n\
             apiVersion: policy.networking.k8s.io/v1alpha1\nkind: AdminNetworkPolicy\nmetadata: {{name: egress}}\n\
             spec:\n  priority: 1\n  subject: {{namespaces: {{}}}}\n  egress:\n\
             \x20 - {{action: Deny, to: [{{networks: [10.0.0.0/8, 240.0.0.0/4]}}]}}\n\
             \x20 - {{action: Allow, to: [{{domainNames: [{names}]}}], ports: [{{portNumber: {{port: 443}}}}]}}\n\
             \x20 - {{action: Allow, to: [{{domainNames: [ssh.git.example]}}], ports: [{{portNumber: {{port: 22}}}}]}}\n\
             \x20 - {{action: Deny, to: [{{networks: [0.0.0.0/0]}}]}}\n"
        )
    };
    let both = cluster("Example.com., '*.git.example'");
    let status = |to| run(&format!("explain -f - --from shop/web --port 443 --to {to}"), &both).status;
    assert_eq!(
        ["example.com", "a.git.example", "a.b.git.example", "git.example", "www.example.com", "myexample.com"]
            .map(status),
        [0, 0, 1, 1, 1, 1]
    );

    // What looks like a Service is never taken for a public name, unless a policy has it.
    assert_eq!(["db.shop", "db.shopp.cluster.local", "idx.eu.svc.vendor.io"].map(status), [2, 2, 2]);
    let lookalike =
        run("explain -f - --from shop/web --port 443 --to idx.eu.svc.vendor.io", cluster("idx.eu.svc.vendor.io"));
    assert_eq!(lookalike.status, 0, "{}", lookalike.err);

    let matrix = run("matrix -f - --all-pairs", &both).out;
    let lines: Vec<_> =
        matrix.lines().skip(1).map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let expected =
        ["shop/web *.git.example 443/tcp", "shop/web example.com 443/tcp", "shop/web ssh.git.example 22/tcp, 443/tcp"];
    assert_eq!(lines[..3], expected);
    assert!(lines[3..].iter().all(|line| !line.contains("example")), "{matrix}");

    let base = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&base, cluster("example.com")).unwrap();
    let plan = run(&format!("plan --base {} -n shop -f -", base.path().display()), &both);
    assert_has(&plan.out, &["-> *.git.example ", "-> ssh.git.example ", "0 closed"]);
    assert!(!plan.out.contains("example.com"), "{}", plan.out);
    assert!(!plan.err.contains("matches nothing"), "{}", plan.err);

    assert_has(&run("render -f -", cluster("'a.*.example'")).err, &["domainNames[0]", "is not a name such as"]);
}
