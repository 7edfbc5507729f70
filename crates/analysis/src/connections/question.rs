//! Answers `explain`: completes the names of the ends, compiles the cluster, and judges the connection.

use anyhow::bail;
use model::objects::{Cluster, Family, Id, Kind, Service};

use super::caveats::doubts_about_pod;
use super::explanation::Explanation;
use super::names::{asked_name, check_stored, look_up};
use super::qualify::Qualifier;
use super::query::{Query, Target};
use super::service::{explain, find_service};
use super::stored::{deciding_acls, trace_command};
use super::unknown_labels::strictest_and_laxest;
use super::world::World;
use crate::{Answer, Diagnostic, Extent, Gap, Snapshot};

pub struct Question {
    pub query: Query,
    /// Where to look for an end that names no namespace. `None` is everywhere.
    pub namespace: Option<String>,
    /// Whether `deploy/web` means the Deployment even if a namespace `deploy` has a `web` too.
    pub prefers_kinds: bool,
    pub enforces_staged: bool,
}

impl Question {
    /// The Service that the destination is, whose EndpointSlices the answer needs.
    pub fn called_service<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Service> {
        find_service(&snapshot.services, &self.qualify(snapshot).ok()?).ok()?
    }

    pub fn answer(&self, snapshot: &Snapshot) -> anyhow::Result<Answer<Explanation>> {
        let (mut cluster, mut query, mut notes) = (snapshot.cluster.clone(), self.qualify(snapshot)?, Vec::new());
        let staged = snapshot.settle_staged(&mut cluster, self.enforces_staged)?;
        // The database does not hold the ACLs that staged policies would bring.
        let replica = snapshot.replica.as_ref().filter(|_| !self.enforces_staged);
        let may_be_a_service = matches!(query.to, Target::Address(_) | Target::Host(_));
        let with_cause = |error| match &snapshot.services_error {
            Some(cause) => anyhow::anyhow!("{cause}").context("cannot tell which Service is meant"),
            None => error,
        };
        if let Some(name) = asked_name(&query, &cluster, &snapshot.services).map_err(with_cause)? {
            notes.extend(replica.map(|replica| check_stored(&name, replica)).transpose()?.flatten());
            look_up(&name, &mut cluster, snapshot.names.wildcards);
            query.to = Target::Domain(name);
        }
        let service = find_service(&snapshot.services, &query).map_err(with_cause)?;
        let cause = snapshot.services_error.clone().filter(|_| may_be_a_service && service.is_none());
        notes.extend(cause.map(|cause| Diagnostic::TakenForNoService { cause }));

        for end in [&query.from, &query.to].into_iter().filter(|end| matches!(end, Target::Described(_))) {
            notes.extend(
                end.own_namespace().filter(|it| cluster.namespace(it).is_none()).map(Diagnostic::NoSuchNamespace),
            );
        }
        let of_service = service.into_iter().flat_map(|service| &service.cluster_addresses).copied().map(Family::of);
        let families: Vec<_> = of_service.chain(query.family).collect();
        let judge = |cluster: &Cluster| {
            let world =
                World::with_cni_acls(cluster, snapshot, snapshot.settings.form, &families, Some(&|row| !row.is_ours));
            explain(&world, snapshot, &query.placed_in(&world)?)
        };
        let mut explanation = judge(&cluster)?;
        notes.extend(check_unread_labels(snapshot, &cluster, judge)?);
        let places = [&explanation.from, &explanation.to];
        let namespaces: Vec<_> = places.iter().filter_map(|place| place.pod.as_ref()?.split('/').next()).collect();
        notes.extend(staged.note(self.enforces_staged, |id| namespaces.contains(&id.namespace.as_str())));

        // To a tenant, a pod of another namespace looks like an outside address.
        let backends = explanation.service.iter().flat_map(|service| &service.backends).map(|backend| &backend.pod);
        let has_unread_end = matches!(snapshot.extent, Extent::Namespaces(_))
            && places.iter().map(|place| &place.pod).chain(backends).any(Option::is_none);
        let mut gaps = Vec::from_iter(has_unread_end.then_some(Gap::UnreadEnd));
        let pods = places.iter().filter_map(|place| place.pod.as_ref()?.split_once('/'));
        for id in pods.map(|(namespace, name)| Id::new(Kind::Pod, namespace, name)) {
            let are_files = snapshot.extent == Extent::Files;
            gaps.extend(cluster.pod(&id).into_iter().flat_map(|pod| doubts_about_pod(&cluster, &id, pod, are_files)));
        }
        if let Some(replica) = replica {
            let portless =
                places.iter().filter(|place| place.port.is_some_and(|port| !replica.topology.has_port(port)));
            notes.extend(portless.filter_map(|place| Some(Diagnostic::NoPort { pod: place.pod.clone()? })));
            // Policies that are left to the CNI change the rows that we would write, so those differ from the database's.
            explanation.acls = snapshot.kinds_of_cni.is_empty().then(|| deciding_acls(&explanation, replica));
            explanation.trace = trace_command(&explanation, replica);
        }
        let notes = [std::mem::take(&mut explanation.notes), notes].concat();
        gaps.append(&mut explanation.gaps);
        Ok(snapshot.answer(explanation, notes, gaps))
    }

    /// Gives both ends their namespaces.
    fn qualify(&self, Snapshot { cluster, services, .. }: &Snapshot) -> anyhow::Result<Query> {
        let (namespace, prefers_kinds) = (self.namespace.as_deref(), self.prefers_kinds);
        let qualifier = Qualifier { cluster, services, namespace, prefers_kinds };
        let from = qualifier.source(self.query.from.clone())?;
        Ok(Query { to: qualifier.destination(self.query.to.clone(), &from)?, from, ..self.query.clone() })
    }
}

/// Fails if the verdict could depend on the labels of a namespace that a tenant may not get.
/// Gives a note if there is such a namespace and the verdict cannot.
fn check_unread_labels(
    snapshot: &Snapshot,
    cluster: &Cluster,
    judge: impl Fn(&Cluster) -> anyhow::Result<Explanation>,
) -> anyhow::Result<Option<Diagnostic>> {
    let unread = snapshot.unread_namespaces();
    if unread.is_empty() {
        return Ok(None);
    }
    if let Some([strictest, laxest]) = strictest_and_laxest(cluster, &unread)
        && judge(&strictest)?.allowed == judge(&laxest)?.allowed
    {
        return Ok(Some(Diagnostic::LabelsDoNotMatter(unread)));
    }
    bail!(
        "the verdict may depend on the labels of the namespace {}, which you may not read; \
         ask for the RBAC verb \"get\" on \"namespaces\" in a Role there",
        unread.join(" and ")
    )
}
