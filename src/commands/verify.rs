//! `ovn-netpol verify`

use std::io::{self, Write};

use analysis::Diagnostic;
use anyhow::Context;
use clap::Args;
use engine::index::Index;
use engine::northbound::rows::{Acl, Member, Pairs, RowId, key};
use engine::northbound::{AclEdit, Difference, Edit, Owner, Replica, all_rows_touched, compare};
use engine::reconcile::Coverage;
use model::objects::Name;
use serde::Serialize;

use super::live::LiveOptions;
use super::options::NamespaceFilter;
use super::output::{Output, acl_line, bold, green, plain, red, remarks, warn};

#[derive(Args)]
#[command(after_help = "Exit status: 0 match, 1 drift, 2 error.

Examples:
  ovn-netpol verify --nb-db unix:/var/run/ovn/ovnnb_db.sock
  ovn-netpol verify -n shop -o json")]
pub struct Verify {
    #[command(flatten)]
    namespaces: NamespaceFilter,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub live: LiveOptions,
}

#[derive(Serialize)]
struct VerifyReport {
    matches: bool,
    rows: usize,
    differences: Vec<DriftedRow>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct DriftedRow {
    /// The Kubernetes object that the row is for.
    object: String,
    table: &'static str,
    name: Name,
    /// `missing`, `stale` or `changed`.
    state: &'static str,
    details: Vec<String>,
}

impl Verify {
    pub async fn execute(self) -> anyhow::Result<bool> {
        // A missing --nb-db or a bad TLS file is reported before the API server is asked anything.
        self.live.database.database(self.live.rows.settings().cni)?;
        let snapshot = self.live.snapshot().await?;
        let for_rows = snapshot.cluster_for_rows();
        self.namespaces.warn_of_unknown(&for_rows.result);
        let index = Index::new(snapshot.settings.clone(), snapshot.facts(), &for_rows.result);
        let replica = snapshot.replica.context("no database was read")?;
        warn(remarks(&for_rows));
        warn(Diagnostic::of_problems(index.shortfalls()));
        let mut rows = all_rows_touched(index.desired(), &replica).0;
        // A cluster-wide row can bear on any namespace, so it stays.
        let is_meant =
            |external_ids: &Pairs| external_ids.get(key::NAMESPACE).is_none_or(|it| self.namespaces.includes(it));
        rows.retain(|id, _| {
            let stored = || replica.row(id).map(|row| &row.external_ids);
            index.desired().shape(id).map(|shape| &shape.external_ids).or_else(stored).is_none_or(is_meant)
        });
        let mut differences = Vec::new();
        for (id, touched) in &rows {
            differences.extend(
                compare(id, touched, index.desired(), &replica)
                    .map(|difference| finding(id, difference, &index, &replica)),
            );
        }
        differences.sort();
        let rows = index.desired().shapes().filter(|(_, shape)| is_meant(&shape.external_ids)).count();
        let answer = VerifyReport { matches: differences.is_empty(), rows, differences };
        // Under the wrong profile every row differs, and to list them would bury the cause.
        let coverage = Coverage::of(&index, &replica);
        let better_profile = coverage.better_profile.filter(|_| coverage.with_port == 0 && !answer.matches);
        warn(
            better_profile
                .map(|other| format!("No running pod has a port under this --cni. Give --cni {other}."))
                .as_slice(),
        );
        self.output
            .show(&answer, |out| if better_profile.is_some() { answer.write_total(out) } else { answer.write(out) })?;
        Ok(answer.matches)
    }
}

fn finding(id: &RowId, difference: Difference, index: &Index, replica: &Replica) -> DriftedRow {
    let (state, ids, details): (_, &Pairs, _) = match difference {
        Difference::Missing { shape, .. } => ("missing", &shape.external_ids, Vec::new()),
        Difference::Unwanted { stored, .. } | Difference::Dissolving { stored, .. } => {
            ("stale", &stored.external_ids, Vec::new())
        }
        Difference::Changed { edit, .. } => ("changed", &edit.shape.external_ids, details(&edit, index, replica)),
    };
    let object = (ids.get(key::ALLOWS).map(|allows| format!("Shared rule: {allows}")))
        .or_else(|| Owner::of(ids).map(|owner| owner.to_string()))
        .or_else(|| ids.get(key::SELECTS).map(|selects| format!("Peers: {selects}")));
    DriftedRow {
        object: object.unwrap_or_else(|| "Cluster".to_owned()),
        table: id.table.as_str(),
        name: id.name.clone(),
        state,
        details,
    }
}

fn details(edit: &Edit, index: &Index, replica: &Replica) -> Vec<String> {
    let member = |member: &Member| {
        let pod = index.endpoints().holders(*member).find(|holder| holder.pod.is_some());
        let of = pod.map(|pod| format!(" of Pod {}/{}", pod.id.namespace, pod.id.name)).unwrap_or_default();
        match member {
            Member::Port(uuid) => format!(
                "port {}{of}",
                replica.topology.port_name(*uuid).map_or_else(|| uuid.to_string(), Name::to_string)
            ),
            Member::Address(address) => format!("address {address}{of}"),
        }
    };
    let acls = edit.acls.iter().map(|acl| match acl {
        AclEdit::Add(acl) => format!("missing ACL {}", acl_line(acl)),
        AclEdit::Update { uuid, old, new } => format!("changed ACL {uuid}: {}", changed_columns(old, new)),
        AclEdit::Remove(uuid, Some(acl)) => format!("stale ACL {uuid}: {}", acl_line(acl)),
        AclEdit::Remove(uuid, None) => format!("stale ACL {uuid}, which is not ours"),
    });
    let flags =
        [(edit.external_ids_differ, "changed external_ids"), (edit.rate_differs, "changed rate, unit or fairness")];
    let flags = flags.into_iter().filter(|(set, _)| *set).map(|(_, text)| text.to_owned());
    let [join, leave] = [("missing", &edit.join), ("stale", &edit.leave)]
        .map(|(state, members)| members.iter().map(move |m| format!("{state} {}", member(m))));
    let masked = [("stale", &edit.extra_masked), ("missing", &edit.missing_masked)]
        .into_iter()
        .flat_map(|(state, entries)| entries.iter().map(move |entry| format!("{state} entry {entry}")));
    masked.chain(flags).chain(acls).chain(join).chain(leave).collect()
}

fn changed_columns(old: &Acl, new: &Acl) -> String {
    let [old, new] = [old, new].map(|acl| serde_json::to_value(acl).unwrap_or_default());
    let columns = new.as_object().into_iter().flatten().filter(|(column, value)| old[column] != **value);
    columns.map(|(column, value)| format!("{column} is {}, not {value}", old[column])).collect::<Vec<_>>().join("; ")
}

impl VerifyReport {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for findings in self.differences.chunk_by(|a, b| a.object == b.object) {
            writeln!(out, "{}", bold(plain(&findings[0].object)))?;
            for DriftedRow { state, table, name, details, .. } in findings {
                writeln!(out, "  {} {table} {}", red(state), plain(name))?;
                details.iter().try_for_each(|detail| writeln!(out, "    {}", plain(detail)))?;
            }
        }
        self.write_total(out)
    }

    fn write_total(&self, out: &mut dyn Write) -> io::Result<()> {
        match self.differences.len() {
            0 => {
                writeln!(out, "{} all {} groups, sets and meters are as the cluster asks.", green("Match:"), self.rows)
            }
            count => writeln!(out, "\n{} {count} of the groups, sets and meters differ.", red("Drift:")),
        }
    }
}
