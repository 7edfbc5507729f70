//! What the engine has to tell the outside.

use std::time::Duration;

use model::objects::{Id, Object, Problem, Uid};

use crate::northbound::rows::RowId;

/// Something worth a log line, a metric or an Event.
#[derive(Debug)]
pub enum Report {
    Problem {
        object: Id,
        uid: Uid,
        problem: Problem,
    },
    Committed {
        operations: usize,
        waited: Vec<Duration>,
    },
    Failed(FailureReport),
    /// Rows were changed by someone else, and are queued for repair.
    Drift {
        rows: usize,
    },
    /// Someone keeps changing this row back, so its repair is put off.
    Contested(RowId),
}

#[derive(Debug)]
pub struct FailureReport {
    /// What was being written, in words.
    pub subject: String,
    pub row: Option<RowId>,
    pub reason: String,
    /// How many keys will be tried again.
    pub keys: usize,
    /// `Some` when the failure has just become a lasting one.
    pub lasting: Option<LastingFailure>,
}

/// Whom to tell of a lasting failure, and what.
#[derive(Debug)]
pub struct LastingFailure {
    pub object: Id,
    pub uid: Uid,
    pub message: String,
}

/// Each problem is reported when it appears, not each time its object changes.
pub fn new_problems(id: &Id, old: Option<&Object>, new: Option<&Object>) -> Vec<Report> {
    let Some((new, uid)) = new.and_then(|new| Some((new, new.uid()?))) else {
        return Vec::new();
    };
    let known = old.filter(|old| old.uid() == Some(uid)).map(Object::problems).unwrap_or_default();
    let fresh = new.problems().iter().filter(|problem| !known.contains(problem));
    fresh.map(|problem| Report::Problem { object: id.clone(), uid: uid.clone(), problem: problem.clone() }).collect()
}
