//! Selects the rows that the replica lacks: those that `check` looks at, and all that decide a verdict.

use std::collections::BTreeMap;

use analysis::connections::AclTables;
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

pub async fn answer(connection: &mut RpcConnection, queries: &[&RowQuery]) -> anyhow::Result<Answers> {
    let global = json!({"op": "select", "table": "NB_Global", "where": [], "columns": ["options", "external_ids"]});
    let selects = queries.iter().map(|RowQuery { table, columns, conditions, .. }| {
        let conditions = [marked("excludes"), conditions.clone()];
        let conditions: Vec<_> = conditions.iter().filter_map(Value::as_array).flatten().collect();
        json!({"op": "select", "table": table, "where": conditions, "columns": columns})
    });
    let mut results = select(connection, [global].into_iter().chain(selects)).await?;
    // A database that northd has not yet seen has no such row.
    let global = results.next().and_then(|mut rows| rows.pop()).unwrap_or_default();
    Ok(Answers { global, by_query: queries.iter().map(|query| query.name).zip(results).collect() })
}

pub async fn acl_tables(connection: &mut RpcConnection) -> anyhow::Result<AclTables> {
    let of = |table, columns: &[&str]| json!({"op": "select", "table": table, "where": [], "columns": columns});
    let selects = [
        // Older servers lack one of its columns, so this names none.
        json!({"op": "select", "table": "ACL", "where": []}),
        of("Port_Group", &["name", "acls", "ports", "external_ids"]),
        of("Address_Set", &["name", "addresses"]),
        of("Logical_Switch", &["_uuid", "name", "acls", "ports"]),
        of("Logical_Switch_Port", &["_uuid", "name", "type", "addresses", "dynamic_addresses"]),
    ];
    let mut results = select(connection, selects).await?;
    let [acls, port_groups, address_sets, switches, ports] = [(); 5].map(|()| results.next().unwrap_or_default());
    Ok(AclTables { acls, port_groups, address_sets, switches, ports })
}

/// The rows of each, in one transaction.
async fn select(
    connection: &mut RpcConnection,
    selects: impl IntoIterator<Item = Value>,
) -> anyhow::Result<std::vec::IntoIter<Vec<ForeignRow>>> {
    let params: Vec<_> = [json!(DATABASE)].into_iter().chain(selects).collect();
    let results = connection.call("transact", params).await?;
    outcome(Ok(&results))?.map_err(|failure| anyhow!("cannot read the CNI's rows: {}", failure.reason))?;
    let results: Vec<Selected> = serde_json::from_slice(&results)?;
    Ok(Vec::from_iter(results.into_iter().map(|it| it.rows.into_iter().map(foreign_row).collect())).into_iter())
}

fn foreign_row(columns: BTreeMap<Name, Datum>) -> ForeignRow {
    let mut row = ForeignRow::default();
    for (column, datum) in columns {
        match (column.as_str(), datum) {
            ("_uuid", datum) => row.uuid = datum.uuids().next().unwrap_or_default(),
            ("acls", datum) => row.acls.extend(datum.uuids()),
            ("name", datum) => row.name = datum.text(),
            ("type", datum) => row.r#type = datum.text(),
            ("ports", datum) => row.ports.extend(datum.uuids()),
            ("addresses" | "dynamic_addresses", datum) => row.addresses.extend(datum.texts()),
            ("direction", datum) => row.direction = datum.text(),
            ("tier", datum) => row.tier = datum.integer(),
            ("priority", datum) => row.priority = datum.integer(),
            ("action", datum) => row.action = datum.text(),
            ("match", datum) => row.r#match = datum.text(),
            ("options", Datum::Map(pairs)) => row.options.extend(pairs),
            ("external_ids", Datum::Map(pairs)) => row.external_ids.extend(pairs),
            _ => {}
        }
    }
    row
}
