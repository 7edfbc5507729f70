//! Prints the policies that `logs --suggest` has worked out.

use std::io::{self, Write};

use analysis::logs::Suggestion;
use model::kinds::Descriptor;
use model::objects::Mode;
use serde_json::json;

use super::overflow;
use crate::commands::output::{Output, plain, warn};

const RATE_LIMIT: &str = "The log is rate-limited and covers a limited time, so it may have missed traffic.";
const ISOLATION: &str = "Applying one isolates its pods at once. To try them first, add --staged.";
/// How many of the connections that are left out are named.
const SHOWN: usize = 50;

pub fn show(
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
