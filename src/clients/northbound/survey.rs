//! Selects the rows of other owners that `check` looks at.

use std::collections::BTreeMap;

use anyhow::anyhow;
use engine::northbound::{DATABASE, marked};
use engine::ovsdb::{Datum, outcome};
use model::cni::{Answers, ForeignRow, RowQuery};
use model::objects::Name;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::clients::ovsdb::RpcConnection;

#[derive(Deserialize)]
struct Selected {
    rows: Vec<BTreeMap<Name, Datum>>,
}

pub async fn answer(connection: &mut RpcConnection, queries: &[RowQuery]) -> anyhow::Result<Answers> {
    let global = json!({"op": "select", "table": "NB_Global", "where": [], "columns": ["options", "external_ids"]});
    let selects = queries.iter().map(|RowQuery { table, columns, conditions, .. }| {
        let conditions = [marked("excludes"), conditions.clone()];
        let conditions: Vec<_> = conditions.iter().filter_map(Value::as_array).flatten().collect();
        json!({"op": "select", "table": table, "where": conditions, "columns": columns})
    });
    let params: Vec<_> = [json!(DATABASE), global].into_iter().chain(selects).collect();
    let results = connection.call("transact", params).await?;
    outcome(Ok(&results))?.map_err(|failure| anyhow!("cannot read the CNI's rows: {}", failure.reason))?;
    let results: Vec<Selected> = serde_json::from_slice(&results)?;
    let mut results =
        results.into_iter().map(|selected| selected.rows.into_iter().map(foreign_row).collect::<Vec<_>>());
    // A database that northd has not yet seen has no such row.
    let global = results.next().and_then(|mut rows| rows.pop()).unwrap_or_default();
    Ok(Answers { global, by_query: queries.iter().map(|query| query.name).zip(results).collect() })
}

fn foreign_row(columns: BTreeMap<Name, Datum>) -> ForeignRow {
    let mut row = ForeignRow::default();
    for (column, datum) in columns {
        match (column.as_str(), datum) {
            ("_uuid", datum) => row.uuid = datum.uuids().next().unwrap_or_default(),
            ("acls", datum) => row.acls.extend(datum.uuids()),
            ("name", datum) => row.name = datum.text(),
            ("match", datum) => row.r#match = datum.text(),
            ("options", Datum::Map(pairs)) => row.options.extend(pairs),
            ("external_ids", Datum::Map(pairs)) => row.external_ids.extend(pairs),
            _ => {}
        }
    }
    row
}
