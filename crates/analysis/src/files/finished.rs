//! The pods that have finished. Policy has no use for them, but a log may be about them.

use std::sync::Arc;

use jiff::Timestamp;
use model::cni::Cni;
use model::kinds::POD;
use model::objects::{Id, Pod};
use serde_json::Value;

use super::strict;

pub struct FinishedPod {
    pub id: Id,
    /// As it was while it ran.
    pub pod: Arc<Pod>,
    /// When its last container ended.
    pub ended: Timestamp,
}

impl FinishedPod {
    /// For a pod that has no record. `None` unless its status tells when it ended.
    pub(super) fn read(document: &Value, cni: &dyn Cni) -> Option<Self> {
        let containers = ["containerStatuses", "initContainerStatuses"].map(|key| document["status"][key].as_array());
        let ends = containers.into_iter().flatten().flatten().map(|it| &it["state"]["terminated"]["finishedAt"]);
        let ended = ends.filter_map(|time| time.as_str()?.parse().ok()).max()?;
        let mut running = document.clone();
        running["status"]["phase"] = "Running".into();
        let decoded = strict::decode(&POD, cni, &running).ok()?;
        Some(Self { pod: decoded.object?.as_pod()?.clone(), id: decoded.id, ended })
    }
}
