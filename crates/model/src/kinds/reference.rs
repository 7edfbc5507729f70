//! Names an object of any kind, whether or not we read that kind.

use crate::objects::{Name, is_dns_subdomain};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub api_version: Name,
    pub kind: Name,
    /// Empty for an object outside any namespace.
    pub namespace: Name,
    pub name: Name,
}

impl Reference {
    /// For a workload's `kind/name`, if its kind has labels that its author chose.
    pub fn of_workload(namespace: &Name, workload: &str) -> Option<Self> {
        const KINDS: [(&str, &str); 8] = [
            ("batch/v1", "CronJob"),
            ("apps/v1", "Deployment"),
            ("apps/v1", "StatefulSet"),
            ("apps/v1", "DaemonSet"),
            ("apps/v1", "ReplicaSet"),
            ("v1", "ReplicationController"),
            ("apps.openshift.io/v1", "DeploymentConfig"),
            ("argoproj.io/v1alpha1", "Rollout"),
        ];
        // The name becomes part of a URL.
        let (kind, name) = workload.split_once('/').filter(|(_, name)| is_dns_subdomain(name))?;
        let (api_version, kind) = KINDS.into_iter().find(|(_, known)| known.eq_ignore_ascii_case(kind))?;
        Some(Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: namespace.clone(),
            name: name.into(),
        })
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

/// The path under which a group and version are served.
pub fn api_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

/// The path of the objects in a namespace or, for the empty name, of all.
pub fn collection_path(api_version: &str, namespace: &str, plural: &str) -> String {
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("{}{scope}/{plural}", api_path(api_version))
}
