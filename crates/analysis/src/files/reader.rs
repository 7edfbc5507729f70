//! Finds the objects in the documents of files, and gathers what they hold.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::BuildHasher;

use anyhow::{Context, bail, ensure};
use model::kinds::{Reference, workload_name};
use model::objects::{Kind, is_dns_label, is_dns_subdomain};
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;
use serde_json::Value;
use serde_json::value::RawValue;

use super::classify::Outline;
use super::details::{ObjectDetails, WEBHOOK_KINDS};
use super::document::{Content, Document, Reading};
use super::lines::{InputText, Position};
use super::manifests::{Warning, WrittenTest};
use super::provenance::Provenance;
use super::unjudged::{Doubt, PodPlacement, UnreadContent};
use super::{Manifests, documents};
use crate::{Diagnostic, Gap};

/// How many objects are decoded before they are gathered. It bounds the memory.
const BATCH: usize = 2048;

impl Reading<'_> {
    /// Reads objects that came from the API server.
    pub fn live_objects(self, objects: &[Value]) -> anyhow::Result<Manifests> {
        let mut reader = Reader::new(self);
        let documents: Vec<_> = objects.iter().map(Value::to_string).collect();
        reader.add_documents(&documents, |_| DocumentOrigin { words: "the cluster".to_owned(), position: None })?;
        Ok(reader.manifests)
    }
}

pub struct Input {
    /// For messages.
    pub name: String,
    pub bytes: Vec<u8>,
    /// The file from which a program has built the bytes. Their lines are not that file's.
    pub built_from: Option<String>,
}

/// Where a document or an item of a list is.
struct DocumentOrigin {
    words: String,
    position: Option<Position>,
}

pub struct Reader<'a> {
    reading: Reading<'a>,
    pub manifests: Manifests,
    /// Of any kind, read or not.
    pub object_count: usize,
    /// How many names have been made from each `generateName`.
    generated: BTreeMap<String, usize>,
}

impl<'a> Reader<'a> {
    pub fn new(reading: Reading<'a>) -> Self {
        Self { reading, manifests: Manifests::default(), object_count: 0, generated: BTreeMap::new() }
    }

    pub fn add_input(&mut self, Input { name, bytes, built_from }: Input) -> anyhow::Result<()> {
        let text = documents::decode(bytes).with_context(|| name.clone())?;
        let documents = documents::parse(&text).with_context(|| name.clone())?;
        let (file, text) = built_from.map_or((name.clone(), text), |file| (file, String::new()));
        let input = Some(InputText::new(file, text)).filter(|_| self.reading.keeps_details);
        // It is what a failed export leaves behind.
        if documents.is_empty() {
            self.manifests.warnings.push(Warning {
                diagnostic: Diagnostic::NoDocument(name.clone()),
                object: None,
                fingerprint: 0,
            });
        }
        self.add_documents(&documents, |document| DocumentOrigin {
            words: format!("{name}, document {document}"),
            position: input.clone().map(|input| Position { input, document, path: String::new() }),
        })
    }

    fn add_documents(&mut self, documents: &[String], origin: impl Fn(usize) -> DocumentOrigin) -> anyhow::Result<()> {
        let (mut objects, reading) = (Vec::new(), self.reading);
        for (json, number) in documents.iter().zip(1..) {
            self.find_objects(json, origin(number), ("", ""), &mut objects)?;
        }
        for batch in objects.chunks_mut(BATCH) {
            let decoded: Vec<_> = batch.par_iter_mut().map(|object| object.decode(reading)).collect();
            for (object, contents) in batch.iter().zip(decoded) {
                let contents = contents.with_context(|| object.origin.clone())?;
                if reading.keeps_details {
                    self.add_details(object, &contents)?;
                }
                self.add(object, contents);
            }
        }
        Ok(())
    }

    /// Finds an object, or each item of a list. The API server leaves the version and the kind
    /// out of the items of a typed list, so those are `implied`.
    fn find_objects<'d>(
        &mut self,
        json: &'d str,
        whereabouts: DocumentOrigin,
        implied: (&str, &str),
        found: &mut Vec<Document<'d>>,
    ) -> anyhow::Result<()> {
        if json.starts_with('[') {
            return self.find_items(json, (&whereabouts, ""), ("", ""), found);
        }
        let (origin, list) = (whereabouts.words.clone(), (&whereabouts, ".items"));
        ensure!(json.starts_with('{'), "{origin}: expected a Kubernetes object");
        let outline: Outline = serde_json::from_str(json).with_context(|| origin.clone())?;
        let api = outline.api_version().unwrap_or_else(|| implied.0.to_owned());
        let kind = outline.kind().unwrap_or_else(|| implied.1.to_owned());
        match (kind.strip_suffix("List"), outline.items) {
            (Some(""), Some(items)) => return self.find_items(items.get(), list, ("", ""), found),
            (Some(item_kind), Some(items)) => return self.find_items(items.get(), list, (&api, item_kind), found),
            (Some(item_kind), None) if outline.spec.is_none() => {
                return check_empty_list(json, item_kind).context(origin);
            }
            _ => {}
        }
        self.object_count += usize::from(!kind.is_empty());
        let [name, prefix] = outline.names();
        let generated_name = prefix.filter(|_| name.is_none()).map(|prefix| {
            let count = self.generated.entry(prefix.clone()).or_default();
            *count += 1;
            format!("{prefix}{count}")
        });
        let origin = match name.filter(|_| !kind.is_empty()) {
            Some(name) => format!("{origin} ({} {})", kind.escape_debug(), name.escape_debug()),
            None => origin,
        };
        let position = whereabouts.position;
        found.push(Document { json, outline, origin, position, api, kind, generated_name, warnings: Vec::new() });
        Ok(())
    }

    /// `field` is the path from the origin to the list.
    fn find_items<'d>(
        &mut self,
        json: &'d str,
        (DocumentOrigin { words, position }, field): (&DocumentOrigin, &str),
        implied: (&str, &str),
        found: &mut Vec<Document<'d>>,
    ) -> anyhow::Result<()> {
        let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) else {
            bail!("{words}: items: a list is required")
        };
        items.into_iter().enumerate().try_for_each(|(index, item)| {
            let position = position.as_ref().map(|list| list.item(field, index));
            let origin = DocumentOrigin { words: format!("{words}, item {}", index + 1), position };
            self.find_objects(item.get(), origin, implied, found)
        })
    }

    fn add_details(&mut self, document: &Document, contents: &[Content]) -> anyhow::Result<()> {
        let paths = contents.iter().filter_map(|content| match content {
            Content::Record(id, ..) => Some((&*id.namespace, &*id.name)),
            Content::Workload(reference, ..) => Some((&*reference.namespace, &*reference.name)),
            _ => None,
        });
        let [name, _] = document.outline.names();
        let webhook = name.as_deref().filter(|_| WEBHOOK_KINDS.iter().any(|(_, kind, _)| *kind == document.kind));
        for (namespace, name) in paths.chain(webhook.map(|name| ("", name))) {
            let mut details = ObjectDetails::of(&serde_json::from_str(document.json)?);
            details.position = document.position.clone();
            self.manifests.details.add(&document.kind, namespace, name, details);
        }
        Ok(())
    }

    fn add(&mut self, document: &Document, contents: Vec<Content>) {
        let (manifests, mut record) = (&mut self.manifests, None);
        let origin = || document.origin.clone();
        for content in contents {
            let replaced = match content {
                Content::Record(id, object, provenance, placement) => {
                    let reference = document.reference(&id.namespace, &id.name);
                    if matches!(id.kind, Kind::Namespace | Kind::Pod) {
                        manifests.references.extend((provenance == Provenance::Manifest).then(|| reference.clone()));
                        manifests.provenances.insert(id.clone(), provenance);
                    }
                    let is_known = manifests.defines(&id);
                    record = Some(id.clone());
                    let earlier = replace(&mut manifests.objects, id, object).map(UnreadContent::Object);
                    let moved = manifests.place(&reference, placement, is_known);
                    earlier.or(moved).map(|earlier| (reference, earlier))
                }
                Content::Workload(reference, workload, placement) => {
                    let id = (reference.namespace.clone(), workload_name(&reference.kind, &reference.name));
                    let is_known = !manifests.references.insert(reference.clone());
                    let earlier = replace(&mut manifests.workloads, id, workload).map(UnreadContent::Workload);
                    let moved = manifests.place(&reference, placement, is_known);
                    earlier.or(moved).map(|earlier| (reference, earlier))
                }
                Content::Unjudged(reference, spec) => {
                    // The names become part of a URL.
                    let is_valid = is_dns_subdomain(&reference.name)
                        && (reference.namespace.is_empty() || is_dns_label(&reference.namespace));
                    manifests.references.extend(is_valid.then(|| reference.clone()));
                    replace(&mut manifests.unjudged, reference.clone(), spec)
                        .map(|it| (reference, UnreadContent::Json(it)))
                }
                Content::NestedPolicy(kind, json) => {
                    let gap = Gap::NestedPolicy { origin: origin(), kind };
                    manifests.doubts.push(Doubt { gap, unread: UnreadContent::Json(json) });
                    continue;
                }
                Content::FinishedPod(pod) => {
                    manifests.finished_pods.push(pod);
                    continue;
                }
                Content::Test(test) => {
                    let is_new = manifests.tests.iter().all(|earlier| earlier.test != test);
                    manifests.tests.extend(is_new.then(|| WrittenTest { test, position: document.position.clone() }));
                    continue;
                }
                Content::Service(service) => {
                    manifests.services.add(service);
                    continue;
                }
                Content::Slices(slices) => {
                    manifests.services.slices.extend(slices);
                    continue;
                }
                Content::LeftOut(kind) => {
                    manifests.left_out.insert(kind);
                    continue;
                }
            };
            let twice = |(object, unread)| Doubt { gap: Gap::DefinedTwice { origin: origin(), object }, unread };
            manifests.doubts.extend(replaced.map(twice));
        }
        manifests.warnings.extend(document.warnings.iter().map(|remark| Warning {
            diagnostic: Diagnostic::OfDocument { origin: origin(), remark: remark.clone() },
            object: record.clone(),
            fingerprint: FxBuildHasher.hash_one((remark, document.json)),
        }));
    }
}

impl Manifests {
    /// Returns the earlier placement if it differs. `is_known` says that there is an earlier definition.
    fn place(&mut self, object: &Reference, placement: PodPlacement, is_known: bool) -> Option<UnreadContent> {
        let earlier =
            self.placements.remove(object).or(is_known.then(Vec::new)).filter(|earlier| *earlier != placement);
        self.placements.extend((!placement.is_empty()).then(|| (object.clone(), placement)));
        earlier.map(|earlier| UnreadContent::Json(earlier.into_iter().collect()))
    }
}

/// Returns the earlier value if it differs.
fn replace<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: V) -> Option<V> {
    match map.entry(key) {
        Entry::Occupied(mut entry) => (*entry.get() != value).then(|| entry.insert(value)),
        Entry::Vacant(entry) => {
            entry.insert(value);
            None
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
