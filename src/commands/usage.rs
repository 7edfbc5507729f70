//! `ovn-netpol usage`

use std::io::{self, Write};

use analysis::Snapshot;
use analysis::agent::Usage;
use clap::Args;
use jiff::Timestamp;
use model::objects::{Action, Direction, Id, Name};
use serde::Serialize;
use serde_json::json;

use super::agents::{gather_usage, to_the_second};
use super::asking::AddressOption;
use super::live::LiveOptions;
use super::options::NamespaceFilter;
use super::output::{Output, plain, table, warn};
use crate::clients::relay::AGENTS;

#[derive(Args)]
#[command(after_help = "Exit status: 0, or 1 if some node did not answer, 2 error.

Examples:
  ovn-netpol usage -n shop
  ovn-netpol usage -o json")]
pub struct UsageCommand {
    #[command(flatten)]
    namespaces: NamespaceFilter,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    address: AddressOption,
    #[command(flatten)]
    pub live: LiveOptions,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct UsageRow {
    policy: Id,
    direction: Direction,
    rule: usize,
    name: Option<Name>,
    action: Action,
    /// This and all that follow are `None` if no node counts the rule.
    counted_since: Option<Timestamp>,
    packets: Option<u64>,
    last_matched: Option<Timestamp>,
    /// Those that may have been for other rules.
    shared_packets: Option<u64>,
    shared_last_matched: Option<Timestamp>,
}

impl UsageCommand {
    /// Returns whether every node has answered.
    pub async fn execute(self) -> anyhow::Result<bool> {
        let mut asker = self.address.asker(&AGENTS, &self.live, &self.namespaces).await?;
        let (usage, shortfalls) = gather_usage(&mut asker).await?;
        let snapshot = self.live.snapshot_for(&asker.scope).await?;
        let mut rows = rows(&snapshot, &usage);
        rows.retain(|row| asker.scope.includes(&row.policy.namespace));
        warn(&shortfalls);
        self.output.show(&json!({"rules": rows, "incomplete": shortfalls}), |out| write(out, &rows))?;
        Ok(shortfalls.is_empty())
    }
}

fn rows(snapshot: &Snapshot, usage: &Usage) -> Vec<UsageRow> {
    let policies = snapshot.cluster.policies().map(|(_, policy)| policy).filter(|policy| !policy.is_staged());
    let rules = policies.flat_map(|policy| Direction::BOTH.map(|direction| (policy, direction)));
    let rules =
        rules.flat_map(|(policy, direction)| policy.indexed_rules(direction).map(move |rule| (direction, rule)));
    let row = |(direction, (policy, index, rule)): (_, model::objects::IndexedRule)| {
        let total = usage.of(policy, direction, index);
        UsageRow {
            policy: policy.source.id(),
            direction,
            rule: index,
            name: rule.name.clone(),
            action: rule.action,
            counted_since: total.map(|it| it.since),
            packets: total.map(|it| it.own.packets),
            last_matched: total.and_then(|it| it.own.last),
            shared_packets: total.map(|it| it.shared.packets),
            shared_last_matched: total.and_then(|it| it.shared.last),
        }
    };
    rules.map(row).collect()
}

fn write(out: &mut dyn Write, rows: &[UsageRow]) -> io::Result<()> {
    if rows.is_empty() {
        return writeln!(out, "There is no rule to count.");
    }
    let cells = |row: &UsageRow| {
        let name = row.name.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
        let packets = match row.packets.zip(row.shared_packets) {
            None => "-".to_owned(),
            Some((own, 0)) => own.to_string(),
            Some((own, shared)) => format!("{own} to {}", own + shared),
        };
        let last = match (row.last_matched, row.shared_last_matched) {
            (own, Some(shared)) if own < Some(shared) => format!("perhaps {}", to_the_second(shared)),
            (Some(own), _) => to_the_second(own),
            (None, _) => if row.counted_since.is_some() { "never" } else { "-" }.to_owned(),
        };
        let since = row.counted_since.map_or("-".to_owned(), to_the_second);
        [plain(&row.policy.to_string()), format!("{}[{}]{name}", row.direction, row.rule), packets, last, since]
    };
    table(
        out,
        ["POLICY", "RULE", "PACKETS", "LAST MATCHED", "COUNTED SINCE"],
        &Vec::from_iter(rows.iter().map(cells)),
    )?;
    if rows.iter().any(|row| row.shared_packets > Some(0)) {
        writeln!(
            out,
            "\nA range means that the rule has shared flows with others, and that OVN cannot tell whose packets those were."
        )?;
    }
    if rows.iter().any(|row| row.counted_since.is_none()) {
        writeln!(out, "\nA dash means that no node counts the rule: its policy selects no pod, or has just changed.")?;
    }
    Ok(())
}
