//! What the CNI, and people with `ovn-nbctl`, do to the database.

use model::cni::CniName;
use uuid::Uuid;

use super::database::{MemoryRow, PORTS, is_ours, text};
use super::{Promise, Sim};
use crate::northbound::Transaction;
use crate::northbound::rows::Table;
use crate::ovsdb::{Atom, Datum, Operation, Verb};

fn by_uuid(uuid: Uuid) -> Vec<(&'static str, &'static str, Datum)> {
    vec![("_uuid", "==", Datum::one(uuid))]
}

fn mutate(table: &'static str, uuid: Uuid, column: &'static str, mutator: &'static str, atom: Atom) -> Operation {
    Operation {
        table,
        verb: Verb::Mutate { r#where: by_uuid(uuid), mutations: vec![(column, mutator, Datum::one(atom))] },
    }
}

fn insert(table: &'static str, row: Vec<(&'static str, Datum)>) -> Operation {
    Operation { table, verb: Verb::Insert { name: Some("new".into()), row } }
}

impl Sim {
    pub(super) fn add_switch(&mut self) {
        self.transact(&[insert("Logical_Switch", Vec::new())]).unwrap();
        self.add_node_port("n1", "10.0.0.254");
    }

    fn port_name(&self, path: &str) -> String {
        let (namespace, pod) = path.split_once('/').unwrap();
        match self.settings.cni.profile().name {
            CniName::OvnKubernetes => format!("{namespace}_{pod}"),
            CniName::KubeOvn => format!("{pod}.{namespace}"),
        }
    }

    pub(super) fn add_node_port(&mut self, node: &str, address: &str) {
        let prefix = if self.settings.cni.profile().name == CniName::KubeOvn { "node" } else { "k8s" };
        self.replace_port(&format!("{prefix}-{node}"), &[address], None, &[]);
    }

    /// Makes the port of `namespace/pod`, with a new UUID if it had one.
    pub fn add_port(&mut self, path: &str, addresses: &[&str], pod: Option<&str>) {
        self.replace_port(&self.port_name(path), addresses, pod, &[]);
    }

    /// Makes the pod's port for the attachment `net` of its namespace.
    pub fn add_attachment_port(&mut self, path: &str, network: &str, addresses: &[&str]) {
        let (namespace, main) = (path.split_once('/').unwrap().0, self.port_name(path));
        let attachment = format!("{namespace}/net");
        let (name, ids) = match self.settings.cni.profile().name {
            CniName::OvnKubernetes => (
                format!("{namespace}.net_{main}"),
                vec![("k8s.ovn.org/nad", &*attachment), ("k8s.ovn.org/network", network)],
            ),
            CniName::KubeOvn => (format!("{main}.net.{namespace}.ovn"), vec![("pod", path)]),
        };
        self.replace_port(&name, addresses, None, &ids);
    }

    fn replace_port(&mut self, name: &str, addresses: &[&str], pod: Option<&str>, ids: &[(&str, &str)]) {
        let row = vec![
            ("name", Datum::one(name)),
            ("addresses", Datum::one(format!("0a:00:00:00:00:01 {}", addresses.join(" ")).as_str())),
            ("external_ids", Datum::Map(ids.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect())),
            ("options", Datum::Map(pod.map(|uid| ("iface-id-ver".into(), uid.into())).into_iter().collect())),
        ];
        let mut operations = self.port_removal(name);
        operations.extend([
            insert(PORTS, row),
            mutate("Logical_Switch", self.switch(), "ports", "insert", Atom::Named("new".into())),
        ]);
        self.transact(&operations).unwrap();
    }

    pub fn remove_port(&mut self, path: &str) {
        self.transact(&self.port_removal(&self.port_name(path))).unwrap();
    }

    pub fn port(&self, path: &str) -> Option<Uuid> {
        self.database.find(PORTS, &self.port_name(path)).map(|(port, _)| port)
    }

    /// The groups of ours whose names hold this text, and that hold the pod's port.
    pub fn groups_of(&self, path: &str, text: &str) -> usize {
        let Some(port) = self.port(path) else { return 0 };
        self.picture()
            .0
            .iter()
            .filter(|(name, group)| name.contains(text) && group.members.contains(&port.into()))
            .count()
    }

    pub fn has_address(&self, address: &str) -> bool {
        self.picture().0.values().any(|set| set.members.contains(&address.into()))
    }

    pub fn refuse_changes_to(&mut self, group: &str) {
        let found = self.database.table("Port_Group").find(|(_, row)| text(row, "name").starts_with(group));
        self.poison = Some(found.unwrap().0.to_string());
    }

    pub fn remove_our_rows(&mut self) {
        self.transact(&Transaction::cleanup(&self.load_replica()).operations).unwrap();
    }

    /// Leaves the rows as a release would that named its address sets and shared groups in another way.
    pub fn give_earlier_names(&mut self) {
        let sets = self.database.table("Address_Set").map(|(uuid, row)| ("Address_Set", uuid, row));
        let groups = self.database.table("Port_Group").map(|(uuid, row)| ("Port_Group", uuid, row));
        let renamed = sets.chain(groups.filter(|(.., row)| text(row, "name").starts_with("np_shared_")));
        let update = |table, uuid, column, text: String| Operation {
            table,
            verb: Verb::Update { r#where: by_uuid(uuid), row: vec![(column, Datum::one(text.as_str()))] },
        };
        let names =
            renamed.map(|(table, uuid, row)| update(table, uuid, "name", text(row, "name").replacen("np_", "np_0", 1)));
        let matches = self.database.table("ACL").map(|(uuid, row)| {
            update(
                "ACL",
                uuid,
                "match",
                text(row, "match").replace("$np_", "$np_0").replace("@np_shared_", "@np_0shared_"),
            )
        });
        self.promise = Promise::NoDanglingName;
        self.transact(&names.chain(matches).collect::<Vec<_>>()).unwrap();
    }

    /// Spoils one of our rows, or takes its name or gives one back.
    pub(super) fn meddle(&mut self, rng: &mut fastrand::Rng) {
        let tables = [Table::ALL.map(Table::as_str).as_slice(), &["ACL", "Meter_Band"]].concat();
        let rows: Vec<(_, Uuid, &MemoryRow)> = tables
            .into_iter()
            .flat_map(|table| self.database.table(table).map(move |(uuid, row)| (table, uuid, row)))
            .collect();
        let Some((table, uuid, row)) = rng.choice(rows) else { return };
        let update = |column, datum| Operation {
            table,
            verb: Verb::Update { r#where: by_uuid(uuid), row: vec![(column, datum)] },
        };
        let delete = Operation { table, verb: Verb::Delete { r#where: by_uuid(uuid) } };
        let foreign_acl = [("direction", "to-lport"), ("match", "ip"), ("action", "allow")]
            .map(|(column, text)| (column, Datum::one(text)));
        let operations = match (table, rng.u8(..6)) {
            ("ACL", 0..3) => vec![update("match", Datum::one("1"))],
            ("ACL", _) => vec![update("external_ids", Datum::Map(Vec::new()))],
            ("Meter_Band", _) => vec![update("rate", Datum::one(1))],
            ("Meter", 0..3) => vec![update("fair", Datum::one(false))],
            (_, 0..3) if !is_ours(row) => {
                vec![update("external_ids", Datum::Map(vec![("note".into(), rng.u32(..).to_string().into())]))]
            }
            _ if !is_ours(row) => vec![delete],
            ("Meter", _) | (_, 0) => vec![delete],
            (_, 1) => vec![delete, insert(table, vec![("name", Datum::one(text(row, "name")))])],
            (_, 2) => vec![update("name", Datum::one(format!("renamed{}", rng.u32(..)).as_str()))],
            ("Address_Set", 3) => vec![update("addresses", Datum::set(["10.0.0.0/8", "10.9.9.9", "FD00::1"]))],
            ("Address_Set", _) => vec![update("addresses", Datum::Set(Vec::new()))],
            (_, 3) => vec![
                insert("ACL", foreign_acl.into()),
                mutate(table, uuid, "acls", "insert", Atom::Named("new".into())),
            ],
            _ => vec![update(if rng.bool() { "ports" } else { "acls" }, Datum::Set(Vec::new()))],
        };
        self.promise = Promise::Nothing;
        self.transact(&operations).unwrap();
    }

    /// The connection is cut, and a transaction that was on its way lands after the next is made.
    pub(super) fn land_late(&mut self) {
        let Some((_, operations)) =
            self.leader.connection.as_mut().and_then(|connection| connection.to_server.pop_front())
        else {
            return;
        };
        self.connect();
        self.promise = Promise::Nothing;
        let _ = self.transact(&operations);
    }

    fn switch(&self) -> Uuid {
        self.database.table("Logical_Switch").next().unwrap().0
    }

    fn port_removal(&self, name: &str) -> Vec<Operation> {
        let port = self.database.find(PORTS, name);
        port.map(|(port, _)| mutate("Logical_Switch", self.switch(), "ports", "delete", port.into()))
            .into_iter()
            .collect()
    }
}
