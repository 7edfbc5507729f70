//! Lists one kind as a stream, so that only the records are ever held in memory.

use std::time::Duration;

use anyhow::Context;
use model::kinds::Decoded;
use model::objects::{Id, Object};
use serde_json::Value;

use super::request::get;
use super::source::{MAX_OBJECT, Source};
use crate::clients::json_stream::Framer;

/// The server gives up on a list after a minute.
const SILENCE: Duration = Duration::from_secs(75);

pub struct List {
    pub objects: Vec<(Id, Object)>,
    /// `None` if the kind's CRD is not installed.
    pub version: Option<String>,
    /// The highest version among the items.
    pub newest: u64,
}

impl Source {
    /// A consistent read: a cached one could take a restarted controller back in time.
    pub async fn list(&self) -> anyhow::Result<List> {
        self.list_and_count(|| {}).await
    }

    /// The same, with a call for each object.
    pub async fn list_and_count(&self, count: impl Fn()) -> anyhow::Result<List> {
        let mut body = match self.open("list", "", SILENCE).await {
            Err(error) if self.is_not_installed(&error).await => {
                return Ok(List { objects: Vec::new(), version: None, newest: 0 });
            }
            body => body?,
        };
        let mut framer = Framer::items(MAX_OBJECT).at_any_depth();
        let (mut objects, mut newest) = (Vec::new(), 0);
        while self.fill(&mut framer, &mut body, SILENCE).await? {
            while let Some(item) = framer.next()? {
                let Decoded { id, object, version } = self.decode(&item)?;
                newest = version.parse().unwrap_or(0).max(newest);
                objects.extend(object.map(|object| (id, object)));
                count();
            }
        }
        // A list that was cut short has no well-formed outline.
        let outline: Value = serde_json::from_slice(&framer.into_outline())
            .with_context(|| format!("the list of {} is incomplete", self.plural()))?;
        let version = outline["metadata"]["resourceVersion"]
            .as_str()
            .with_context(|| format!("the reply is not a list of {}", self.plural()))?;
        Ok(List { objects, version: Some(version.to_owned()), newest })
    }

    /// One object, for someone who may not list its kind.
    pub async fn get_object(&self, name: &str) -> anyhow::Result<Option<(Id, Object)>> {
        let path = format!("{}/{name}", self.descriptor.collection_path(&self.namespace));
        let Some(json) = get(&self.client, "get", self.plural(), path).await? else { return Ok(None) };
        let Decoded { id, object, .. } = self.decode(json.to_string().as_bytes())?;
        Ok(object.map(|object| (id, object)))
    }
}
