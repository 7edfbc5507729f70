//! Completes the ways in which kubectl names a thing, such as `deploy/web`, with a namespace and the kind's full name.

use std::collections::BTreeSet;

use anyhow::bail;
use model::objects::{Cluster, Kind, Name, Services, first_few};

use super::locate::has_pod_or_workload;
use super::query::Target;

const SERVICE: &str = "svc";
/// Each kind as we write it, and its short name.
const KINDS: [(&str, &str); 10] = [
    ("pod", "po"),
    ("deployment", "deploy"),
    ("statefulset", "sts"),
    ("daemonset", "ds"),
    ("replicaset", "rs"),
    ("replicationcontroller", "rc"),
    ("deploymentconfig", "dc"),
    ("job", "job"),
    ("cronjob", "cj"),
    ("virtualmachine", "vm"),
];

/// Takes a singular, a plural or a short name, with or without the API group after a dot.
fn kind_named(text: &str) -> Option<&'static str> {
    let text = text.split('.').next()?.to_lowercase();
    let is_named = |kind: &str, short: &str| text == short || text.strip_suffix('s').unwrap_or(&text) == kind;
    let workload = KINDS.into_iter().find(|(kind, short)| is_named(kind, short)).map(|(kind, _)| kind);
    workload.or(is_named("service", SERVICE).then_some(SERVICE))
}

/// `deploy/web` as `deployment/web`, and `pod/web` as `web`.
pub fn full_name(name: &str) -> String {
    match name.split_once('/').and_then(|(kind, short_name)| Some((kind_named(kind)?, short_name))) {
        Some(("pod", pod)) => pod.to_owned(),
        Some((kind, short_name)) => format!("{kind}/{short_name}"),
        None => name.to_owned(),
    }
}

impl Target {
    /// The namespace that it names, if it is sure to name one.
    pub fn own_namespace(&self) -> Option<Name> {
        match self {
            Self::Named { namespace, name } if name.contains('/') || kind_named(namespace).is_none() => {
                Some(namespace.clone())
            }
            Self::Described(pod) => pod.namespace.clone(),
            Self::Host(host) => match host.split('.').collect::<Vec<_>>()[..] {
                [_, namespace, SERVICE, ..] => Some(namespace.into()),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether it is written as `x` or `kind/x`, and so needs a namespace from elsewhere.
    pub fn lacks_namespace(&self) -> bool {
        match self {
            Self::Named { .. } => self.own_namespace().is_none(),
            Self::Host(host) => !host.contains('.'),
            Self::Address(_) | Self::Domain(_) | Self::Pod(_) | Self::Described(_) | Self::Possible(_) => false,
        }
    }
}

pub struct Qualifier<'a> {
    pub cluster: &'a Cluster,
    pub services: &'a Services,
    /// Where to look for what names no namespace. `None` is everywhere.
    pub namespace: Option<&'a str>,
    /// Whether `deploy/web` means the Deployment even if a namespace `deploy` has a `web` too.
    pub prefers_kinds: bool,
}

impl Qualifier<'_> {
    pub fn source(&self, target: Target) -> anyhow::Result<Target> {
        match target {
            Target::Host(name) if !name.contains('.') => self.place(&name),
            target => self.complete(target),
        }
    }

    /// A bare name is a pod's or a workload's. Failing that it is a Service's beside the source, as it would be in DNS.
    pub fn destination(&self, target: Target, source: &Target) -> anyhow::Result<Target> {
        match (target, source) {
            (Target::Host(name), Target::Named { namespace, .. })
                if !name.contains('.') && self.homes_of(&name).is_empty() =>
            {
                Ok(Target::Named { namespace: namespace.clone(), name: format!("{SERVICE}/{name}").into() })
            }
            (target, _) => self.source(target),
        }
    }

    fn complete(&self, target: Target) -> anyhow::Result<Target> {
        let Target::Named { namespace, name } = &target else { return Ok(target) };
        match (name.split_once('/'), kind_named(namespace)) {
            (Some((kind, short_name)), _) => Ok(match kind_named(kind) {
                // Knative has a workload of the kind `service`.
                Some(SERVICE) if has_pod_or_workload(self.cluster, namespace, name) => target,
                Some(kind) => {
                    Target::Named { namespace: namespace.clone(), name: format!("{kind}/{short_name}").into() }
                }
                None => target,
            }),
            // A namespace may have the name of a kind.
            (None, Some(kind)) => {
                let of_kind = format!("{kind}/{name}");
                let is_kind = (self.prefers_kinds && !self.homes_of(&of_kind).is_empty())
                    || !has_pod_or_workload(self.cluster, namespace, name);
                if is_kind { self.place(&of_kind) } else { Ok(target) }
            }
            (None, _) => Ok(target),
        }
    }

    fn place(&self, name: &str) -> anyhow::Result<Target> {
        let namespace = match (self.namespace, &self.homes_of(name)[..]) {
            (Some(namespace), _) => namespace.into(),
            (None, [only]) => only.clone(),
            (None, []) => bail!("no namespace has {}", name.escape_debug()),
            (None, several) => {
                bail!("several namespaces have {}: {}; choose one with -n", name.escape_debug(), first_few(several))
            }
        };
        Ok(Target::Named { namespace, name: name.into() })
    }

    /// Those of the namespaces to look in that have it.
    fn homes_of(&self, name: &str) -> Vec<Name> {
        let homes: BTreeSet<_> = match name.split_once('/') {
            Some((SERVICE, name)) => {
                self.services.iter().filter(|it| it.name == name).map(|it| &it.namespace).collect()
            }
            _ => {
                let namespaces = self.cluster.of_kind(Kind::Namespace).map(|(id, _)| &id.name);
                namespaces.filter(|namespace| has_pod_or_workload(self.cluster, namespace, name)).collect()
            }
        };
        homes.into_iter().filter(|home| self.namespace.is_none_or(|asked| *home == asked)).cloned().collect()
    }
}
