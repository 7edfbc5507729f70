//! What the policies together do to each workload.

use std::collections::BTreeMap;

use model::kinds::workload_name;
use model::objects::{Id, Kind, Name, Network, first_few};

use super::finding::Subject;
use super::{LintCheck, LintFinding, Linter};
use crate::connections::dns::DnsPods;
use crate::connections::is_listed;
use crate::connections::isolation::IsolatedDirections;
use crate::connections::parties::{Party, PartyKind};

impl<'a> Linter<'a> {
    /// A namespace in which nothing is isolated is one finding.
    pub(super) fn check_isolation(&mut self) {
        let isolation = IsolatedDirections::of_classes(self.inventory.world, self.parties);
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        self.workloads().into_iter().for_each(|party| by_namespace.entry(&party.namespace).or_default().push(party));
        for (namespace, all) in by_namespace {
            let open = all.iter().filter(|party| isolation[party.class].is_some_and(|it| !it.ingress));
            let message = "no policy isolates it for ingress, so anything can reach it on any port";
            let finding =
                |party| LintFinding::new(LintCheck::NotIsolated, self.subject(party), message.into(), self.details);
            let findings: Vec<_> = open.copied().map(finding).collect();
            let is_all_open = findings.len() == all.len();
            let (accepted, findings): (Vec<_>, Vec<_>) = findings.into_iter().partition(|it| it.accepted);
            self.findings.extend(accepted);
            if is_all_open && findings.len() > 1 {
                let names: Vec<_> = findings.iter().map(|it| &it.object).collect();
                let message = format!("no policy isolates any of its workloads for ingress: {}", first_few(&names));
                self.report(
                    LintCheck::NotIsolated,
                    Subject::Namespace(namespace, findings[0].location.clone()),
                    message,
                );
            } else {
                self.findings.extend(findings);
            }
        }
    }

    pub(super) fn check_dns(&mut self) {
        let world = self.inventory.world;
        let dns = DnsPods::find([world; 2], self.inventory.services);
        let servers = dns.servers(world);
        for party in self.workloads() {
            if dns.is_cut_off(world, &servers, &self.parties.classes[party.class]) {
                let message = format!("its egress rules cut it off from DNS; allow {}", dns.describe());
                self.report(LintCheck::NoDns, self.subject(party), message);
            }
        }
    }

    /// The parties of pods that are asked about, on their primary networks.
    fn workloads(&self) -> Vec<&'a Party> {
        let parties = self.parties.list.iter().filter(|party| {
            party.kind == PartyKind::Pods
                && is_listed(self.namespaces, &party.namespace)
                && !self.parties.classes[party.class].network().is_some_and(Network::is_attachment)
        });
        parties.collect()
    }

    fn subject(&self, Party { namespace, members, .. }: &'a Party) -> Subject<'a> {
        let pod = self.inventory.world.cluster().pod(&Id::new(Kind::Pod, namespace.clone(), members[0].clone()));
        let workload: Option<Name> = pod.and_then(|pod| pod.workload.clone());
        Subject::Workload(namespace, workload.unwrap_or_else(|| workload_name("Pod", &members[0])), &members[0])
    }
}
