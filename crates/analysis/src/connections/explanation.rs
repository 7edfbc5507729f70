//! The result of `explain`. Its fields are those of the JSON.

use std::collections::BTreeSet;
use std::net::IpAddr;

use engine::northbound::rows::{Acl, RowId};
use model::objects::{Action, EndpointKind, Id, Name, Tier};
use serde::Serialize;
use uuid::Uuid;

use super::locate::Located;
use super::near_miss::Miss;
use crate::{Diagnostic, Gap};

#[derive(Default, Serialize)]
pub struct Explanation {
    pub allowed: bool,
    pub from: Place,
    pub to: Place,
    /// 0 for a ping.
    pub port: u16,
    pub protocol: &'static str,
    pub egress: DirectionVerdict,
    pub ingress: DirectionVerdict,
    /// They move to the answer once it is whole.
    #[serde(skip)]
    pub(super) notes: Vec<Diagnostic>,
    #[serde(skip)]
    pub(super) gaps: Vec<Gap>,
    /// For a call to a Service. The other fields are then those of one backend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceCall>,
    /// Given a database, the ACLs that decide.
    pub acls: Option<Vec<StoredAcl>>,
    /// The `ovn-trace` command that checks the verdict.
    pub trace: Option<String>,
}

impl Explanation {
    /// Those that decide, that isolate an end, or that have one of the nearest rules.
    pub fn policies(&self) -> BTreeSet<&Id> {
        let mut policies = BTreeSet::new();
        for DirectionVerdict { steps, isolated_by, nearest, .. } in [&self.egress, &self.ingress] {
            let deciding = steps.iter().filter_map(|step| step.policy.as_ref());
            policies.extend(deciding.chain(isolated_by).chain(nearest.iter().map(|near| &near.policy)));
        }
        policies
    }
}

#[derive(Default, Serialize)]
pub struct Place {
    pub pod: Option<String>,
    /// `None` for a pod that has none yet.
    pub address: Option<IpAddr>,
    /// The pod's network, unless it is the default one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// The domain name that it is or that has its address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip)]
    pub port: Option<Uuid>,
}

impl Place {
    pub(super) fn of(Located { endpoint, end, .. }: &Located) -> Self {
        Self {
            pod: end.pod.map(|pod| pod.endpoint.id.pod_id().path()),
            address: (!end.is_assumed).then_some(end.address),
            network: endpoint.and_then(|endpoint| endpoint.id.network.name()).map(str::to_owned),
            name: endpoint.filter(|it| it.id.kind == EndpointKind::DomainName).map(|it| it.id.name.to_string()),
            port: endpoint.and_then(|endpoint| endpoint.ports().next()),
        }
    }
}

/// One direction's verdict.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DirectionVerdict {
    pub allowed: bool,
    /// The path through the tiers. The last step decides; with none, nothing governs.
    pub steps: Vec<TierStep>,
    pub isolated_by: Vec<Id>,
    pub nearest: Vec<NearRule>,
}

#[derive(Serialize)]
pub struct TierStep {
    pub tier: StepTier,
    /// `None` if nothing in the tier matched.
    pub action: Option<Action>,
    pub policy: Option<Id>,
    pub rule: Option<usize>,
    pub reason: String,
    /// That of an ACL in the database that is not ours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<Uuid>,
    #[serde(skip)]
    pub acl: Option<(RowId, Acl)>,
}

impl TierStep {
    pub(super) fn without_match(tier: Tier) -> Self {
        let (tier, reason) = (StepTier::Policies(tier), "no rule matches".to_owned());
        Self { tier, action: None, policy: None, rule: None, reason, row: None, acl: None }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, derive_more::Display)]
pub enum StepTier {
    /// A route, or an ACL of any other owner.
    #[serde(rename = "CNI")]
    #[display("CNI")]
    Cni,
    #[serde(untagged)]
    Policies(Tier),
}

#[derive(Serialize)]
pub struct NearRule {
    pub policy: Id,
    pub rule: usize,
    pub misses: Vec<Miss>,
}

#[derive(Serialize)]
pub struct ServiceCall {
    pub name: String,
    /// The address that is called, if the Service has one.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub backends: Vec<Backend>,
}

#[derive(Serialize)]
pub struct Backend {
    pub pod: Option<String>,
    pub address: Option<IpAddr>,
    pub port: u16,
    pub allowed: bool,
}

#[derive(Serialize)]
pub struct StoredAcl {
    pub port_group: Name,
    /// `None` if the database lacks the ACL as it should be.
    pub uuid: Option<Uuid>,
    #[serde(flatten)]
    pub acl: Acl,
    /// Whether the pod that it governs has its port in this database.
    #[serde(skip)]
    pub is_local: bool,
}
