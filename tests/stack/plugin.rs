//! Everyday use from kubectl: its flags and names, the controller's settings, and progress.

use std::fs::File;
use std::io::Read;
use std::process::{Output, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::api_proxy::{ApiProxy, Fault};
use crate::support::*;

fn owned_by(pod: Value, kind: &str, name: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true});
    with(pod, "/metadata/ownerReferences", json!([owner]))
}

/// In `shop`, only the Deployment `web` may reach the StatefulSet `db`. The current context leads nowhere.
pub fn shop() -> Stack {
    let stack = Stack::new(Ovn::New);
    let web = with(pod("shop/web-5d4-x", "web", 10), "/metadata/labels/pod-template-hash", json!("5d4"));
    stack.create([
        &owned_by(web, "ReplicaSet", "web-5d4"),
        &owned_by(pod("shop/db-0", "db", 11), "StatefulSet", "db"),
        &pod("shop/debug", "debug", 12),
        &allow("shop/db", "web", "db", 5432),
        &namespace("other", json!({})),
        &pod("other/debug", "debug", 13),
    ]);
    let binary = binary();
    stack.site.shell(&format!(
        "mkdir plugins; ln -s {binary} plugins/kubectl-netpol; cp kubeconfig contexts; export KUBECONFIG=contexts
         kubectl config set-context shop --cluster stack --user stack --namespace shop
         kubectl config set-cluster nowhere --server https://127.0.0.1:1
         kubectl config set-context nowhere --cluster nowhere --user stack; kubectl config use-context nowhere"
    ));
    stack
}

pub fn netpol(stack: &Stack, args: &str) -> Output {
    let script = format!("PATH=$PWD/plugins:$PATH KUBECONFIG=contexts exec kubectl netpol {args}");
    try_run(stack.site.command("bash").args(["-c", &script]).env_remove("OVN_NB_DB"))
}

#[test]
fn kubectl_runs_it_with_contexts_namespaces_and_kinds() {
    let stack = shop();
    let help = stdout(&netpol(&stack, "explain --help"));
    assert_has(&help, &["Usage: kubectl netpol explain", "kubectl netpol explain --from shop/web"]);
    for (args, status) in [
        ("--context shop --from deploy/web --to sts/db", 0),
        ("--context shop --from deployment.apps/web --to pod/db-0", 0),
        ("--context shop --from pod/debug --to statefulsets/db", 1),
        ("--context stack -n shop --from web --to db", 0),
        ("--context stack -A --from deploy/web --to sts/db", 0),
        ("--context shop -n other --from pod/debug --to shop/sts/db", 1),
    ] {
        let output = netpol(&stack, &format!("explain {args} --port 5432"));
        assert_eq!(output.status.code(), Some(status), "{args}: {}", stderr(&output));
    }
    for (args, complaint) in [
        ("--context stack --from deploy/web", "there is no pod or workload default/deployment/web"),
        ("--context stack -A --from pod/debug", "several namespaces have pod/debug"),
        ("--context shop --from deploy/idle", "a workload is found only while it has a pod"),
        ("--context shop -n shpo --from web", "there is no namespace shpo"),
        ("--context absent --from deploy/web", "absent"),
        ("--from deploy/web", "the API server is unreachable"),
    ] {
        assert_has(&stderr(&netpol(&stack, &format!("explain {args} --to shop/db --port 1"))), &[complaint]);
    }
    let lists_shop_to_shop = |flags: &str| {
        let table = stdout(&netpol(&stack, &format!("matrix --all-pairs --context shop {flags}")));
        table.contains("5432/tcp")
    };
    assert_eq!(["", "-n other", "-n other -A"].map(lists_shop_to_shop), [true, false, true]);
    assert_has(
        &stderr(&netpol(&stack, "verify --context shop -n shpo --nb-db unix:ovnnb_db.sock")),
        &["no namespace \"shpo\""],
    );
}

#[test]
fn a_namespace_with_the_name_of_a_kind_wins_unless_a_flag_says_where_to_look() {
    let stack = shop();
    stack.create([&namespace("deploy", json!({})), &pod("deploy/web", "stranger", 14)]);
    let source = |flags: &str| {
        let args = format!("explain --context shop {flags} --from deploy/web --to shop/db --port 5432 -o json");
        serde_json::from_str::<Value>(&stdout(&netpol(&stack, &args))).unwrap()["from"]["pod"].clone()
    };
    assert_eq!(
        ["", "-n other", "-n shop", "-A"].map(source),
        ["deploy/web", "deploy/web", "shop/web-5d4-x", "shop/web-5d4-x"]
    );
}

#[test]
fn the_commands_take_the_controllers_flags_unless_they_have_their_own() {
    let stack = shop();
    let ask = |args: &str| netpol(&stack, &format!("{args} --context shop"));
    let unknown = ask("version");
    assert_eq!(stdout(&unknown).trim(), format!("Client:     {}", env!("CARGO_PKG_VERSION")));
    assert_has(&stderr(&unknown), &["none has published it"]);

    stack.create([&logging(namespace("shop", json!({})), r#"{"deny": "info"}"#)]);
    let _controller = stack.controller(&["--strict-admission", "--acl-log-rate=7"]);
    wait_until("verify needs no flag", || ask("verify").status.success());
    assert_has(&stdout(&ask("version")), &["Controller: ", "--strict-admission --acl-log-rate=7"]);
    let own = ask("verify --acl-log-rate 8");
    assert_has(&stdout(&own), &["Meter", "Drift: 1 "]);
    assert_has(&stdout(&ask("verify --strict-admission=false")), &["stale Port_Group"]);
    assert_has(&stderr(&ask("verify --no-inherit")), &["give --nb-db"]);

    let wrong = ask("verify --cni kube-ovn");
    assert_eq!((wrong.status.code(), stdout(&wrong).trim().lines().count()), (Some(1), 1));
    assert_has(&stderr(&wrong), &["Give --cni ovn-kubernetes"]);
}

#[test]
fn a_kind_that_the_controller_leaves_to_the_cni_still_counts_in_a_verdict() {
    let stack = shop();
    let ask = |args: &str| netpol(&stack, &format!("{args} --context shop"));
    let _controller = stack.controller(&["--enforce=cnp"]);
    wait_until("verify needs no flag", || ask("verify").status.success());
    let answer = stdout(&ask("explain --from pod/debug --to sts/db --port 5432 --nb-db unix:ovnnb_db.sock"));
    assert_has(&answer, &["DENIED", "The controller leaves NetworkPolicy to the CNI", "ovn-trace"]);
    assert!(!answer.contains("NOT IN THE DATABASE"), "{answer}");
    let wider = stack.site.write("wider.json", allow("shop/db", "debug", "db", 5432).to_string());
    assert_has(&stdout(&ask(&format!("plan -f {wider}"))), &["3 opened, 2 closed"]);
}

#[test]
fn published_flags_that_cannot_be_read_or_used_are_an_error_that_says_where_they_came_from() {
    let stack = shop();
    let publish = |name: &str, flags: &str| {
        let (metadata, data) =
            (json!({"namespace": "kube-public", "name": name}), json!({"version": "9", "flags": flags}));
        stack.api.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
    };
    let complaint = |args: &str| {
        let output = netpol(&stack, args);
        assert_eq!(output.status.code(), Some(2), "{args}");
        stderr(&output)
    };
    publish("ovn-netpol-database", "--nb-db=unix:/only/in/the/pod");
    assert_has(&complaint("verify --context shop"), &["took --nb-db=unix:/only/in/the/pod from the controller"]);
    publish("ovn-netpol-flags", "--cni=newer");
    assert_has(&complaint("matrix --context shop"), &["controller's flags: invalid value 'newer'", "; give your own"]);

    let proxy = ApiProxy::start(&stack.site);
    proxy.set(Some(("/configmaps/", Fault::Refuse(500, "", ""))));
    let matrix = format!("matrix --kubeconfig {}", proxy.kubeconfig);
    assert_has(&complaint(&matrix), &["cannot read the controller's flags"]);
    assert!(netpol(&stack, &format!("{matrix} --no-inherit")).status.success());
}

#[test]
fn a_command_asks_a_busy_api_server_again() {
    let stack = shop();
    let proxy = ApiProxy::start(&stack.site);
    proxy.set(Some(("/pods", Fault::Refuse(429, "retry-after: 2\r\n", ""))));
    let mut matrix = stack.site.command(binary());
    let matrix = matrix.args(["matrix", "--kubeconfig", &proxy.kubeconfig]).stdout(Stdio::piped()).spawn().unwrap();
    wait_until("it has asked twice", || proxy.requests("/pods").len() >= 2);
    proxy.mend();
    assert_has(&stdout(&matrix.wait_with_output().unwrap()), &["5432/tcp"]);
}

#[test]
fn a_wait_shows_on_a_terminal_and_nowhere_else() {
    let stack = Stack::new(Ovn::New);
    let database = Pid::from_raw(stack.nb.as_ref().unwrap().pid() as i32);
    let terminal = nix::pty::openpty(None, None).unwrap();
    let start = |errors: Stdio| {
        let mut command = stack.site.command(binary());
        command.arg("matrix").env("TERM", "xterm").stdout(Stdio::null()).stderr(errors).spawn().unwrap()
    };
    kill(database, Signal::SIGSTOP).unwrap();
    let (piped, mut watched) = (start(Stdio::piped()), start(terminal.slave.into()));
    let (mut screen, mut shown) = (File::from(terminal.master), Vec::new());
    while !String::from_utf8_lossy(&shown).contains("Waiting for the northbound database") {
        let mut bytes = [0; 1024];
        let count = screen.read(&mut bytes).expect("the command ended, and had shown no progress");
        shown.extend(&bytes[..count]);
    }
    kill(database, Signal::SIGCONT).unwrap();
    // This ends with an error once the command has closed the terminal.
    let _ = screen.read_to_end(&mut shown);
    assert!(watched.wait().unwrap().success());
    assert!(!stderr(&piped.wait_with_output().unwrap()).contains("Waiting"));
}

#[test]
fn the_controller_takes_no_flag_from_the_one_before_it() {
    let stack = shop();
    let published = || stdout(&netpol(&stack, "version --context shop"));
    let first = stack.controller(&["--allow-icmp", "--enforce=np"]);
    wait_until("the flags are published", || published().contains("--allow-icmp"));
    assert!(stack.rows().mentions(" icmp"));
    first.stop();

    let _second = stack.controller(&[]);

    assert!(!stack.rows().mentions(" icmp"), "isolated pods still pass ICMP");
    wait_until("the flags are withdrawn", || published().contains("the defaults"));
}

#[test]
fn the_commands_that_ask_no_cluster_about_policies_work_beside_an_install_and_without_a_cluster() {
    let stack = shop();
    let _controller = stack.controller(&["--enforce=np", "--acl-log-rate=7"]);
    wait_until("the flags are published", || stdout(&stack.cli(&["version"])).contains("--acl-log-rate=7"));
    let shop = root().join("examples/shop").display().to_string();
    for kubeconfig in ["kubeconfig", "contexts"] {
        for args in [
            &["version"][..],
            &["completions", "bash"],
            &["cleanup", "--dry-run"],
            &["diff", &shop, &shop],
            &["render", "-f", &shop],
            &["matrix", "-f", &shop, "--controller-enforces=np"],
            &["plan", "--base", &shop, "-f", &shop],
        ] {
            run(stack.site.command(binary()).args(args).env("KUBECONFIG", kubeconfig));
        }
    }
}
