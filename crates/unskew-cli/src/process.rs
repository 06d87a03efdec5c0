//! The life of the process: its threads, its signals and its exit code.
//!
//! The command runs on a thread of its own. The main thread only waits for a signal, so it hears one however busy
//! the workers are. A signal drops the command's future, whose destructors remove temporary output.

use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::panic::{self, AssertUnwindSafe};
use std::process::exit;
use std::sync::OnceLock;
use std::time::Duration;

use futures::FutureExt;
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use unskew::{Catalog, Options, Session};

use crate::failure::Failure;

const EXIT_FAILURE: i32 = 1;
const EXIT_INTERRUPTED: i32 = 130;

/// Plans and expressions are walked recursively. Only the pages that get touched cost memory.
const PLANNER_STACK_BYTES: usize = 256 << 20;
const WORKER_STACK_BYTES: usize = 64 << 20;

/// How long an interrupted command has to clean up.
const CLEAN_UP_TIME: Duration = Duration::from_secs(5);
/// How much of that its tasks have to stop and drop their files.
const TASK_STOP_TIME: Duration = Duration::from_millis(500);

static FIRST_PANIC: OnceLock<String> = OnceLock::new();

pub fn run_to_exit(threads: Option<usize>, command: impl AsyncFnOnce() -> Result<(), Failure> + Send + 'static) -> ! {
    // A panic in a task comes back as an error or is resumed here. Either way it is reported once.
    panic::set_hook(Box::new(|panic| drop(FIRST_PANIC.set(panic.to_string()))));
    match supervise(threads, command) {
        Ok(()) => exit(EXIT_INTERRUPTED),
        Err(error) => fail(&Failure::new(format!("cannot start: {error}"))),
    }
}

/// Returns only if an interrupted command does not stop in time; otherwise the command's thread exits.
fn supervise(
    threads: Option<usize>,
    command: impl AsyncFnOnce() -> Result<(), Failure> + Send + 'static,
) -> io::Result<()> {
    let mut workers = Builder::new_multi_thread();
    if let Some(threads) = threads {
        workers.worker_threads(threads);
    }
    let workers = workers.thread_stack_size(WORKER_STACK_BYTES).enable_all().build()?;
    let (interrupt, interrupted) = oneshot::channel();
    let work = move || {
        let outcome = workers.block_on(async {
            tokio::select! {
                outcome = AssertUnwindSafe(command()).catch_unwind() => Some(outcome),
                Ok(()) = interrupted => None,
            }
        });
        if let Some(Ok(Ok(()))) = outcome {
            exit(0);
        }
        workers.shutdown_timeout(TASK_STOP_TIME);
        match outcome {
            Some(Ok(Err(failure))) => fail(&failure),
            Some(_) => fail(&Failure::new(format!("internal error: {}", FIRST_PANIC.get_or_init(String::new)))),
            None => exit(EXIT_INTERRUPTED),
        }
    };

    Builder::new_current_thread().enable_io().build()?.block_on(async {
        let signal = stop_signal()?;
        std::thread::Builder::new().stack_size(PLANNER_STACK_BYTES).spawn(work)?;
        signal.await;
        io::Result::Ok(())
    })?;
    // The send fails only if the command has just ended by itself.
    let _ = interrupt.send(());
    std::thread::sleep(CLEAN_UP_TIME);
    Ok(())
}

/// Listens from the call on, not from the first poll.
#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}

fn fail(failure: &Failure) -> ! {
    failure.print();
    exit(EXIT_FAILURE)
}

/// A session whose memory is left for the exit to free, which is quicker. Only its spill files are cleaned up.
pub struct LastingSession(ManuallyDrop<Session>);

impl LastingSession {
    pub fn new(options: Options, catalog: Catalog) -> Result<Self, Failure> {
        Ok(Self(ManuallyDrop::new(Session::new(options, catalog)?)))
    }
}

impl Deref for LastingSession {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

impl Drop for LastingSession {
    fn drop(&mut self) {
        for folder in self.state().runtime_env().disk_manager.temp_dir_paths() {
            // As with any temporary folder's destructor, there is nobody to tell of a failure.
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}
