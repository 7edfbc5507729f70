//! Decodes one object of a file. It needs no other, so the objects are decoded side by side.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use model::cni::{Cni, bears_on_traffic};
use model::kinds::{
    Decoded, Descriptor, Installation, POD, Reference, decode_endpoints, decode_service, decode_slice, decode_test,
};
use model::objects::{
    ConnectivityTest, EndpointSlice, HostNetworkPod, Id, Kind, Object, Service, is_dns_label, is_dns_subdomain,
};
use serde_json::{Value, json};

use super::classify::{DocumentType, Outline, classify};
use super::finished::FinishedPod;
use super::json_text::repeated_key;
use super::lines::Position;
use super::nulls::{self, Schema};
use super::provenance::{Provenance, is_export, last_applied};
use super::strict;
use super::unjudged::{PodPlacement, nested_policy, placement, substance};
use super::workloads::{self, Workload};

/// Well above the 3 MiB that an API server accepts.
const MAX_OBJECT_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub struct Reading<'a> {
    /// The kinds to read, beside workloads and Services.
    pub kinds: &'a [Kind],
    pub cni: &'a dyn Cni,
    /// For the objects that name none.
    pub namespace: &'a str,
    /// Whether to keep the `Details` of the objects, and so the text of the files.
    pub keeps_details: bool,
}

impl Reading<'_> {
    /// Whether the annotations that choose a pod's Subnet and security groups are read.
    fn judges_placement(self) -> bool {
        self.kinds.contains(&Kind::SecurityGroup)
    }
}

pub struct Document<'a> {
    pub json: &'a str,
    pub outline: Outline<'a>,
    pub origin: String,
    pub position: Option<Position>,
    pub api: String,
    pub kind: String,
    /// For an object that has only a `generateName`.
    pub generated_name: Option<String>,
    pub warnings: Vec<String>,
}

/// What a document adds to the manifests.
pub enum Content {
    /// The object is `None` for a pod that plays no part in policy.
    Record(Id, Option<Object>, Provenance, PodPlacement),
    Workload(Reference, Workload, PodPlacement),
    FinishedPod(FinishedPod),
    Test(ConnectivityTest),
    Service(Service),
    Slices(Vec<EndpointSlice>),
    Unjudged(Reference, Value),
    NestedPolicy(Kind, Value),
    /// A policy of a kind that is not read.
    LeftOut(Kind),
}

impl Document<'_> {
    pub fn decode(&mut self, reading: Reading) -> anyhow::Result<Vec<Content>> {
        let (class, mut contents) = (classify(&self.outline, &self.api, &self.kind)?, Vec::new());
        let known_kind = if let DocumentType::Read(descriptor) = class { Some(descriptor.kind) } else { None };
        let left_out = known_kind.filter(|kind| kind.is_policy() && !reading.kinds.contains(kind));
        let bears_on_traffic = left_out.is_some() || bears_on_traffic(self.group(), &self.kind);
        if known_kind.is_none() && !bears_on_traffic {
            contents.extend(nested_policy(self.json).map(|(kind, json)| Content::NestedPolicy(kind, json)));
        }
        let optional = match class {
            DocumentType::Read(descriptor) if reading.kinds.contains(&descriptor.kind) => {
                Ok(Some(self.record(descriptor, reading, &mut contents)?))
            }
            DocumentType::Read(descriptor)
                if bears_on_traffic && left_out.is_none() && !reading.cni.profile().watches(descriptor.kind, true) =>
            {
                Err(anyhow!("this kind belongs to another CNI than --cni {}", reading.cni.profile().name))
            }
            DocumentType::Read(_) => Ok(left_out.map(Content::LeftOut)),
            DocumentType::Test => Ok(Some(self.test(reading)?)),
            DocumentType::Workload => Ok(self.workload(reading)?),
            DocumentType::PossibleWorkload => {
                self.workload(reading).inspect_err(|_| contents.extend(self.unjudged(None, None)))
            }
            DocumentType::Service => self.service_part(reading, |it| Ok(Content::Service(decode_service(it)?))),
            DocumentType::EndpointSlice => {
                self.service_part(reading, |it| Ok(Content::Slices(vec![decode_slice(it)?])))
            }
            DocumentType::Endpoints => self.service_part(reading, |it| Ok(Content::Slices(decode_endpoints(it)?))),
            DocumentType::Skipped(reason) => Err(anyhow!(reason)),
            DocumentType::Unrelated => Ok(None),
        };
        if bears_on_traffic {
            let judged_as =
                if let Ok(Some(Content::Record(id, Some(_), ..))) = &optional { Some(id.kind) } else { None };
            contents.push(
                self.unjudged(known_kind.is_some_and(Kind::is_namespaced).then_some(reading.namespace), judged_as)?,
            );
        }
        match optional {
            Ok(content) => contents.extend(content),
            // We do not know these kinds well enough to call an object invalid.
            Err(reason) => self.warnings.push(format!("skipped, since {reason:#}")),
        }
        Ok(contents)
    }

    fn unjudged(&self, default_namespace: Option<&str>, judged_as: Option<Kind>) -> anyhow::Result<Content> {
        let value: Value = serde_json::from_str(self.json)?;
        let [namespace, name] =
            ["namespace", "name"].map(|key| value["metadata"][key].as_str().filter(|it| !it.is_empty()));
        let [namespace, name] =
            [namespace.or(default_namespace), name.or(self.generated_name.as_deref())].map(Option::unwrap_or_default);
        Ok(Content::Unjudged(self.reference(namespace, name), substance(&value, judged_as)))
    }

    /// A pod that has finished is added to `others`.
    fn record(
        &mut self,
        descriptor: &Descriptor,
        reading: Reading,
        others: &mut Vec<Content>,
    ) -> anyhow::Result<Content> {
        let mut value = self.parse()?;
        strict::check_spec(descriptor, &value)?;
        let schema = if descriptor.installation == Installation::BuiltIn { Schema::BuiltIn } else { Schema::Crd };
        self.warnings.extend(nulls::resolve(&mut value, schema));
        self.complete_metadata(&mut value, descriptor.kind, reading)?;
        let Decoded { id, object, .. } = strict::decode(descriptor, reading.cni, &value)?;
        let is_pod = id.kind == Kind::Pod;
        if is_pod && object.is_none() {
            others.extend(FinishedPod::read(&value, reading.cni).map(Content::FinishedPod));
        }
        let object = object.or_else(|| is_pod.then(|| host_network_pod(&value, reading.cni))?);
        // Each command reports what is not enforced itself, for files and clusters alike.
        let harmless = object.iter().flat_map(Object::problems).filter(|problem| !problem.affects_enforcement());
        self.warnings.extend(harmless.map(ToString::to_string));
        // Kube-OVN annotates each Namespace itself, so those of an export count only if we can tell which were applied.
        let is_placed =
            is_pod || (id.kind == Kind::Namespace && (!is_export(&value) || last_applied(&value).is_some()));
        let placement = if is_placed {
            placement(&value, &[String::new()], is_pod && reading.judges_placement())
        } else {
            Vec::new()
        };
        Ok(Content::Record(id, object, Provenance::of(&value, ""), placement))
    }

    fn workload(&mut self, reading: Reading) -> anyhow::Result<Option<Content>> {
        let mut value = self.parse()?;
        let warnings = nulls::resolve(&mut value, Schema::BuiltIn);
        let pointers = workloads::template_pointers(&value, self.group(), &self.kind);
        if pointers.is_empty() || workloads::is_made_from_a_template(&value, &self.kind) {
            self.warnings.clear();
            return Ok(None);
        }
        self.warnings.extend(warnings);
        self.complete_metadata(&mut value, Kind::Pod, reading)?;
        let id = strict::decode(&POD, reading.cni, &json!({"metadata": value["metadata"]}))?.id;
        let workload = Workload::read(&value, self.group(), &self.kind, reading.cni)?;
        let placement = placement(&value, &pointers, reading.judges_placement());
        Ok(Some(Content::Workload(self.reference(&id.namespace, &id.name), workload, placement)))
    }

    fn test(&mut self, reading: Reading) -> anyhow::Result<Content> {
        let mut value = self.parse()?;
        strict::check_test(&value)?;
        self.warnings.extend(nulls::resolve(&mut value, Schema::Crd));
        self.complete_metadata(&mut value, Kind::Pod, reading)?;
        decode_test(&value, reading.cni).map(Content::Test)
    }

    fn service_part(
        &mut self,
        reading: Reading,
        decode: fn(&Value) -> anyhow::Result<Content>,
    ) -> anyhow::Result<Option<Content>> {
        let mut value = self.parse()?;
        nulls::resolve(&mut value, Schema::Service);
        self.complete_metadata(&mut value, Kind::Pod, reading)?;
        decode(&value).map(Some)
    }

    fn complete_metadata(&self, document: &mut Value, kind: Kind, reading: Reading) -> anyhow::Result<()> {
        let metadata = document["metadata"].as_object_mut().context("metadata: a mapping with a name is required")?;
        metadata.extend(self.generated_name.clone().map(|name| ("name".to_owned(), name.into())));
        let name = metadata.get("name").unwrap_or(&Value::Null);
        let is_valid = if kind == Kind::Namespace { is_dns_label } else { is_dns_subdomain };
        ensure!(name.as_str().is_some_and(is_valid), "metadata.name: {name} is not a valid name");
        if kind.is_namespaced() {
            let namespace = metadata.entry("namespace").or_insert("".into());
            if namespace == "" {
                *namespace = reading.namespace.into();
            }
            ensure!(
                namespace.as_str().is_some_and(is_dns_label),
                "metadata.namespace: {namespace} is not a valid name"
            );
        }
        Ok(())
    }

    fn group(&self) -> &str {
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

    pub fn reference(&self, namespace: &str, name: &str) -> Reference {
        Reference {
            api_version: self.api.as_str().into(),
            kind: self.kind.as_str().into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

/// Under a CNI that has no use for such a pod, the commands still name it for what it is.
fn host_network_pod(value: &Value, cni: &dyn Cni) -> Option<Object> {
    if value["spec"]["hostNetwork"] != true {
        return None;
    }
    let ordinary = json!({"metadata": value["metadata"], "status": value.get("status").unwrap_or(&json!({}))});
    let object = strict::decode(&POD, cni, &ordinary).ok()?.object?;
    let (labels, workload) = (object.labels()?.clone(), object.workload().cloned());
    Some(Object::HostNetworkPod(Arc::new(HostNetworkPod { labels, workload, addresses: Box::default() })))
}
