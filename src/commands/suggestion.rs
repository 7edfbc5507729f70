//! The flags and the output of `logs --suggest` and `observe --suggest`.

use std::io::{self, Write};

use analysis::files::Reading;
use analysis::logs::{ClusterView, Suggester, Suggestion, WorkloadLabels};
use analysis::{ENFORCED_KINDS, Extent};
use clap::Args;
use model::kinds::{Descriptor, Reference, STAGED_NETWORK_POLICY};
use model::objects::{Mode, Name, ServiceName, first_few};
use serde_json::json;

use super::flow_table::overflow;
use super::live::LiveOptions;
use super::output::{Output, plain, warn};
use crate::clients::kubernetes::{list_services_with_slices, look_up};

const RATE_LIMIT: &str = "The log is rate-limited and covers a limited time, so it may have missed traffic.";
const ISOLATION: &str = "Applying one isolates its pods at once. To try them first, add --staged.";
/// How many of the connections that are left out are named.
const SHOWN: usize = 50;

#[derive(Args)]
pub struct SuggestOptions {
    /// Print the NetworkPolicies that would allow what was denied or staged
    #[arg(long)]
    pub suggest: bool,
    /// Print the suggested policies as StagedNetworkPolicies
    #[arg(long, requires = "suggest")]
    staged: bool,
    /// Name the API server, Services and domains in place of their addresses, in ExtendedNetworkPolicies
    #[arg(long, requires = "suggest")]
    extended: bool,
    /// Give exit status 1 if the suggestion leaves out a connection, or a line cannot be read
    #[arg(long, requires = "suggest")]
    pub fail_on_left_out: bool,
}

impl SuggestOptions {
    fn mode(&self) -> Mode {
        if self.staged { Mode::Staged } else { Mode::Enforced }
    }

    pub async fn suggester<'a>(&self, view: &'a ClusterView, live: &LiveOptions) -> anyhow::Result<Suggester<'a>> {
        let (suggester, mut slices) = (view.suggester(self.mode()), view.snapshot.services.slices.clone());
        let namespaces = match &view.snapshot.extent {
            _ if !self.extended => return Ok(suggester),
            Extent::Files => Vec::new(),
            Extent::Cluster => vec![Name::default()],
            Extent::Namespaces(own) => [own, &[ServiceName::API_SERVER.namespace().into()][..]].concat(),
        };
        for namespace in namespaces {
            match list_services_with_slices(&live.client().await?, &namespace).await {
                Ok(services) => slices.extend(services.slices),
                Err(error) => warn([format!("Some Services keep their addresses in the suggestion: {error:#}")]),
            }
        }
        Ok(suggester.with_extended_peers(&slices))
    }

    /// Returns false only for `--fail-on-left-out`.
    pub async fn show(
        &self,
        suggester: Suggester<'_>,
        view: &ClusterView,
        live: &LiveOptions,
        output: &Output,
    ) -> anyhow::Result<bool> {
        let written = match view.snapshot.extent {
            Extent::Files => view.snapshot.documents.workload_labels(),
            _ => live_labels(&suggester, view, live).await?,
        };
        let mut suggestion = suggester.finish(&view.snapshot.services, &written);
        suggestion.leave_out_unless(|namespace| view.snapshot.has_read(namespace));
        let kind = if self.staged { &STAGED_NETWORK_POLICY } else { ENFORCED_KINDS[usize::from(self.extended)] };
        print(&suggestion, kind, self.mode(), output)?;
        Ok(!self.fail_on_left_out || (suggestion.remarks.is_empty() && suggestion.unread_lines == 0))
    }
}

async fn live_labels(
    suggester: &Suggester<'_>,
    view: &ClusterView,
    live: &LiveOptions,
) -> anyhow::Result<WorkloadLabels> {
    let (read, unread): (Vec<_>, Vec<_>) =
        suggester.workloads().into_iter().partition(|(home, _)| view.snapshot.has_read(home));
    let mut homes: Vec<&Name> = unread.into_iter().map(|(namespace, _)| namespace).collect();
    homes.dedup();
    if !homes.is_empty() {
        let homes = first_few(&homes);
        warn([format!(
            "Of {homes} only the pods of these flows are known, so a selector may take other pods there too."
        )]);
    }
    let references = read.into_iter().filter_map(|(namespace, name)| Reference::of_workload(namespace, name));
    let (objects, forbidden) = look_up(&live.client().await?, &references.collect()).await?;
    warn(
        forbidden
            .iter()
            .map(|plural| format!("You may not get {plural}, so their selectors are guessed from their pods' labels.")),
    );
    let reading = Reading { kinds: &[], cni: &*view.snapshot.settings.cni, namespace: "default", keeps_details: false };
    Ok(reading.live_objects(&objects)?.workload_labels())
}

fn print(
    Suggestion { drafts, remarks, unread_lines }: &Suggestion,
    kind: &Descriptor,
    mode: Mode,
    output: &Output,
) -> anyhow::Result<()> {
    let (api_version, kind) = (kind.api_version, kind.kind.to_string());
    let mut left_out: Vec<_> =
        remarks.iter().take(SHOWN).map(|remark| format!("Left out: {}.", plain(remark))).collect();
    left_out
        .extend((remarks.len() > SHOWN).then(|| format!("{} more connections are left out.", remarks.len() - SHOWN)));
    left_out.extend(overflow(*unread_lines));
    let cautions = if mode == Mode::Enforced { &[RATE_LIMIT, ISOLATION][..] } else { &[RATE_LIMIT] };
    if output.is_json() {
        warn(cautions);
    }
    warn(&left_out);
    let items: Vec<_> = drafts.iter().map(|draft| draft.to_json(api_version, &kind)).collect();
    output.show(&json!({"apiVersion": "v1", "kind": "List", "items": items}), |out: &mut dyn Write| {
        writeln!(
            out,
            "# These policies allow what was logged as denied or staged. Check that each connection should be allowed."
        )?;
        cautions.iter().try_for_each(|caution| writeln!(out, "# {caution}"))?;
        left_out.iter().try_for_each(|remark| writeln!(out, "# {remark}"))?;
        if drafts.is_empty() {
            writeln!(out, "# There is no policy to suggest.")?;
        }
        let mut text = String::new();
        for draft in drafts {
            text.push_str("---\n");
            draft.write_yaml(api_version, &kind, &mut text).map_err(io::Error::other)?;
        }
        out.write_all(text.as_bytes())
    })
}
