//! The cause of a verdict, with the place of its rule in the files.

use std::fmt;

use analysis::connections::Cause;
use analysis::files::{Details, Location};
use serde::Serialize;

#[derive(Serialize)]
pub struct LocatedCause<'a> {
    #[serde(flatten)]
    pub cause: &'a Cause,
    pub location: Option<Location>,
}

impl<'a> LocatedCause<'a> {
    /// The first of the files that has the policy counts.
    pub fn new(cause: &'a Cause, files: &[&Details]) -> Self {
        let rule = cause.rule.map(|index| (cause.direction, index));
        let location = files.iter().find_map(|details| details.locate(cause.policy.as_ref()?, rule));
        Self { cause, location }
    }
}

impl fmt::Display for LocatedCause<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.cause.reason)?;
        self.location.as_ref().map_or(Ok(()), |location| write!(f, " ({location})"))
    }
}
