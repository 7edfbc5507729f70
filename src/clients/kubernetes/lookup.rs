//! Fetches the current versions of objects of any kind.

use std::collections::BTreeMap;

use futures::StreamExt;
use kube::Client;
use model::kinds::{Reference, api_path};
use model::objects::is_dns_subdomain;
use serde_json::Value;

use super::request::{RequestError, get};

const CONCURRENT_REQUESTS: usize = 16;

/// The objects that exist, and the plural of each kind that we may not read.
pub async fn look_up(client: &Client, references: &[Reference]) -> Result<(Vec<Value>, Vec<String>), RequestError> {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    // The version becomes part of a URL.
    for reference in references.iter().filter(|reference| reference.api_version.split('/').all(is_dns_subdomain)) {
        by_kind.entry((&reference.api_version, &reference.kind)).or_default().push(reference);
    }
    let (mut objects, mut forbidden) = (Vec::new(), Vec::new());
    for ((api_version, kind), references) in by_kind {
        let prefix = api_path(api_version);
        let Some(plural) = find_plural(client, &prefix, kind).await? else { continue };
        let requests = references.into_iter().map(|Reference { namespace, name, .. }| {
            let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
            get(client, "get", &plural, format!("{prefix}{scope}/{plural}/{name}"))
        });
        let mut is_forbidden = false;
        for reply in futures::stream::iter(requests).buffered(CONCURRENT_REQUESTS).collect::<Vec<_>>().await {
            match reply {
                Err(error) if error.code == 403 => is_forbidden = true,
                reply => objects.extend(reply?),
            }
        }
        forbidden.extend(is_forbidden.then_some(plural));
    }
    Ok((objects, forbidden))
}

/// `None` if the server does not have the kind.
async fn find_plural(client: &Client, prefix: &str, kind: &str) -> Result<Option<String>, RequestError> {
    let listing = get(client, "discover", prefix, prefix.to_owned()).await?.unwrap_or_default();
    let resources = listing["resources"].as_array().into_iter().flatten().filter(|resource| resource["kind"] == kind);
    Ok(resources.filter_map(|resource| resource["name"].as_str()).find(|name| !name.contains('/')).map(str::to_owned))
}
