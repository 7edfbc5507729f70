//! The ports that the tests make in place of a CNI. `hack/test-cni` compares them with those of the real ones.

use std::collections::BTreeMap;

use super::objects::{ips, mac};

#[derive(Debug, PartialEq)]
pub struct StandInPort {
    pub name: String,
    pub external_ids: BTreeMap<String, String>,
}

/// A user-defined network of ovn-kubernetes, as one namespace is attached to it.
#[derive(Clone, Copy)]
pub struct UserNetwork<'a> {
    /// `namespace/name` of the NetworkAttachmentDefinition.
    pub attachment: &'a str,
    pub name: &'a str,
    pub topology: &'a str,
}

impl StandInPort {
    /// `pod` is `namespace/name`.
    pub fn of_ovn_kubernetes(pod: &str, network: Option<UserNetwork>) -> Self {
        let (namespace, name) = pod.split_once('/').unwrap();
        let mut ids = vec![("pod", "true"), ("namespace", namespace)];
        let mut prefix = String::new();
        if let Some(UserNetwork { attachment, name, topology }) = network {
            ids.extend([
                ("k8s.ovn.org/nad", attachment),
                ("k8s.ovn.org/network", name),
                ("k8s.ovn.org/topology", topology),
            ]);
            prefix = attachment.replace(['-', '/'], ".") + "_";
        }
        Self::new(format!("{prefix}{namespace}_{name}"), &ids)
    }

    /// `owner` is the `namespace/name` of a pod, a VM or a virtual IP. An attachment has a provider.
    pub fn of_kube_ovn(owner: &str, provider: Option<&str>, switch: &str) -> Self {
        let (namespace, name) = owner.split_once('/').unwrap();
        let name = [name, namespace].into_iter().chain(provider).collect::<Vec<_>>().join(".");
        Self::new(name, &[("pod", owner), ("vendor", "kube-ovn"), ("ls", switch)])
    }

    fn new(name: String, ids: &[(&str, &str)]) -> Self {
        Self { name, external_ids: ids.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect() }
    }

    /// The arguments with which `ovn-nbctl` makes it host `n` of the pod network.
    pub fn add_to(&self, switch: &str, n: u32) -> String {
        let name = &self.name;
        let ids: String =
            self.external_ids.iter().map(|(key, value)| format!(" 'external_ids:{key:?}={value:?}'")).collect();
        format!(
            "--may-exist lsp-add {switch} {name} -- lsp-set-addresses {name} '{} {}' -- set Logical_Switch_Port {name}{ids}",
            mac(n),
            ips(n).join(" ")
        )
    }
}
