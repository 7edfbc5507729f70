//! Puts workloads and rules in place of a line's addresses and its ACL's name.

use std::sync::Arc;

use engine::index::{EndpointId, Index};
use model::objects::{Direction, Id, Name, Network, Policy, Wildcards};
use rustc_hash::FxHashMap;

use super::directory::{Directory, FoundEnd, LoggedEnd, LoggedPod};
use super::line::{Line, LoggedTraffic};
use super::reasons::{Reason, Reasons};
use crate::Snapshot;
use crate::agent::FlowRecord;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::VariantArray,
    strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Denied,
    /// A staged policy would have denied it.
    Staged,
    /// A cluster policy has left it to the next tier.
    Passed,
    Allowed,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// What the lines of one row of the summary have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogEntry {
    pub verdict: Verdict,
    pub from: LoggedEnd,
    pub to: LoggedEnd,
    pub traffic: LoggedTraffic,
    /// A Service that leads to the destination's port. The log cannot tell whether the call went through it.
    pub service: Option<Name>,
    pub direction: Option<Direction>,
    pub reason: Reason,
    /// Whether what was denied or staged is a packet of a connection that was open already.
    pub is_midstream: bool,
}

/// An entry, and the pods at its two ends.
pub struct DecodedLine {
    pub entry: LogEntry,
    pub(super) pods: [Option<Arc<LoggedPod>>; 2],
}

pub struct LineDecoder<'a> {
    /// It has only the enforced policies.
    index: &'a Index,
    staged: &'a [Arc<Policy>],
    directory: Directory,
    reasons: Reasons,
    /// The policies that isolate a pod, for each pod that has come up.
    isolating: FxHashMap<(EndpointId, Direction, Verdict), Arc<[Id]>>,
}

impl<'a> LineDecoder<'a> {
    pub(super) fn new(index: &'a Index, staged: &'a [Arc<Policy>], snapshot: &Snapshot) -> Self {
        let (directory, reasons) = (Directory::new(index, snapshot), Reasons::new(index.cluster()));
        Self { index, staged, directory, reasons, isolating: FxHashMap::default() }
    }

    pub fn decode(&mut self, line: &Line) -> DecodedLine {
        let reason = self.reasons.find(&line.name, line.direction);
        let spaces = self.address_spaces(line, &reason);
        let ends = [line.from, line.to].map(|address| self.directory.find(address, line.time, &spaces));
        self.complete(line, reason, ends)
    }

    /// The same for a line whose ends an agent has named.
    pub fn decode_record(&mut self, FlowRecord { line, ends: [from, to], .. }: &FlowRecord) -> DecodedLine {
        let ends = [(from, line.from), (to, line.to)].map(|(end, address)| self.directory.find_seen(end, address));
        self.complete(line, self.reasons.find(&line.name, line.direction), ends)
    }

    fn complete(&mut self, line: &Line, mut reason: Reason, ends: [FoundEnd; 2]) -> DecodedLine {
        let ([(from, source), (mut to, destination)], verdict) = (ends, line.verdict());
        if let Reason::Isolation { namespace, direction, policies } = &mut reason {
            let subject = if *direction == Direction::Egress { &source } else { &destination };
            if let Some(pod) = subject.as_ref().filter(|pod| pod.endpoint.namespace == *namespace) {
                *policies = self.isolating(&pod.endpoint, *direction, verdict);
            }
        }
        // The ACL tells which name had the address then. A pod's own lookup can be more exact than a wildcard.
        if let Reason::Rule { domain: Some(domain), .. } = &reason
            && destination.is_none()
            && !matches!(&to, LoggedEnd::Domain(known) if domain.covers(known, Wildcards::AnyDepth))
        {
            to = LoggedEnd::Domain(domain.clone());
        }
        let service = match (&destination, &line.traffic) {
            (Some(pod), LoggedTraffic::Port(port)) => pod.service_on(*port).cloned(),
            _ => None,
        };
        let entry = LogEntry {
            verdict,
            from,
            to,
            traffic: line.traffic.clone(),
            service,
            direction: line.direction.or(reason.direction()),
            reason,
            is_midstream: line.is_midstream && verdict <= Verdict::Staged,
        };
        DecodedLine { entry, pods: [source, destination] }
    }

    /// Those that the line can be from. VPCs and networks may share addresses, but the ACL governs one of the two ends,
    /// and so rules out the pods that its policy is not for.
    fn address_spaces(&self, line: &Line, reason: &Reason) -> Vec<&Network> {
        let subjects = match reason.direction().or(line.direction) {
            Some(Direction::Egress) => &[line.from][..],
            Some(Direction::Ingress) => &[line.to],
            None => &[line.from, line.to],
        };
        let is_governed = |id: &&EndpointId| match (reason.namespace(), reason.policies()) {
            (Some(namespace), _) => id.namespace == *namespace,
            (None, [policy]) => {
                let found = self.index.cluster().policy(policy).zip(self.index.endpoints().get(id));
                found.is_some_and(|(policy, pod)| self.index.policy_for(policy, pod).is_some())
            }
            (None, _) => true,
        };
        let pods = subjects.iter().flat_map(|address| self.directory.holders(*address)).map(|pod| &pod.endpoint);
        let mut spaces: Vec<_> = pods.filter(is_governed).map(|id| id.network.address_space()).collect();
        spaces.dedup();
        if spaces.is_empty() { self.directory.spaces_of(reason.namespace()) } else { spaces }
    }

    fn isolating(&mut self, pod: &EndpointId, direction: Direction, verdict: Verdict) -> Arc<[Id]> {
        let (index, staged) = (self.index, self.staged);
        let find = || {
            let enforced = index.cluster().policies_in(&pod.namespace).map(|(_, policy)| policy);
            let policies: Vec<_> =
                if verdict == Verdict::Staged { staged.iter().collect() } else { enforced.collect() };
            let endpoint = index.endpoints().get(pod);
            let isolates = |policy: &&Arc<Policy>| {
                policy.governs(direction) && endpoint.is_some_and(|pod| index.policy_for(policy, pod).is_some())
            };
            policies.into_iter().filter(isolates).map(|policy| policy.source.id()).collect()
        };
        self.isolating.entry((pod.clone(), direction, verdict)).or_insert_with(find).clone()
    }
}
