//! The ConfigMaps in which the controller tells the commands its flags.
//!
//! They are in `kube-public`, since that is a namespace that every cluster has and no tenant can write to.

use kube::Client;
use serde_json::json;

use super::request::{get, retry_while_busy};
use super::{NAME, RequestError, request};

#[derive(Clone, Copy)]
pub enum FlagGroup {
    /// The flags that decide the rows. The manifests let every user read them.
    Rows,
    /// How the controller reaches the northbound database.
    Database,
}

impl FlagGroup {
    fn name(self) -> String {
        match self {
            Self::Rows => format!("{NAME}-flags"),
            Self::Database => format!("{NAME}-database"),
        }
    }

    fn path(self) -> String {
        format!("/api/v1/namespaces/kube-public/configmaps/{}", self.name())
    }
}

#[derive(Clone, serde::Serialize)]
pub struct Published {
    pub version: String,
    /// Each is `--name` or `--name=value`.
    pub flags: Vec<String>,
}

impl Published {
    /// `None` if no controller has written it.
    pub async fn read(client: &Client, topic: FlagGroup) -> anyhow::Result<Option<Self>> {
        let object = retry_while_busy(async || Ok(get(client, "get", "configmaps", topic.path()).await?)).await?;
        let object = object.unwrap_or_default();
        let [version, flags] = ["version", "flags"].map(|key| object["data"][key].as_str());
        let flags = flags.unwrap_or_default().lines().map(str::to_owned).collect();
        Ok(version.map(|version| Self { version: version.to_owned(), flags }))
    }

    /// That of the controller's pods, or else the manifests' own.
    pub async fn namespace(client: &Client) -> anyhow::Result<String> {
        let object = get(client, "get", "configmaps", FlagGroup::Rows.path()).await?.unwrap_or_default();
        Ok(object["data"]["namespace"].as_str().unwrap_or(NAME).to_owned())
    }

    /// This is a server-side apply, which RBAC can limit to one name, as it cannot a plain create.
    pub async fn write(&self, client: &Client, topic: FlagGroup) -> Result<(), RequestError> {
        let data =
            json!({"version": self.version, "flags": self.flags.join("\n"), "namespace": client.default_namespace()});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": topic.name()}, "data": data});
        let patch = http::Request::patch(format!("{}?fieldManager={NAME}&force=true", topic.path()))
            .header(http::header::CONTENT_TYPE, "application/apply-patch+yaml")
            .body(object.to_string().into_bytes());
        let call = async { client.request_text(patch.map_err(kube::Error::HttpError)?).await };
        request("patch", "configmaps", call).await.map(drop)
    }
}
