//! A real API server, and a blocking client for it.

use futures::StreamExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::process::{Daemon, root, wait_until};
use super::site::Site;

pub struct Api {
    server: Option<Daemon>,
    _etcd: Daemon,
    runtime: Runtime,
    client: kube::Client,
}

/// A method, a path and a body.
pub type Request = (&'static str, String, Value);

fn plural(kind: &str) -> String {
    match &kind.to_lowercase()[..] {
        "networkattachmentdefinition" => "network-attachment-definitions".to_owned(),
        "endpoints" => "endpoints".to_owned(),
        "securitygroup" => "security-groups".to_owned(),
        "multinetworkpolicy" => "multi-networkpolicies".to_owned(),
        kind => kind.strip_suffix('y').map_or(format!("{kind}s"), |stem| format!("{stem}ies")),
    }
}

pub fn collection(object: &Value) -> String {
    let api = object["apiVersion"].as_str().unwrap();
    let plural = plural(object["kind"].as_str().unwrap());
    let scope = object["metadata"]["namespace"]
        .as_str()
        .map(|namespace| format!("namespaces/{namespace}/"))
        .unwrap_or_default();
    format!("/{}/{api}/{scope}{plural}", if api == "v1" { "api" } else { "apis" })
}

pub fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), object["metadata"]["name"].as_str().unwrap())
}

/// There is no kubelet, so a pod's status is written as one would.
pub fn status_request(object: &Value) -> Option<Request> {
    (object["kind"] == "Pod" && object["status"].is_object())
        .then(|| ("PATCH", format!("{}/status", path(object)), json!({"status": object["status"]})))
}

impl Api {
    pub fn start(site: &Site) -> Self {
        let etcd = site.serve("etcd", &[]);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (server, client) = Self::launch(site, &runtime);
        Self { server: Some(server), _etcd: etcd, runtime, client }
    }

    fn launch(site: &Site, runtime: &Runtime) -> (Daemon, kube::Client) {
        let mut server = site.serve("apiserver", &[]);
        server.wait_until("the API server listens", || {
            std::net::TcpStream::connect("127.0.0.1:6443").is_ok() && site.path("certs/apiserver.key").exists()
        });
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(site.path("kubeconfig")).unwrap();
            let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
            (config.default_retry, config.proxy_url) = (false, None);
            kube::Client::try_from(config).unwrap()
        });
        let works = |path: &str| runtime.block_on(send(&client, ("GET", path.to_owned(), Value::Null))).is_ok();
        server.wait_until("the API server is ready", || works("/readyz") && works("/api/v1/namespaces/default"));
        (server, client)
    }

    #[allow(dead_code, reason = "for the benchmarks")]
    pub fn pid(&self) -> u32 {
        self.server.as_ref().unwrap().pid()
    }

    /// Reads these paths side by side, and keeps nothing.
    #[allow(dead_code, reason = "for the benchmarks")]
    pub fn drain(&self, paths: &[&str]) {
        let read = async |path: &&str| {
            let body = self.client.request_stream(http::Request::get(*path).body(Vec::new()).unwrap()).await.unwrap();
            futures::io::copy_buf(Box::pin(body), &mut futures::io::sink()).await.unwrap();
        };
        self.runtime.block_on(futures::future::join_all(paths.iter().map(read)));
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn restart(&mut self, site: &Site) {
        self.kill();
        let (server, client) = Self::launch(site, &self.runtime);
        (self.server, self.client) = (Some(server), client);
    }

    pub fn try_call(&self, method: &'static str, path: &str, body: &Value) -> Result<Value, String> {
        self.runtime.block_on(send(&self.client, (method, path.to_owned(), body.clone())))
    }

    #[track_caller]
    pub fn call(&self, method: &'static str, path: &str, body: &Value) -> Value {
        self.try_call(method, path, body).unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    /// Sends requests side by side, in no particular order.
    #[allow(dead_code, reason = "for the benchmarks")]
    pub fn call_all(&self, requests: impl IntoIterator<Item = Request>) {
        let calls = futures::stream::iter(requests)
            .for_each_concurrent(16, async |request| drop(send(&self.client, request).await.unwrap()));
        self.runtime.block_on(calls);
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, &Value::Null)
    }

    /// Creates the object, or replaces its labels, annotations, status and, for a policy or a slice, its contents.
    #[track_caller]
    pub fn apply(&self, object: &Value) -> Value {
        let stored = match self.try_call("GET", &path(object), &Value::Null) {
            Err(_) => self.call("POST", &collection(object), object),
            Ok(_) => {
                let contents = match object["kind"].as_str().unwrap() {
                    "EndpointSlice" => &["/endpoints", "/ports"][..],
                    kind if kind.ends_with("Policy") => &["/spec"],
                    _ => &[],
                };
                let fields = ["/metadata/labels", "/metadata/annotations"].iter().chain(contents);
                let edits: Vec<_> = fields
                    .map(|at| json!({"op": "add", "path": at, "value": object.pointer(at).unwrap_or(&json!({}))}))
                    .collect();
                self.call("PATCH", &path(object), &edits.into())
            }
        };
        status_request(object).map_or(stored, |(method, path, body)| self.call(method, &path, &body))
    }

    /// Installs the ClusterNetworkPolicy CRD that is made from the project's own types.
    pub fn install_crd(&self) -> Value {
        self.install_crd_from(&root().join("tests/data/crd.json"))
    }

    /// Installs the CRDs of AdminNetworkPolicy and its Baseline: the official ones if `ANP_CRDS` names their folder.
    pub fn install_admin_crds(&self) -> Vec<Value> {
        let files: Vec<_> = match std::env::var_os("ANP_CRDS") {
            Some(folder) => std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect(),
            None => ["admin", "baseline"].map(|kind| root().join(format!("tests/data/crd-{kind}.json"))).into(),
        };
        files.iter().map(|file| self.install_crd_from(file)).collect()
    }

    pub fn install_staged_crd(&self) {
        self.install_crd_from(&root().join("manifests/crd/staged-network-policy.yaml"));
    }

    pub fn install_extended_crd(&self) {
        self.install_crd_from(&root().join("manifests/crd/extended-network-policy.yaml"));
    }

    pub fn install_crd_from(&self, file: &std::path::Path) -> Value {
        self.install(serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap())
    }

    /// Installs a CRD that takes any fields, for a kind of a CNI. The scope is `Namespaced` or `Cluster`.
    pub fn install_open_crd(&self, api_version: &str, kind: &str, scope: &str) {
        let ((group, version), plural) = (api_version.split_once('/').unwrap(), plural(kind));
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
        self.install(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions},
        }));
    }

    pub fn install_attachment_crd(&self) {
        self.install_open_crd("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "Namespaced");
    }

    fn install(&self, crd: Value) -> Value {
        self.call("POST", &collection(&crd), &crd);
        let [group, version, plural] = ["/spec/group", "/spec/versions/0/name", "/spec/names/plural"]
            .map(|at| crd.pointer(at).unwrap().as_str().unwrap());
        let list = format!("/apis/{group}/{version}/{plural}");
        wait_until("the CRD is served", || self.try_call("GET", &list, &Value::Null).is_ok());
        crd
    }

    /// Deletes at once. A namespace goes without waiting for what is in it.
    #[track_caller]
    pub fn delete(&self, object: &Value) {
        let mut deleted = self.call("DELETE", &path(object), &json!({"gracePeriodSeconds": 0}));
        if object["kind"] == "Namespace" {
            deleted["spec"] = json!({"finalizers": []});
            self.call("PUT", &format!("{}/finalize", path(object)), &deleted);
        }
    }
}

async fn send(client: &kube::Client, (method, path, body): Request) -> Result<Value, String> {
    let content = match (method, body.is_array()) {
        ("PATCH", true) => "application/json-patch+json",
        ("PATCH", false) => "application/merge-patch+json",
        _ => "application/json",
    };
    let bytes = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let request =
        http::Request::builder().method(method).uri(path).header("content-type", content).body(bytes).unwrap();
    let text = client.request_text(request).await.map_err(|error| error.to_string())?;
    Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
}
