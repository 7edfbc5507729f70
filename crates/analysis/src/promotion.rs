//! Plans how a namespace's staged policies become enforced ones, with no gap on the way.
//!
//! The API server takes one object at a time. If two policies select a pod, the first to arrive isolates it with only
//! half of its rules. So the pod first gets a bridge: a temporary policy that selects what all of its policies select,
//! and has the rules of them all. A bridge allows nothing that those policies do not. Where a policy is replaced, the
//! policies of today get bridges likewise.
//!
//! The bridges of more policies come first and go last. So the first and the last bridge to select a pod has all its rules.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use model::cni::Cni;
use model::kinds::{Descriptor, EXTENDED_NETWORK_POLICY, NETWORK_POLICY, STAGED_NETWORK_POLICY};
use model::objects::{Direction, Labels, Name, Policy};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::conversion::extended_peers;
use crate::staged::promoted_kind;

/// Marks a bridge. Its value is the number of policies that the bridge stands for.
const BRIDGE_LABEL: &str = "ovn-netpol.io/bridge-of";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A policy as the API server has it.
pub struct StoredPolicy {
    pub descriptor: &'static Descriptor,
    pub document: Value,
    pub record: Arc<Policy>,
}

impl StoredPolicy {
    pub fn read(descriptor: &'static Descriptor, document: &Value, cni: &dyn Cni) -> anyhow::Result<Self> {
        let decoded = descriptor.decode(document.to_string().as_bytes(), cni)?;
        let record = decoded.object.as_ref().and_then(|it| it.as_policy()).context("this is no policy")?.clone();
        Ok(Self { descriptor, document: document.clone(), record })
    }

    pub fn name(&self) -> &Name {
        &self.record.source.name
    }

    /// Whether it is, or must become, an ExtendedNetworkPolicy. A rule that `policyTypes` turns off counts too.
    fn is_extended(&self) -> bool {
        self.descriptor.kind == EXTENDED_NETWORK_POLICY.kind || !extended_peers(&self.document).is_empty()
    }

    pub fn is_bridge(&self) -> bool {
        self.bridged_policies().is_some()
    }

    /// `None` unless it is a bridge.
    fn bridged_policies(&self) -> Option<usize> {
        self.document["metadata"]["labels"][BRIDGE_LABEL].as_str()?.parse().ok()
    }

    pub fn means_the_same_as(&self, other: &Self) -> bool {
        let [a, b] = [&self.record, &other.record];
        a.subject == b.subject && a.rules == b.rules && a.semantics == b.semantics && a.log == b.log
    }
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, serde::Serialize)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Create,
    Replace,
    Delete,
}

pub struct PromotionStep {
    pub verb: Verb,
    pub descriptor: &'static Descriptor,
    /// What to write, or what to delete.
    pub object: Value,
}

impl PromotionStep {
    pub fn is_of_a_bridge(&self) -> bool {
        self.object["metadata"]["labels"][BRIDGE_LABEL].is_string()
    }
}

/// Why a staged policy cannot be said to have been tested.
pub fn doubt(staged: &StoredPolicy) -> Option<anyhow::Error> {
    let (policy, id) = (&staged.record, staged.record.source.id());
    let conditions: Vec<_> = policy.status.iter().flat_map(|status| &status.ours).map(|(_, it)| it).collect();
    if let Some(failed) =
        conditions.iter().find(|it| it.observed_generation == policy.generation && it.status != "True")
    {
        return Some(anyhow!("{id} is not staged as written: {}", failed.message));
    }
    let is_reported = conditions.iter().any(|it| it.observed_generation == policy.generation);
    (!is_reported).then(|| anyhow!("no controller has staged this version of {id} yet"))
}

/// The steps in their order. `pods` has the labels of the namespace's pods and workloads.
/// `enforced` may hold what an interrupted promotion has left.
pub fn plan(staged: &[StoredPolicy], enforced: &[StoredPolicy], pods: &[Labels]) -> Vec<PromotionStep> {
    let (left_over, enforced): (Vec<_>, Vec<_>) = enforced.iter().partition(|it| it.is_bridge());
    let namesakes =
        |policy: &StoredPolicy| Vec::from_iter(enforced.iter().copied().filter(|it| it.name() == policy.name()));
    let mut changed: Vec<_> =
        staged.iter().filter(|it| !matches!(namesakes(it)[..], [old] if old.means_the_same_as(it))).collect();
    let has_rules = |policy: &StoredPolicy| policy.record.all_rules().next().is_some();
    changed.sort_by_key(|policy| !has_rules(policy));

    // A policy that stays as it is keeps its rules in force by itself.
    let replaced: Vec<_> = changed.iter().flat_map(|policy| namesakes(policy)).collect();
    let bridges = if replaced.is_empty() {
        // A policy with no rules comes last, and then finds all rules in place.
        let with_rules: Vec<_> = changed.iter().copied().filter(|policy| has_rules(policy)).collect();
        sets_of_policies(&with_rules, pods, 2)
    } else {
        // A pod or a rule may move from one policy to another, so even one policy needs a bridge.
        [sets_of_policies(&replaced, pods, 2), sets_of_policies(&changed, pods, 1)].concat()
    };
    let mut names = BTreeSet::from_iter(left_over.iter().map(|it| it.name().to_string()));
    let mut bridges: Vec<_> = bridges.iter().map(|set| bridge(set)).collect();
    bridges.retain(|(_, bridge)| names.insert(bridge["metadata"]["name"].as_str().unwrap_or_default().to_owned()));

    let step = |verb, descriptor, object| PromotionStep { verb, descriptor, object };
    let mut steps: Vec<_> = bridges.iter().map(|(kind, bridge)| step(Verb::Create, *kind, bridge.clone())).collect();
    for policy in changed {
        let old = namesakes(policy);
        let kind = promoted_kind(&policy.record, policy.is_extended() || old.iter().any(|it| it.is_extended()));
        let (old, of_other_kind): (Vec<_>, Vec<_>) = old.into_iter().partition(|it| it.descriptor.kind == kind.kind);
        let verb = if old.is_empty() { Verb::Create } else { Verb::Replace };
        steps.push(step(verb, kind, promoted(kind, policy, old.first().copied())));
        steps.extend(of_other_kind.iter().map(|it| step(Verb::Delete, it.descriptor, it.document.clone())));
    }
    bridges.extend(left_over.iter().map(|it| (it.descriptor, it.document.clone())));
    bridges
        .sort_by_key(|(_, it)| it["metadata"]["labels"][BRIDGE_LABEL].as_str().and_then(|it| it.parse::<usize>().ok()));
    steps.extend(bridges.into_iter().map(|(kind, bridge)| step(Verb::Delete, kind, bridge)));
    // While these exist, running the command again finishes the job.
    steps.extend(staged.iter().map(|policy| step(Verb::Delete, &STAGED_NETWORK_POLICY, policy.document.clone())));
    steps
}

/// Each set of at least this many policies that selects some pod. The largest comes first.
fn sets_of_policies<'a>(policies: &[&'a StoredPolicy], pods: &[Labels], smallest: usize) -> Vec<Vec<&'a StoredPolicy>> {
    let selecting =
        |labels| Vec::from_iter((0..policies.len()).filter(|at| policies[*at].record.subject.labels.matches(labels)));
    let mut sets =
        Vec::from_iter(pods.iter().map(selecting).filter(|set| set.len() >= smallest).collect::<BTreeSet<_>>());
    sets.sort_by_key(|set| Reverse(set.len()));
    sets.into_iter().map(|set| set.into_iter().map(|at| policies[at]).collect()).collect()
}

fn items(list: &Value) -> impl Iterator<Item = Value> {
    list.as_array().into_iter().flatten().cloned()
}

fn bridge(policies: &[&StoredPolicy]) -> (&'static Descriptor, Value) {
    let requirements = policies.iter().map(|policy| &policy.document["spec"]["podSelector"]).flat_map(|selector| {
        let labels = selector["matchLabels"].as_object().into_iter().flatten();
        labels
            .map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}))
            .chain(items(&selector["matchExpressions"]))
    });
    let (mut spec, mut types) =
        (json!({"podSelector": {"matchExpressions": Vec::from_iter(requirements)}}), Vec::new());
    for (direction, r#type) in [(Direction::Ingress, "Ingress"), (Direction::Egress, "Egress")] {
        let governing: Vec<_> = policies.iter().filter(|policy| policy.record.governs(direction)).collect();
        if !governing.is_empty() {
            spec[direction.as_str()] =
                governing.iter().flat_map(|it| items(&it.document["spec"][direction.as_str()])).collect();
            types.push(r#type);
        }
    }
    spec["policyTypes"] = types.into();
    let hash: String = Sha256::digest(spec.to_string()).iter().take(8).map(|byte| format!("{byte:02x}")).collect();
    // An annotation makes a policy lax, and the bridge may be so only if all of them are.
    let annotated = policies.first().filter(|_| policies.iter().all(|policy| policy.record.is_lax()));
    let metadata = json!({
        "name": format!("ovn-netpol-bridge-{}-{hash}", policies.len()),
        "labels": {BRIDGE_LABEL: policies.len().to_string()},
        "annotations": annotated.map(|policy| pairs(policy, "annotations")).unwrap_or_default(),
    });
    let kind = if policies.iter().any(|it| it.is_extended()) { &EXTENDED_NETWORK_POLICY } else { &NETWORK_POLICY };
    (kind, document(kind, metadata, spec))
}

pub(crate) fn pairs(policy: &StoredPolicy, field: &str) -> serde_json::Map<String, Value> {
    let mut pairs = policy.document["metadata"][field].as_object().cloned().unwrap_or_default();
    pairs.remove(LAST_APPLIED);
    pairs
}

/// A policy that is replaced keeps its owners and its labels. It takes the annotations that were tested.
fn promoted(kind: &Descriptor, staged: &StoredPolicy, old: Option<&StoredPolicy>) -> Value {
    let mut metadata = old.map_or_else(|| json!({"name": staged.name()}), |old| old.document["metadata"].clone());
    let is_for_the_cni = |key: &String| key.starts_with("ovn.kubernetes.io/");
    for field in ["labels", "annotations"] {
        let kept = old.into_iter().flat_map(|old| pairs(old, field)).filter(|(key, _)| !is_for_the_cni(key));
        metadata[field] = kept.chain(pairs(staged, field)).collect::<serde_json::Map<_, _>>().into();
    }
    document(kind, metadata, staged.document["spec"].clone())
}

pub(crate) fn document(kind: &Descriptor, metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": kind.api_version, "kind": kind.kind.to_string(), "metadata": metadata, "spec": spec})
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use model::cni::OvnKubernetes;
    use model::objects::{L4Port, Protocol};

    use super::*;

    const KEYS: [&str; 3] = ["a", "b", "c"];
    const PORTS: std::ops::Range<u16> = 1..5;

    fn stored(descriptor: &'static Descriptor, mut document: Value) -> StoredPolicy {
        document["metadata"]["namespace"] = "shop".into();
        StoredPolicy::read(descriptor, &document, &OvnKubernetes::as_usually_installed()).unwrap()
    }

    fn random_policies(random: &mut fastrand::Rng, descriptor: &'static Descriptor) -> Vec<StoredPolicy> {
        let names: Vec<_> = (0..5).filter(|_| random.bool()).collect();
        let policy = |name| {
            let labels: BTreeMap<_, _> =
                KEYS.into_iter().filter(|_| random.u8(..3) == 0).map(|key| (key, "x")).collect();
            let mut rules =
                || Vec::from_iter(PORTS.filter(|_| random.u8(..4) == 0).map(|port| json!({"ports": [{"port": port}]})));
            let (ingress, egress) = (rules(), rules());
            let types = [&["Ingress"][..], &["Egress"], &["Ingress", "Egress"]][random.usize(..3)];
            let mut spec = json!({"podSelector": {"matchLabels": labels}, "policyTypes": types, "ingress": ingress, "egress": egress});
            let is_extended = random.u8(..4) == 0;
            let descriptor = if is_extended && descriptor.kind == NETWORK_POLICY.kind {
                &EXTENDED_NETWORK_POLICY
            } else {
                descriptor
            };
            if is_extended && !egress.is_empty() {
                spec["egress"][0]["to"] = json!([{"apiServer": {}}]);
            }
            stored(descriptor, json!({"metadata": {"name": format!("p{name}")}, "spec": spec}))
        };
        names.into_iter().map(policy).collect()
    }

    /// For each pod, direction and port, whether it is allowed.
    fn verdicts<'a>(policies: impl Iterator<Item = &'a StoredPolicy> + Clone, pods: &[Labels]) -> Vec<bool> {
        let mut verdicts = Vec::new();
        for (labels, direction) in pods.iter().flat_map(|pod| Direction::BOTH.map(|direction| (pod, direction))) {
            let governing = policies
                .clone()
                .map(|it| &it.record)
                .filter(|it| it.governs(direction) && it.subject.labels.matches(labels));
            let governing: Vec<_> = governing.collect();
            for port in PORTS.map(|port| L4Port { protocol: Protocol::Tcp, port }) {
                let mut rules = governing.iter().flat_map(|policy| policy.rules(direction));
                verdicts.push(governing.is_empty() || rules.any(|rule| rule.ports.contains(port)));
            }
        }
        verdicts
    }

    #[test]
    fn no_step_changes_a_verdict_that_is_the_same_before_and_after_even_if_it_is_interrupted() {
        let labels = |bits: usize| {
            KEYS.iter()
                .enumerate()
                .filter(move |(at, _)| bits >> at & 1 == 1)
                .map(|(_, key)| ((*key).into(), "x".into()))
        };
        let mut bridges = 0;
        for seed in 0..2000 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let pods: Vec<Labels> =
                (0..8).filter(|_| random.bool()).map(|bits| BTreeMap::from_iter(labels(bits)).into()).collect();
            let (mut enforced, staged) =
                (random_policies(random, &NETWORK_POLICY), random_policies(random, &STAGED_NETWORK_POLICY));
            let kept: Vec<_> = enforced.iter().filter(|it| staged.iter().all(|new| new.name() != it.name())).collect();
            let (count, before) = (kept.len() + staged.len(), verdicts(enforced.iter(), &pods));
            let after = verdicts(kept.into_iter().chain(&staged), &pods);

            for limit in [random.usize(..12), usize::MAX] {
                let steps = plan(&staged, &enforced, &pods)
                    .into_iter()
                    .filter(|it| it.descriptor.kind != STAGED_NETWORK_POLICY.kind);
                for step in steps.take(limit) {
                    bridges += usize::from(step.is_of_a_bridge());
                    let policy = stored(step.descriptor, step.object);
                    assert!(policy.record.problems.is_empty(), "seed {seed}");
                    let existed = enforced.extract_if(.., |it| it.record.source == policy.record.source).count() > 0;
                    assert_eq!(existed, step.verb != Verb::Create, "seed {seed}");
                    enforced.extend((step.verb != Verb::Delete).then_some(policy));
                    let now = verdicts(enforced.iter(), &pods);
                    assert!(
                        (0..now.len()).all(|at| now[at] == before[at] || now[at] == after[at]),
                        "seed {seed}, limit {limit}"
                    );
                }
            }
            assert_eq!((enforced.len(), verdicts(enforced.iter(), &pods)), (count, after), "seed {seed}");
        }
        assert!(bridges > 3000, "{bridges}");
    }
}
