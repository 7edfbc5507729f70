//! The answer of `test`, as text and Markdown. Its fields are those of the JSON.

use std::io::{self, Write};

use analysis::connections::{Counterexample, Outcome};
use analysis::files::{Details, Location, WrittenTest};
use analysis::{Answer, Gap};
use model::objects::Expectation;
use serde::Serialize;

use crate::commands::located::LocatedCause;
use crate::commands::output::{code, counted, fitted, gaps, green, markdown_row, plain, red, yellow};

#[derive(Serialize)]
pub struct TestReport<'a> {
    pub passed: bool,
    pub assertions: Vec<AssertionReport<'a>>,
    notes: Vec<String>,
    incomplete: Vec<String>,
}

#[derive(Serialize)]
pub struct AssertionReport<'a> {
    /// `namespace/name`.
    pub test: String,
    pub name: &'a str,
    expect: Expectation,
    pub location: Option<Location>,
    pub result: Verdict,
    /// Why it fails or is undecided.
    pub message: Option<String>,
    counterexample: Option<CounterexampleReport<'a>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Holds,
    Fails,
    Undecided,
}

#[derive(Serialize)]
struct CounterexampleReport<'a> {
    from: &'a str,
    to: &'a str,
    ports: &'a str,
    allowed: bool,
    causes: Vec<LocatedCause<'a>>,
    /// A command for a shell.
    explain: Option<String>,
}

impl<'a> TestReport<'a> {
    /// `flags` tell `explain` where the cluster is.
    pub fn new(
        tests: &'a [WrittenTest],
        answer: &'a Answer<Vec<Outcome>>,
        details: &Details,
        flags: &[String],
        accepts_incomplete: bool,
    ) -> Self {
        let incomplete = gaps(answer);
        let all = tests.iter().flat_map(|it| it.test.assertions.iter().enumerate().map(move |one| (it, one)));
        let assertions = all.zip(&answer.result).map(|((written, (index, assertion)), outcome)| {
            let (result, message) = match outcome {
                Outcome::Holds if incomplete.is_empty() || accepts_incomplete => (Verdict::Holds, None),
                Outcome::Holds => (Verdict::Undecided, Some("It holds in what could be judged.".to_owned())),
                Outcome::Undecided(gap) if accepts_incomplete && *gap != Gap::NoCounterexample => {
                    (Verdict::Holds, None)
                }
                Outcome::Undecided(gap) => (Verdict::Undecided, Some(gap.to_string())),
                Outcome::Empty(reason) => (Verdict::Fails, Some(reason.clone())),
                Outcome::Broken(it) => {
                    let verdict = if it.is_allowed { "allowed" } else { "denied" };
                    (Verdict::Fails, Some(format!("{} -> {} is {verdict} on {}", it.from, it.to, it.ports)))
                }
            };
            let counterexample = if let Outcome::Broken(it) = outcome { Some(it) } else { None };
            AssertionReport {
                test: format!("{}/{}", written.test.namespace, written.test.name),
                name: &assertion.name,
                expect: assertion.expect,
                location: written.locate(index),
                result,
                message,
                counterexample: counterexample.map(|it| CounterexampleReport::new(it, details, flags)),
            }
        });
        let assertions: Vec<_> = assertions.collect();
        let notes = answer.diagnostics.iter().map(ToString::to_string).collect();
        Self { passed: assertions.iter().all(|it| it.result == Verdict::Holds), assertions, notes, incomplete }
    }

    fn count(&self, result: Verdict) -> usize {
        self.assertions.iter().filter(|it| it.result == result).count()
    }

    fn totals(&self) -> String {
        let [held, failed, undecided] = [Verdict::Holds, Verdict::Fails, Verdict::Undecided].map(|it| self.count(it));
        format!(
            "{}: {held} proved, {failed} failed, {undecided} undecided.",
            counted(self.assertions.len(), "assertion")
        )
    }

    /// What was not judged, and then the notes.
    pub fn remarks(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let gaps = self.incomplete.iter().map(|gap| ("Not judged", gap));
        gaps.chain(self.notes.iter().map(|note| ("Note", note)))
    }

    pub fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        for assertion in &self.assertions {
            let mark = match assertion.result {
                Verdict::Holds => green("PASS"),
                Verdict::Fails => red("FAIL"),
                Verdict::Undecided => yellow("UNDECIDED"),
            };
            writeln!(out, "{mark}  {}", plain(&assertion.title()))?;
            assertion.evidence().iter().try_for_each(|line| writeln!(out, "      {line}"))?;
        }
        self.remarks()
            .try_for_each(|(kind, text)| writeln!(out, "\n{}", fitted(&format!("{kind}: {}", plain(text)))))?;
        writeln!(out, "\n{}", self.totals())
    }

    pub fn markdown(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(
            out,
            "### Connectivity tests\n\n{}\n\n| Result | Test | Assertion |\n| --- | --- | --- |",
            self.totals()
        )?;
        for AssertionReport { result, test, name, .. } in &self.assertions {
            writeln!(out, "| {result} {}", markdown_row([test, *name]))?;
        }
        for assertion in self.assertions.iter().filter(|it| it.result != Verdict::Holds) {
            writeln!(out, "\n{}\n", code(&assertion.title()))?;
            // An indented block has no fence that a name could close.
            assertion.evidence().iter().try_for_each(|line| writeln!(out, "    {line}"))?;
        }
        self.remarks().try_for_each(|(kind, text)| writeln!(out, "\n**{kind}:** {}", code(text)))
    }
}

impl AssertionReport<'_> {
    fn title(&self) -> String {
        let location = self.location.as_ref().filter(|_| self.result != Verdict::Holds);
        format!("{}: {}{}", self.test, self.name, location.map(|it| format!(" ({it})")).unwrap_or_default())
    }

    /// The lines that tell why it does not hold.
    pub fn evidence(&self) -> Vec<String> {
        let causes = self.counterexample.iter().flat_map(|it| &it.causes);
        let causes = causes.map(|it| format!("{:8} {it}", format!("{}:", it.cause.direction)));
        let command = self.counterexample.iter().filter_map(|it| Some(format!("$ {}", it.explain.as_ref()?)));
        self.message.iter().cloned().chain(causes).chain(command).map(|line| plain(&line)).collect()
    }
}

impl<'a> CounterexampleReport<'a> {
    fn new(example: &'a Counterexample, details: &Details, flags: &[String]) -> Self {
        let Counterexample { from, to, ports, is_allowed, causes, explain } = example;
        let command = |arguments: &Vec<String>| {
            let words = arguments.iter().chain(flags).map(String::as_str);
            shlex::try_join([model::NAME, "explain"].into_iter().chain(words)).ok()
        };
        let causes = causes.iter().map(|cause| LocatedCause::new(cause, &[details])).collect();
        Self { from, to, ports, allowed: *is_allowed, causes, explain: explain.as_ref().and_then(command) }
    }
}
