//! What a command has gathered, and what it could not see. No question changes it.

use std::net::IpAddr;

use anyhow::bail;
use engine::index::Settings;
use engine::northbound::{DatabaseFacts, Replica};
use model::kinds::known::STAGED_NETWORK_POLICY;
use model::objects::{Cluster, DomainName, Kind, Name, ServiceName, Services, Wildcards};

use crate::connections::{AclTables, add_backends, unknown_services};
use crate::files::Manifests;
use crate::staged::StagedPolicies;
use crate::{Answer, Diagnostic, Gap};

pub struct Snapshot {
    pub cluster: Cluster,
    pub settings: Settings,
    pub extent: Extent,
    pub replica: Option<Replica>,
    /// Read with the replica, for the questions that judge every ACL.
    pub acl_tables: Option<AclTables>,
    /// The files. Of a live cluster, the documents of the objects that a plan would change.
    pub documents: Manifests,
    pub services: Services,
    /// Those that rules name, with their slices.
    pub named_services: Services,
    /// Whether a Service that is not among those is known not to exist.
    pub has_all_named_services: bool,
    /// Why Services could not be listed.
    pub services_error: Option<String>,
    pub names: NameFacts,
    pub unread: Vec<(Kind, Unread)>,
    /// The kinds of policy that the cluster has, and that the controller leaves to the CNI.
    pub kinds_of_cni: Vec<Kind>,
    /// What gathering has brought to light.
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(PartialEq)]
pub enum Extent {
    Cluster,
    /// Those that a tenant may read.
    Namespaces(Vec<Name>),
    /// What they lack may still be in the cluster.
    Files,
}

/// Why the objects of a kind are missing.
pub enum Unread {
    /// `--enforce` leaves it out, and there are some.
    LeftToCni,
    LeftToCniAndForbidden,
    /// RBAC denies the list. The text says how to get the right, and a tenant gets none.
    Forbidden(Option<String>),
}

/// What a cluster's DNSNameResolver objects tell. Files are taken to be for a cluster that has the CRD.
#[derive(Default)]
pub struct NameFacts {
    pub wildcards: Wildcards,
    /// Each name that a pod has asked for, with an address that it got.
    pub seen: Vec<(DomainName, IpAddr)>,
}

impl Snapshot {
    pub fn new(cluster: Cluster, settings: Settings, extent: Extent) -> Self {
        Self {
            cluster,
            settings,
            extent,
            replica: None,
            acl_tables: None,
            documents: Manifests::default(),
            services: Services::default(),
            named_services: Services::default(),
            has_all_named_services: false,
            services_error: None,
            names: NameFacts::default(),
            unread: Vec::new(),
            kinds_of_cni: Vec::new(),
            diagnostics: Vec::new(),
        }
    }

    pub fn of_files(mut files: Manifests, settings: Settings) -> Self {
        let (mut cluster, diagnostics) = files.to_cluster();
        let unread = files.left_out.iter().map(|kind| (*kind, Unread::LeftToCni)).collect();
        let services = std::mem::take(&mut files.services);
        add_backends(&mut cluster, &services);
        Self {
            named_services: services.clone(),
            services,
            documents: files,
            unread,
            diagnostics,
            ..Self::new(cluster, settings, Extent::Files)
        }
    }

    /// The objects that the controller makes its rows from.
    pub fn cluster_for_rows(&self) -> Answer<Cluster> {
        let (mut cluster, has_staged) = (self.cluster.clone(), self.settings.kinds.contains(&STAGED_NETWORK_POLICY));
        if !has_staged {
            StagedPolicies::take_from(&mut cluster);
        }
        self.answer(cluster, Vec::new(), Vec::from_iter(self.unread_staged().filter(|_| has_staged)))
    }

    pub fn facts(&self) -> DatabaseFacts {
        self.replica.as_ref().map(Replica::facts).cloned().unwrap_or_default()
    }

    /// The kinds that the user may not read. Few answers depend on the staged policies, so those are left out.
    pub fn forbidden_kinds(&self) -> impl Iterator<Item = Kind> {
        let forbidden = self.unread.iter().filter(|(_, why)| matches!(why, Unread::Forbidden(_)));
        forbidden.map(|(kind, _)| *kind).filter(|kind| *kind != STAGED_NETWORK_POLICY)
    }

    /// Whether it has the pods and the policies of this namespace.
    pub fn has_read(&self, namespace: &Name) -> bool {
        match &self.extent {
            Extent::Cluster => self.cluster.namespace(namespace).is_some_and(|it| !it.is_assumed),
            Extent::Namespaces(names) => names.contains(namespace),
            Extent::Files => true,
        }
    }

    /// The namespaces that a tenant sees the pods of, but not the labels.
    pub(crate) fn unread_namespaces(&self) -> Vec<Name> {
        let Extent::Namespaces(names) = &self.extent else { return Vec::new() };
        names.iter().filter(|name| self.cluster.namespace(name).is_some_and(|it| it.is_assumed)).cloned().collect()
    }

    pub(crate) fn unread_staged(&self) -> Option<Gap> {
        let (kind, why) = self.unread.iter().find(|(kind, _)| *kind == STAGED_NETWORK_POLICY)?;
        Some(match why {
            Unread::Forbidden(Some(advice)) => Gap::Forbidden { kind: *kind, advice: advice.clone() },
            _ => Gap::UnreadKinds(vec![*kind]),
        })
    }

    /// Takes the staged policies out of a cluster and, if asked, puts them back as enforced.
    pub(crate) fn settle_staged(&self, cluster: &mut Cluster, enforces: bool) -> anyhow::Result<StagedPolicies> {
        let staged = StagedPolicies::take_from(cluster);
        match self.unread_staged() {
            _ if !enforces => {}
            Some(gap) => bail!("--staged needs the staged policies. {gap}"),
            None => staged.enforce_in(cluster),
        }
        Ok(staged)
    }

    /// Adds what holds for every answer about one state of the cluster.
    pub(crate) fn answer<T>(&self, result: T, diagnostics: Vec<Diagnostic>, gaps: Vec<Gap>) -> Answer<T> {
        let doubts = self.documents.doubts.iter().map(|doubt| doubt.gap.clone()).collect();
        let diagnostics = [diagnostics, self.diagnostics.clone(), self.limits()].concat();
        Answer::new(
            result,
            diagnostics,
            [self.unread_gaps(), doubts, gaps, self.gaps_of_services(&self.cluster)].concat(),
        )
    }

    pub(crate) fn gaps_of_services(&self, cluster: &Cluster) -> Vec<Gap> {
        let unknown = if self.has_all_named_services { Vec::new() } else { unknown_services(cluster) };
        let (api_server, others): (Vec<_>, Vec<_>) = unknown.into_iter().partition(|it| *it == ServiceName::API_SERVER);
        let of_others = (!others.is_empty()).then_some(Gap::UnknownServices(others));
        api_server.into_iter().map(|_| Gap::UnknownApiServer).chain(of_others).collect()
    }

    pub(crate) fn limits(&self) -> Vec<Diagnostic> {
        let extent = if let Extent::Namespaces(names) = &self.extent { Some(names.clone()) } else { None };
        let left_out = self.unread.iter().filter_map(|(kind, why)| match why {
            Unread::LeftToCni => Some(Diagnostic::LeftToCni(*kind)),
            Unread::LeftToCniAndForbidden => Some(Diagnostic::LeftToCniAndUnread(*kind)),
            Unread::Forbidden(_) => None,
        });
        let of_cni = self.kinds_of_cni.iter().copied().map(Diagnostic::EnforcedByCni);
        extent.map(Diagnostic::OnlyNamespaces).into_iter().chain(left_out).chain(of_cni).collect()
    }

    pub(crate) fn unread_gaps(&self) -> Vec<Gap> {
        let (mut gaps, mut policies, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for (kind, why) in self.unread.iter().filter(|(kind, _)| *kind != STAGED_NETWORK_POLICY) {
            match why {
                Unread::Forbidden(Some(advice)) => gaps.push(Gap::Forbidden { kind: *kind, advice: advice.clone() }),
                Unread::Forbidden(None) => if kind.is_policy() { &mut policies } else { &mut others }.push(*kind),
                Unread::LeftToCni | Unread::LeftToCniAndForbidden => {}
            }
        }
        gaps.extend((!policies.is_empty()).then_some(Gap::UnreadPolicies(policies)));
        gaps.extend((!others.is_empty()).then_some(Gap::UnreadKinds(others)));
        gaps
    }
}
