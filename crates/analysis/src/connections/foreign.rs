//! All ACLs of a world that are not ours. The database tells those of the ports that it has, and objects tell the rest.

use std::collections::BTreeMap;

use engine::index::Index;
use model::acls::{AclList, Ends, ForeignAcl, MatchExpr, Phase, Subjects, USUAL_TIER, missing_routes};
use model::cni::Priorities;
use model::objects::{Action, Direction, EndpointKind, Name, Network};

use super::end::{End, Holder};
use super::governing::checkpoint_of_policies;
use super::stored_acls::StoredAcls;
use crate::Gap;

#[derive(Default)]
pub struct ForeignAcls {
    /// By the one namespace that has their subjects, or under the empty name.
    of_objects: BTreeMap<Name, Vec<AclList>>,
    pub stored: StoredAcls,
}

impl ForeignAcls {
    pub fn new(index: &Index, stored: StoredAcls) -> Self {
        let (cluster, routing) = (index.cluster(), index.routing());
        let is_followed = |space: &&Network| cluster.vpcs().all(|vpc| vpc.space != **space || vpc.unfollowed.is_none());
        let custom = routing.routers().map(|router| &router.space).filter(|space| space.is_separate());
        let routes = custom.filter(is_followed).map(|space| missing_routes(routing, space));
        let mut of_objects = BTreeMap::<_, Vec<_>>::new();
        for list in
            index.settings().cni.acls_of_objects(cluster).into_iter().chain(routes).filter(|it| !it.acls.is_empty())
        {
            let namespace = match &list.subjects {
                Subjects::Selected(selection) => selection.namespaces.only_namespace().cloned(),
                Subjects::Within(..) => None,
            };
            of_objects.entry(namespace.unwrap_or_default()).or_default().push(list);
        }
        Self { of_objects, stored }
    }

    pub fn iter(&self) -> impl Iterator<Item = &ForeignAcl> {
        self.of_objects.values().flatten().flat_map(|list| &list.acls).chain(self.stored.iter())
    }

    /// One for each ACL of an object that may match what another of its priority does, with another verdict.
    pub fn ties(&self, ours: &Priorities) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for AclList { acls, .. } in self.of_objects.values().flatten() {
            for (at, acl) in acls.iter().enumerate() {
                let is_among_ours = (acl.is_on_join_switch, acl.phase) == checkpoint_of_policies(acl.direction)
                    && acl.tier == USUAL_TIER;
                let of_policies = [
                    (ours.deny, Action::Deny, "a default deny"),
                    (ours.allow, Action::Allow, "a rule of a NetworkPolicy"),
                ];
                let of_policies =
                    of_policies.into_iter().find(|it| is_among_ours && it.0 == acl.priority && it.1 != acl.action);
                let rival = acls[at + 1..].iter().find(|other| acl.may_tie_with(other)).map(|it| &it.origin.cause[..]);
                let gap = rival
                    .or(of_policies.map(|it| it.2))
                    .map(|rival| Gap::Tie { causes: [acl.origin.cause.clone(), rival.to_owned()] });
                gaps.extend(gap);
            }
        }
        gaps
    }

    /// The switch of the pod's port, if the database has the port.
    pub fn switch_of(&self, pod: Holder) -> Option<usize> {
        self.stored.switch_of(pod.endpoint.ports().next()?)
    }

    /// Those that bear on a pod, in no order.
    pub fn of_pod(&self, subject: &End, direction: Direction) -> Vec<&ForeignAcl> {
        let Some(pod) = subject.pod else { return Vec::new() };
        let mut acls: Vec<_> = self.by_objects(subject, direction).collect();
        if let Some(switch) = self.switch_of(pod) {
            acls.retain(|acl| is_in_no_row(acl));
            let on_the_way = if pod.endpoint.id.network.is_separate() { &[] } else { self.stored.on_join_switch() };
            let stored = self.stored.of_port(switch, pod.address).chain(on_the_way);
            acls.extend(stored.filter(|acl| acl.direction == direction));
        }
        acls
    }

    /// What the objects say, whatever the database does.
    pub fn by_objects<'a>(&'a self, subject: &End, direction: Direction) -> impl Iterator<Item = &'a ForeignAcl> {
        let of_pod = move |pod: Holder| {
            let (id, mut lists) = (&pod.endpoint.id, Vec::new());
            lists.extend(self.lists([&id.namespace]).filter(|list| match &list.subjects {
                Subjects::Selected(selection) => pod.is_anywhere_in(selection),
                Subjects::Within(space, nets) => {
                    id.network.address_space() == space && nets.iter().any(|net| net.contains(&subject.address))
                }
            }));
            lists
        };
        let lists = subject.pod.map(of_pod).unwrap_or_default();
        lists.into_iter().flat_map(|list| &list.acls).filter(move |acl| acl.direction == direction)
    }

    /// The same for all pods of these namespaces in one address space. Each match asks for its own subjects.
    pub fn in_namespaces<'a>(
        &self,
        namespaces: impl IntoIterator<Item = &'a Name>,
        space: &Network,
    ) -> Vec<&ForeignAcl> {
        let lists =
            self.lists(namespaces).filter(|list| !matches!(&list.subjects, Subjects::Within(own, _) if own != space));
        lists.flat_map(|list| &list.acls).collect()
    }

    fn lists<'a>(&self, namespaces: impl IntoIterator<Item = &'a Name>) -> impl Iterator<Item = &AclList> {
        let names = namespaces.into_iter().map(Name::as_str).filter(|name| !name.is_empty());
        [""].into_iter().chain(names).filter_map(|name| self.of_objects.get(name)).flatten()
    }
}

/// A route is no ACL, and a row has the addresses of a domain name but not the name.
fn is_in_no_row(acl: &ForeignAcl) -> bool {
    let is_a_name = |(test, _): &(&MatchExpr<Ends>, bool)| matches!(test, MatchExpr::Among(_, Ends::Selected(selection)) if selection.kind == EndpointKind::DomainName);
    acl.phase == Phase::Routing || acl.when.tests().iter().any(is_a_name)
}

/// One for each of these ACLs whose match is not fully judged.
pub fn doubts<'a>(acls: impl IntoIterator<Item = &'a ForeignAcl>) -> Vec<Gap> {
    let gap = |acl: &ForeignAcl| Some(Gap::UnreadAcl { why: acl.doubt.clone()?, cause: acl.origin.cause.clone() });
    acls.into_iter().filter_map(gap).collect()
}
