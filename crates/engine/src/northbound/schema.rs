//! Checks the server's schema against `schema/northbound.ovsschema`, and asks
//! for the columns listed there.

use ::ovsdb::schema::{Kind, Schema};
use anyhow::{Context, ensure};
use model::cni::SettingMarker;
use serde_json::{Map, Value, json};

use crate::northbound::rows::{MARK, Table};

/// The one column that may be missing. It came with OVN 23.06.
const TIER: (&str, &str) = ("ACL", "tier");

const SWITCHES: &str = "Logical_Switch";
const ROUTERS: [&str; 2] = ["Logical_Router", "Logical_Router_Static_Route"];

/// Our schema, less what this server lacks.
pub struct Supported {
    ours: Schema,
    pub tiers: bool,
    /// Whether its ACLs can send samples.
    pub samples: bool,
}

impl Supported {
    pub fn check(our_schema: &str, server_schema: &[u8]) -> anyhow::Result<Self> {
        let ours: Schema = our_schema.parse()?;
        let theirs: Value = serde_json::from_slice(server_schema)?;
        let version = theirs["version"].as_str().unwrap_or("unknown");
        let advice = "ovn-netpol needs the northbound schema of OVN 23.03 or later";
        let mut tiers = true;
        for table in ours.tables() {
            for column in table.columns() {
                let path = (table.name(), column.name());
                let name = format!("{}.{}", path.0, path.1);
                // Only the columns we use are parsed, so that news elsewhere in the schema cannot stop us.
                let found = theirs["tables"][path.0]["columns"][path.1].get("type");
                if found.is_none() && path == TIER {
                    tiers = false;
                    continue;
                }
                let found =
                    found.with_context(|| format!("the server's schema {version} has no column {name}; {advice}"))?;
                let kind = read_kind(found.clone());
                ensure!(
                    kind.is_some_and(|kind| alike(&kind, column.kind())),
                    "in the server's schema {version}, column {name} has another type; {advice}"
                );
            }
        }
        Ok(Self { ours, tiers, samples: theirs["tables"]["ACL"]["columns"]["sample_new"].is_object() })
    }

    /// Our rows in full, and the ports. Not every set-up needs the switches and the routers.
    pub fn main_request(&self, switches: bool, routers: bool) -> Value {
        let is_needed = |name| (switches || name != SWITCHES) && (routers || !ROUTERS.contains(&name));
        let tables = self.ours.tables().iter().filter(|table| is_needed(table.name()));
        let requests = tables.map(|table| {
            let columns = table.columns().iter().map(|column| column.name());
            let columns: Vec<_> = columns.filter(|column| self.tiers || (table.name(), *column) != TIER).collect();
            let mut request = json!({"columns": columns});
            if table.name() == "ACL" || Table::ALL.iter().any(|named| named.as_str() == table.name()) {
                request["where"] = marked("includes");
            }
            (table.name().to_owned(), json!([request]))
        });
        requests.collect::<Map<_, _>>().into()
    }

    /// `main_request` in two steps: a request that selects only the port groups, and the change
    /// of conditions that adds the rest. No message then holds much more than half of the rows.
    pub fn main_request_in_steps(&self, switches: bool, routers: bool) -> (Value, Value) {
        let (mut first, mut rest) = (self.main_request(switches, routers), json!({}));
        for (table, requests) in first.as_object_mut().into_iter().flatten() {
            if table != Table::PortGroup.as_str() {
                let condition = std::mem::replace(&mut requests[0]["where"], json!([false]));
                rest[table] = json!([{"where": if condition.is_null() { json!([true]) } else { condition }}]);
            }
        }
        (first, rest)
    }

    /// Only the names of other owners' rows.
    pub fn foreign_request() -> Value {
        Table::ALL
            .into_iter()
            .map(|table| (table.as_str(), json!([{"columns": ["name"], "where": marked("excludes")}])))
            .collect()
    }

    /// Only whether the rows exist, the options in which northd tells its release, and the sequence numbers.
    pub fn markers_request(markers: &[SettingMarker]) -> Value {
        let condition = |marker: &SettingMarker| json!([["external_ids", "includes", ["map", marker.external_ids]]]);
        let tables = markers
            .iter()
            .map(|marker| (marker.table.to_owned(), json!([{"columns": ["name"], "where": condition(marker)}])));
        let global = ("NB_Global".to_owned(), json!([{"columns": ["options", "nb_cfg", "hv_cfg"]}]));
        tables.chain([global]).collect::<Map<_, _>>().into()
    }
}

pub fn marked(function: &str) -> Value {
    json!([["external_ids", function, ["map", [MARK]]]])
}

fn read_kind(mut kind: Value) -> Option<Kind> {
    // The crate refuses an enum of one value, and panics on a `max` that is any other text.
    if let Some(key) = kind.get_mut("key").and_then(Value::as_object_mut) {
        key.remove("enum");
    }
    kind["max"].as_str().is_none_or(|max| max == "unlimited").then(|| serde_json::from_value(kind).ok())?
}

fn alike(a: &Kind, b: &Kind) -> bool {
    let outline =
        |kind: &Kind| (kind.key().kind(), kind.value().map(|value| value.kind()), kind.is_scalar(), kind.is_optional());
    outline(a) == outline(b)
}
