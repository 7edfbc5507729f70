//! What `check` asks a CNI profile, and what the profile answers.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use uuid::Uuid;

use super::DetectedSettings;
use crate::objects::{Cluster, Id, Kind, Name, Policy};

pub trait Surveyor {
    /// The CNI's rows that tell how it is set up and which policies it enforces.
    fn queries(&self, cluster: &Cluster) -> Vec<RowQuery>;

    fn survey(&self, cluster: &Cluster, shown: &DetectedSettings, rows: &Answers) -> Survey;
}

/// Selects rows of other owners.
pub struct RowQuery {
    /// What its answer is filed under.
    pub name: &'static str,
    pub table: &'static str,
    pub columns: &'static [&'static str],
    /// A list of OVSDB conditions.
    pub conditions: Value,
}

/// The name of the query for the ACLs that send samples. A database from before OVN 24.09 is not asked it.
pub const SAMPLED_ACLS: &str = "sampled ACLs";

impl RowQuery {
    pub(super) fn of_sampled_acls() -> Self {
        let conditions = serde_json::json!([["sample_new", "!=", ["set", []]]]);
        Self { name: SAMPLED_ACLS, table: "ACL", columns: &["external_ids"], conditions }
    }
}

/// The columns that a query may ask for. The others are empty.
#[derive(Default)]
pub struct ForeignRow {
    pub uuid: Uuid,
    pub acls: Vec<Uuid>,
    pub name: Name,
    pub r#type: Name,
    pub ports: Vec<Uuid>,
    /// Those of an address set or of a port, as they are written.
    pub addresses: Vec<Name>,
    pub direction: Name,
    pub tier: u8,
    pub priority: u16,
    pub r#match: Name,
    pub action: Name,
    pub options: BTreeMap<Name, Name>,
    pub external_ids: BTreeMap<Name, Name>,
}

#[derive(Default)]
pub struct Answers {
    /// The one row of `NB_Global`.
    pub global: ForeignRow,
    pub by_query: BTreeMap<&'static str, Vec<ForeignRow>>,
}

impl Answers {
    pub fn rows_of(&self, query: &str) -> &[ForeignRow] {
        self.by_query.get(query).map_or(&[], Vec::as_slice)
    }
}

#[derive(Default)]
pub struct Survey {
    pub policy_groups: Vec<CniPolicyGroup>,
    /// The kinds that the CNI enforces whatever its flags. Our ACLs outrank its ACLs for those.
    pub always_enforced: &'static [&'static str],
    /// The kinds of policy whose ACLs it samples for its own observability.
    pub sampled_kinds: BTreeSet<&'static str>,
    pub wrong_flags: Vec<Remark>,
    pub unsafe_release: Option<Remark>,
    /// The switches on which a deny can miss an open connection.
    pub untracked_switches: Option<Remark>,
}

impl Survey {
    pub fn enforces(&self, kind: Kind) -> bool {
        let kind = kind.to_string();
        self.always_enforced.contains(&kind.as_str()) || self.policy_groups.iter().any(|group| group.kind == kind)
    }
}

/// A port group by which the CNI enforces a policy.
pub struct CniPolicyGroup {
    pub kind: &'static str,
    pub name: Name,
    /// The CNI's flag for that kind, with the value that turns it off. `None` where it cannot be set.
    pub disable_flag: Option<&'static str>,
}

/// A finding before it has a topic.
pub struct Remark {
    pub message: String,
    pub objects: Vec<String>,
    pub fix: String,
}

impl Remark {
    pub fn new(message: impl Into<String>, objects: Vec<String>, fix: impl Into<String>) -> Self {
        Self { message: message.into(), objects, fix: fix.into() }
    }

    /// `None` if there is no such object.
    pub fn about<T: ToString>(objects: impl IntoIterator<Item = T>, message: &str, fix: &str) -> Option<Self> {
        let objects: Vec<_> = objects.into_iter().map(|object| object.to_string()).collect();
        (!objects.is_empty()).then(|| Self::new(message, objects, fix))
    }
}

pub(super) fn policies_where(cluster: &Cluster, test: impl Fn(&Policy) -> bool) -> Vec<&Id> {
    cluster.policies().filter(|(_, policy)| !policy.is_staged() && test(policy)).map(|(id, _)| id).collect()
}
