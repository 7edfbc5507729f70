//! Shows on a terminal what a command is waiting for, once that has taken a while.

use std::cell::RefCell;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};

const QUIET_TIME: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// Its line is cleared when it is dropped. Nothing else may print before then.
pub struct Progress {
    bar: ProgressBar,
    awaited: RefCell<Vec<&'static str>>,
    /// The thread that draws, and what stops it. A thread keeps the line moving while the command computes.
    ticker: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    pub fn start() -> Self {
        let count = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            if state.pos() > 0 {
                let _ = write!(out, "{} objects, ", state.pos());
            }
        };
        let style =
            ProgressStyle::with_template("{spinner} [{count}{elapsed}] {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::hidden().with_style(style.with_key("count", count));
        let ((stop, stopped), shown) = (channel(), bar.clone());
        let ticker = std::thread::spawn(move || {
            let goes_on = |pause| stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
            if goes_on(QUIET_TIME) {
                // This draws nothing unless standard error is a terminal.
                shown.set_draw_target(ProgressDrawTarget::stderr());
                while goes_on(TICK) {
                    shown.tick();
                }
            }
        });
        Self { bar, awaited: RefCell::default(), ticker: Some((stop, ticker)) }
    }

    /// For work that waits for no server.
    pub fn during<T>(what: &'static str, work: impl FnOnce() -> T) -> T {
        let progress = Self::start();
        progress.bar.set_message(what);
        work()
    }

    /// Several of these may run at once.
    pub async fn wait_for<T>(&self, what: &'static str, work: impl Future<Output = T>) -> T {
        let show = |awaited: &[&str]| self.bar.set_message(format!("Waiting for {}", awaited.join(", ")));
        self.awaited.borrow_mut().push(what);
        show(&self.awaited.borrow());
        let outcome = work.await;
        self.awaited.borrow_mut().retain(|other| *other != what);
        show(&self.awaited.borrow());
        outcome
    }

    pub fn count_object(&self) {
        self.bar.inc(1);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, ticker)) = self.ticker.take() {
            drop(stop);
            let _ = ticker.join();
        }
        self.bar.finish_and_clear();
    }
}
