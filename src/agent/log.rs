//! Follows the node's ACL log, on a thread of its own. The file is the buffer, so a busy agent loses no line.

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use analysis::logs::Parsed;
use jiff::Timestamp;

use super::metrics::LossCause;
use super::state::Shared;
use crate::clients::backoff::Backoff;
use crate::clients::log_file::{LogInput, Position};

/// A line is named only once it is this old, so that the watch has told of a pod that has just started.
const SETTLING_TIME: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);

pub fn start(path: PathBuf, state: Shared) -> anyhow::Result<()> {
    let follow_for_ever = move || {
        // What the log has at the very first start is from before we knew the pods.
        let (mut warnings, mut skips_old_lines) = (Backoff::for_database(), true);
        loop {
            let outcome = open(&path, skips_old_lines, &state).and_then(|input| {
                warnings.succeed();
                input.follow(|parsed, position| take(parsed, position, &state))
            });
            if let Err(error) = outcome {
                warnings.warn_once(&error);
                state.lock().log_problem = Some(format!("{error:#}"));
            }
            state.lock().metrics.reading_log.set(0);
            skips_old_lines = false;
            sleep(RETRY);
        }
    };
    std::thread::Builder::new().name("log".to_owned()).spawn(follow_for_ever)?;
    Ok(())
}

fn open(path: &Path, skips_old_lines: bool, state: &Shared) -> anyhow::Result<LogInput> {
    let position = state.lock().log.position;
    let resumed = position.map(|position| LogInput::resume(path, position)).transpose()?;
    let has_gap = matches!(resumed, Some(None));
    let mut has_skipped = false;
    let input = match resumed {
        Some(Some(input)) => input,
        None if skips_old_lines => {
            let input = LogInput::open_at_end(path)?;
            if input.position().is_some() {
                LogInput::open(path)?.read(|parsed| has_skipped |= matches!(parsed, Parsed::Line(_)))?;
            }
            input
        }
        _ => LogInput::open(path)?,
    };
    let mut state = state.lock();
    if has_gap {
        state.note_gap("the log was truncated or rotated away while the agent did not read it");
    }
    state.log.began_late |= has_skipped;
    state.log.since.get_or_insert_with(Timestamp::now);
    (state.log.position, state.log_problem) = (input.position(), None);
    state.metrics.reading_log.set(1);
    Ok(input)
}

fn take(parsed: Parsed, position: Option<Position>, shared: &Shared) -> bool {
    if let Parsed::Line(line) = &parsed {
        let age = line.time.and_then(|time| Duration::try_from(Timestamp::now().duration_since(time)).ok());
        // The pause lets the next lines age too, so that not each of them needs one.
        age.filter(|age| *age < SETTLING_TIME).into_iter().for_each(|age| sleep(SETTLING_TIME - age + PAUSE));
    }
    let mut state = shared.lock();
    while !state.knows_the_pods() {
        drop(state);
        sleep(PAUSE);
        state = shared.lock();
    }
    if state.log.position.zip(position).is_some_and(|(last, now)| now.is_not_after(last)) {
        state.note_gap("the log was truncated");
    }
    state.log.position = position;
    match parsed {
        Parsed::Line(line) => state.record(line),
        Parsed::Unreadable => state.metrics.count_lost(LossCause::Unreadable, 1),
        Parsed::Unrelated => {}
    }
    true
}
