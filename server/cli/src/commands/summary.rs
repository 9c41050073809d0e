//! What a job says when it is done.

use std::path::Path;

use bytesize::ByteSize;
use indicatif::HumanCount;
use refmap_schemas::report::{JobReport, StageKind, StageReport, percent};

use crate::terminal::{Terminal, count, rate};

const MAX_SUBJECT_CHARS: usize = 48;

/// Below this, nobody wonders where the memory went.
const NOTABLE_BYTES: u64 = 128 << 20;

pub fn summarize(terminal: &Terminal, report: &JobReport, out: Option<&Path>) {
    let (events, files) = (count(report.rows_in, "event"), count(report.inputs as u64, "file"));
    let speed = rate(report.rows_in as f64 / report.seconds);
    terminal.inform(&format!("Enriched {events} from {files} in {:.2}s ({speed})", report.seconds));
    let stages: Vec<&StageReport> = report.stages.iter().filter(|stage| stage.kind != StageKind::Derive).collect();
    let width = stages.iter().map(|stage| title(stage).chars().count()).max().unwrap_or(0);
    for stage in &stages {
        terminal.inform(&stage_line(stage, width));
        stage.causes.iter().for_each(|cause| terminal.inform(&format!("        {cause}")));
    }
    let place = out.map_or(String::new(), |out| format!(" to {}", out.display()));
    let aside = Some(report.rows_rejected + report.rows_unreadable).filter(|&rows| rows > 0 && out.is_some());
    let aside = aside.map_or(String::new(), |rows| format!(", and {} to its _rejects", HumanCount(rows)));
    terminal.inform(&format!("Wrote {}{place}{aside}", count(report.rows_out, "row")));
    let memory = terminal.peak_memory();
    if memory.private_bytes + memory.mapped_bytes > NOTABLE_BYTES {
        let [heap, mapped, read] = [memory.private_bytes, memory.mapped_bytes, memory.disk_read_bytes].map(ByteSize);
        terminal
            .inform(&format!("Memory at most: {heap} of heap, and {mapped} mapped and shared; {read} read from disk"));
    }
    for chain in stages.chunk_by(|_, next| next.kind == StageKind::Fallback) {
        if chain[0].kind.is_lookup() && chain[0].tried() > 0 && chain.iter().all(|link| link.passed() == 0) {
            terminal.warn(&format!("warning: {} matched no rows", chain[0].name()));
        }
    }
}

fn title(stage: &StageReport) -> String {
    let subject: String =
        stage.subject.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(MAX_SUBJECT_CHARS).collect();
    format!("{} {subject}", stage.kind.verb())
}

fn stage_line(stage: &StageReport, width: usize) -> String {
    let counts = &stage.counts;
    let own = [(counts.null_keys, "null"), (counts.invalid_keys, "invalid"), (counts.added, "added")]
        .map(|(rows, what)| (rows, what.into()));
    let mut stages: Vec<&str> = counts.missed_earlier.keys().map(String::as_str).collect();
    stages.sort_by_key(|stage| stage.len());
    let earlier = [(counts.missed_earlier.values().sum(), format!("missed at stage {}", stages.join(" or ")))];
    let notes = own
        .into_iter()
        .chain(earlier)
        .filter(|(rows, _)| *rows > 0)
        .map(|(rows, what)| format!(", {} {what}", HumanCount(rows)));
    format!(
        "{:>4}. {:<width$}  {:>5.1}% {}  {} of {}{}",
        stage.number,
        title(stage),
        percent(stage.passed(), stage.tried()),
        if stage.kind.is_lookup() { "matched" } else { "kept   " },
        HumanCount(stage.passed()),
        HumanCount(stage.tried()),
        notes.collect::<String>()
    )
}
