//! Checks single fields, and notes what is wrong with them.

use crate::objects::{Cidr, DomainName, Problem, ProblemKind, Protocol};

const MAX_PROBLEMS: usize = 10;

#[derive(Default)]
pub struct Problems(Vec<Problem>);

impl Problems {
    pub fn extend(&mut self, problems: impl IntoIterator<Item = Problem>) {
        self.0.extend(problems);
    }

    pub fn add(&mut self, kind: ProblemKind, field: &str, message: impl Into<String>) {
        self.0.push(Problem { kind, field: field.to_owned(), message: message.into() });
    }

    /// Notes an invalid field, and gives the caller nothing to go on with.
    pub fn invalid<T>(&mut self, field: &str, message: impl Into<String>) -> Option<T> {
        self.add(ProblemKind::InvalidPolicy, field, message);
        None
    }

    pub fn domain_name(&mut self, field: &str, text: &str) -> Option<DomainName> {
        DomainName::parse(text).or_else(|| {
            self.invalid(field, format!("{text:.80?} is not a name such as api.example.com or *.example.com"))
        })
    }

    pub fn cidr(&mut self, field: &str, text: &str) -> Option<Cidr> {
        Cidr::parse(text)
            .or_else(|| self.invalid(field, format!("{text:.60?} is not a CIDR such as 10.0.0.0/8 or fd00::/64")))
    }

    /// Adds what follows from the problem that was noted last.
    pub fn add_effect(&mut self, effect: &str) {
        if let Some(problem) = self.0.last_mut() {
            problem.message = format!("{}; {effect}", problem.message);
        }
    }

    pub fn add_unknown_fields(&mut self, fields: &[String], effect: &str) {
        for field in fields {
            self.add(ProblemKind::UnknownField, &format!("{field:.200}"), format!("unknown field; {effect}"));
        }
    }

    /// Each one costs a log line and an Event, so an object keeps only its first few.
    pub fn into_first_few(mut self) -> Vec<Problem> {
        self.0.truncate(MAX_PROBLEMS);
        self.0.shrink_to_fit();
        self.0
    }

    pub fn protocol(&mut self, field: &str, text: Option<&str>) -> Option<Protocol> {
        Protocol::from_api(text).or_else(|| self.invalid(field, format!("{:?} is not one of TCP, UDP and SCTP", text?)))
    }

    pub fn port(&mut self, field: &str, number: i64) -> Option<u16> {
        u16::try_from(number)
            .ok()
            .filter(|port| *port > 0)
            .or_else(|| self.invalid(field, format!("{number} is not a port from 1 to 65535")))
    }
}
