//! Stops a deposed leader from writing.

use model::objects::Name;
use uuid::Uuid;

use super::columns::{map, ours};
use super::replica::Replica;
use super::rows::{FENCE, Pairs, RowId, key};
use crate::ovsdb::{Datum, Operation, Verb};

/// The row in which the leader keeps its token. Every transaction of a leader
/// requires its own token there, so a deposed one cannot write.
pub struct Fence(pub RowId);

impl Fence {
    /// The token that the replica shows.
    pub fn holder(&self, replica: &Replica) -> Option<Name> {
        replica.row(&self.0).map(|row| row.external_ids.get(key::LEADER).unwrap_or_default().into())
    }

    pub fn require(&self, replica: &Replica, token: &Name) -> Operation {
        let token = Datum::Map(vec![(key::LEADER.into(), token.clone())]);
        let uuid = replica.row(&self.0).map_or(Uuid::nil(), |row| row.uuid);
        let r#where = vec![("_uuid", "==", Datum::one(uuid)), ("external_ids", "includes", token)];
        Operation { table: self.0.table.as_str(), verb: Verb::Require { r#where, until: () } }
    }

    /// Takes the fence, provided that it still is as the replica shows it.
    pub fn claim(&self, replica: &Replica, token: &Name) -> Vec<Operation> {
        let mut row = vec![("external_ids", map(&Pairs::marked(FENCE, [(key::LEADER, token.as_str())])))];
        let verbs = match replica.row(&self.0) {
            Some(old) => {
                let r#where =
                    vec![("_uuid", "==", Datum::one(old.uuid)), ("external_ids", "==", map(&old.external_ids))];
                vec![Verb::Require { r#where, until: () }, Verb::Update { r#where: ours(old.uuid), row }]
            }
            // Names are unique, so of two inserts one fails.
            None => {
                row.push(("name", Datum::one(&self.0.name)));
                vec![Verb::Insert { name: None, row }]
            }
        };
        verbs.into_iter().map(|verb| Operation { table: self.0.table.as_str(), verb }).collect()
    }
}
