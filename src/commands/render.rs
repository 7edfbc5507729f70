//! `ovn-netpol render`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use analysis::Diagnostic;
use analysis::connections::{World, is_placeholder};
use clap::Args;
use engine::compile::Form;
use engine::index::{Index, Settings};
use engine::northbound::Owner;
use engine::northbound::rows::{Acl, Member, Pairs, RowId, Shape, Table, key};
use model::objects::{Id, Kind, Name};
use serde::Serialize;
use uuid::Uuid;

use super::output::{Output, acl_line, bold, remarks, warn};
use super::row_options::RowOptions;
use super::source::FileOptions;

#[derive(Args)]
#[command(after_help = "Examples:
  ovn-netpol render -f policy.yaml
  ovn-netpol render -f manifests/ --cni kube-ovn -o json")]
pub struct Render {
    /// The files or folders to compile, or - for standard input
    #[arg(short, long = "filename", value_name = "FILES", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    reading: FileOptions,
    #[command(flatten)]
    rows: RowOptions,
}

/// Columns by their names in the database.
#[derive(Serialize)]
struct RenderedRow<'a> {
    name: &'a Name,
    external_ids: &'a Pairs,
    #[serde(skip_serializing_if = "Option::is_none")]
    ports: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    addresses: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<u32>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    acls: Vec<&'a Acl>,
}

impl Render {
    pub fn execute(self) -> anyhow::Result<()> {
        let snapshot = self.reading.snapshot(&self.files, &[], &self.rows)?;
        let (for_rows, settings) =
            (snapshot.cluster_for_rows(), Settings { form: Form::Preview, ..snapshot.settings.clone() });
        let index = World::new(&for_rows.result, settings, snapshot.facts(), &[]).index;
        warn(remarks(&for_rows));
        warn(Diagnostic::of_problems(index.shortfalls()));
        let ports = index.cluster().of_kind(Kind::PodSwitchPort);
        let ports = ports.filter_map(|(id, port)| Some((port.as_port()?.uuid, id))).collect();
        let mut tables: BTreeMap<_, Vec<_>> = Table::ALL.map(|table| (table.as_str(), Vec::new())).into();
        for (id, shape) in index.desired().shapes().collect::<BTreeMap<_, _>>() {
            tables.entry(id.table.as_str()).or_default().push(RenderedRow {
                name: &id.name,
                external_ids: &shape.external_ids,
                ports: (id.table == Table::PortGroup).then(|| members(&index, &ports, id)),
                addresses: (id.table == Table::AddressSet).then(|| members(&index, &ports, id)),
                rate: (id.table == Table::Meter).then_some(shape.rate),
                acls: shape.acls.iter().map(|acl| &**acl).collect(),
            });
        }
        self.output.show(&tables, |out| {
            if tables.values().all(Vec::is_empty) {
                return writeln!(out, "No rows: these files hold no policy that governs anything.");
            }
            tables.iter().rev().try_for_each(|(table, rows)| rows.iter().try_for_each(|row| row.write(table, out)))
        })
    }
}

/// Ports by name, and the address of a pod that has none as `<namespace/pod>`.
fn members(index: &Index, ports: &BTreeMap<Uuid, &Id>, id: &RowId) -> Vec<String> {
    let describe = |member| match (member, index.endpoints().holders(member).next().map(|holder| &holder.id)) {
        (Member::Address(address), Some(pod)) if is_placeholder(address) => format!("<{}/{}>", pod.namespace, pod.name),
        (Member::Address(address), _) => address.to_string(),
        (Member::Port(uuid), _) => {
            ports.get(&uuid).map_or_else(|| uuid.to_string(), |id| index.settings().cni.port_name(id))
        }
    };
    let mut members: Vec<_> = index.desired().members(id).map(describe).collect();
    members.extend(index.desired().shape(id).into_iter().flat_map(Shape::masked_addresses).map(Name::to_string));
    members.sort();
    members
}

impl RenderedRow<'_> {
    fn write(&self, table: &str, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{table} {}", bold(self.name))?;
        let described = [key::SELECTS, key::ALLOWS].into_iter().find_map(|key| self.external_ids.get(key));
        if let Some(about) = described.map(str::to_owned).or_else(|| Some(Owner::of(self.external_ids)?.to_string())) {
            writeln!(out, "  for {about}")?;
        }
        if let Some(rules) = self.external_ids.get(key::SHARES) {
            writeln!(out, "  shares: [{}]", rules.replace(' ', ", "))?;
        }
        for (column, members) in [("ports", &self.ports), ("addresses", &self.addresses)] {
            members.iter().try_for_each(|members| writeln!(out, "  {column}: [{}]", members.join(", ")))?;
        }
        self.rate.iter().try_for_each(|rate| writeln!(out, "  {rate} packets a second for each ACL"))?;
        self.acls.iter().try_for_each(|acl| writeln!(out, "  {}", acl_line(acl)))?;
        writeln!(out)
    }
}
