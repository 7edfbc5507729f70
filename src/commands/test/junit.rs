//! The answer of `test` as JUnit XML: a suite for each test, and a case for each assertion.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::report::{AssertionReport, TestReport, Verdict};
use crate::commands::output::plain;

type Xml<'a> = Writer<&'a mut dyn Write>;

pub fn write(report: &TestReport, out: &mut dyn Write) -> io::Result<()> {
    let mut xml = Writer::new_with_indent(out, ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let remarks: Vec<_> = report.remarks().map(|(kind, text)| format!("{kind}: {}", legal(text))).collect();
    let counts = counts(&report.assertions);
    xml.create_element("testsuites").with_attributes(borrowed(&counts)).write_inner_content(|xml| {
        let mut suites = report.assertions.chunk_by(|a, b| a.test == b.test).enumerate();
        // The remarks are for the whole run, and only a suite can have any.
        suites.try_for_each(|(at, cases)| write_suite(xml, cases, if at == 0 { &remarks } else { &[] }))
    })?;
    writeln!(xml.into_inner())
}

/// An assertion that is undecided counts as an error, and not as skipped, since it does not pass.
fn counts(cases: &[AssertionReport]) -> [(&'static str, String); 3] {
    let count = |result| cases.iter().filter(|case| case.result == result).count().to_string();
    [("tests", cases.len().to_string()), ("failures", count(Verdict::Fails)), ("errors", count(Verdict::Undecided))]
}

fn write_suite(xml: &mut Xml, cases: &[AssertionReport], remarks: &[String]) -> io::Result<()> {
    let suite = xml.create_element("testsuite").with_attribute(("name", cases[0].test.as_str()));
    suite.with_attributes(borrowed(&counts(cases))).write_inner_content(|xml| {
        cases.iter().try_for_each(|case| write_case(xml, case))?;
        if !remarks.is_empty() {
            xml.create_element("system-out").write_text_content(BytesText::new(&remarks.join("\n")))?;
        }
        Ok(())
    })?;
    Ok(())
}

fn write_case(xml: &mut Xml, case: &AssertionReport) -> io::Result<()> {
    let mut attributes = vec![("classname", case.test.clone()), ("name", legal(case.name))];
    if let Some(location) = &case.location {
        attributes.push(("file", legal(&location.file)));
        attributes.extend(location.line.map(|line| ("line", line.to_string())));
    }
    let element = xml.create_element("testcase").with_attributes(borrowed(&attributes));
    let Some(message) = &case.message else { return element.write_empty().map(drop) };
    element.write_inner_content(|xml| {
        let failure = xml.create_element(if case.result == Verdict::Fails { "failure" } else { "error" });
        let evidence: Vec<_> = case.evidence().iter().map(|line| legal(line)).collect();
        let failure = failure.with_attribute(("message", legal(message).as_str()));
        failure.write_text_content(BytesText::new(&evidence.join("\n"))).map(drop)
    })?;
    Ok(())
}

fn borrowed<'a>(attributes: &'a [(&'a str, String)]) -> impl Iterator<Item = (&'a str, &'a str)> {
    attributes.iter().map(|(name, value)| (*name, value.as_str()))
}

/// XML has no way to write these characters, even escaped.
fn legal(text: &str) -> String {
    plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
