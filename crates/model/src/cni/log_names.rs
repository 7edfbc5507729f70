//! The names that the CNIs give the ACLs of policies, as their logs show them. A log may be older
//! than a move to ovn-netpol, so these do not depend on `--cni`.

use crate::objects::{Direction, PolicyRef};

const LIMIT: usize = 63;

/// Those of one rule.
pub fn of_rule(policy: &PolicyRef, direction: Direction, index: usize) -> Vec<String> {
    let PolicyRef { kind, namespace, name } = policy;
    let initials: String = kind.name.chars().filter(char::is_ascii_uppercase).collect();
    let (owner, kube_ovn_owner) = if namespace.is_empty() {
        (name.to_string(), name.to_string())
    } else {
        let prefix = if name.starts_with(char::is_alphabetic) { "" } else { "np" };
        (format!("{namespace}:{name}"), format!("{prefix}{name}.{namespace}"))
    };
    let of_kube_ovn = ["IPv4", "IPv6"].into_iter().flat_map(|family| {
        let name = format!("{}/{kube_ovn_owner}/{direction}/{family}/{index}", initials.to_lowercase());
        [format!("{name}/ipBlock"), name].map(cut_as_kube_ovn)
    });
    of_kube_ovn.chain([format!("{:.LIMIT$}", format!("{initials}:{owner}:{direction:?}:{index}"))]).collect()
}

/// ovn-kubernetes has a default deny for each namespace and direction.
pub fn of_default_deny(namespace: &str, direction: Direction) -> String {
    format!("{:.LIMIT$}", format!("NP:{namespace}:{direction:?}"))
}

/// Kube-OVN has one for each policy, with the same name in both directions.
pub fn of_policy_deny(policy: &PolicyRef) -> String {
    cut_as_kube_ovn(policy.id().path())
}

/// The namespace and the rule's index, if this is the name of an ACL of ovn-kubernetes' EgressFirewall.
pub fn egress_firewall(name: &str) -> Option<(&str, usize)> {
    let (namespace, index) = name.strip_prefix("EF:")?.split_once(':')?;
    Some((namespace, index.parse().ok()?))
}

fn cut_as_kube_ovn(name: String) -> String {
    if name.len() > LIMIT { format!("{name:.*}...", LIMIT - 3) } else { name }
}
