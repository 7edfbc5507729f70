//! The Helm chart, on the real API server. The tests play the kubelet and the controllers of Jobs and DaemonSets.

use std::collections::BTreeMap;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::availability::{make_pki, serve_tls};
use crate::deployment::use_each_right;
use crate::support::kubelet::{container, project_secrets, start_controller};
use crate::support::process::Daemon;
use crate::support::*;

fn helm(site: &Site, verb: &str, values: &str) -> Command {
    let mut command = site.command("helm");
    command.args([verb, "netpol", "--namespace=ovn-netpol"]);
    command.args((verb != "uninstall").then(|| root().join("manifests/chart"))).args(values.split_whitespace());
    command
}

fn with_crds() -> Stack {
    let stack = Stack::new(Ovn::New);
    stack.api.install_crd();
    stack.api.install_admin_crds();
    stack
}

fn workload(stack: &Stack, namespace: &str, plural: &str, name: &str) -> Value {
    let group = if plural == "jobs" { "batch" } else { "apps" };
    let path = format!("/apis/{group}/v1/namespaces/{namespace}/{plural}/{name}");
    wait_for(&format!("{path} exists"), || stack.api.try_call("GET", &path, &Value::Null).ok())
}

fn set_status(stack: &Stack, object: &Value, status: Value) {
    stack.api.call("PATCH", &format!("{}/status", api::path(object)), &json!({"status": status}));
}

/// A pod of one of the chart's workloads, which has not started.
fn pod_of(workload: &str, name: &str, node: &str) -> Value {
    let metadata = json!({"namespace": "ovn-netpol", "name": name, "labels": {"app.kubernetes.io/name": workload}});
    let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "none"}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

fn complete(stack: &Stack, job: &Value) {
    let now = jiff::Timestamp::now().to_string();
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
    set_status(stack, job, json!({"succeeded": 1, "startTime": now, "completionTime": now, "conditions": conditions}));
}

/// Runs the first hook, which must let the uninstall go on.
fn start_uninstall(stack: &Stack, namespace: &str) -> Daemon {
    let uninstall = Daemon::start(&mut helm(&stack.site, "uninstall", ""), stack.site.path("helm.log"));
    let job = workload(stack, namespace, "jobs", "ovn-netpol-check-uninstall");
    let policy = extended(&deny("default/only-ours", &["Ingress"]));
    stack.api.apply(&policy);
    let refusal = try_run(&mut container(stack, &job, "check-uninstall"));
    assert_has(&asking::exits(2, refusal), &["ExtendedNetworkPolicies in default", "--set forceUninstall=true"]);
    stack.api.delete(&policy);
    run(&mut container(stack, &job, "check-uninstall"));
    complete(stack, &job);
    uninstall
}

/// Reports the cleanup's Job as complete, which lets the uninstall end. Only the CRDs and their objects may remain.
fn finish_uninstall(stack: &Stack, job: &Value, mut uninstall: Daemon) {
    complete(stack, job);
    assert!(uninstall.exit_status().success(), "{}", uninstall.log());
    assert!(stack.rows().ours().is_empty());
    let kinds = "deploy,ds,job,pdb,lease,svc,cm,sa,role,rolebinding,clusterrole,clusterrolebinding,crd";
    let left = stack.site.shell(&format!("kubectl get -A -o name {kinds} | grep ovn-netpol"));
    let crd = |plural| format!("customresourcedefinition.apiextensions.k8s.io/{plural}.ovn-netpol.io");
    assert_eq!(
        left,
        ["clustertickets", "connectivitytests", "extendednetworkpolicies", "stagednetworkpolicies", "tickets"]
            .map(crd)
            .join("\n")
    );
    let policies = stack.site.shell("kubectl get -A -o json stagednetworkpolicies,clusternetworkpolicies");
    assert_has(&policies, &["trial"]);
    assert!(!policies.contains("lastTransitionTime"), "a condition is left in {policies}");
}

#[test]
fn a_central_database_needs_only_its_address_and_takes_tls_from_the_cnis_secret() {
    let mut stack = with_crds();
    stack.api.install_open_crd("kubeovn.io/v1", "Subnet", "Cluster");
    stack.restart_database(&["--remote=ptcp:6641:127.0.0.1"]);
    let values = "--create-namespace --set nbDb={tcp:127.0.0.1:1,tcp:127.0.0.1:6641}";
    assert_has(&run(&mut helm(&stack.site, "install", values)), &["the preset kube-ovn"]);
    let controller = start_controller(&stack, &workload(&stack, "ovn-netpol", "deployments", "ovn-netpol"));
    use_each_right(&stack, &controller, "plain", "Enforced");
    assert_has(&stdout(&stack.cli(&["version"])), &["--cni=kube-ovn"]);
    controller.stop();

    let issue_certificates = |stack: &mut Stack, folder: &str| {
        make_pki(&stack.site, folder);
        stack.site.shell(&format!(
            "cd {folder}; kubectl -n kube-system create secret generic kube-ovn-tls --dry-run=client -o json \
             --from-file=key=client-privkey.pem --from-file=cert=client-cert.pem --from-file=cacert=cacert.pem | kubectl apply -f -"
        ));
        serve_tls(stack, folder, "server-cert", &[]);
    };
    issue_certificates(&mut stack, "first");
    let values = "--set nbDb=ssl:127.0.0.1:6641 --set cleanupOnUninstall=true --set port=9999 --set flags={--acl-log-rate=7,--log-format=json}";
    run(&mut helm(&stack.site, "upgrade", values));
    let deployment = workload(&stack, "kube-system", "deployments", "ovn-netpol");
    stack.site.shell("kubectl -n ovn-netpol delete lease ovn-netpol");
    let controller = start_controller(&stack, &deployment);
    issue_certificates(&mut stack, "rotated");
    project_secrets(&stack, &deployment);
    stack.create([&allow("shop/after-rotation", "web", "db", 80)]);
    // This is the command as it runs in the controller's pod, where only the database's address is set.
    let in_pod = || try_run(stack.site.command(binary()).arg("verify").env("OVN_NB_DB", "ssl:127.0.0.1:6641"));
    wait_until("the policy is written", || in_pod().status.success());
    assert_has(&stdout(&stack.cli(&["version"])), &["--acl-log-rate=7", "--dns-resolver-namespace=kube-system"]);
    let findings = stdout(&stack.cli(&["check"]));
    assert!(!findings.contains("RBAC") && !findings.contains("missing-rights"), "{findings}");

    let uninstall = start_uninstall(&stack, "kube-system");
    let job = workload(&stack, "kube-system", "jobs", "ovn-netpol-cleanup");
    controller.stop();
    // No kubelet ever confirms that this pod has stopped.
    stack.api.apply(&with(pod_of("ovn-netpol", "lost", "dead"), "/metadata/namespace", "kube-system".into()));
    stack.site.shell("kubectl -n kube-system delete pod lost --grace-period=2 --wait=false");
    run(&mut container(&stack, &job, "await-uninstall"));
    assert_has(&run(&mut container(&stack, &job, "cleanup")), &["Removed"]);
    finish_uninstall(&stack, &job, uninstall);
}

#[test]
fn a_database_on_each_node_needs_no_value_and_is_cleaned_on_each() {
    let stack = with_crds();
    stack.api.install_open_crd("monitoring.coreos.com/v1", "ServiceMonitor", "Namespaced");
    stack.api.install_open_crd("monitoring.coreos.com/v1", "PrometheusRule", "Namespaced");
    assert_has(&run(&mut helm(&stack.site, "install", "--create-namespace")), &["the preset ovn-kubernetes"]);
    let daemon_set = || workload(&stack, "ovn-netpol", "daemonsets", "ovn-netpol");
    let controller = start_controller(&stack, &daemon_set());
    use_each_right(&stack, &controller, "nodes", "Enforced-n1");
    controller.stop();

    stack.api.install_open_crd("security.openshift.io/v1", "SecurityContextConstraint", "Cluster");
    let values =
        "--set cleanupOnUninstall=true,monitoring.enabled=true,monitoring.runbookUrl=https://wiki.example/runbook";
    run(&mut helm(&stack.site, "upgrade", values));
    assert_has(&daemon_set().to_string(), &["/var/run/ovn-ic", "spc_t", "--enforce=np,snp,cnp"]);
    let values = format!("{values} --set flags={{--enforce=np\\,snp\\,cnp\\,anp\\,banp}}");
    run(&mut helm(&stack.site, "upgrade", &values));
    assert_eq!(daemon_set().to_string().matches("--enforce=").count(), 1);
    let added =
        stack.site.shell("kubectl -n ovn-netpol get -o json rolebinding/ovn-netpol-scc prometheusrule/ovn-netpol");
    assert_has(&added, &["scc:privileged", "https://wiki.example/runbook#ovnnetpolnowriter"]);
    // An upgrade leaves the flags that the controller has published, and the new pod adopts the rows.
    assert_has(&stdout(&stack.cli(&["version"])), &["Controller: "]);
    let commits = stack.commits();
    start_controller(&stack, &daemon_set()).stop();
    assert_eq!(stack.commits(), commits);

    let uninstall = start_uninstall(&stack, "ovn-netpol");
    let [job, cleaners] = ["jobs", "daemonsets"].map(|kind| workload(&stack, "ovn-netpol", kind, "ovn-netpol-cleanup"));
    let start = |workload, name| Daemon::start(&mut container(&stack, workload, name), stack.site.path(name));
    let stopping = [pod_of("ovn-netpol", "stopping", "n1"), pod_of("ovn-netpol", "elsewhere", "n2")];
    stopping.iter().chain([&pod_of("ovn-netpol-cleanup", "stuck", "n3")]).for_each(|pod| drop(stack.api.apply(pod)));
    let mut first = start(&cleaners, "await-uninstall");
    wait_until("the cleaner waits for its node's controller", || first.log().contains("stopped: stopping on n1."));
    stack.site.shell("kubectl -n ovn-netpol delete pod stopping --force");
    assert!(first.exit_status().success());
    assert_has(&run(&mut container(&stack, &cleaners, "cleanup")), &["Removed"]);
    assert_has(&run(&mut container(&stack, &job, "cleanup")), &["Removed our conditions"]);
    let (mut idle, mut waiter) = (start(&cleaners, "idle"), start(&job, "await-cleanup"));
    let report = |ready| {
        set_status(
            &stack,
            &cleaners,
            json!({"observedGeneration": 1, "desiredNumberScheduled": 3, "numberReady": ready}),
        );
    };
    report(1);
    wait_until("the Job waits for the other nodes", || {
        waiter.log().contains("1 of 3 nodes are clean. Still waiting: stuck on n3")
    });
    report(3);
    assert!(waiter.exit_status().success());
    finish_uninstall(&stack, &job, uninstall);
    idle.signal(Signal::SIGTERM);
    assert!(idle.exit_status().success());
}

#[test]
fn hooks_that_are_applied_with_the_rest_clean_nothing() {
    for (values, cleaner) in [("preset=ovn-kubernetes", "daemonsets"), ("nbDb=tcp:127.0.0.1:6641", "jobs")] {
        let stack = Stack::new(Ovn::New);
        let all = run(&mut helm(&stack.site, "template", &format!("--set cleanupOnUninstall=true,{values}")));
        stack.site.shell(&format!(
            "kubectl create namespace ovn-netpol; kubectl apply -f {}",
            stack.site.write("all.yaml", all)
        ));
        let cleaner = workload(&stack, "ovn-netpol", cleaner, "ovn-netpol-cleanup");
        assert_eq!(cleaner["spec"]["template"]["spec"]["initContainers"][0]["name"], "await-uninstall");
        let mut first =
            Daemon::start(&mut container(&stack, &cleaner, "await-uninstall"), stack.site.path("first.log"));
        wait_until("it waits", || first.log().contains("The controller is still installed"));
        first.signal(Signal::SIGTERM);
        assert_eq!(first.exit_status().code(), Some(2), "it has no handler, which a container's first process needs");
    }
}

#[test]
fn an_uninstall_that_times_out_leaves_no_hook_and_can_be_tried_again() {
    let stack = Stack::new(Ovn::New);
    let install = || {
        run(&mut helm(&stack.site, "install", "--create-namespace --set cleanupOnUninstall=true,forceUninstall=true"))
    };
    install();
    assert!(!try_run(&mut helm(&stack.site, "uninstall", "--timeout=3s")).status.success());
    assert_eq!(stack.site.shell("kubectl get -A -o name ds,job,sa,role,rolebinding | grep ovn-netpol || true"), "");
    install();
    run(&mut helm(&stack.site, "uninstall", "--no-hooks"));
    stack
        .site
        .shell(&format!("helm install other {}/manifests/chart -n ovn-netpol --take-ownership", root().display()));
}

#[test]
fn the_chart_takes_over_from_an_overlay() {
    let stack = with_crds();
    stack.site.shell(&format!("kubectl apply -k {}/manifests/per-node", root().display()));
    let daemon_set = || workload(&stack, "ovn-netpol", "daemonsets", "ovn-netpol");
    let controller = start_controller(&stack, &daemon_set());
    use_each_right(&stack, &controller, "before", "Enforced-n1");
    controller.stop();

    let commits = stack.commits();
    run(&mut helm(&stack.site, "install", "--take-ownership --force-conflicts --set image.tag=newer"));
    assert_has(&daemon_set().to_string(), &["ovn-netpol:newer"]);
    start_controller(&stack, &daemon_set()).stop();
    assert_eq!(stack.commits(), commits);
}

/// By kind and name. The overlays' namespace is left out, and the containers get their settings as the chart gives them.
fn comparable(yaml: &str) -> BTreeMap<String, Value> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
    let (settings, objects): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|it| text(it, "name").starts_with("ovn-netpol-settings"));
    let is_compared = |it: &Value| it["kind"] != "Namespace" && it["metadata"]["namespace"] != "kube-public";
    let entries = objects.into_iter().filter(is_compared).map(|mut object| {
        if let Some(Value::Object(container)) = object.pointer_mut("/spec/template/spec/containers/0")
            && container.remove("envFrom").is_some()
        {
            let database = json!({"name": "OVN_NB_DB", "value": settings[0]["data"]["OVN_NB_DB"]});
            container.entry("env").or_insert(json!([])).as_array_mut().unwrap().insert(0, database);
        }
        if object["kind"] == "CustomResourceDefinition" {
            object["metadata"]["annotations"]["helm.sh/resource-policy"] = json!("keep");
        }
        (format!("{} {}", object["kind"], text(&object, "name")), object)
    });
    entries.collect()
}

#[test]
fn the_chart_and_the_overlays_give_the_same_objects() {
    let site = Site::new(Ovn::New);
    site.shell(&format!("cp -r {}/manifests .; mkdir manifests/mine", root().display()));
    let mine = json!({"namespace": "ovn-netpol", "resources": ["../per-node"], "components": ["../monitoring"]});
    site.write("manifests/mine/kustomization.yaml", mine.to_string());
    for (overlay, values) in [
        ("base", "nbDb=tcp:127.0.0.1:6641"),
        ("kube-ovn", "nbDb=tcp:127.0.0.1:6641,preset=kube-ovn"),
        ("tls", "nbDb=ssl:127.0.0.1:6641"),
        ("per-node", "preset=ovn-kubernetes"),
        ("mine", "monitoring.enabled=true"),
    ] {
        let of_overlay = comparable(&site.shell(&format!("kubectl kustomize manifests/{overlay}")));
        let of_chart = comparable(&run(&mut helm(&site, "template", &format!("--no-hooks --set {values}"))));
        assert_eq!(Vec::from_iter(of_chart.keys()), Vec::from_iter(of_overlay.keys()), "{overlay}");
        of_chart.iter().for_each(|(name, object)| assert_eq!(*object, of_overlay[name], "{name} of {overlay}"));
    }
    let version = env!("CARGO_PKG_VERSION");
    let chart = site.shell("helm lint --strict manifests/chart >&2; helm show chart manifests/chart");
    assert_has(&chart, &[&format!("appVersion: {version}"), &format!("\nversion: {version}")]);
}

#[test]
fn a_bad_value_is_refused_by_its_name() {
    let site = Site::new(Ovn::New);
    for (value, complaint) in [
        ("nbdb=tcp:10.0.0.1:6641", "nbdb"),
        ("nbDb=10.0.0.1:6641", "nbDb"),
        ("preset=calico", "preset"),
        ("preset=kube-ovn", "give the addresses of its ovn-central nodes"),
        ("flags={strict-admission}", "flags"),
        ("flags={--listen=:1}", "set the value port instead"),
        ("flags={--nb-db=tcp:10.0.0.1:6641}", "set the value nbDb instead"),
        ("flags={--cni=kube-ovn}", "set the value preset instead"),
        ("flags={--lease-name=mine}", "the chart sets up the Lease"),
        ("image.repository=registry.example:5000/ovn-netpol:1", "repository"),
        ("image.tag=sha256:0", "tag"),
        ("nbDb=tcp:10.0.0.1:6641,tls.secretName=mine", "would not be encrypted"),
        ("image=null", "image"),
        ("image.digest=latest", "digest"),
    ] {
        let output = try_run(&mut helm(&site, "template", &format!("--set {value}")));
        assert!(!output.status.success(), "{value}");
        assert_has(&stderr(&output), &[complaint]);
    }
}

#[test]
fn an_image_can_be_pinned_and_an_optional_value_removed() {
    let (site, digest) = (Site::new(Ovn::New), format!("sha256:{}", "0".repeat(64)));
    let removed = "nbDb=null,flags=null,nodeSelector=null,tolerations=null,resources=null";
    let yaml =
        run(&mut helm(&site, "template", &format!("--set {removed},image.digest={digest},image.pullPolicy=Always")));
    assert_has(&yaml, &[&format!("@{digest}"), "imagePullPolicy: Always", "kind: DaemonSet"]);
}

/// Flux leaves links out of what it takes from Git, so the chart has copies.
#[test]
fn the_charts_files_are_copies_of_those_of_the_overlays() {
    let manifests = root().join("manifests");
    for copy in std::fs::read_dir(manifests.join("chart/files")).unwrap().map(Result::unwrap) {
        assert!(copy.file_type().unwrap().is_file(), "{copy:?} is a link");
        let places = ["base", "crd", "monitoring"].map(|folder| manifests.join(folder).join(copy.file_name()));
        let original = places.iter().find(|path| path.exists()).unwrap();
        let is_equal = std::fs::read(original).unwrap() == std::fs::read(copy.path()).unwrap();
        assert!(is_equal, "copy {} to {}", original.display(), copy.path().display());
    }
}

#[test]
fn the_chart_can_be_a_conditional_dependency() {
    let site = Site::new(Ovn::New);
    let dependency = json!({"name": "ovn-netpol", "version": "*", "condition": "ovn-netpol.enabled"});
    site.shell(&format!("mkdir -p parent/charts; cp -r {}/manifests/chart parent/charts/ovn-netpol", root().display()));
    site.write(
        "parent/Chart.yaml",
        json!({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [dependency]}).to_string(),
    );
    let render = |enabled| site.shell(&format!("helm template parent --set ovn-netpol.enabled={enabled},global.x=1"));
    assert_has(&render(true), &["kind: DaemonSet", "kind: ClusterRole"]);
    assert_eq!(render(false).trim(), "");
}

/// Argo CD renders with the cluster's APIs and keeps the hooks for a deletion. It and Flux apply again and again.
#[test]
fn a_tool_that_renders_and_applies_the_chart_sees_no_drift() {
    let stack = with_crds();
    stack.api.install_open_crd("kubeovn.io/v1", "Subnet", "Cluster");
    stack.site.shell("kubectl create namespace ovn-netpol; ovn-appctl -t $PWD/ovnnb_db.ctl ovsdb-server/add-remote ptcp:6641:127.0.0.1");
    let apis = stack.site.shell("kubectl api-versions | paste -sd,");
    let values = format!("--no-hooks --api-versions={apis} --set nbDb=tcp:127.0.0.1:6641,cleanupOnUninstall=true");
    stack.site.write("rendered.yaml", run(&mut helm(&stack.site, "template", &values)));
    for how in ["--server-side=false", "--server-side --force-conflicts --field-manager=tool"] {
        stack.site.shell(&format!("kubectl apply {how} -f rendered.yaml"));
        let controller = start_controller(&stack, &workload(&stack, "ovn-netpol", "deployments", "ovn-netpol"));
        let has_published = || stdout(&stack.cli(&["version"])).contains("--cni=kube-ovn");
        wait_until("the controller has published its flags", has_published);
        stack.site.shell(&format!("kubectl apply {how} -f rendered.yaml; kubectl diff {how} -f rendered.yaml"));
        assert!(has_published());
        controller.stop();
    }
}
