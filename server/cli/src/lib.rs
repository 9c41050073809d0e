//! The `refmap` command: arguments, progress and printing. Results go to stdout, and all else to stderr.

mod args;
mod commands;
mod print;
mod terminal;

use std::ffi::OsString;
use std::io::ErrorKind;

use clap::Parser;

use crate::args::Cli;
pub use crate::terminal::Terminal;
use crate::terminal::say;

const FAILED: u8 = 1;

/// Planning recurses once for each step of a query.
const STACK_BYTES: usize = 256 << 20;

/// Runs the command, and returns its exit status: 0 done, 1 failed, 2 misuse.
pub fn run(arguments: Vec<OsString>) -> u8 {
    // A panic is reported as the error that it becomes, which names the file that a decoder choked on.
    std::panic::set_hook(Box::new(|_| {}));
    let work = || Cli::try_parse_from(arguments).map_err(anyhow::Error::from).and_then(commands::run);
    let outcome = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(|| refmap_ingest::catch_panic(work));
    match outcome.map_err(anyhow::Error::from).and_then(|thread| thread.join().expect("panics are caught")) {
        Ok(()) => 0,
        Err(error) if is_closed_pipe(&error) => 0,
        Err(error) => match error.downcast::<clap::Error>() {
            Ok(misuse) => {
                let _ = misuse.print();
                misuse.exit_code() as u8
            }
            Err(error) => {
                say(&format!("error: {error}"));
                FAILED
            }
        },
    }
}

/// A reader such as `head` has all that it wants.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let io = match error.downcast_ref().map(refmap_engine::Error::root) {
        Some(refmap_engine::Error::Io(io)) => Some(io),
        _ => error.downcast_ref(),
    };
    io.is_some_and(|io| io.kind() == ErrorKind::BrokenPipe)
}
