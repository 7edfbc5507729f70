//! Converts the policies of a cluster. Each is deleted only once every node enforces its copy.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::time::Instant;

use analysis::conversion::owner;
use analysis::promotion::{PromotionStep, StoredPolicy, Verb};
use anyhow::{Context, bail, ensure};
use futures::stream::{self, StreamExt, TryStreamExt};
use kube::Client;
use model::kinds::Descriptor;
use model::objects::{Id, first_few};
use serde::Serialize;

use super::{Convert, inexpressible};
use crate::clients::kubernetes::{list_policies, take_step};
use crate::clients::relay::{Asker, CONTROLLERS};
use crate::commands::asking::PAUSE;
use crate::commands::output::{counted, green, plain, red};
use crate::commands::progress::Progress;

const CONCURRENT_REQUESTS: usize = 8;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ConversionReport {
    dry_run: bool,
    /// As they were.
    converted: Vec<Id>,
    refused: BTreeMap<String, String>,
    /// Between the CNI's reading of the policies and ours.
    differences: Vec<String>,
}

/// The policies of one kind, by their `namespace/name`.
type Policies = BTreeMap<String, StoredPolicy>;

impl Convert {
    pub(super) async fn convert_cluster(&self) -> anyhow::Result<bool> {
        ensure!(self.namespaces.is_given(), "name the namespaces with -n, or give -A for all, or files with -f");
        let (client, conversion) = (self.live.client().await?, self.conversion());
        let (originals, copies) =
            (self.list(&client, conversion.from).await?, self.list(&client, conversion.to).await?);
        let mut report = ConversionReport { dry_run: self.dry_run, ..ConversionReport::default() };
        let mut policies = Vec::new();
        for (path, policy) in &originals {
            let namesake = copies.get(path).filter(|copy| !copy.means_the_same_as(policy));
            let clash = namesake.map(|_| format!("a different {} has its name", conversion.to.kind));
            match inexpressible(&policy.document).or(owner(&policy.document)).or(clash) {
                Some(reason) => drop(report.refused.insert(policy.record.source.id().to_string(), reason)),
                None => policies.push(policy),
            }
        }
        let goes_on = report.refused.is_empty() || self.skip_refused;
        if goes_on && !policies.is_empty() {
            let mut asker = self.address.asker(&CONTROLLERS, &self.live, &self.namespaces).await?;
            report.differences = self.differences(&policies, &asker).await?;
            let (made, missing): (Vec<_>, Vec<_>) = policies.iter().partition(|it| copies.contains_key(&path_of(it)));
            self.take_steps(&client, Verb::Create, &missing, true).await.context("nothing was changed")?;
            self.take_steps(&client, Verb::Delete, &policies, true).await.context("nothing was changed")?;
            if !self.dry_run {
                let converted = self.convert_all(&client, &mut asker, made, missing).await;
                converted.context("stopped, with every policy in force; run the command again to finish")?;
            }
            report.converted = policies.iter().map(|policy| policy.record.source.id()).collect();
        }
        self.output.show(&report, |out| report.write(goes_on, conversion.to, out))?;
        Ok(goes_on)
    }

    async fn list(&self, client: &Client, kind: &'static Descriptor) -> anyhow::Result<Policies> {
        let (cni, mut policies) = (self.live.rows.settings().cni, Policies::new());
        let listed = self.namespaces.listed();
        for namespace in listed.iter().map(String::as_str).chain(listed.is_empty().then_some("")) {
            policies
                .extend(list_policies(client, kind, namespace, &cni).await?.into_iter().map(|it| (path_of(&it), it)));
        }
        Ok(policies)
    }

    async fn differences(&self, policies: &[&StoredPolicy], asker: &Asker) -> anyhow::Result<Vec<String>> {
        let differing = self.read_differently(policies.iter().map(|policy| &policy.document));
        if differing.is_empty() {
            return Ok(Vec::new());
        }
        self.changed_connections(self.live.snapshot_for(&asker.scope).await?, &differing, "default")
    }

    /// `made` are those whose copies an interrupted run has left.
    async fn convert_all<'a>(
        &self,
        client: &Client,
        asker: &mut Asker,
        made: Vec<&'a StoredPolicy>,
        missing: Vec<&'a StoredPolicy>,
    ) -> anyhow::Result<()> {
        if made.is_empty() {
            let problems = self.wait(asker).await?;
            ensure!(problems.is_empty(), "first correct what is not enforced as written: {}", first_few(&problems));
        }
        let mut existing: BTreeSet<_> = made.iter().map(|it| path_of(it)).collect();
        let mut batches = vec![[made, missing].concat()];
        while let Some(batch) = batches.pop() {
            let missing = Vec::from_iter(batch.iter().copied().filter(|it| !existing.remove(&path_of(it))));
            self.take_steps(client, Verb::Create, &missing, false).await?;
            let problems = self.wait(asker).await?;
            let copies = self.enforced_copies(client, &batch, problems.is_empty()).await?;
            if problems.is_empty() {
                let originals = self.unchanged(client, self.conversion().from, &batch).await?;
                self.take_steps(client, Verb::Delete, &Vec::from_iter(&originals), false).await?;
                continue;
            }
            // A policy and its copy are both charged to the budget, so fewer at a time may fit.
            self.take_steps(client, Verb::Delete, &Vec::from_iter(&copies), false).await?;
            ensure!(
                batch.len() > 1,
                "its copy was not enforced as written, and is deleted again: {}",
                first_few(&problems)
            );
            let (first, second) = batch.split_at(batch.len() / 2);
            batches.extend([second.to_vec(), first.to_vec()]);
        }
        self.wait(asker).await.map(drop)
    }

    /// Returns what is not enforced as written.
    async fn wait(&self, asker: &mut Asker) -> anyhow::Result<Vec<String>> {
        let report = self.patience.wait(asker, &self.live).await?;
        report.require_in_force()?;
        Ok(Vec::from_iter(report.not_as_written))
    }

    /// The policies of a kind that have the names of these, as they are now. It fails unless they still mean the same.
    async fn unchanged(
        &self,
        client: &Client,
        kind: &'static Descriptor,
        batch: &[&StoredPolicy],
    ) -> anyhow::Result<Vec<StoredPolicy>> {
        let mut all = self.list(client, kind).await?;
        let now = batch.iter().map(|policy| {
            let now = all.remove(&path_of(policy)).filter(|now| now.means_the_same_as(policy));
            now.with_context(|| {
                format!("someone has changed {} {}; make it and its namesake agree", kind.kind, path_of(policy))
            })
        });
        now.collect()
    }

    /// The copies as they are now. If asked, it waits for a status on them, since `wait` says nothing of a kind that
    /// the controller leaves out.
    async fn enforced_copies(
        &self,
        client: &Client,
        batch: &[&StoredPolicy],
        awaits_status: bool,
    ) -> anyhow::Result<Vec<StoredPolicy>> {
        let (kind, deadline) = (self.conversion().to, Instant::now() + self.patience.timeout);
        loop {
            let copies = self.unchanged(client, kind, batch).await?;
            let has_condition = |copy: &StoredPolicy| copy.record.status.as_ref().is_none_or(|it| !it.ours.is_empty());
            if !awaits_status || copies.iter().any(has_condition) {
                return Ok(copies);
            } else if Instant::now() >= deadline {
                bail!("no controller reports on {}; does its --enforce leave out NetworkPolicy?", kind.kind);
            }
            tokio::time::sleep(PAUSE / 4).await;
        }
    }

    /// Creates the copies of these policies, or deletes the policies themselves.
    async fn take_steps(
        &self,
        client: &Client,
        verb: Verb,
        policies: &[&StoredPolicy],
        is_dry_run: bool,
    ) -> anyhow::Result<()> {
        let take = async |policy: &&StoredPolicy| {
            let (descriptor, object) = match verb {
                Verb::Delete => (policy.descriptor, policy.document.clone()),
                _ => (self.conversion().to, self.conversion().copy(policy)),
            };
            let step = PromotionStep { verb, descriptor, object };
            let taken = take_step(client, "convert", &policy.record.source.namespace, &step, is_dry_run).await;
            taken.with_context(|| format!("cannot {verb} {} {}", descriptor.kind, path_of(policy)))
        };
        let steps = stream::iter(policies).map(take).buffered(CONCURRENT_REQUESTS).try_collect();
        Progress::start().wait_for("the API server", steps).await
    }
}

fn path_of(policy: &StoredPolicy) -> String {
    policy.record.source.id().path()
}

impl ConversionReport {
    fn write(&self, goes_on: bool, to: &Descriptor, out: &mut dyn Write) -> io::Result<()> {
        for (policy, reason) in &self.refused {
            writeln!(out, "{}", plain(&format!("{policy} stays: {reason}.")))?;
        }
        if !goes_on {
            return writeln!(
                out,
                "\n{} nothing was changed. To convert the others, add --skip-refused.",
                red("Refused:")
            );
        }
        if !self.differences.is_empty() {
            writeln!(
                out,
                "ovn-kubernetes reads some of these ports in another way than the API defines. While ovn-netpol runs, the API's \
                 meaning holds for both kinds. Against the CNI alone, the conversion changes these connections:"
            )?;
            self.differences.iter().try_for_each(|line| writeln!(out, "{}", plain(line)))?;
        }
        let verb = if self.dry_run { "Would convert" } else { "Converted" };
        let count = counted(self.converted.len(), "object");
        let outcome = if self.differences.is_empty() { " No connection changes." } else { "" };
        writeln!(out, "{} {count} to {}.{outcome}", green(verb), to.kind)
    }
}
