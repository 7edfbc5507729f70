//! Creates and deletes our DNSNameResolver objects.

use model::kinds::MANAGED_BY;
use model::objects::DomainName;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{NAME, RequestError, Source, request};

impl Source {
    /// Every controller gives the object the same name, so one that exists already is no error.
    pub async fn create_resolver(&self, name: &DomainName) -> Result<(), RequestError> {
        let hash: String = Sha256::digest(name.as_str()).iter().take(10).map(|byte| format!("{byte:02x}")).collect();
        let object = json!({
            "apiVersion": self.descriptor.api_version,
            "kind": self.descriptor.kind.to_string(),
            "metadata": {"name": format!("{NAME}-{hash}"), "labels": {MANAGED_BY: NAME}},
            "spec": {"name": format!("{name}.")},
        });
        let post = http::Request::post(self.descriptor.collection_path(&self.namespace))
            .header(http::header::CONTENT_TYPE, "application/json");
        self.send_tolerating(409, "create", post.body(object.to_string().into_bytes())).await
    }

    pub async fn delete_resolver(&self, object: &str) -> Result<(), RequestError> {
        let path = format!("{}/{object}", self.descriptor.collection_path(&self.namespace));
        self.send_tolerating(404, "delete", http::Request::delete(path).body(Vec::new())).await
    }

    async fn send_tolerating(
        &self,
        code: u16,
        verb: &str,
        call: http::Result<http::Request<Vec<u8>>>,
    ) -> Result<(), RequestError> {
        let call = async { self.client.request_text(call.map_err(kube::Error::HttpError)?).await };
        match request(verb, self.plural(), call).await {
            Err(error) if error.code != code => Err(error),
            _ => Ok(()),
        }
    }
}
