//! Progress and messages, on stderr.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressState, ProgressStyle};
use parking_lot::Mutex;
use refmap_engine::Progress;
use refmap_store::ProcessMemory;

const TEMPLATE: &str = "{msg} {wide_bar:.cyan/dim} {percent:>3}%  {rows}  {eta} left";
const SAMPLING_INTERVAL: Duration = Duration::from_millis(50);

/// Text from a file may hold escape sequences, which must not reach the terminal.
pub fn printable(text: &str) -> String {
    let is_harmless = |c: char| !c.is_control() || c == '\n';
    text.chars()
        .flat_map(|c| {
            is_harmless(c).then_some(c).into_iter().chain(c.escape_default().filter(move |_| !is_harmless(c)))
        })
        .collect()
}

/// Prints to stderr. A closed stderr is no reason to stop.
pub fn say(message: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(message));
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

pub fn rate(per_second: f64) -> String {
    match per_second {
        1e6.. => format!("{:.2}M rows/s", per_second / 1e6),
        _ => format!("{} rows/s", HumanCount(per_second as u64)),
    }
}

/// Draws a progress bar, if stderr is a terminal.
pub struct Terminal {
    is_quiet: bool,
    bar: Mutex<Option<ProgressBar>>,
    rows: Arc<AtomicU64>,
    /// The most so far, and when it was last sampled.
    memory: Mutex<(ProcessMemory, Instant)>,
}

impl Terminal {
    pub fn new(is_quiet: bool) -> Self {
        Self {
            is_quiet,
            bar: Mutex::default(),
            rows: Arc::default(),
            memory: Mutex::new((ProcessMemory::default(), Instant::now())),
        }
    }

    pub fn peak_memory(&self) -> ProcessMemory {
        let ((peak, sampled), now) = (&mut *self.memory.lock(), ProcessMemory::now().unwrap_or_default());
        let (private_bytes, mapped_bytes) =
            (peak.private_bytes.max(now.private_bytes), peak.mapped_bytes.max(now.mapped_bytes));
        (*peak, *sampled) = (ProcessMemory { private_bytes, mapped_bytes, ..now }, Instant::now());
        *peak
    }

    pub fn clear(&self) {
        self.bar.lock().take().inspect(|bar| bar.finish_and_clear());
    }

    pub fn inform(&self, message: &str) {
        if !self.is_quiet {
            self.warn(message);
        }
    }

    pub fn warn(&self, message: &str) {
        match &*self.bar.lock() {
            Some(bar) => bar.suspend(|| say(message)),
            None => say(message),
        }
    }
}

impl Progress for Terminal {
    fn begin(&self, phase: &str, bytes: u64) {
        self.clear();

        let rows = self.rows.clone();
        rows.store(0, Ordering::Relaxed);
        let show_rows = move |state: &ProgressState, text: &mut dyn std::fmt::Write| {
            let rows = rows.load(Ordering::Relaxed);
            let _ = write!(text, "{}  {}", count(rows, "row"), rate(rows as f64 / state.elapsed().as_secs_f64()));
        };
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::new(bytes).with_style(style.with_key("rows", show_rows).progress_chars("━╸ "));
        if !self.is_quiet && !bar.is_hidden() {
            bar.set_message(phase.to_owned());
            bar.enable_steady_tick(Duration::from_millis(120));
            *self.bar.lock() = Some(bar);
        }
    }

    fn advance(&self, bytes: u64, rows: u64) -> refmap_engine::Result<()> {
        self.rows.fetch_add(rows, Ordering::Relaxed);
        self.bar.lock().iter().for_each(|bar| bar.inc(bytes));
        if self.memory.lock().1.elapsed() > SAMPLING_INTERVAL {
            self.peak_memory();
        }
        Ok(())
    }

    fn notice(&self, message: &str) {
        self.warn(&format!("note: {message}"));
    }
}
