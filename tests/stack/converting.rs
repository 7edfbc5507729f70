//! `convert`, and what keeps a converted namespace from being left open.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::asking::*;
use crate::support::datapath::{Datapath, round_trip};
use crate::support::*;

fn shop(policies: &[Value], flags: &[&str]) -> (Stack, Controller) {
    let stack = Stack::new(Ovn::New);
    install_manifests(&stack);
    register(&stack, "ovn-netpol", "n1", 9430, Some("ovn-netpol-metrics"));
    stack.create([node("n1", &[]), pod("shop/web", "web", 10), pod("shop/db", "db", 11)].iter().chain(policies));
    add_team(&stack, "shop");
    let mut command = stack.site.command(binary());
    let controller =
        Controller::from_command(&stack.site, command.args(["run", "--listen=:9430"]).args(flags), 9430).ready();
    (stack, controller)
}

fn start_datapath(stack: &Stack) -> Datapath<'_> {
    let datapath = Datapath::start(&stack.site);
    stack.site.shell("ovs-vsctl set Open_vSwitch . external_ids:hostname=n1");
    datapath
}

/// The names of the NetworkPolicies, and of the extended ones.
fn names(stack: &Stack) -> [String; 2] {
    ["netpol", "enp"]
        .map(|kind| stack.site.shell(&format!("kubectl -n shop get {kind} -o jsonpath='{{..metadata.name}}'")))
}

#[test]
fn a_team_converts_with_no_gap_goes_on_after_an_interruption_and_comes_back() {
    let (stack, controller) = shop(&[deny("shop/deny", &["Ingress"]), allow("shop/in", "web", "db", 80)], &[]);
    let datapath = start_datapath(&stack);
    let [web, db] = [("shop_web", 10), ("shop_db", 11)].map(|(port, n)| datapath.plug(port, n));
    let team = |args: &str| as_team(&stack, "shop", args);
    exits(0, team("wait"));
    let mut open = web.connect(db.addresses[0], 80);
    assert_has(&exits(2, team("convert")), &["name the namespaces with -n"]);
    assert_has(&exits(0, team("convert -n shop --dry-run")), &["Would convert 2 objects", "No connection changes"]);
    assert_eq!(names(&stack), ["deny in", ""]);

    // An earlier run has made one copy. While the node lags, nothing is deleted.
    stack.api.apply(&extended(&deny("shop/deny", &["Ingress"])));
    datapath.ovn_controller.signal(Signal::SIGSTOP);
    assert_has(&exits(2, team("convert -n shop --timeout 2")), &["run the command again", "n1: its ovn-controller"]);
    assert_eq!(names(&stack), ["deny in", "deny in"]);
    datapath.ovn_controller.signal(Signal::SIGCONT);
    exits(0, team("convert -n shop"));
    assert_eq!(names(&stack), ["", "deny in"]);
    round_trip(&mut open).unwrap();
    web.misses(db.addresses, 8080);

    let to_api = extended(&policy(
        "shop/api",
        json!({"podSelector": app("db"), "egress": [{"to": [{"nodes": {}}, {"domainNames": ["a.example"]}]}]}),
    ));
    stack.api.apply(&to_api);
    assert_has(
        &exits(1, team("convert -n shop --back")),
        &["cannot express spec.egress[0].to[0].nodes, spec.egress[0].to[1].domainNames"],
    );
    assert_eq!(names(&stack), ["", "api deny in"]);
    stack.api.delete(&to_api);
    exits(0, team("convert -n shop --back"));
    assert_eq!(names(&stack), ["deny in", ""]);
    round_trip(&mut open).unwrap();

    exits(0, team("convert -n shop"));
    controller.stop();
    assert_has(&exits(2, stack.cli(&["cleanup"])), &["ExtendedNetworkPolicies in shop", "--force"]);
    let mut without_api = stack.site.command(binary());
    assert_has(
        &exits(2, try_run(without_api.env("KUBECONFIG", "/nonexistent").arg("cleanup"))),
        &["no row was removed"],
    );
    web.misses(db.addresses, 8080);
    exits(0, stack.cli(&["cleanup", "--force"]));
    assert!(stack.rows().ours().is_empty());
}

#[test]
fn it_refuses_what_would_be_put_back_and_goes_in_steps_where_the_budget_is_tight() {
    let own = |n: u16| {
        let ports = Vec::from_iter((0..20).map(|port| json!({"port": 1000 * n + 2 * port})));
        policy(&format!("shop/own{n}"), json!({"podSelector": {}, "ingress": [{"ports": ports}]}))
    };
    let of_helm = annotated(deny("shop/helm", &["Ingress"]), "meta.helm.sh/release-name", "store");
    let of_argo = annotated(
        deny("shop/argo", &["Ingress"]),
        "argocd.argoproj.io/tracking-id",
        "store:networking.k8s.io/NetworkPolicy:shop/argo",
    );
    let owner = json!([{"apiVersion": "example.com/v1", "kind": "Database", "name": "main", "uid": "1"}]);
    let of_operator = with(deny("shop/operator", &["Ingress"]), "/metadata/ownerReferences", owner);
    let (stack, _controller) =
        shop(&[own(1), own(2), own(3), of_helm, of_argo, of_operator], &["--namespace-budget=terms=90"]);
    let _datapath = start_datapath(&stack);

    assert_has(
        &exits(1, as_admin(&stack, "convert -A")),
        &[
            "`helm get manifest store`",
            "source of the application store",
            "Database main owns it",
            "nothing was changed",
        ],
    );
    assert_eq!(names(&stack)[1], "");
    exits(0, as_admin(&stack, "convert -A --skip-refused"));
    assert_eq!(names(&stack), ["argo helm operator", "own1 own2 own3"]);
}

#[test]
fn it_deletes_nothing_for_a_controller_that_leaves_the_kind_out() {
    let (stack, _controller) = shop(&[deny("shop/deny", &["Ingress"])], &["--enforce=cnp"]);
    let _datapath = start_datapath(&stack);
    exits(0, as_admin(&stack, "wait"));

    assert_has(&exits(2, as_admin(&stack, "convert -n shop --timeout 3")), &["does its --enforce leave out"]);
    assert_eq!(names(&stack)[0], "deny");
}

#[test]
fn files_keep_their_text_and_the_connections_that_the_cni_read_otherwise_are_listed() {
    let stack = Stack::bare(Ovn::New);
    let original = std::fs::read_to_string(root().join("examples/shop/policies.yaml")).unwrap();
    let file = stack.site.write("policies.yaml", &original);
    exits(0, stack.cli(&["convert", "-f", &file, "--in-place", "--cni=kube-ovn"]));
    let converted = std::fs::read_to_string(&file).unwrap();
    assert!(!converted.contains("networking.k8s.io") && converted.lines().count() == original.lines().count());
    assert_eq!(stdout(&stack.cli(&["convert", "-f", &file, "--back"])), original);

    let db =
        with(pod("shop/db", "db", 11), "/spec/containers/0/ports", json!([{"name": "sql", "containerPort": 5432}]));
    let file = stack
        .site
        .write("named.json", json!([pod("shop/web", "web", 10), db, allow("shop/in", "web", "db", "sql")]).to_string());
    let answer = exits(1, stack.cli(&["convert", "-f", &file]));
    assert_has(&answer, &["\"ExtendedNetworkPolicy\"", "- shop/web -> shop/db", "5433-65535/tcp"]);

    let namesakes = json!([deny("shop/in", &["Ingress"]), extended(&allow("shop/in", "web", "db", 80))]);
    let refusal = stack.cli(&["convert", "-f", &stack.site.write("clash.json", namesakes.to_string())]);
    assert_eq!(stdout(&refusal), "");
    assert_has(&exits(1, refusal), &["NetworkPolicy shop/in: a policy of the other kind has its name"]);
}
