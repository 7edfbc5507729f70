//! The commands as a gate for pull requests: on files, and never with a false all-clear.

mod applying;
mod assertions;
mod cni_objects;
#[path = "../command/mod.rs"]
mod command;
mod incomplete;
mod inputs;
mod lint;
mod matrix;
mod pipelines;
mod possible;
mod reports;
mod vpcs;
mod warnings;

use std::path::Path;

use command::{Answer, run};
use serde_json::{Value, json};

/// Splits `namespace/name`. Without a slash there is no namespace.
fn object(api: &str, kind: &str, path: &str, spec: Value) -> Value {
    let metadata = match path.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": path}),
    };
    json!({"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec})
}

fn with(mut object: Value, pointer: &str, value: Value) -> Value {
    *pointer.split('/').skip(1).fold(&mut object, |parent, key| &mut parent[key]) = value;
    object
}

fn template(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "app"}]}})
}

/// Its pods have its name as their `app`.
fn deployment(path: &str) -> Value {
    object("apps/v1", "Deployment", path, json!({"template": template(json!({"app": path.rsplit('/').next()}))}))
}

fn pod(path: &str, labels: Value) -> Value {
    with(object("v1", "Pod", path, json!({})), "/metadata/labels", labels)
}

fn namespace(name: &str, labels: Value) -> Value {
    with(object("v1", "Namespace", name, json!({})), "/metadata/labels", labels)
}

fn policy(path: &str, spec: Value) -> Value {
    object("networking.k8s.io/v1", "NetworkPolicy", path, spec)
}

fn app(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}

/// `shop/db` accepts this peer alone.
fn db_accepts(peer: Value) -> Value {
    policy("shop/db", json!({"podSelector": app("db"), "ingress": [{"from": [peer]}]}))
}

fn write(folder: &Path, name: &str, content: impl ToString) -> String {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, content.to_string()).unwrap();
    path.display().to_string()
}

/// The columns of the answer are closed up, so that a test can name a whole line.
fn compare(command: &str, base: &[Value], head: &[Value]) -> Answer {
    let folder = tempfile::tempdir().unwrap();
    let base = write(folder.path(), "base.json", json!(base));
    let answer = run(&command.replace("BASE", &base), json!(head).to_string());
    let lines = answer.out.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n");
    Answer { out: lines.collect(), ..answer }
}

/// Runs a command on one set of objects.
fn ask(command: &str, objects: &[Value]) -> Answer {
    compare(&format!("{command} -f BASE"), objects, &[])
}

fn ask_json(command: &str, objects: &[Value]) -> Value {
    let answer = run(&format!("{command} -f - -o json"), json!(objects).to_string());
    serde_json::from_str(&answer.out).unwrap_or_else(|_| panic!("{}", answer.err))
}

fn pods(name: &str) -> Value {
    json!({"podSelector": app(name)})
}

fn cluster_policy(name: &str, tier: &str, ingress: Value) -> Value {
    let spec = json!({"tier": tier, "priority": 1, "subject": {"namespaces": {}}, "ingress": ingress});
    object("policy.networking.k8s.io/v1alpha2", "ClusterNetworkPolicy", name, spec)
}

fn diff(base: &[Value], head: &[Value], flags: &str) -> Answer {
    compare(&format!("diff BASE -{flags}"), base, head)
}

fn plan(base: &[Value], files: &[Value], flags: &str) -> Answer {
    compare(&format!("plan --base BASE -f -{flags}"), base, files)
}

/// The lines that open or close something.
fn changes(answer: &Answer) -> Vec<&str> {
    assert_ne!(answer.status, 2, "{}", answer.err);
    answer.out.lines().filter(|line| line.starts_with(['+', '-'])).collect()
}
