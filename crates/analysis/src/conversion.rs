//! Turns NetworkPolicies into ExtendedNetworkPolicies, and back. The two have one spec, so only the kind changes.

use std::collections::BTreeSet;

use model::kinds::{Descriptor, EXTENDED_NETWORK_POLICY, NETWORK_POLICY};
use serde_json::{Value, json};

use crate::files::parse_documents;
use crate::promotion::{StoredPolicy, document, pairs};

const EXTENDED_PEERS: [&str; 5] = ["apiServer", "service", "domainNames", "serviceAccount", "nodes"];

#[derive(Clone, Copy)]
pub struct Conversion {
    pub from: &'static Descriptor,
    pub to: &'static Descriptor,
}

impl Conversion {
    pub const FORWARD: Self = Self { from: &NETWORK_POLICY, to: &EXTENDED_NETWORK_POLICY };
    pub const BACK: Self = Self { from: &EXTENDED_NETWORK_POLICY, to: &NETWORK_POLICY };

    /// The object that takes the place of one in a cluster.
    pub fn copy(self, policy: &StoredPolicy) -> Value {
        let (source, [labels, annotations]) =
            (&policy.record.source, ["labels", "annotations"].map(|it| pairs(policy, it)));
        let metadata =
            json!({"namespace": source.namespace, "name": source.name, "labels": labels, "annotations": annotations});
        document(self.to, metadata, policy.document["spec"].clone())
    }

    /// The documents of a file, and the items of its lists, that are of the kind to convert.
    pub fn policies_in(self, text: &str) -> anyhow::Result<Vec<Value>> {
        let mut policies = Vec::new();
        for document in parse_documents(text)? {
            self.visit(&mut serde_json::from_str(&document)?, &mut |policy| policies.push(policy.clone()));
        }
        Ok(policies)
    }

    fn visit(self, document: &mut Value, take: &mut dyn FnMut(&mut Value)) {
        if document["apiVersion"] == self.from.api_version && document["kind"] == self.from.kind.to_string() {
            take(document);
        } else if document["kind"] == "List" || document.is_array() {
            let items = if document.is_array() { document } else { &mut document["items"] };
            items.as_array_mut().into_iter().flatten().for_each(|item| self.visit(item, take));
        }
    }

    /// The file with those policies converted. YAML keeps its comments and its layout, if those two fields have a line each.
    pub fn rewrite(self, text: &str) -> anyhow::Result<String> {
        let mut documents: Vec<Value> =
            parse_documents(text)?.iter().map(|it| serde_json::from_str(it)).collect::<Result<_, _>>()?;
        let (mut count, kind) = (0, self.to.kind.to_string());
        for document in &mut documents {
            self.visit(document, &mut |policy| {
                (policy["apiVersion"], policy["kind"]) = (self.to.api_version.into(), kind.as_str().into());
                count += 1;
            });
        }
        if count == 0 {
            return Ok(text.to_owned());
        }
        // Reading the result shows that nothing else has changed, such as a policy inside another object.
        let is_right = |text: &String| {
            let read =
                parse_documents(text).into_iter().flatten().filter_map(|it| serde_json::from_str::<Value>(&it).ok());
            read.eq(documents.iter().cloned())
        };
        if let Some(text) = (0..=4).map(|depth| self.replace_lines(text, depth)).find(is_right) {
            return Ok(text);
        }
        anyhow::ensure!(
            text.trim_start().starts_with(['{', '[']),
            "its layout cannot be kept; give apiVersion and kind a line each, or change those two by hand"
        );
        Ok(documents.iter().map(|document| format!("{document:#}\n")).collect())
    }

    /// Replaces the two values in each mapping that has both, and whose keys start within this many columns.
    fn replace_lines(self, text: &str, depth: usize) -> String {
        let mut lines: Vec<_> = text.split_inclusive('\n').map(str::to_owned).collect();
        let kinds = [self.from, self.to].map(|it| it.kind.to_string());
        for at in 0..lines.len() {
            let Some(column) = column_of(&lines[at], "kind", &kinds[0]).filter(|column| *column <= depth) else {
                continue;
            };
            let has_version = |at: &usize| column_of(&lines[*at], "apiVersion", self.from.api_version) == Some(column);
            let starts_mapping = |at: usize| {
                let margin = lines[at].get(..column).unwrap_or_default();
                lines[at].starts_with("---") || (!margin.trim().is_empty() && !margin.contains('#'))
            };
            let start = (0..=at).rev().find(|at| starts_mapping(*at)).unwrap_or(0);
            let end = (at + 1..lines.len()).find(|at| starts_mapping(*at)).unwrap_or(lines.len());
            if let Some(version) = (start..end).find(has_version) {
                lines[version] = lines[version].replacen(self.from.api_version, self.to.api_version, 1);
                lines[at] = lines[at].replacen(&kinds[0], &kinds[1], 1);
            }
        }
        lines.concat()
    }
}

/// Where the key starts, if the line gives it this value.
fn column_of(line: &str, key: &str, value: &str) -> Option<usize> {
    let rest = line.trim_start_matches([' ', '-']);
    let (written_key, written_value) = rest.split('#').next()?.split_once(':')?;
    let [written_key, written_value] = [written_key, written_value].map(|it| it.trim().trim_matches(['"', '\'', ',']));
    (written_key == key && written_value == value).then_some(line.len() - rest.len())
}

/// The paths of the peers that a NetworkPolicy cannot have.
pub fn extended_peers(policy: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    for (rules, peers) in [("ingress", "from"), ("egress", "to")] {
        for (rule, index) in policy["spec"][rules].as_array().into_iter().flatten().zip(0..) {
            for (peer, position) in rule[peers].as_array().into_iter().flatten().zip(0..) {
                let keys = EXTENDED_PEERS.into_iter().filter(|key| !peer[key].is_null());
                paths.extend(keys.map(|key| format!("spec.{rules}[{index}].{peers}[{position}].{key}")));
            }
        }
    }
    paths
}

/// The policy with its ports as ovn-kubernetes reads them. For each protocol of a rule, that CNI allows the numbered
/// ports if there are any, and otherwise the whole protocol. It takes no notice of a name.
pub fn as_ovn_kubernetes_reads(mut policy: Value) -> Value {
    let rules = policy.get_mut("spec").and_then(Value::as_object_mut).into_iter().flatten();
    let rules = rules.filter_map(|(_, rules)| rules.as_array_mut()).flatten();
    for ports in rules.filter_map(|rule| rule.get_mut("ports")?.as_array_mut()) {
        let protocol_of = |port: &Value| port["protocol"].as_str().unwrap_or("TCP").to_owned();
        let mut whole: BTreeSet<_> = ports.iter().map(protocol_of).collect();
        ports.retain(|port| port["port"].is_number());
        ports.iter().for_each(|port| _ = whole.remove(&protocol_of(port)));
        ports.extend(whole.into_iter().map(|protocol| json!({"protocol": protocol})));
    }
    policy
}

/// In words, what would put a policy back after it is deleted, and where to convert it instead.
pub fn owner(policy: &Value) -> Option<String> {
    let metadata = &policy["metadata"];
    let [annotation, label] = ["annotations", "labels"].map(|field| move |key: &str| metadata[field][key].as_str());
    let is_managed_by = |prefix| {
        let entries = metadata["managedFields"].as_array().into_iter().flatten();
        entries.filter_map(|entry| entry["manager"].as_str()).any(|manager| manager.starts_with(prefix))
    };
    let file =
        annotation("config.kubernetes.io/origin").and_then(|it| it.lines().find_map(|it| it.strip_prefix("path: ")));
    let file = file.unwrap_or("the file that has it");
    let application = annotation("argocd.argoproj.io/tracking-id").and_then(|id| id.split(':').next());
    let application = application
        .or(label("argocd.argoproj.io/instance"))
        .or_else(|| is_managed_by("argocd").then(|| label("app.kubernetes.io/instance").unwrap_or("that applies it")));
    let reference = &metadata["ownerReferences"][0];
    if let (Some(kind), Some(name)) = (reference["kind"].as_str(), reference["name"].as_str()) {
        Some(format!("{kind} {name} owns it, so only that operator can make it another kind"))
    } else if let Some(application) = application {
        Some(format!("Argo CD would put it back; convert {file} in the source of the application {application}"))
    } else if let Some(release) = annotation("meta.helm.sh/release-name") {
        let chart = label("helm.sh/chart").map(|chart| format!(" of the chart {chart}")).unwrap_or_default();
        Some(format!(
            "Helm would put it back; convert its template{chart}, which `helm get manifest {release}` names above it as its Source"
        ))
    } else if let Some(kustomization) = label("kustomize.toolkit.fluxcd.io/name") {
        Some(format!("Flux would put it back; convert {file} in the source of the Kustomization {kustomization}"))
    } else {
        label("app.kubernetes.io/managed-by").map(|tool| format!("{tool} manages it; convert {file} there"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_keeps_all_but_the_two_fields_of_each_policy_and_comes_back_as_it_was() {
        let policy = "kind: \"NetworkPolicy\" # ours\r\nmetadata: {name: a}\r\napiVersion: networking.k8s.io/v1\r\n";
        let others = "---\napiVersion: networking.k8s.io/v1\nkind: Ingress\n---\nkind: Generator\ndata:\n  \
                      apiVersion: networking.k8s.io/v1\n  kind: NetworkPolicy\n";
        let list = "kind: List\nitems:\n- apiVersion: networking.k8s.io/v1\n  kind: Ingress\n\
                    - apiVersion: networking.k8s.io/v1\n  kind: NetworkPolicy\n";
        for text in [format!("# Why.\n{policy}{others}"), list.to_owned()] {
            let converted = Conversion::FORWARD.rewrite(&text).unwrap();

            let counts = [Conversion::FORWARD, Conversion::BACK].map(|it| it.policies_in(&converted).unwrap().len());
            assert_eq!((counts, converted.matches("ovn-netpol.io").count()), ([0, 1], 1));
            assert_eq!(Conversion::BACK.rewrite(&converted).unwrap(), text);
        }
        assert!(
            Conversion::FORWARD.rewrite("# Flow.\n{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy}").is_err()
        );
    }
}
