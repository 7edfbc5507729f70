//! `ovn-netpol check`

use std::io::{self, Write};
use std::time::Duration;

use analysis::check::{ControllerPresence, Drift, Finding, drift, findings};
use analysis::connections::Preflight;
use anyhow::Context;
use clap::Args;
use engine::index::Index;
use engine::northbound::Replica;
use model::objects::{is_dns_label, is_dns_subdomain};
use serde::Serialize;

use super::live::{DATABASE, LiveOptions};
use super::options::NamespaceFilter;
use super::output::{Output, bold, green, plain, red, remarks};
use super::progress::Progress;
use crate::clients::evidence::gather;
use crate::clients::kubernetes::{Asked, installed_account, missing_rights, service_account_exists};
use crate::clients::northbound::Database;

/// How many of a finding's objects the text lists. JSON has them all.
const SHOWN: usize = 10;
/// How long a running controller gets to commit a change that is on its way.
const CATCH_UP: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(after_help = "Exit status: 0 clean, 1 findings, 2 error.

Examples:
  ovn-netpol check --nb-db unix:/var/run/ovn/ovnnb_db.sock
  ovn-netpol check --cni kube-ovn --nb-db tcp:10.0.0.1:6641 -o json")]
pub struct Check {
    /// The controller's account, whose rights are checked once it exists [default: that of the install, or ovn-netpol/ovn-netpol]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = account)]
    service_account: Option<(String, String)>,
    #[command(flatten)]
    namespaces: NamespaceFilter,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub live: LiveOptions,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CheckReport {
    clean: bool,
    findings: Vec<Finding>,
    /// What could not be checked.
    notes: Vec<String>,
    /// All that the findings of the topic `verdict-change` stand for.
    verdict_changes: Preflight,
}

impl Check {
    pub async fn execute(self) -> anyhow::Result<bool> {
        let database = self.live.database.database(self.live.rows.settings().cni)?;
        let mut snapshot = self.live.snapshot().await?;
        self.live.add_acl_tables(&mut snapshot).await?;
        self.live.add_services(&mut snapshot, &[]).await?;
        let (for_rows, settings) = (snapshot.cluster_for_rows(), snapshot.settings.clone());
        let (mut notes, cluster) = (remarks(&for_rows), for_rows.result);
        let (client, replica) = (self.live.client().await?, snapshot.replica.as_ref().context("no database was read")?);
        let mut evidence = Progress::start()
            .wait_for(DATABASE, gather(&client, &database, &settings, &settings.cni.queries(&cluster)))
            .await?;

        let (namespace, name) = &match &self.service_account {
            Some(given) => given.clone(),
            None => installed_account(&client).await,
        };
        let of_account = async {
            if !service_account_exists(&client, namespace, name).await? {
                notes.push(format!("RBAC was not checked, since there is no ServiceAccount {namespace}/{name} yet."));
                return Ok(None);
            }
            missing_rights(&client, &settings, Asked::ServiceAccount { namespace, name }).await
        };
        evidence.missing_rights = match of_account.await {
            // Inside the controller's pod we may not ask about an account, but we are that account.
            Err(error) if error.code == 403 => {
                notes.push(format!("You may not review the rights of {namespace}/{name}, so your own were checked."));
                missing_rights(&client, &settings, Asked::Ourselves).await?
            }
            outcome => outcome?,
        };

        self.namespaces.warn_of_unknown(&cluster);
        let index = Index::new(settings, snapshot.facts(), &cluster);
        evidence.controller = find_controller(&database, replica).await;
        evidence.drift = self.lasting_drift(&index, replica, &evidence.controller).await?;
        let preflight = Progress::during("Comparing verdicts", || Preflight::of(&snapshot, self.namespaces.listed()))?;
        evidence.preflight = Some(preflight);
        let mut findings = findings(&index, replica, &evidence);
        findings.retain_mut(|finding| finding.narrow(|namespace| self.namespaces.includes(namespace)));
        let verdict_changes = evidence.preflight.map(|answer| answer.result).unwrap_or_default();
        let answer = CheckReport { clean: findings.is_empty(), findings, notes, verdict_changes };
        self.output.show(&answer, |out| answer.write(out))?;
        Ok(answer.clean)
    }

    /// Beside a controller that may be running, only what still differs at a second look counts.
    async fn lasting_drift(
        &self,
        index: &Index,
        replica: &Replica,
        controller: &ControllerPresence,
    ) -> anyhow::Result<Drift> {
        let first = match controller {
            ControllerPresence::OfEarlierRelease => Drift::new(),
            ControllerPresence::Absent | ControllerPresence::Unknown(_) if !replica.has_port_groups() => Drift::new(),
            _ => drift(index, replica),
        };
        if first.is_empty() || *controller == ControllerPresence::Absent {
            return Ok(first);
        }
        tokio::time::sleep(CATCH_UP).await;
        let snapshot = self.live.snapshot().await?;
        let index = Index::new(snapshot.settings.clone(), snapshot.facts(), &snapshot.cluster_for_rows().result);
        let second = drift(&index, &snapshot.replica.context("no database was read")?);
        Ok(&first & &second)
    }
}

async fn find_controller(database: &Database, replica: &Replica) -> ControllerPresence {
    match database.has_controller().await {
        Ok(true) => ControllerPresence::Connected,
        _ if replica.has_rows_of_early_formats() => ControllerPresence::OfEarlierRelease,
        Ok(false) => ControllerPresence::Absent,
        Err(error) => ControllerPresence::Unknown(format!("{error:#}")),
    }
}

impl CheckReport {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for Finding { topic, message, objects, fix, .. } in &self.findings {
            writeln!(out, "{} {}", bold(red(format!("{topic}:"))), plain(message))?;
            objects.iter().take(SHOWN).try_for_each(|object| writeln!(out, "  {}", plain(object)))?;
            if objects.len() > SHOWN {
                writeln!(out, "  and {} more, which -o json lists", objects.len() - SHOWN)?;
            }
            writeln!(out, "  Fix: {}\n", plain(fix))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "Note: {}", plain(note)))?;
        match self.findings.len() {
            0 => writeln!(out, "{} nothing was found.", green("Clean:")),
            1 => writeln!(out, "1 finding."),
            count => writeln!(out, "{count} findings."),
        }
    }
}

fn account(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/').filter(|(namespace, name)| is_dns_label(namespace) && is_dns_subdomain(name));
    parts.map(|(namespace, name)| (namespace.to_owned(), name.to_owned())).ok_or("expected NAMESPACE/NAME")
}
