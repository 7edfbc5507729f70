//! Turns the documents of files into records.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::classify::{Class, classify};
use super::{Manifests, documents, strict, workloads};
use crate::cni::Cni;
use crate::kubernetes::kinds::{Decoded, POD};
use crate::objects::{Kind, Name, Object, Pod, is_dns_label, is_dns_subdomain};

/// Reads the objects of these `kinds`. `namespace` is for those that name none.
pub fn read(paths: &[PathBuf], kinds: &[Kind], cni: &dyn Cni, namespace: &str) -> anyhow::Result<Manifests> {
    let mut reader = Reader { kinds, cni, namespace, manifests: Manifests::default() };
    for path in paths {
        for file in documents::files(path)? {
            let name = if file == *"-" { "standard input".to_owned() } else { file.display().to_string() };
            let documents = documents::read(&file).with_context(|| name.clone())?;
            // It is what a failed export leaves behind.
            if documents.is_empty() {
                reader.manifests.warnings.push(format!("{name} holds no document"));
            }
            for (index, document) in documents.into_iter().enumerate() {
                reader.add(document, &format!("{name}, document {}", index + 1))?;
            }
        }
    }
    Ok(reader.manifests)
}

struct Reader<'a> {
    kinds: &'a [Kind],
    cni: &'a dyn Cni,
    namespace: &'a str,
    manifests: Manifests,
}

impl Reader<'_> {
    /// Adds an object, or each item of a list.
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
        let descriptor = match template.map_or_else(|| classify(&document, api, kind), |_| Ok(Class::Read(&POD)))? {
            Class::Read(descriptor) if self.kinds.contains(&descriptor.kind) => descriptor,
            Class::Read(descriptor) => {
                self.manifests.left_out.extend(Some(descriptor.kind).filter(|kind| kind.is_policy()));
                return Ok(());
            }
            Class::Unrelated => return Ok(()),
            Class::Skipped(reason) => {
                self.manifests.warnings.push(format!("{origin}: skipped, since {reason}"));
                return Ok(());
            }
        };
        strict::check_spec(descriptor, &document)?;
        strict::drop_nulls(&mut document);
        self.complete_metadata(&mut document, descriptor.kind)?;
        if let Some(path) = template {
            return self.add_workload(&document, kind, path, origin);
        }
        let Decoded { id, object, .. } = strict::decode(descriptor, self.cni, &document)?;
        // Each command reports what is not enforced itself, for files and clusters alike.
        let harmless = object.iter().flat_map(Object::problems).filter(|problem| !problem.affects_enforcement());
        self.manifests.warnings.extend(harmless.map(|problem| format!("{origin}: {problem}")));
        if self.manifests.objects.insert(id.clone(), object.clone()).is_some_and(|earlier| earlier != object) {
            self.manifests.warnings.push(format!("{origin}: replaces an earlier definition of {id}"));
        }
        Ok(())
    }

    fn complete_metadata(&self, document: &mut Value, kind: Kind) -> anyhow::Result<()> {
        let metadata = document["metadata"].as_object_mut().context("metadata: a mapping with a name is required")?;
        if let Some(prefix) =
            metadata.get("generateName").and_then(Value::as_str).filter(|_| !metadata.contains_key("name"))
        {
            metadata.insert(
                "name".to_owned(),
                format!("{prefix}{}", self.manifests.objects.len() + self.manifests.templates.len()).into(),
            );
        }
        let name = metadata.get("name").unwrap_or(&Value::Null);
        let is_valid = if kind == Kind::Namespace { is_dns_label } else { is_dns_subdomain };
        ensure!(name.as_str().is_some_and(is_valid), "metadata.name: {name} is not a valid name");
        if kind.is_namespaced() {
            let namespace = metadata.entry("namespace").or_insert("".into());
            if namespace == "" {
                *namespace = self.namespace.into();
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
        strict::decode(&POD, self.cni, &json!({"metadata": metadata}))?;
        // A Deployment's ReplicaSets and a CronJob's Jobs are spoken for by their owner.
        if matches!(kind, "ReplicaSet" | "Job") && metadata["ownerReferences"][0].is_object() {
            return Ok(());
        }
        let [namespace, name] = ["namespace", "name"].map(|key| metadata[key].as_str().unwrap_or_default());
        let workload = Name::from(format!("{}/{name}", kind.to_lowercase()));
        let mut pods = Vec::new();
        for pod in workloads::pods(document, kind, path)? {
            let decoded = strict::decode(&POD, self.cni, &pod)
                .map_err(|error| anyhow::anyhow!("{}.{error}", path[1..].replace('/', ".")))?;
            if let Some(Object::Pod(pod)) = decoded.object {
                pods.push((
                    decoded.id.name,
                    Arc::new(Pod { workload: Some(workload.clone()), ..Arc::unwrap_or_clone(pod) }),
                ));
            }
        }
        if self
            .manifests
            .templates
            .insert((namespace.into(), workload), pods.clone())
            .is_some_and(|earlier| earlier != pods)
        {
            self.manifests
                .warnings
                .push(format!("{origin}: replaces an earlier definition of {kind} {namespace}/{name}"));
        }
        Ok(())
    }
}
