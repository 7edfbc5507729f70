//! Tells a CRD that is not installed from one that we may not read, or that the server has not loaded yet.

use model::kinds::{Descriptor, Installation};

use super::{RequestError, Source, is_forbidden, request};

/// The checks in `/readyz` that fail until the server knows its CRDs.
const CRD_CHECKS: [&str; 4] = ["crd-informer-synced", "start-apiextensions", "autoregist", "apiservice-registration"];

impl Source {
    /// Taking a CRD for absent removes its rows, so one refusal is not enough:
    /// discovery must agree, and the server must have loaded its CRDs.
    pub(super) async fn is_not_installed(&self, error: &anyhow::Error) -> bool {
        let refused = error.downcast_ref::<RequestError>().is_some_and(|error| matches!(error.code, 403 | 404));
        if self.descriptor.installation == Installation::BuiltIn || !refused {
            return false;
        }
        let is_about_crds = |line: &str| line.contains("[-]") && CRD_CHECKS.iter().any(|check| line.contains(check));
        let is_starting = self.get("/readyz").await.is_err_and(|error| error.message.lines().any(is_about_crds));
        !is_starting && self.is_undiscovered().await
    }

    /// Whether discovery says that there is no such resource.
    pub(super) async fn is_undiscovered(&self) -> bool {
        // With the quotes, since one plural can be the end of another.
        let quoted = format!("{:?}", self.plural());
        let resources = self.get(&self.descriptor.api_path()).await;
        resources.map_or_else(|error| error.code == 404, |resources| !resources.contains(&quoted))
    }

    /// What to tell the operator, if this error is a lack of rights that must not stop the rest.
    pub fn missing_rights(&self, error: &anyhow::Error) -> Option<String> {
        let Descriptor { kind, plural, installation, .. } = self.descriptor;
        (is_forbidden(error) && *installation == Installation::CrdWithOptionalRbac).then(|| {
            let status =
                if kind.is_policy() { format!(" and \"patch\" on \"{plural}/status\"") } else { String::new() };
            format!(
                "the RBAC does not let us read {kind}; grant the verbs \"list\" and \"watch\" on \"{plural}\"{status}, \
                 as manifests/base/rbac.yaml does"
            )
        })
    }

    async fn get(&self, path: &str) -> Result<String, RequestError> {
        let get = http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError);
        request("get", path, async { self.client.request_text(get?).await }).await
    }
}
