//! Policies and annotations that do not count as written, and namespaces near their budget.

use std::collections::{BTreeMap, BTreeSet};

use engine::index::{Index, Usage};
use model::cni::Remark;
use model::kinds::known::EXTENDED_NETWORK_POLICY;
use model::objects::{Kind, ProblemKind};

use super::{Finding, Topic};

/// A namespace is near its budget once it uses this many percent of a limit.
const NEAR_PERCENT: usize = 80;

pub fn findings(index: &Index) -> Vec<Finding> {
    let of_annotations = index.cluster().iter().flat_map(|(id, object)| {
        object
            .problems()
            .iter()
            .filter(|problem| !problem.affects_enforcement())
            .map(move |problem| (id, problem.clone()))
    });
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    // The pods on an unknown network have a finding of their own.
    for (id, problem) in
        index.shortfalls().chain(of_annotations).filter(|(_, it)| it.kind != ProblemKind::UnknownNetwork)
    {
        alike.entry((problem.to_string(), fix(problem.kind))).or_default().push(id.to_string());
    }
    let problems = alike.into_iter().map(|((message, fix), objects)| Remark::new(message, objects, fix));
    let problems = problems.map(|remark| Topic::NotEnforced.finding(remark).with_own_warning());

    let usages = index
        .cluster()
        .of_kind(Kind::Namespace)
        .flat_map(|(id, _)| index.budget_usage(&id.name).map(|usage| (id, usage)));
    let near = usages.filter(|(_, usage)| usage.used * 100 >= usage.limit.saturating_mul(NEAR_PERCENT));
    let near = Remark::about(
        near.map(|(id, Usage { name, used, limit })| format!("{id}: {name} {used} of {limit}")),
        "These namespaces are near their budget. A policy past it isolates its pods and allows nothing.",
        BUDGET_FIX,
    );
    let near = near.map(|remark| Topic::NearBudget.finding(remark));
    problems.chain(near).chain(open_at_start(index).map(|remark| Topic::OpenAtStart.finding(remark))).collect()
}

/// The CNI closes a new pod's port for a NetworkPolicy, but it never sees our own kind.
fn open_at_start(index: &Index) -> Option<Remark> {
    let policies = index.cluster().of_kind(EXTENDED_NETWORK_POLICY).filter(|_| !index.settings().strict_admission);
    let namespaces: BTreeSet<_> = policies.map(|(id, _)| &id.namespace).collect();
    Remark::about(
        namespaces.into_iter().map(|name| format!("Namespace {name}")),
        "Only ovn-netpol enforces ExtendedNetworkPolicy. A pod that starts here while it is down is open until it is back.",
        "Turn on --strict-admission, which holds such a pod back.",
    )
}

const BUDGET_FIX: &str = "Simplify the namespace's policies, or raise that limit with --namespace-budget.";

fn fix(kind: ProblemKind) -> &'static str {
    match kind {
        ProblemKind::IgnoredAnnotation => "Remove the annotation.",
        ProblemKind::InvalidAnnotation | ProblemKind::InvalidLogAnnotation => "Correct the annotation.",
        ProblemKind::OverBudget => BUDGET_FIX,
        ProblemKind::DnsLimit => "Use fewer or narrower names, or raise that limit.",
        ProblemKind::IgnoredAnswer => "Name pods and nodes by their labels, or give --dns-allow-cidr.",
        ProblemKind::UnresolvedName => "Check the name, and that the controller can reach the DNS server.",
        ProblemKind::UnservedWildcard => {
            "List the names. Outside OpenShift, you can instead install DNSNameResolver with its CoreDNS plugin."
        }
        ProblemKind::UnknownService => {
            "Correct its name, or create it. Check that the controller may list EndpointSlices."
        }
        ProblemKind::TooManyPorts => "Name its pods and ports in the rule, or split the Service.",
        ProblemKind::TierFull => "Merge or remove some of the tier's rules.",
        ProblemKind::TiersUnsupported | ProblemKind::StagingUnsupported => {
            "Upgrade OVN, or leave the kind out of --enforce."
        }
        ProblemKind::NoControllerOnDpu => {
            "Run a controller on each DPU and label its node, or leave the kind to the CNI with --enforce."
        }
        ProblemKind::UnsupportedPeer => "Name the peer in another way, or leave the kind to the CNI with --enforce.",
        ProblemKind::InvalidPolicy | ProblemKind::UnknownField | ProblemKind::UnknownNetwork => "Correct the object.",
    }
}
