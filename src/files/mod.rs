//! Reads manifests as people have them, and applies them to a cluster.

mod documents;
mod strict;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use crate::kubernetes::kinds::{CLUSTER_POLICY_API, Decoded, Decoder, is_dns_label, is_dns_subdomain};
use crate::objects::{Cluster, Id, Kind, Name, Object, Pod, Policy};

/// A workload: its namespace, and `kind/name`.
type Workload = (Name, Name);

pub struct Manifests {
    /// `None` for a pod that plays no part in policy.
    objects: BTreeMap<Id, Option<Object>>,
    templates: BTreeMap<Workload, Vec<(Name, Arc<Pod>)>>,
    pub warnings: Vec<String>,
    decoder: Decoder,
    namespace: String,
}

impl Manifests {
    /// `namespace` is for the objects that name none.
    pub fn read(paths: &[PathBuf], decoder: Decoder, namespace: &str) -> anyhow::Result<Self> {
        let mut manifests = Self {
            objects: BTreeMap::new(),
            templates: BTreeMap::new(),
            warnings: Vec::new(),
            decoder,
            namespace: namespace.to_owned(),
        };
        for path in paths {
            for file in documents::files(path)? {
                let name = if file == *"-" { "standard input".to_owned() } else { file.display().to_string() };
                let documents = documents::read(&file).with_context(|| name.clone())?;
                // It is what a failed export leaves behind.
                manifests.warnings.extend(documents.is_empty().then(|| format!("{name} holds no document")));
                for (index, document) in documents.into_iter().enumerate() {
                    manifests.add(document, &format!("{name}, document {}", index + 1))?;
                }
            }
        }
        Ok(manifests)
    }

    pub fn defines(&self, id: &Id) -> bool {
        self.objects.contains_key(id)
    }

    /// Does to a cluster what `kubectl apply` and the workload controllers would.
    pub fn apply_to(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        for (id, object) in &self.objects {
            let object = match object {
                Some(Object::Pod(pod)) => Some(placed(pod, cluster.pod(id))),
                // An edit does not cost a policy its place in the namespace's budget.
                Some(Object::Policy(policy)) => {
                    let created = cluster.policy(id).map_or(policy.created, |old| old.created);
                    Some(Object::Policy(Arc::new(Policy { created, ..Policy::clone(policy) })))
                }
                other => other.clone(),
            };
            cluster.set(id.clone(), object);
        }
        self.roll_out(cluster, |_, _| true);
        let namespaces: BTreeSet<_> =
            cluster.iter().map(|(id, _)| &id.namespace).filter(|name| !name.is_empty()).collect();
        let missing: Vec<_> =
            namespaces.into_iter().filter(|name| cluster.namespace(name).is_none()).cloned().collect();
        for name in missing {
            let Decoded { id, object, .. } =
                self.decoder.decode(Kind::Namespace, json!({"metadata": {"name": name}}))?;
            cluster.set(id, object);
        }
        Ok(())
    }

    /// Takes the jobs that have no pod in a live cluster to be between runs, and not new.
    pub fn assume_idle_jobs(&self, cluster: &mut Cluster) {
        self.roll_out(cluster, |workload, pods| {
            pods.is_empty() && ["job/", "cronjob/"].iter().any(|kind| workload.starts_with(kind))
        });
    }

    /// A workload's pods take on its template and keep their places. One with no pods gets stand-ins.
    fn roll_out(&self, cluster: &mut Cluster, wanted: impl Fn(&Name, &[Id]) -> bool) {
        let mut existing = BTreeMap::<Workload, Vec<Id>>::new();
        for (id, workload) in cluster.pods().filter_map(|(id, pod)| Some((id, pod.workload.clone()?))) {
            existing.entry((id.namespace.clone(), workload)).or_default().push(id.clone());
        }
        for (workload, pods) in &self.templates {
            let running = existing.remove(workload).unwrap_or_default();
            // Pods that the same files list are the truth, as in the output of `kubectl get all`,
            // unless the template has since been given a label that they lack.
            let is_current = |pod: &Arc<Pod>| {
                pods.iter().any(|(_, new)| new.labels.iter().all(|(key, value)| pod.labels.get(key) == Some(value)))
            };
            if running.iter().any(|id| self.defines(id) && cluster.pod(id).is_some_and(is_current))
                || !wanted(&workload.1, &running)
            {
                continue;
            }
            let old: BTreeMap<_, _> =
                running.into_iter().filter_map(|id| Some((id.name.clone(), cluster.pod(&id)?.clone()))).collect();
            let id = |name: Name| Id::new(Kind::Pod, workload.0.clone(), name);
            for name in old.keys() {
                cluster.set(id(name.clone()), None);
            }
            let replicas = pods.first().filter(|_| !old.is_empty() && !workload.1.starts_with("statefulset/"));
            let new = replicas
                .map_or_else(|| pods.clone(), |(_, pod)| old.keys().map(|name| (name.clone(), pod.clone())).collect());
            for (name, pod) in new {
                let object = placed(&pod, old.get(&name));
                let name = if cluster.get(&id(name.clone())).is_some() { workload.1.clone() } else { name };
                cluster.set(id(name), Some(object));
            }
        }
    }

    fn add(&mut self, mut document: Value, origin: &str) -> anyhow::Result<()> {
        let text = |key: &str| document[key].as_str().unwrap_or_default().to_owned();
        let (api, kind) = (text("apiVersion"), text("kind"));
        let items = if document.is_array() {
            Some(&mut document)
        } else {
            document.get_mut("items").filter(|items| kind.ends_with("List") && !items.is_null())
        };
        if let Some(items) = items {
            let Value::Array(items) = items.take() else { bail!("{origin}: items: a list is required") };
            for (index, mut item) in items.into_iter().enumerate() {
                // The API server leaves the kind out of the items of a typed list.
                if let Some(fields) = item.as_object_mut().filter(|_| kind != "List" && !kind.is_empty()) {
                    fields.entry("apiVersion").or_insert(api.as_str().into());
                    fields.entry("kind").or_insert(kind.trim_end_matches("List").into());
                }
                self.add(item, &format!("{origin}, item {}", index + 1))?;
            }
            return Ok(());
        }
        if kind.ends_with("List") && document["spec"].is_null() {
            let mut fields = document
                .as_object()
                .into_iter()
                .flat_map(|fields| fields.keys())
                .filter(|_| kind == "List" || kind.contains("NetworkPolicy"));
            if let Some(field) =
                fields.find(|field| !["apiVersion", "kind", "metadata", "items"].contains(&field.as_str()))
            {
                bail!("{origin}: {}: unknown field", field.escape_debug());
            }
            return Ok(());
        }
        let name = document["metadata"]["name"].as_str().filter(|_| !kind.is_empty());
        let origin = name.map_or_else(
            || origin.to_owned(),
            |name| format!("{origin} ({} {})", kind.escape_debug(), name.escape_debug()),
        );
        self.add_object(document, &api, &kind, &origin).context(origin)
    }

    fn add_object(&mut self, mut document: Value, api: &str, kind: &str, origin: &str) -> anyhow::Result<()> {
        ensure!(document.is_object(), "expected a Kubernetes object");
        let group = api.split_once('/').map_or("", |(group, _)| group);
        let template = workloads::template_path(group, kind);
        let Some(record) =
            template.map_or_else(|| self.classify(&document, api, kind, origin), |_| Ok(Some(Kind::Pod)))?
        else {
            return Ok(());
        };
        strict::check_spec(record, &document)?;
        strict::drop_nulls(&mut document);
        self.complete_metadata(&mut document, record)?;
        if let Some(path) = template {
            return self.add_workload(&document, kind, path, origin);
        }
        let Decoded { id, object, .. } = strict::decode(&self.decoder, record, &document)?;
        // Each command reports what is not enforced itself, for files and clusters alike.
        let harmless = object.iter().flat_map(Object::problems).filter(|problem| !problem.affects_enforcement());
        self.warnings.extend(harmless.map(|problem| format!("{origin}: {problem}")));
        if self.objects.insert(id.clone(), object.clone()).is_some_and(|earlier| earlier != object) {
            self.warnings.push(format!("{origin}: replaces an earlier definition of {id}"));
        }
        Ok(())
    }

    /// `None` for an unrelated kind. What only looks like a policy is an error, not unrelated.
    fn classify(&mut self, document: &Value, api: &str, kind: &str, origin: &str) -> anyhow::Result<Option<Kind>> {
        const KNOWN: [(&str, Kind); 5] = [
            ("v1", Kind::Namespace),
            ("v1", Kind::Node),
            ("v1", Kind::Pod),
            ("networking.k8s.io/v1", Kind::NetworkPolicy),
            (CLUSTER_POLICY_API, Kind::ClusterNetworkPolicy),
        ];
        let spec = &document["spec"];
        let group = api.split_once('/').map_or("", |(group, _)| group);
        // Other projects use these kinds' names in groups of their own.
        let is_foreign = group.contains('.') && !group.contains("k8s") && !group.contains("networking.");
        match KNOWN.into_iter().find(|(_, known)| known.to_string().eq_ignore_ascii_case(kind)) {
            Some((expected, known)) if api == expected && kind == known.to_string() => return Ok(Some(known)),
            Some((expected, known)) if api == expected => bail!("kind: expected {known}"),
            Some((expected, Kind::NetworkPolicy | Kind::ClusterNetworkPolicy)) if !is_foreign => {
                bail!("apiVersion: expected {expected}, not {api:?}")
            }
            _ if kind.is_empty() && (api.is_empty() || document["metadata"].is_null()) && spec.is_null() => {
                self.warnings.push(format!("{origin}: skipped, since it is not a Kubernetes object"))
            }
            _ if kind.is_empty() => bail!("kind: a kind is required"),
            _ if api.is_empty() && !spec.is_null() => bail!("apiVersion: an apiVersion is required"),
            None if api == "networking.k8s.io/v1"
                && !["Ingress", "IngressClass", "IPAddress", "ServiceCIDR"].contains(&kind)
                || api == CLUSTER_POLICY_API =>
            {
                bail!("kind: {api} has no kind {kind:?}")
            }
            _ if kind.contains("NetworkPolicy") => self.warnings.push(format!(
                "{origin}: skipped, since ovn-netpol does not enforce this kind of {}",
                api.escape_debug()
            )),
            _ => {}
        }
        Ok(None)
    }

    fn complete_metadata(&self, document: &mut Value, kind: Kind) -> anyhow::Result<()> {
        let metadata = document["metadata"].as_object_mut().context("metadata: a mapping with a name is required")?;
        if let Some(prefix) =
            metadata.get("generateName").and_then(Value::as_str).filter(|_| !metadata.contains_key("name"))
        {
            metadata.insert("name".to_owned(), format!("{prefix}{}", self.objects.len() + self.templates.len()).into());
        }
        let name = metadata.get("name").unwrap_or(&Value::Null);
        let is_valid = if kind == Kind::Namespace { is_dns_label } else { is_dns_subdomain };
        ensure!(name.as_str().is_some_and(is_valid), "metadata.name: {name} is not a valid name");
        if matches!(kind, Kind::Pod | Kind::NetworkPolicy) {
            let namespace = metadata.entry("namespace").or_insert("".into());
            if namespace == "" {
                *namespace = self.namespace.as_str().into();
            }
            ensure!(
                namespace.as_str().is_some_and(is_dns_label),
                "metadata.namespace: {namespace} is not a valid name"
            );
        }
        Ok(())
    }

    fn add_workload(&mut self, document: &Value, kind: &str, path: &str, origin: &str) -> anyhow::Result<()> {
        let metadata = &document["metadata"];
        strict::decode(&self.decoder, Kind::Pod, &json!({"metadata": metadata}))?;
        // A Deployment's ReplicaSets and a CronJob's Jobs are spoken for by their owner.
        if matches!(kind, "ReplicaSet" | "Job") && metadata["ownerReferences"][0].is_object() {
            return Ok(());
        }
        let [namespace, name] = ["namespace", "name"].map(|key| metadata[key].as_str().unwrap_or_default());
        let workload = Name::from(format!("{}/{name}", kind.to_lowercase()));
        let mut pods = Vec::new();
        for pod in workloads::pods(document, kind, path)? {
            let decoded = strict::decode(&self.decoder, Kind::Pod, &pod)
                .map_err(|error| anyhow::anyhow!("{}.{error}", path[1..].replace('/', ".")))?;
            if let Some(Object::Pod(pod)) = decoded.object {
                pods.push((
                    decoded.id.name,
                    Arc::new(Pod { workload: Some(workload.clone()), ..Arc::unwrap_or_clone(pod) }),
                ));
            }
        }
        if self.templates.insert((namespace.into(), workload), pods.clone()).is_some_and(|earlier| earlier != pods) {
            self.warnings.push(format!("{origin}: replaces an earlier definition of {kind} {namespace}/{name}"));
        }
        Ok(())
    }
}

/// The pod as the manifest has it, where the old one ran.
fn placed(pod: &Arc<Pod>, old: Option<&Arc<Pod>>) -> Object {
    Object::Pod(match old.filter(|_| pod.addresses.is_empty()) {
        Some(old) => Arc::new(Pod {
            uid: old.uid.clone(),
            node: old.node.clone(),
            addresses: old.addresses.clone(),
            annotated: old.annotated,
            created: old.created,
            terminating: old.terminating,
            ..Pod::clone(pod)
        }),
        None => pod.clone(),
    })
}
