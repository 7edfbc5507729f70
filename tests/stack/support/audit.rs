//! Watches every committed state of the northbound database.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::process::wait_until;
use super::rpc::{Rpc, atoms, lookup};

const TABLES: [&str; 4] = ["ACL", "Address_Set", "Port_Group", "Meter"];

/// Rows by table and UUID.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows(BTreeMap<(String, String), Value>);

impl Rows {
    pub fn table(&self, table: &str) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().filter(move |((of, _), _)| of == table).map(|((_, uuid), row)| (uuid.as_str(), row))
    }

    /// Those of the table that have this `ovn-netpol/` key in their `external_ids`.
    pub fn with(&self, table: &str, key: &str, value: &str) -> Vec<&Value> {
        self.table(table)
            .map(|(_, row)| row)
            .filter(|row| lookup(&row["external_ids"], &format!("ovn-netpol/{key}")) == Some(value))
            .collect()
    }

    pub fn ours(&self) -> Self {
        self.filter(true)
    }

    pub fn foreign(&self) -> Self {
        self.filter(false)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.0.values().any(|row| row.to_string().contains(text))
    }

    fn filter(&self, marked: bool) -> Self {
        let rows =
            self.0.iter().filter(|(_, row)| lookup(&row["external_ids"], "ovn-netpol/managed").is_some() == marked);
        Self(rows.map(|(key, row)| (key.clone(), row.clone())).collect())
    }

    fn apply(&mut self, update: &Value) {
        for (table, rows) in update.as_object().unwrap() {
            for (uuid, change) in rows.as_object().unwrap() {
                let key = (table.clone(), uuid.clone());
                match change.get("new") {
                    Some(row) => self.0.insert(key, row.clone()),
                    None => self.0.remove(&key),
                };
            }
        }
    }

    /// What our ACLs name and should not: a missing row, another group, or anything by `!=`.
    fn faults(&self) -> Vec<String> {
        let names = |table| {
            self.table(table).map(|(_, row)| row["name"].as_str().unwrap()).collect::<std::collections::BTreeSet<_>>()
        };
        let (sets, meters) = (names("Address_Set"), names("Meter"));
        let mut faults = Vec::new();
        for (_, group) in self.table("Port_Group") {
            let acls = atoms(&group["acls"]).into_iter().map(|uuid| &self.0[&("ACL".to_owned(), uuid.to_owned())]);
            for acl in acls.filter(|acl| lookup(&acl["external_ids"], "ovn-netpol/managed").is_some()) {
                let text = acl["match"].as_str().unwrap();
                let bad_word = |word: &str| match word.split_at_checked(1) {
                    // northd makes this one itself.
                    Some(("$", "svc_monitor_mac")) => false,
                    Some(("$", set)) => !sets.contains(set),
                    Some(("@", name)) => group["name"] != name,
                    _ => word == "!=",
                };
                if text.split([' ', '(', ')', '{', '}', ',']).any(bad_word)
                    || atoms(&acl["meter"]).iter().any(|meter| !meters.contains(meter))
                {
                    faults.push(format!("on {}: {text}", group["name"]));
                }
            }
        }
        faults
    }
}

#[derive(Default)]
pub struct Record {
    pub rows: Rows,
    pub commits: usize,
    pub faults: Vec<String>,
    echoes: usize,
}

pub struct Audit {
    record: Arc<Mutex<Record>>,
    stream: UnixStream,
}

impl Audit {
    pub fn start(socket: &Path) -> Self {
        let mut rpc = Rpc::connect(socket);
        let schema = rpc.call("get_schema", json!(["OVN_Northbound"]));
        let request: Value = TABLES.into_iter().map(|table| (table, json!({"columns": schema["tables"][table]["columns"].as_object().unwrap().keys().collect::<Vec<_>>()}))).collect();
        let mut record = Record::default();
        record.rows.apply(&rpc.call("monitor", json!(["OVN_Northbound", 0, request])));
        let audit = Self { record: Arc::new(Mutex::new(record)), stream: rpc.stream() };
        let record = audit.record.clone();
        std::thread::spawn(move || {
            while let Some(message) = rpc.receive() {
                let Record { rows, commits, faults, echoes } = &mut *record.lock().unwrap();
                if message["method"] == "update" {
                    rows.apply(&message["params"][1]);
                    *commits += 1;
                    faults.extend(rows.faults());
                } else {
                    *echoes += 1;
                }
            }
        });
        audit
    }

    /// Watches a restarted server, and keeps the faults found so far.
    pub fn restart(&mut self, socket: &Path) {
        let old = std::mem::replace(self, Self::start(socket));
        self.record.lock().unwrap().faults.append(&mut old.record.lock().unwrap().faults);
    }

    /// The record, holding every commit made before this call.
    pub fn now(&self) -> MutexGuard<'_, Record> {
        let echoes = self.record.lock().unwrap().echoes;
        (&self.stream).write_all(br#"{"id":1,"method":"echo","params":[]}"#).unwrap();
        wait_until("the monitor has caught up", || self.record.lock().unwrap().echoes > echoes);
        self.record.lock().unwrap()
    }
}
