//! Leads from the cookie of an OpenFlow flow back to the rules that it is for.
//!
//! A cookie is the start of a logical flow's UUID, and that flow's match holds the match of its ACL. The flow's
//! `stage-hint` names an ACL too, but northd leaves it as it is when another ACL takes that match over.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use engine::compile::Purpose;
use engine::northbound::rows::{Pairs, key};
use engine::northbound::{Owner, marked};
use engine::ovsdb::{Columns, for_each_row};
use model::objects::{Action, Direction, Id, Kind};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use uuid::Uuid;

/// A logical flow has its ACL's priority plus this.
const PRIORITY_OFFSET: u16 = 1000;
/// Those that evaluate ACLs. The releases without tiers have the names without `_eval`.
const STAGES: [&str; 3] = ["ls_in_acl", "ls_in_acl_after_lb", "ls_out_acl"];

/// One rule of a policy.
pub type RuleAt = (Id, Direction, usize);

/// What one of our ACLs is for.
#[derive(Clone, Default)]
pub struct Origin {
    /// `None` for a cluster policy's Pass, and for an ACL that is for no policy's rule or default deny.
    pub verdict: Option<Action>,
    /// One or, for a shared rule, those of every policy that has it.
    pub rules: Vec<RuleAt>,
}

/// The cookies of the ACLs whose packets are counted.
pub type Cookies = BTreeMap<u32, Origin>;

/// An ACL's priority, and the hash of its match.
type MatchKey = (u16, u64);

#[derive(Default)]
struct AclRow {
    key: MatchKey,
    drops: bool,
    passes: bool,
    external_ids: Pairs,
}

/// A replica of the few columns that this takes, of both databases.
#[derive(Default)]
pub struct AclOrigins {
    hasher: std::hash::RandomState,
    acls: FxHashMap<Uuid, AclRow>,
    groups: FxHashMap<Uuid, Pairs>,
    logical_flows: FxHashMap<Uuid, MatchKey>,
}

impl AclOrigins {
    pub fn northbound_request() -> Value {
        json!({
            "ACL": [{"columns": ["priority", "match", "action", "external_ids"], "where": marked("includes")}],
            "Port_Group": [{"columns": ["external_ids"], "where": marked("includes")}],
        })
    }

    pub fn southbound_request() -> Value {
        let stages = STAGES.into_iter().flat_map(|stage| [stage.to_owned(), format!("{stage}_eval")]);
        let any_of: Vec<_> =
            stages.map(|it| json!(["external_ids", "includes", ["map", [["stage-name", it]]]])).collect();
        json!({"Logical_Flow": [{"columns": ["priority", "match"], "where": any_of}]})
    }

    /// Takes in the first reply of either monitor, or an update.
    pub fn update(&mut self, json: &[u8]) -> serde_json::Result<()> {
        for_each_row(json, |table, uuid, update| {
            let Some(Columns(columns)) = update.columns() else {
                self.acls.remove(&uuid);
                self.groups.remove(&uuid);
                self.logical_flows.remove(&uuid);
                return;
            };
            for (column, datum) in columns {
                match (table, column.as_str()) {
                    ("Logical_Flow", "priority") => {
                        self.logical_flows.entry(uuid).or_default().0 =
                            datum.integer::<u16>().wrapping_sub(PRIORITY_OFFSET);
                    }
                    ("Logical_Flow", _) => {
                        self.logical_flows.entry(uuid).or_default().1 =
                            self.hasher.hash_one(match_of_acl(&datum.text()));
                    }
                    ("Port_Group", _) => self.groups.entry(uuid).or_default().patch(datum),
                    (_, column) => {
                        let acl = self.acls.entry(uuid).or_default();
                        match column {
                            "priority" => acl.key.0 = datum.integer(),
                            "match" => acl.key.1 = self.hasher.hash_one(datum.text().as_str()),
                            "action" => [acl.drops, acl.passes] = ["drop", "pass"].map(|it| datum.clone().text() == it),
                            _ => acl.external_ids.patch(datum),
                        }
                    }
                }
            }
        })
    }

    pub fn cookies(&self, kinds: &[Kind]) -> Cookies {
        let (sharers, mut origins) = (self.sharers(kinds), FxHashMap::<_, Origin>::default());
        for acl in self.acls.values() {
            let ids = &acl.external_ids;
            let is = |purpose: Purpose| ids.get(key::PURPOSE) == Some(purpose.as_str());
            let rules = if is(Purpose::SharedRule) {
                ids.get(key::SHARED_RULE).and_then(|name| sharers.get(name)).cloned().unwrap_or_default()
            } else if is(Purpose::Rule) {
                Vec::from_iter(own_rule(ids, kinds))
            } else if is(Purpose::DefaultDeny) {
                Vec::new()
            } else {
                continue;
            };
            // The `pass` of a NetworkPolicy allows.
            let is_left_open = acl.passes && rules.first().is_some_and(|(policy, ..)| policy.namespace.is_empty());
            let origin = origins.entry(acl.key).or_default();
            origin.verdict = (!is_left_open).then_some(if acl.drops { Action::Deny } else { Action::Allow });
            origin.rules.extend(rules);
        }
        let with_origin = |(uuid, key): (&Uuid, _)| Some((uuid.as_fields().0, origins.get(key)?.clone()));
        self.logical_flows.iter().filter_map(with_origin).collect()
    }

    /// The rules behind each shared rule.
    fn sharers(&self, kinds: &[Kind]) -> FxHashMap<&str, Vec<RuleAt>> {
        let mut sharers = FxHashMap::<_, Vec<_>>::default();
        for ids in self.groups.values() {
            let Some(policy) = Owner::of(ids).and_then(|owner| owner.id(kinds)) else { continue };
            let [names, rules] = [key::SHARES, key::SHARES_FOR].map(|key| ids.get(key).unwrap_or_default().split(' '));
            for (name, rules) in names.zip(rules) {
                let rules = rules.split(',').filter_map(|rule| rule.split_once(':'));
                sharers.entry(name).or_default().extend(rules.filter_map(|(way, index)| rule_at(&policy, way, index)));
            }
        }
        sharers
    }
}

/// northd puts it in parentheses, after its own conditions.
fn match_of_acl(logical_match: &str) -> &str {
    let inner = logical_match.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')'));
    inner.map_or(logical_match, |(inner, _)| inner)
}

fn own_rule(ids: &Pairs, kinds: &[Kind]) -> Option<RuleAt> {
    rule_at(&Owner::of(ids)?.id(kinds)?, ids.get(key::DIRECTION)?, ids.get(key::RULE)?)
}

fn rule_at(policy: &Id, direction: &str, index: &str) -> Option<RuleAt> {
    Some((policy.clone(), Direction::BOTH.into_iter().find(|it| it.as_str() == direction)?, index.parse().ok()?))
}
