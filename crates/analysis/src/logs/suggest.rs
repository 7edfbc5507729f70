//! Works out which rules would allow the connections that were logged as denied or staged.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use model::objects::{Action, Direction, EndpointSlice, L4Port, Mode, Name, ServiceName, Services, Tier};
use rustc_hash::FxHashSet;

use super::decoder::{DecodedLine, LogEntry};
use super::directory::WorkloadPath;
use super::line::LoggedTraffic;
use super::manifest::{Draft, DraftPeer};
use super::reasons::Reason;
use super::selectors::{self, WorkloadLabels};
use super::{Line, LoggedEnd, MAX_KEPT, Verdict};
use crate::connections::{Flow, World};

/// A workload would have to allow a peer on a port.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Need {
    subject: WorkloadPath,
    direction: Direction,
    peer: LoggedEnd,
    port: L4Port,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// Nothing isolates the workload, so it needs the rule only if the suggestion does.
    IfIsolated,
    /// It was denied by a Baseline rule, or by an isolation that is staged or gone. The rule will isolate it.
    Isolating,
    Isolated,
}

pub struct Suggester<'a> {
    enforced: &'a World,
    /// The same with the staged policies enforced. If the suggestion is to be enforced, they lack
    /// their rules, since it must not lean on rules that are only on trial.
    staged: World,
    /// That of the suggested policies.
    mode: Mode,
    /// If the suggestion may name Services and domains, the Service of each backend.
    backends: Option<BTreeMap<(IpAddr, L4Port), ServiceName>>,
    needs: BTreeMap<Need, Urgency>,
    /// The connections whose needs are in already. Most lines of a log repeat an earlier one.
    judged: FxHashSet<([IpAddr; 2], LogEntry)>,
    /// What cannot or need not be allowed, in words.
    remarks: BTreeSet<String>,
    /// The lines for which there was no room.
    left_out: u64,
}

pub struct Suggestion {
    pub drafts: Vec<Draft>,
    pub remarks: BTreeSet<String>,
    /// The lines for which there was no room.
    pub unread_lines: u64,
}

impl Suggestion {
    /// Keeps only the policies for the namespaces whose other policies are known.
    pub fn leave_out_unless(&mut self, is_known: impl Fn(&Name) -> bool) {
        for draft in self.drafts.extract_if(.., |draft| !is_known(&draft.subject.namespace)) {
            self.remarks
                .insert(format!("{} needs a rule too, but its namespace is gone or is not yours", draft.subject));
        }
    }
}

impl<'a> Suggester<'a> {
    pub(super) fn new(enforced: &'a World, staged: World, mode: Mode) -> Self {
        Self {
            enforced,
            staged,
            mode,
            backends: None,
            needs: BTreeMap::new(),
            judged: FxHashSet::default(),
            remarks: BTreeSet::new(),
            left_out: 0,
        }
    }

    /// Lets it name domains, and the Services of these slices in place of addresses. Of two, the API server counts.
    pub fn with_extended_peers(self, slices: &[EndpointSlice]) -> Self {
        let mut slices = Vec::from_iter(slices.iter().filter(|slice| !slice.service.is_empty()));
        slices.sort_by_key(|slice| slice.service_name() == ServiceName::API_SERVER);
        let backends = slices.into_iter().flat_map(|slice| {
            let pairs = slice.ready.iter().flat_map(|it| slice.ports.iter().map(|port| (*it, port.l4_port)));
            pairs.map(|pair| (pair, slice.service_name()))
        });
        Self { backends: Some(backends.collect()), ..self }
    }

    pub fn add(&mut self, line: &Line, decoded: &DecodedLine) {
        let LogEntry { verdict, from, to, traffic, .. } = &decoded.entry;
        let connection = ([line.from, line.to], decoded.entry.clone());
        if *verdict > Verdict::Staged || self.judged.contains(&connection) {
            return;
        }
        match self.needs_of([line.from, line.to], decoded) {
            Ok(needs) => {
                if self.needs.len() >= MAX_KEPT && needs.iter().any(|(need, _)| !self.needs.contains_key(need)) {
                    self.left_out += 1;
                    return;
                }
                self.judged.extend((self.judged.len() < MAX_KEPT).then_some(connection));
                for (need, urgency) in needs {
                    self.needs.entry(need).and_modify(|known| *known = urgency.max(*known)).or_insert(urgency);
                }
            }
            Err(why) if self.remarks.len() < MAX_KEPT => {
                self.remarks.insert(format!("{from} -> {to} {traffic}: {why}"));
            }
            Err(_) => self.left_out += 1,
        }
    }

    /// Whether the staged policies of a namespace would deny what a line tells of. An error says why that is not known.
    pub fn would_deny(&self, namespace: &Name, line: &Line, decoded: &DecodedLine) -> Result<bool, &'static str> {
        let needs = self.needs_of([line.from, line.to], decoded)?;
        Ok(needs.iter().any(|(need, urgency)| need.subject.namespace == *namespace && *urgency > Urgency::IfIsolated))
    }

    /// A line tells of one end only. The other end may deny the connection too, so both are judged.
    fn needs_of(
        &self,
        addresses: [IpAddr; 2],
        DecodedLine { entry, pods }: &DecodedLine,
    ) -> Result<Vec<(Need, Urgency)>, &'static str> {
        let LoggedTraffic::Port(port) = entry.traffic else { return Err("only a rule for all ports could allow this") };
        if entry.is_midstream || port.port == 0 {
            return Err("this packet opened no connection, and may have been a reply");
        }
        for party in [&entry.from, &entry.to] {
            match party {
                LoggedEnd::Reused(..) | LoggedEnd::Vacant(_) | LoggedEnd::Unseen(_) | LoggedEnd::Ambiguous(_) => {
                    return Err("it is not known which workload had the address");
                }
                LoggedEnd::Service(..) => return Err("policy sees a Service's backends, and this call reached none"),
                LoggedEnd::Workload(_) | LoggedEnd::Node(..) | LoggedEnd::Domain(_) | LoggedEnd::Outside(_) => {}
            }
        }
        let world = if entry.verdict == Verdict::Staged { &self.staged } else { self.enforced };
        let decide_in = |world: &World, direction| {
            let [from, to] = [0, 1].map(|side| {
                let endpoint = pods[side].as_ref().and_then(|pod| world.index.endpoints().get(&pod.endpoint));
                // A pod that has finished or has been replaced is judged by the address of the one that stands in for it.
                let own = endpoint.into_iter().flat_map(|it| it.addresses());
                let own = own.filter(|it| it.is_ipv4() == addresses[side].is_ipv4());
                world.end(endpoint, own.min_by_key(|it| *it != addresses[side]).unwrap_or(addresses[side]))
            });
            let acls = world.acls(if direction == Direction::Egress { &from } else { &to }, direction);
            let (hit, _) =
                Flow::between(&from, &to).trace(&acls).into_iter().rfind(|(_, ports)| ports.contains(port))?;
            Some((hit.ours()?.acl.tier, hit.action())).filter(|(_, action)| *action != Action::Pass)
        };
        let is_isolated_now = |direction| {
            self.mode == Mode::Staged || matches!(decide_in(self.enforced, direction), Some((Tier::Namespace, _)))
        };
        let mut needs = Vec::new();
        for (direction, subject, peer) in
            [(Direction::Egress, &entry.from, &entry.to), (Direction::Ingress, &entry.to, &entry.from)]
        {
            let LoggedEnd::Workload(subject) = subject else { continue };
            let was_isolated = matches!(&entry.reason, Reason::Isolation { direction: logged, namespace, .. } if *logged == direction && *namespace == subject.namespace);
            let urgency = match decide_in(world, direction) {
                Some((Tier::Admin, Action::Deny)) => {
                    return Err("a rule of the Admin tier denies it, which no NetworkPolicy can override");
                }
                Some((Tier::Admin | Tier::Namespace, Action::Allow)) => continue,
                Some((Tier::Namespace, _)) if is_isolated_now(direction) => Urgency::Isolated,
                Some((_, Action::Deny)) => Urgency::Isolating,
                _ if was_isolated => Urgency::Isolating,
                _ => Urgency::IfIsolated,
            };
            // A NetworkPolicy cannot name a domain.
            let peer = match peer {
                LoggedEnd::Domain(_) if self.backends.is_none() || direction == Direction::Ingress => {
                    LoggedEnd::Outside(addresses[usize::from(direction == Direction::Egress)])
                }
                peer => peer.clone(),
            };
            needs.push((Need { subject: subject.clone(), direction, peer, port }, urgency));
        }
        let is_of_the_cni = matches!(entry.reason, Reason::Unknown(_))
            || entry.reason.policies().iter().any(|policy| !policy.kind.is_policy());
        if is_of_the_cni && needs.iter().all(|(_, urgency)| *urgency == Urgency::IfIsolated) {
            return Err("it was denied by an ACL that is of no NetworkPolicy we know");
        }
        Ok(needs)
    }

    /// The workloads whose own labels `finish` would like to know.
    pub fn workloads(&self) -> BTreeSet<(&Name, &Name)> {
        let peers = self
            .needs
            .keys()
            .filter_map(|need| if let LoggedEnd::Workload(peer) = &need.peer { Some(peer) } else { None });
        self.needs.keys().map(|need| &need.subject).chain(peers).map(|it| (&it.namespace, &it.name)).collect()
    }

    pub fn finish(mut self, services: &Services, written: &WorkloadLabels) -> Suggestion {
        let cluster = self.staged.cluster();
        let mut selectors = BTreeMap::new();
        let mut selector_of = |workload: &WorkloadPath| {
            selectors
                .entry(workload.clone())
                .or_insert_with(|| selectors::choose(workload, cluster, services, written))
                .clone()
        };
        let urgent = self.needs.iter().filter(|(_, urgency)| **urgency > Urgency::IfIsolated);
        let governed: BTreeSet<_> = urgent.map(|(need, _)| (&need.subject, need.direction)).collect();
        let mut drafts = BTreeMap::new();
        for (Need { subject, direction, peer, port }, urgency) in &self.needs {
            if !governed.contains(&(subject, *direction)) {
                continue;
            }
            let service_at = |address: &IpAddr| {
                self.backends.as_ref()?.get(&(*address, *port)).filter(|_| *direction == Direction::Egress)
            };
            let draft_peer = match peer {
                LoggedEnd::Node(_, address) | LoggedEnd::Outside(address)
                    if let Some(service) = service_at(address) =>
                {
                    Ok(DraftPeer::Service(service.clone()))
                }
                LoggedEnd::Domain(name) => Ok(DraftPeer::Domain(name.clone())),
                LoggedEnd::Workload(peer) => {
                    selector_of(peer).map(|labels| DraftPeer::Pods(peer.namespace.clone(), labels))
                }
                LoggedEnd::Node(_, address) => Ok(DraftPeer::Node((*address).into())),
                LoggedEnd::Outside(address) => Ok(DraftPeer::Outside((*address).into())),
                _ => continue,
            };
            match selector_of(subject).and_then(|labels| Ok((labels, draft_peer?))) {
                Ok((labels, draft_peer)) => {
                    let draft = drafts
                        .entry((&subject.namespace, labels.clone()))
                        .or_insert_with(|| Draft::new(subject.clone(), labels));
                    draft.allow(*direction, draft_peer, *port, *urgency != Urgency::Isolated);
                }
                Err(why) => {
                    let ends = if *direction == Direction::Egress {
                        format!("{subject} -> {peer}")
                    } else {
                        format!("{peer} -> {subject}")
                    };
                    self.remarks.insert(format!("{ends} {port}: {why}"));
                }
            }
        }
        // To take the name of a policy that exists would replace its rules.
        let existing = if self.mode == Mode::Staged { cluster } else { self.enforced.cluster() };
        let mut taken = existing.policies().map(|(id, _)| (id.namespace.clone(), id.name.clone())).collect();
        let mut drafts: Vec<_> = drafts.into_values().collect();
        drafts.sort_by(|a, b| a.subject.cmp(&b.subject));
        for draft in &mut drafts {
            self.remarks.extend(draft.drop_crowds());
        }
        drafts.retain(|draft| !draft.is_empty());
        drafts.iter_mut().for_each(|draft| draft.choose_name(&mut taken));
        Suggestion { drafts, remarks: self.remarks, unread_lines: self.left_out }
    }
}
