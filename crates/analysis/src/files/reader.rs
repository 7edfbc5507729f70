//! Turns the documents of files into records.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use model::cni::{Cni, bears_on_traffic};
use model::kinds::{
    Decoded, Descriptor, Installation, POD, Reference, decode_endpoints, decode_service, decode_slice, workload_name,
};
use model::objects::{HostNetworkPod, Id, Kind, Object, is_dns_label, is_dns_subdomain};
use rustc_hash::FxBuildHasher;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::classify::{DocumentType, Outline, classify};
use super::json_text::repeated_key;
use super::manifests::Warning;
use super::nulls::{self, Schema};
use super::provenance::Provenance;
use super::unjudged::{Doubt, UnreadContent, as_applied, nested_policy, placement};
use super::workloads::{self, Workload};
use super::{Manifests, documents, strict};
use crate::{Diagnostic, Gap};

/// Well above the 3 MiB that an API server accepts.
const MAX_OBJECT_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub struct Reading<'a> {
    /// The kinds to read, beside workloads and Services.
    pub kinds: &'a [Kind],
    pub cni: &'a dyn Cni,
    /// For the objects that name none.
    pub namespace: &'a str,
}

impl Reading<'_> {
    /// Reads objects that came from the API server.
    pub fn live_objects(self, objects: &[Value]) -> anyhow::Result<Manifests> {
        let mut reader = Reader::new(self);
        objects.iter().try_for_each(|object| reader.add(&object.to_string(), "the cluster", ("", "")))?;
        Ok(reader.manifests)
    }
}

pub struct Reader<'a> {
    reading: Reading<'a>,
    pub manifests: Manifests,
    /// Of any kind, read or not.
    pub object_count: usize,
    /// How many names have been made from each `generateName`.
    generated: BTreeMap<String, usize>,
}

/// One object, and what reading it has brought to light.
struct Document<'a> {
    json: &'a str,
    origin: &'a str,
    api: &'a str,
    kind: &'a str,
    id: Option<Id>,
    warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(reading: Reading<'a>) -> Self {
        Self { reading, manifests: Manifests::default(), object_count: 0, generated: BTreeMap::new() }
    }

    pub fn add_input(&mut self, name: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        let documents = documents::parse(bytes).with_context(|| name.to_owned())?;
        // It is what a failed export leaves behind.
        if documents.is_empty() {
            self.manifests.warnings.push(Warning {
                diagnostic: Diagnostic::NoDocument(name.to_owned()),
                object: None,
                fingerprint: 0,
            });
        }
        let mut documents = documents.into_iter().zip(1..);
        documents.try_for_each(|(json, number)| self.add(&json, &format!("{name}, document {number}"), ("", "")))
    }

    /// Adds an object, or each item of a list. The API server leaves the version and the kind
    /// out of the items of a typed list, so those are `implied`.
    fn add(&mut self, json: &str, origin: &str, implied: (&str, &str)) -> anyhow::Result<()> {
        if json.starts_with('[') {
            return self.add_items(json, origin, ("", ""));
        }
        ensure!(json.starts_with('{'), "{origin}: expected a Kubernetes object");
        let outline: Outline = serde_json::from_str(json).with_context(|| origin.to_owned())?;
        let api = outline.api_version().unwrap_or_else(|| implied.0.to_owned());
        let kind = outline.kind().unwrap_or_else(|| implied.1.to_owned());
        match (kind.strip_suffix("List"), outline.items) {
            (Some(""), Some(items)) => return self.add_items(items.get(), origin, ("", "")),
            (Some(item_kind), Some(items)) => return self.add_items(items.get(), origin, (&api, item_kind)),
            (Some(item_kind), None) if outline.spec.is_none() => {
                return check_empty_list(json, item_kind).context(origin.to_owned());
            }
            _ => {}
        }
        self.object_count += usize::from(!kind.is_empty());
        let origin = match outline.name().filter(|_| !kind.is_empty()) {
            Some(name) => format!("{origin} ({} {})", kind.escape_debug(), name.escape_debug()),
            None => origin.to_owned(),
        };
        let mut document = Document { json, origin: &origin, api: &api, kind: &kind, id: None, warnings: Vec::new() };
        self.add_object(&mut document, &outline).with_context(|| origin.clone())?;
        self.manifests.warnings.extend(document.warnings.iter().map(|message| Warning {
            diagnostic: Diagnostic::OfDocument { origin: origin.clone(), remark: message.clone() },
            object: document.id.clone(),
            fingerprint: FxBuildHasher.hash_one((message, json)),
        }));
        Ok(())
    }

    fn add_items(&mut self, json: &str, origin: &str, implied: (&str, &str)) -> anyhow::Result<()> {
        let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) else {
            bail!("{origin}: items: a list is required")
        };
        let mut items = items.into_iter().zip(1..);
        items.try_for_each(|(item, number)| self.add(item.get(), &format!("{origin}, item {number}"), implied))
    }

    fn add_object(&mut self, document: &mut Document, outline: &Outline) -> anyhow::Result<()> {
        let class = classify(outline, document.api, document.kind)?;
        let known_kind = if let DocumentType::Read(descriptor) = class { Some(descriptor.kind) } else { None };
        let is_left_to_cni = known_kind.is_some_and(|kind| kind.is_policy() && !self.reading.kinds.contains(&kind));
        if is_left_to_cni || bears_on_traffic(document.group(), document.kind) {
            self.add_unjudged(document, known_kind.is_some_and(Kind::is_namespaced))?;
        } else if let Some((kind, json)) = known_kind.map_or_else(|| nested_policy(document.json), |_| None) {
            let gap = Gap::NestedPolicy { origin: document.origin.to_owned(), kind };
            self.manifests.doubts.push(Doubt { gap, unread: UnreadContent::Json(json) });
        }
        let outcome = match class {
            DocumentType::Read(descriptor) if self.reading.kinds.contains(&descriptor.kind) => {
                return self.add_record(document, descriptor);
            }
            DocumentType::Read(descriptor) => {
                self.manifests.left_out.extend(Some(descriptor.kind).filter(|kind| kind.is_policy()));
                Ok(())
            }
            DocumentType::Workload => return self.add_workload(document),
            DocumentType::PossibleWorkload if document.json.len() <= MAX_OBJECT_BYTES => self.add_workload(document),
            DocumentType::Service => self.parse_namespaced(document).and_then(|value| {
                self.manifests.services.add(decode_service(&value)?);
                Ok(())
            }),
            DocumentType::EndpointSlice => self.parse_namespaced(document).and_then(|value| {
                self.manifests.services.slices.push(decode_slice(&value)?);
                Ok(())
            }),
            DocumentType::Endpoints => self.parse_namespaced(document).and_then(|value| {
                self.manifests.services.slices.extend(decode_endpoints(&value)?);
                Ok(())
            }),
            DocumentType::Skipped(reason) => Err(anyhow!(reason)),
            DocumentType::PossibleWorkload | DocumentType::Unrelated => Ok(()),
        };
        // We do not know these kinds well enough to call an object invalid.
        document.warnings.extend(outcome.err().map(|reason| format!("skipped, since {reason:#}")));
        Ok(())
    }

    fn add_unjudged(&mut self, document: &Document, is_namespaced: bool) -> anyhow::Result<()> {
        let value: Value = serde_json::from_str(document.json)?;
        let [namespace, name] = ["namespace", "name"].map(|key| value["metadata"][key].as_str().unwrap_or_default());
        let namespace = if namespace.is_empty() && is_namespaced { self.reading.namespace } else { namespace };
        let (object, spec) = (document.reference(namespace, name), as_applied(&value, "/spec"));
        if let Some(earlier) = self.manifests.unjudged.insert(object.clone(), spec.clone()).filter(|it| *it != spec) {
            self.add_second_definition(document, &object, UnreadContent::Json(earlier));
        }
        // The names become part of a URL.
        let is_valid = is_dns_subdomain(name) && (namespace.is_empty() || is_dns_label(namespace));
        self.manifests.references.extend(is_valid.then_some(object));
        Ok(())
    }

    fn add_second_definition(&mut self, document: &Document, object: &Reference, earlier: UnreadContent) {
        let gap = Gap::DefinedTwice { origin: document.origin.to_owned(), object: object.clone() };
        self.manifests.doubts.push(Doubt { gap, unread: earlier });
    }

    fn add_placement(&mut self, document: &Document, object: &Reference, placement: Vec<(String, Value)>) {
        if placement.is_empty() && !self.manifests.placements.contains_key(object) {
            return;
        }
        if let Some(earlier) =
            self.manifests.placements.insert(object.clone(), placement.clone()).filter(|it| *it != placement)
        {
            self.add_second_definition(document, object, UnreadContent::Json(earlier.into_iter().collect()));
        }
    }

    fn add_record(&mut self, document: &mut Document, descriptor: &Descriptor) -> anyhow::Result<()> {
        let mut value = document.parse()?;
        strict::check_spec(descriptor, &value)?;
        let schema = if descriptor.installation == Installation::BuiltIn { Schema::BuiltIn } else { Schema::Crd };
        document.warnings.extend(nulls::resolve(&mut value, schema));
        self.complete_metadata(&mut value, descriptor.kind)?;
        let Decoded { id, object, .. } = strict::decode(descriptor, self.reading.cni, &value)?;
        let object = object.or_else(|| self.host_network_pod(descriptor, &value));
        // Each command reports what is not enforced itself, for files and clusters alike.
        let harmless = object.iter().flat_map(Object::problems).filter(|problem| !problem.affects_enforcement());
        document.warnings.extend(harmless.map(ToString::to_string));
        let reference = document.reference(&id.namespace, &id.name);
        if id.kind == Kind::Pod {
            self.add_placement(document, &reference, placement(&value, &[String::new()]));
        }
        if matches!(id.kind, Kind::Namespace | Kind::Pod) {
            let provenance = Provenance::of(&value, "");
            if provenance == Provenance::Manifest {
                self.manifests.references.insert(reference.clone());
            }
            self.manifests.provenances.insert(id.clone(), provenance);
        }
        if let Some(earlier) = self.manifests.objects.insert(id.clone(), object.clone()).filter(|it| *it != object) {
            self.add_second_definition(document, &reference, UnreadContent::Object(earlier));
        }
        document.id = Some(id);
        Ok(())
    }

    /// Under a CNI that has no use for such a pod, the commands still name it for what it is.
    fn host_network_pod(&self, descriptor: &Descriptor, value: &Value) -> Option<Object> {
        if descriptor.kind != Kind::Pod || value["spec"]["hostNetwork"] != true {
            return None;
        }
        let ordinary = json!({"metadata": value["metadata"], "status": value.get("status").unwrap_or(&json!({}))});
        let object = strict::decode(&POD, self.reading.cni, &ordinary).ok()?.object?;
        let (labels, workload) = (object.labels()?.clone(), object.workload().cloned());
        Some(Object::HostNetworkPod(Arc::new(HostNetworkPod { labels, workload, addresses: Box::default() })))
    }

    fn add_workload(&mut self, document: &mut Document) -> anyhow::Result<()> {
        let mut value = document.parse()?;
        let warnings = nulls::resolve(&mut value, Schema::BuiltIn);
        let (group, kind) = (document.group(), document.kind);
        let pointers = workloads::template_pointers(&value, group, kind);
        if pointers.is_empty() || workloads::is_made_from_a_template(&value, document.kind) {
            document.warnings.clear();
            return Ok(());
        }
        document.warnings.extend(warnings);
        self.complete_metadata(&mut value, Kind::Pod)?;
        let Id { namespace, name, .. } =
            strict::decode(&POD, self.reading.cni, &json!({"metadata": value["metadata"]}))?.id;
        let workload = Workload::read(&value, group, document.kind, self.reading.cni)?;
        let id = (namespace.clone(), workload_name(document.kind, &name));
        let reference = document.reference(&namespace, &name);
        if let Some(earlier) = self.manifests.workloads.remove(&id).filter(|earlier| *earlier != workload) {
            self.add_second_definition(document, &reference, UnreadContent::Workload(earlier));
        }
        self.add_placement(document, &reference, placement(&value, &pointers));
        self.manifests.workloads.insert(id, workload);
        self.manifests.references.insert(reference);
        Ok(())
    }

    fn parse_namespaced(&mut self, document: &mut Document) -> anyhow::Result<Value> {
        let mut value = document.parse()?;
        nulls::resolve(&mut value, Schema::Service);
        self.complete_metadata(&mut value, Kind::Pod)?;
        Ok(value)
    }

    fn complete_metadata(&mut self, document: &mut Value, kind: Kind) -> anyhow::Result<()> {
        let metadata = document["metadata"].as_object_mut().context("metadata: a mapping with a name is required")?;
        if let Some(prefix) = metadata
            .get("generateName")
            .and_then(Value::as_str)
            .filter(|_| metadata.get("name").is_none_or(|name| name == ""))
        {
            let count = self.generated.entry(prefix.to_owned()).or_default();
            *count += 1;
            metadata.insert("name".to_owned(), format!("{prefix}{count}").into());
        }
        let name = metadata.get("name").unwrap_or(&Value::Null);
        let is_valid = if kind == Kind::Namespace { is_dns_label } else { is_dns_subdomain };
        ensure!(name.as_str().is_some_and(is_valid), "metadata.name: {name} is not a valid name");
        if kind.is_namespaced() {
            let namespace = metadata.entry("namespace").or_insert("".into());
            if namespace == "" {
                *namespace = self.reading.namespace.into();
            }
            ensure!(
                namespace.as_str().is_some_and(is_dns_label),
                "metadata.namespace: {namespace} is not a valid name"
            );
        }
        Ok(())
    }
}

impl<'a> Document<'a> {
    fn group(&self) -> &'a str {
        self.api.split_once('/').map_or("", |(group, _)| group)
    }

    /// Of a repeated key the last value counts, as it does for kubectl.
    fn parse(&mut self) -> anyhow::Result<Value> {
        ensure!(
            self.json.len() <= MAX_OBJECT_BYTES,
            "the object is larger than the limit of {} MiB",
            MAX_OBJECT_BYTES >> 20
        );
        let value: Value = serde_json::from_str(self.json)?;
        // The text is compact, so it is longer than the value's only if something was dropped.
        if value.to_string().len() < self.json.len()
            && let Some(path) = repeated_key(self.json)
        {
            self.warnings.push(format!("{} is repeated, and only its last value counts", path[1..].escape_debug()));
        }
        Ok(value)
    }

    fn reference(&self, namespace: &str, name: &str) -> Reference {
        Reference {
            api_version: self.api.into(),
            kind: self.kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

/// A misspelt `items` must not pass for an empty list.
fn check_empty_list(json: &str, item_kind: &str) -> anyhow::Result<()> {
    if item_kind.is_empty() || item_kind.contains("NetworkPolicy") {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
        if let Some(field) =
            fields.keys().find(|field| !["apiVersion", "kind", "metadata", "items"].contains(&field.as_str()))
        {
            bail!("{}: unknown field", field.escape_debug());
        }
    }
    Ok(())
}
