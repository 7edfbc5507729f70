//! What differs between the CNIs that own the switches and ports.

use std::fmt;

use crate::objects::{Id, Kind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Cni {
    #[default]
    OvnKubernetes,
    KubeOvn,
}

/// ACL priorities in the NetworkPolicy tier.
pub struct Priorities {
    pub deny: u16,
    pub allow: u16,
}

/// What a switch port says about itself.
pub struct PortFacts<'a> {
    pub name: &'a str,
    /// `external_ids:pod`
    pub pod: Option<&'a str>,
    /// `external_ids:namespace`
    pub namespace: Option<&'a str>,
}

impl Cni {
    pub fn other(self) -> Self {
        match self {
            Self::OvnKubernetes => Self::KubeOvn,
            Self::KubeOvn => Self::OvnKubernetes,
        }
    }

    pub fn priorities(self) -> Priorities {
        match self {
            // Above its own policy rows at 1000 and 1001, below multicast at 1011.
            Self::OvnKubernetes => Priorities { deny: 1002, allow: 1003 },
            Self::KubeOvn => Priorities { deny: 2000, allow: 2001 },
        }
    }

    pub fn port_name(self, namespace: &str, pod: &str) -> String {
        match self {
            Self::OvnKubernetes => format!("{namespace}_{pod}"),
            Self::KubeOvn => format!("{pod}.{namespace}"),
        }
    }

    /// The pod or node whose main port this is.
    pub fn identify(self, port: &PortFacts) -> Option<Id> {
        match self {
            Self::OvnKubernetes => identify_ovn_kubernetes(port),
            Self::KubeOvn => identify_kube_ovn(port),
        }
    }
}

fn identify_ovn_kubernetes(port: &PortFacts) -> Option<Id> {
    // No Kubernetes name holds an underscore, and every port of a user-defined
    // network has one more than its counterpart on the default network.
    let node = port.name.strip_prefix("k8s-").filter(|_| port.pod.is_none());
    match (node, port.name.split_once('_')) {
        (Some(node), None) => Some(Id::global(Kind::NodePort, node)),
        (None, Some((namespace, pod))) => {
            let main = !pod.contains('_') && port.namespace.is_none_or(|named| named == namespace);
            main.then(|| Id::new(Kind::PodPort, namespace, pod))
        }
        _ => None,
    }
}

fn identify_kube_ovn(port: &PortFacts) -> Option<Id> {
    let owner = port.pod.and_then(|pod| pod.split_once('/'));
    if let (Some(node), None) = (port.name.strip_prefix("node-"), owner) {
        return Some(Id::global(Kind::NodePort, node));
    }
    // A pod's name may hold dots, so only the recorded owner tells the
    // attachment `web.shop.net.ovn` from pod `web.shop.net` in namespace `ovn`.
    let (pod, namespace) = port.name.rsplit_once('.')?;
    let main = owner.is_none_or(|(owner_namespace, owner)| {
        owner_namespace == namespace && !port.name.starts_with(&format!("{owner}.{namespace}."))
    });
    main.then(|| Id::new(Kind::PodPort, namespace, pod))
}

impl fmt::Display for Cni {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::OvnKubernetes => "ovn-kubernetes",
            Self::KubeOvn => "kube-ovn",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identify(cni: Cni, name: &str, pod: Option<&str>, namespace: Option<&str>) -> Option<String> {
        cni.identify(&PortFacts { name, pod, namespace }).map(|id| id.to_string())
    }

    #[test]
    fn ovn_kubernetes_ports_of_other_networks_belong_to_nobody() {
        let pod = |name, namespace| identify(Cni::OvnKubernetes, name, Some("true"), Some(namespace));
        assert_eq!(pod("shop_web", "shop").unwrap(), "PodPort shop/web");
        assert_eq!(pod("k8s-tools_web", "k8s-tools").unwrap(), "PodPort k8s-tools/web");
        assert_eq!(pod("shop.blue_shop_web", "shop"), None);
        assert_eq!(identify(Cni::OvnKubernetes, "k8s-n1", None, None).unwrap(), "NodePort n1");
        assert_eq!(identify(Cni::OvnKubernetes, "k8s-blue_n1", None, None), None);
    }

    #[test]
    fn kube_ovn_attachments_belong_to_nobody() {
        let port = |name, pod| identify(Cni::KubeOvn, name, pod, None);
        assert_eq!(port("a.b.shop", Some("shop/a.b")).unwrap(), "PodPort shop/a.b");
        assert_eq!(port("node-exporter.shop", Some("shop/node-exporter")).unwrap(), "PodPort shop/node-exporter");
        assert_eq!(port("node-n1.example", None).unwrap(), "NodePort n1.example");
        assert_eq!(port("web.shop.net.shop.ovn", Some("shop/web")), None);
        assert_eq!(port("web.ovn.net.ovn.ovn", Some("ovn/web")), None);
    }
}
