//! Namespaces.

use std::sync::Arc;

use serde::Deserialize;

use super::descriptor::{Converted, Decoder, Descriptor, Installation, Resource};
use crate::cni::Cni;
use crate::fields::{Metadata, Problems};
use crate::objects::{self, Kind, NAMESPACE_LABEL, Object};

pub const DESCRIPTOR: Descriptor = Descriptor {
    kind: Kind::Namespace,
    api_version: "v1",
    plural: "namespaces",
    installation: Installation::BuiltIn,
    list_limits: &[],
    decoder: Decoder::of::<NamespaceResource>(),
};

#[derive(Deserialize)]
struct NamespaceResource {
    metadata: Metadata,
}

impl Resource for NamespaceResource {
    fn convert(self, _cni: &dyn Cni) -> Converted {
        let mut metadata = self.metadata;
        let mut problems = Problems::default();
        let log = metadata.log_levels(&mut problems);
        let mut labels = std::mem::take(&mut metadata.labels);
        labels.insert(NAMESPACE_LABEL.into(), metadata.name.clone());
        let namespace = objects::Namespace {
            uid: metadata.uid(),
            labels: labels.into(),
            log,
            problems: problems.into_first_few(),
            is_assumed: false,
        };
        (metadata, Some(Object::Namespace(Arc::new(namespace))))
    }
}
