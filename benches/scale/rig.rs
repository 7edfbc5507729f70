//! The servers with a workload loaded, and the instruments.

use std::io::Write;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::api::{Api, collection, status_request};
use crate::support::process::Daemon;
use crate::support::rpc::Rpc;
use crate::support::{Ovn, Site, host, ips, mac, port_name, text, wait_until};
use crate::workload::Workload;

pub struct Rig {
    pub api: Api,
    pub nb: Option<Daemon>,
    pub workload: Workload,
    pub site: Site,
}

impl Rig {
    pub fn new(workload: Workload) -> Self {
        Self::on(Ovn::New, workload)
    }

    pub fn on(ovn: Ovn, workload: Workload) -> Self {
        let site = Site::new(ovn);
        let api = Api::start(&site);
        if workload.policies.iter().any(|policy| policy["kind"] == "ClusterNetworkPolicy") {
            api.install_crd();
        }
        if workload.has_admin_policies() {
            api.install_admin_crds();
        }
        workload.nodes.iter().for_each(|node| drop(api.apply(node)));
        for objects in [&workload.namespaces, &workload.pods, &workload.policies] {
            api.call_all(objects.iter().map(|object| ("POST", collection(object), object.clone())));
        }
        api.call_all(workload.pods.iter().filter_map(status_request));
        Self { api, nb: None, workload, site }
    }

    pub fn rpc(&self) -> Rpc {
        Rpc::connect(&self.site.path("ovnnb_db.sock"))
    }

    /// Stops the database and removes its file.
    pub fn drop_database(&mut self) {
        if self.nb.take().is_some() {
            std::fs::remove_file(self.site.path("ovnnb_db.db")).unwrap();
        }
    }

    pub fn reset_database(&mut self) {
        self.reset_database_with(|_| true, port_name);
    }

    /// A new database with one switch and the ports of some pods, whose UUIDs are the same each time.
    pub fn reset_database_with(&mut self, has_port: impl Fn(&Value) -> bool, name: impl Fn(&Value) -> String) {
        self.drop_database();
        self.nb = Some(self.site.serve_database("ovnnb_db", &[]));
        let pods = self.workload.pods.iter().filter(|pod| has_port(pod));
        let pods =
            pods.map(|pod| (name(pod), host(pod), json!([["namespace", text(pod, "namespace")], ["pod", "true"]])));
        let (mut uuids, mut operations) = (Vec::new(), Vec::new());
        for (name, n, ids) in pods.chain([("k8s-n1".to_owned(), 2, json!([]))]) {
            let uuid = uuid::Uuid::from_u128(u128::from(n).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835));
            let row =
                json!({"name": name, "addresses": format!("{} {}", mac(n), ips(n)[0]), "external_ids": ["map", ids]});
            operations.push(json!({"op": "insert", "table": "Logical_Switch_Port", "uuid": uuid, "row": row}));
            uuids.push(json!(["uuid", uuid]));
        }
        operations
            .push(json!({"op": "insert", "table": "Logical_Switch", "row": {"name": "n1", "ports": ["set", uuids]}}));
        self.rpc().transact(operations);
        // The rows depend on the release, and some benchmarks run no northd to tell it.
        let release = self.site.shell("ovn-northd --version").split_whitespace().nth(1).unwrap().to_owned();
        self.site.nbctl(&format!("init -- set NB_Global . options:northd_internal_version={release}"));
    }

    pub fn select(&self, table: &str, columns: &[&str]) -> Vec<Value> {
        let mut results =
            self.rpc().transact([json!({"op": "select", "table": table, "where": [], "columns": columns})]);
        serde_json::from_value(results[0]["rows"].take()).unwrap()
    }

    pub fn row_counts(&self) -> String {
        ["ACL", "Port_Group", "Address_Set"].map(|table| self.select(table, &["_uuid"]).len().to_string()).join(", ")
    }

    /// The time of each commit that touches a policy row, and whether it touched an ACL.
    pub fn commits(&self) -> Receiver<(Instant, bool)> {
        let mut rpc = self.rpc();
        let changes = |columns: &[&str]| json!([{"columns": columns, "select": {"initial": false}}]);
        let request = json!({"ACL": changes(&["match", "action"]), "Port_Group": changes(&["ports", "acls"]), "Address_Set": changes(&["addresses"])});
        rpc.call("monitor_cond", json!(["OVN_Northbound", 0, request]));
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            while rpc
                .receive()
                .is_some_and(|update| sender.send((Instant::now(), update["params"][1].get("ACL").is_some())).is_ok())
            {
            }
        });
        receiver
    }

    /// What the servers alone need: to list the objects, then to store the rows now in the database.
    pub fn floor(&mut self) -> (Duration, Duration) {
        let mut operations = vec![json!("OVN_Northbound")];
        let acl = ["_uuid", "name", "direction", "tier", "priority", "match", "action", "options", "external_ids"];
        for (table, columns) in [
            ("ACL", &acl[..]),
            ("Address_Set", &["name", "addresses", "external_ids"]),
            ("Port_Group", &["name", "ports", "acls", "external_ids"]),
        ] {
            operations.extend(self.select(table, columns).into_iter().map(|mut row| {
                match row.as_object_mut().unwrap().remove("_uuid") {
                    Some(uuid) => json!({"op": "insert", "table": table, "uuid": uuid[1], "row": row}),
                    None => json!({"op": "insert", "table": table, "row": row}),
                }
            }));
        }
        let (request, rows) =
            (json!({"id": 0, "method": "transact", "params": operations}).to_string(), self.row_counts());
        self.reset_database();

        let (_monitor, start) = (self.commits(), Instant::now());
        self.api.drain(&["/api/v1/namespaces", "/api/v1/pods", "/apis/networking.k8s.io/v1/networkpolicies"]);
        let listed = start.elapsed();
        let mut stream = self.rpc().stream();
        stream.write_all(request.as_bytes()).unwrap();
        std::io::Read::read_exact(&mut stream, &mut [0]).unwrap();
        let stored = start.elapsed() - listed;
        assert_eq!(self.row_counts(), rows);
        (listed, stored)
    }

    /// Waits until the API server has got over the last burst of writes.
    pub fn calm(&self) {
        let mut last = 0.0;
        wait_until("the API server is idle", || {
            std::thread::sleep(Duration::from_millis(500));
            let used = cpu_seconds(self.api.pid());
            used - std::mem::replace(&mut last, used) < 0.05
        });
    }
}

pub fn cpu_seconds(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let nanoseconds = threads.filter_map(|thread| {
        std::fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    });
    nanoseconds.sum::<f64>() / 1e9
}

/// `VmHWM` is the peak, and `VmRSS` the present.
pub fn memory_mib(pid: u32, field: &str) -> f64 {
    try_memory_mib(pid, field).expect("the process has ended")
}

pub fn try_memory_mib(pid: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find(|line| line.starts_with(field))?.split_whitespace().nth(1)?;
    Some(kib.parse::<f64>().ok()? / 1024.0)
}

pub fn quantile(mut values: Vec<f64>, q: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * q) as usize).min(values.len() - 1)]
}

pub fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
