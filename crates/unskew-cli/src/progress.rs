//! A progress bar on stderr: only on a terminal, and only for work that lasts.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const QUIET_TIME: Duration = Duration::from_secs(2);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

const BAR: &str = "{bar:30} {human_pos} of {human_len} rows, {elapsed}";
const SPINNER: &str = "{spinner} {human_pos} rows, {elapsed}";

/// Dropping it takes the bar off the screen.
pub struct Progress(Option<(Sender<()>, JoinHandle<()>)>);

impl Progress {
    /// `rows` gives the rows done, and of how many if that is known.
    pub fn start(rows: impl Fn() -> (u64, Option<u64>) + Send + 'static) -> Self {
        Self::since(Instant::now(), rows)
    }

    /// For a later step of work that began at `started`.
    pub fn since(started: Instant, rows: impl Fn() -> (u64, Option<u64>) + Send + 'static) -> Self {
        if !io::stderr().is_terminal() {
            return Self(None);
        }
        let (stop, stopped) = mpsc::channel();
        // A thread and not a task, because the workers are busy.
        let painter = thread::spawn(move || {
            let goes_on = |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if !goes_on(QUIET_TIME.saturating_sub(started.elapsed())) {
                return;
            }
            let bar = ProgressBar::no_length().with_elapsed(started.elapsed()).with_finish(ProgressFinish::AndClear);
            while goes_on(REDRAW_INTERVAL) {
                let (done, total) = rows();
                if let Ok(style) = ProgressStyle::with_template(if total.is_some() { BAR } else { SPINNER }) {
                    bar.set_style(style);
                }
                bar.update(|state| {
                    state.set_len(total.unwrap_or(0).max(done));
                    state.set_pos(done);
                });
            }
        });
        Self(Some((stop, painter)))
    }

    pub fn clear(&mut self) {
        if let Some((stop, painter)) = self.0.take() {
            drop(stop);
            // A painter that panicked has nothing left to clear.
            let _ = painter.join();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
