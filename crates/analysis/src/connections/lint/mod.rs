//! Answers `lint`: what is valid policy, and yet too open, of no effect, or likely to break something.

mod finding;
mod idle;
mod rules;
mod unused;
mod workloads;

pub use finding::{LintCheck, LintFinding};
use model::objects::{Family, Id, PRIVATE_RANGES, Policy};
pub use unused::add_unused_rules;

use self::finding::Subject;
use super::fingerprint::Distinctions;
use super::is_listed;
use super::mistakes::Inventory;
use super::parties::Parties;
use super::possible::Sketches;
use super::present::Present;
use crate::files::Details;
use crate::{Answer, Diagnostic, Snapshot};

struct Linter<'a> {
    inventory: Inventory<'a>,
    parties: &'a Parties,
    details: &'a Details,
    /// Empty for all.
    namespaces: &'a [String],
    findings: Vec<LintFinding>,
}

/// The findings in these namespaces or, given none, all of them. They are sorted by namespace and object.
pub fn lint(
    snapshot: &Snapshot,
    namespaces: &[String],
    enforces_staged: bool,
) -> anyhow::Result<Answer<Vec<LintFinding>>> {
    // A rule that only repeats others in one family may be needed once the cluster has both.
    let Present { world, mut notes, gaps } = Present::of(snapshot, namespaces, enforces_staged, &Family::BOTH)?;
    // The same goes for a rule that a block covers only as long as the pods have addresses in that block.
    let distinctions = Distinctions { pod_ranges: PRIVATE_RANGES.into(), ..Distinctions::default() };
    let (parties, details) = (Parties::new(&[&world], &Sketches::new(), &distinctions), &snapshot.documents.details);
    let inventory = Inventory { world: &world, extent: &snapshot.extent, services: &snapshot.services };
    let mut linter = Linter { inventory, parties: &parties, details, namespaces, findings: Vec::new() };
    linter.check_isolation();
    linter.check_dns();
    linter.check_rules();
    linter.check_idle_rules(snapshot);
    for ((namespace, object), details) in details.iter().filter(|((name, _), _)| is_listed(namespaces, name)) {
        let is_known = |item: &str| item.split(':').next().is_some_and(|check| check.parse::<LintCheck>().is_ok());
        let object = format!("{namespace}/{object}").trim_start_matches('/').to_owned();
        let unknown = details.accepted.iter().filter(|item| !is_known(item));
        notes.extend(unknown.map(|item| Diagnostic::UnknownCheck { object: object.clone(), item: item.clone() }));
    }
    let mut findings = linter.findings;
    findings.sort_by(|a, b| order(a).cmp(&order(b)));
    findings.dedup_by(|later, earlier| {
        if later.id == earlier.id && later.message != earlier.message {
            earlier.message = format!("{}; and {}", earlier.message, later.message);
        }
        later.id == earlier.id
    });
    Ok(snapshot.answer(findings, notes, gaps))
}

fn order(finding: &LintFinding) -> impl Ord {
    (&finding.namespace, &finding.object, finding.rule, finding.check)
}

impl<'a> Linter<'a> {
    fn report(&mut self, check: LintCheck, subject: Subject, message: String) {
        self.findings.push(LintFinding::new(check, subject, message, self.details));
    }

    /// Those that are asked about and in force.
    fn policies(&self) -> Vec<(&'a Id, &'a Policy)> {
        let policies = self.inventory.world.policies().filter(|(id, _)| is_listed(self.namespaces, &id.namespace));
        policies.map(|(id, policy)| (id, &**policy)).collect()
    }
}
