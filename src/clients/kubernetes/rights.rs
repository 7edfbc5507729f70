//! Asks the API server which of the rights that the controller needs an account lacks. Such a review stores nothing.

use analysis::check::MissingRights;
use engine::index::Settings;
use kube::Client;
use model::kinds::{Descriptor, EXTENDED_NETWORK_POLICY, Installation, SLICES};
use serde_json::{Value, json};

use super::request::{get, send};
use super::{NAME, RequestError, Source};

#[derive(Clone, Copy)]
pub enum Asked<'a> {
    /// About the credentials in use.
    Ourselves,
    ServiceAccount {
        namespace: &'a str,
        name: &'a str,
    },
}

/// The rights to the Lease are left out, since a controller on each node has none.
pub async fn missing_rights(
    client: &Client,
    settings: &Settings,
    asked: Asked<'_>,
) -> Result<Option<MissingRights>, RequestError> {
    let mut needed = vec![("create", "", "events", "")];
    for source in Source::each(client, &settings.kinds, &settings.cni) {
        let Descriptor { api_version, plural, installation, .. } = source.descriptor;
        if *installation != Installation::BuiltIn && source.is_undiscovered().await {
            continue;
        }
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        needed.extend(["list", "watch"].map(|verb| (verb, group, *plural, "")));
        needed.extend(source.descriptor.has_status().then_some(("patch", group, *plural, "status")));
    }
    if needed.iter().any(|(_, _, plural, _)| *plural == EXTENDED_NETWORK_POLICY.plural) {
        needed.extend(["list", "watch"].map(|verb| (verb, "discovery.k8s.io", SLICES.plural, "")));
    }
    let mut rights = Vec::new();
    for (verb, group, resource, subresource) in needed {
        let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource});
        if !is_allowed(client, asked, attributes).await? {
            rights.push(format!("{verb} {resource}/{subresource}").trim_end_matches('/').to_owned());
        }
    }
    let user = match asked {
        Asked::Ourselves => "the credentials in use".to_owned(),
        Asked::ServiceAccount { namespace, name } => format!("the ServiceAccount {namespace}/{name}"),
    };
    Ok((!rights.is_empty()).then_some(MissingRights { user, rights }))
}

/// Before an install there is no account whose rights could be missing.
pub async fn service_account_exists(client: &Client, namespace: &str, name: &str) -> Result<bool, RequestError> {
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}");
    Ok(get(client, "get", "serviceaccounts", path).await?.is_some())
}

/// The namespace and name of the account that the controller's ClusterRole is bound to, or else the manifests' own.
pub async fn installed_account(client: &Client) -> (String, String) {
    let path = format!("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{NAME}");
    let binding = get(client, "get", "clusterrolebindings", path).await.ok().flatten().unwrap_or_default();
    let account = binding["subjects"].as_array().into_iter().flatten().find(|it| it["kind"] == "ServiceAccount");
    ["namespace", "name"].map(|key| account.and_then(|it| it[key].as_str()).unwrap_or(NAME).to_owned()).into()
}

async fn is_allowed(client: &Client, asked: Asked<'_>, attributes: Value) -> Result<bool, RequestError> {
    let (plural, spec) = match asked {
        Asked::Ourselves => ("selfsubjectaccessreviews", json!({"resourceAttributes": attributes})),
        Asked::ServiceAccount { namespace, name } => {
            let user = format!("system:serviceaccount:{namespace}:{name}");
            let groups =
                ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
            ("subjectaccessreviews", json!({"resourceAttributes": attributes, "user": user, "groups": groups}))
        }
    };
    let path = format!("/apis/authorization.k8s.io/v1/{plural}");
    let review = send(client, http::Method::POST, "create", plural, &path, &json!({"spec": spec})).await?;
    Ok(review["status"]["allowed"] == true)
}
