//! The row in which a controller says who it is, once it finds itself in a fight over other rows.

use model::objects::Name;

use super::Replica;
use super::rows::{MARK, Pairs, RowId, SIGNATURE, Table, key};
use crate::ovsdb::{Datum, Operation, Verb};

/// Controllers with any flags must agree on it, so it has no hash.
const ROW: RowId = RowId { table: Table::AddressSet, name: Name::new_inline("np_contested_by") };

pub struct IdentityRow;

impl IdentityRow {
    pub fn read(replica: &Replica) -> Option<&str> {
        replica.row(&ROW)?.external_ids.get(key::WRITER)
    }

    pub fn write(writer: &str) -> Vec<Operation> {
        let name = || Datum::one(&ROW.name);
        let mark = Datum::Map(vec![(MARK.0.into(), MARK.1.into())]);
        let ids = Datum::Map(Pairs::marked(SIGNATURE, [(key::WRITER, writer)]).to_vec());
        let verbs = [
            Verb::Delete { r#where: vec![("name", "==", name()), ("external_ids", "includes", mark)] },
            Verb::Insert { name: None, row: vec![("name", name()), ("external_ids", ids)] },
        ];
        verbs.map(|verb| Operation { table: ROW.table.as_str(), verb }).into()
    }
}
