//! Repeats the simulation's transactions on a real ovsdb-server. Outcomes and
//! monitor updates, and so the contents, must be the same.

use std::collections::BTreeMap;
use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::database::{Cell, MemoryDatabase, MemoryRow, cell, store};
use super::schedules::Schedule;
use crate::compile::Names;
use crate::northbound::{DATABASE, DatabaseFacts, Fence, Monitor, Supported};
use crate::ovsdb::{Failure, Operation, RowUpdate, Verb, for_each_row, outcome};

pub struct Mirror {
    server: Child,
    stream: BufReader<UnixStream>,
    _folder: tempfile::TempDir,
    refusals: usize,
}

impl Mirror {
    /// Starts a server that holds what `database` does.
    fn start(database: &MemoryDatabase) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut serve = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../hack/serve"));
        let mut server = serve.arg(folder.path()).arg("ovnnb_db").stderr(Stdio::null()).spawn().unwrap();
        let stream = (0..6000).find_map(|_| {
            assert!(server.try_wait().unwrap().is_none(), "cannot start ovsdb-server; run hack/fetch");
            std::thread::sleep(Duration::from_millis(10));
            UnixStream::connect(folder.path().join("ovnnb_db.sock")).ok()
        });
        let mut mirror = Self { server, stream: BufReader::new(stream.unwrap()), _folder: folder, refusals: 0 };
        let rows = database.update(&MemoryDatabase::default(), Monitor::Main).unwrap();
        let inserts = rows.as_object().unwrap().iter().flat_map(|(table, rows)| {
            rows.as_object()
                .unwrap()
                .iter()
                .map(move |(uuid, row)| json!({"op": "insert", "table": table, "uuid": uuid, "row": row["insert"]}))
        });
        mirror.call("transact", [json!(DATABASE)].into_iter().chain(inserts).collect());
        let supported = Supported::check(
            include_str!("../../../../schema/northbound.ovsschema"),
            mirror.call("get_schema", json!([DATABASE])).0.to_string().as_bytes(),
        )
        .unwrap();
        for (monitor, request) in
            [(Monitor::Foreign, Supported::foreign_request()), (Monitor::Main, supported.main_request(true, true))]
        {
            let (rows, _) = mirror.call("monitor_cond", json!([DATABASE, monitor.name(), request]));
            assert_eq!(normal(Some(&rows)), normal(database.update(&MemoryDatabase::default(), monitor).as_ref()));
        }
        mirror
    }

    /// The result, and the updates that came before it.
    fn call(&mut self, method: &str, params: Value) -> (Value, Value) {
        self.stream
            .get_mut()
            .write_all(json!({"id": 0, "method": method, "params": params}).to_string().as_bytes())
            .unwrap();
        let mut updates = json!({});
        loop {
            let mut message = Value::deserialize(&mut serde_json::Deserializer::from_reader(&mut self.stream)).unwrap();
            match message["params"][0].as_str() {
                Some(monitor) => updates[monitor] = message["params"][1].clone(),
                None => return (message["result"].take(), updates),
            }
        }
    }

    pub fn repeat(
        &mut self,
        operations: &[Operation],
        before: &MemoryDatabase,
        after: &MemoryDatabase,
        simulated: &Result<(), Failure>,
    ) {
        let mut uuids = (before.issued + 1..).map(Uuid::from_u128);
        let operations = operations.iter().map(|operation| {
            let mut json = json!(operation);
            if matches!(operation.verb, Verb::Insert { .. }) {
                json["uuid"] = json!(uuids.next());
            }
            json
        });
        let (result, updates) = self.call("transact", [json!(DATABASE)].into_iter().chain(operations).collect());
        let brief =
            |failure: Failure| Failure { reason: failure.reason.split(':').next().unwrap().to_owned(), ..failure };
        assert_eq!(outcome(Ok(result.to_string().as_bytes())).unwrap().map_err(brief), *simulated);
        self.refusals += usize::from(simulated.is_err());
        for monitor in [Monitor::Foreign, Monitor::Main] {
            assert_eq!(normal(updates.get(monitor.name())), normal(after.update(before, monitor).as_ref()));
        }
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// Whether the row is new, and unless it is deleted, its columns.
type RowChange = (bool, Option<BTreeMap<String, Option<Cell>>>);

/// An update without the freedom of order and spelling that the protocol gives.
fn normal(update: Option<&Value>) -> BTreeMap<Uuid, RowChange> {
    let mut rows = BTreeMap::new();
    let visit = |_: &str, uuid, update: RowUpdate| {
        let is_new = matches!(update, RowUpdate::Insert(_));
        let columns = update.columns().map(|columns| {
            let stored = |datum| {
                let mut row = MemoryRow::new();
                store(&mut row, "any", cell(&datum));
                row.remove("any")
            };
            columns.0.into_iter().map(|(column, datum)| (column.to_string(), stored(datum))).collect()
        });
        rows.insert(uuid, (is_new, columns));
    };
    for_each_row(update.unwrap_or(&json!({})).to_string().as_bytes(), visit).unwrap();
    rows
}

#[test]
fn the_simulated_database_behaves_as_the_real_one() {
    let mut commits = 0;
    for seed in 0..30 {
        let mut schedule = Schedule::new(seed, false);
        schedule.sim.mirror = Some(Mirror::start(&schedule.sim.database));
        schedule.run();
        commits += schedule.sim.commits;

        // Two claims on the fence from one reading of it, twice: of each pair the second must fail.
        let (sim, fence) = (&mut schedule.sim, Fence(Names::new(&DatabaseFacts::default()).fence()));
        for _ in 0..2 {
            let replica = sim.load_replica();
            let claims = ["a", "b"].map(|who| fence.claim(&replica, &format!("{who}{}", sim.database.issued).into()));
            assert_eq!(claims.map(|claim| sim.transact(&claim).is_ok()), [true, false]);
            sim.database.issued += 1;
        }
        assert!(sim.mirror.as_ref().unwrap().refusals >= 2);
    }
    assert!(commits > 200, "only {commits} commits were compared");
}
