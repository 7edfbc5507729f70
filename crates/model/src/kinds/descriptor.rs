//! What we must know of a kind in order to watch it, read it and report on it.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{api_path, collection_path};
use crate::cni::Cni;
use crate::fields::{ClusterPolicy, ClusterPolicySpec, Metadata, field_path};
use crate::objects::{Id, Kind, Name, Object};

pub struct Descriptor {
    pub kind: Kind,
    pub api_version: &'static str,
    pub plural: &'static str,
    pub installation: Installation,
    /// The most items that its CRD allows in the lists with these names. Only files are held
    /// to these, so that a later CRD may raise them.
    pub list_limits: &'static [(&'static str, usize)],
    pub(super) decoder: Decoder,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Installation {
    BuiltIn,
    /// It may be installed or removed at any time.
    Crd,
    /// The same, and the RBAC of an earlier release grants no rights to it. Their lack must not stop an upgrade.
    CrdWithOptionalRbac,
}

pub struct Decoded {
    pub id: Id,
    pub version: Name,
    /// `None` for an object that plays no part in policy.
    pub object: Option<Object>,
}

/// A kind's fields. It lists only those that we use, so the rest of a pod is skipped without being built.
pub trait Resource: DeserializeOwned {
    fn convert(self, cni: &dyn Cni) -> Converted;
}

/// An object's metadata and its record.
pub type Converted = (Metadata, Option<Object>);

impl<S: ClusterPolicySpec> Resource for ClusterPolicy<S> {
    fn convert(self, cni: &dyn Cni) -> Converted {
        let (metadata, record) = self.into_record(cni);
        (metadata, Some(record))
    }
}

/// Is told the path of each field that a `Resource` does not list.
type OnIgnored<'a> = &'a mut dyn FnMut(String);

/// Reads one `Resource`, with its type left out so that all descriptors fit in one list.
pub struct Decoder {
    json: fn(&[u8], &dyn Cni) -> serde_json::Result<Converted>,
    document: fn(&Value, &dyn Cni, OnIgnored) -> Result<Converted, String>,
}

impl Decoder {
    pub const fn of<T: Resource>() -> Self {
        Self {
            json: |json, cni| Ok(serde_json::from_slice::<T>(json)?.convert(cni)),
            document: |document, cni, on_ignored| Ok(read_fields::<T>(document, on_ignored)?.convert(cni)),
        }
    }
}

/// An error names its field.
pub(super) fn read_fields<T: DeserializeOwned>(document: &Value, on_ignored: OnIgnored) -> Result<T, String> {
    let mut note = |path: serde_ignored::Path| on_ignored(field_path(&path));
    // Tracking the path is slow, so only a document that has failed is read that way.
    serde_ignored::deserialize(document, &mut note)
        .or_else(|_| serde_path_to_error::deserialize(document))
        .map_err(|error| format!("{}: {}", error.path(), error.inner()))
}

impl Descriptor {
    /// The path under which its group and version are served.
    pub fn api_path(&self) -> String {
        api_path(self.api_version)
    }

    /// Its plural and its group, as `kubectl` takes them.
    pub fn resource(&self) -> String {
        self.api_version.split_once('/').map_or(self.plural.to_owned(), |(group, _)| format!("{}.{group}", self.plural))
    }

    pub fn collection_path(&self, namespace: &str) -> String {
        collection_path(self.api_version, namespace, self.plural)
    }

    /// Whether we write a condition into its objects. Of the policies, only the built-in kind has no status.
    pub fn has_status(&self) -> bool {
        self.kind.is_policy() && self.installation != Installation::BuiltIn
    }

    /// Reads an object from the API server.
    pub fn decode(&self, json: &[u8], cni: &dyn Cni) -> serde_json::Result<Decoded> {
        (self.decoder.json)(json, cni).map(|converted| self.identify(converted))
    }

    /// Reads an object from a file. An error names its field.
    pub fn decode_document(&self, document: &Value, cni: &dyn Cni, on_ignored: OnIgnored) -> Result<Decoded, String> {
        (self.decoder.document)(document, cni, on_ignored).map(|converted| self.identify(converted))
    }

    fn identify(&self, (metadata, object): Converted) -> Decoded {
        let namespace = if self.kind.is_namespaced() { metadata.namespace } else { Name::default() };
        Decoded { id: Id::new(self.kind, namespace, metadata.name), version: metadata.resource_version, object }
    }
}
