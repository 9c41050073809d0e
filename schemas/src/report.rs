//! What a job did, as `_report.json` has it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::written::is_default;

/// `rows_in` + `rows_added` = `rows_out` + `rows_dropped` + `rows_rejected`, for a job that is row by row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobReport {
    pub pipeline: String,
    pub snapshot: String,
    pub inputs: usize,
    pub rows_in: u64,
    pub rows_added: u64,
    pub rows_dropped: u64,
    pub rows_rejected: u64,
    pub rows_out: u64,
    pub seconds: f64,
    /// Malformed rows that were set aside while reading. They are not among `rows_in`.
    pub rows_unreadable: u64,
    pub outputs: Vec<PathBuf>,
    /// Each input that could not be read, and why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: BTreeMap<String, String>,
    /// What was made of each input.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileReport>,
    pub stages: Vec<StageReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileReport {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub snapshot: String,
    pub rows_in: u64,
    pub rows_out: u64,
}

impl JobReport {
    /// Adds the work on further inputs.
    pub fn add(&mut self, other: &Self) {
        self.inputs += other.inputs;
        self.rows_in += other.rows_in;
        self.rows_added += other.rows_added;
        self.rows_dropped += other.rows_dropped;
        self.rows_rejected += other.rows_rejected;
        self.rows_unreadable += other.rows_unreadable;
        self.rows_out += other.rows_out;
        self.seconds += other.seconds;
        add_stages(&mut self.stages, &other.stages);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StageKind {
    Lookup,
    /// A further lookup of the stage before.
    Fallback,
    Derive,
    Filter,
}

impl StageKind {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Lookup => "lookup",
            Self::Fallback => "fallback",
            Self::Derive => "derive",
            Self::Filter => "filter",
        }
    }

    pub fn is_lookup(self) -> bool {
        matches!(self, Self::Lookup | Self::Fallback)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageReport {
    /// Counts from one.
    pub number: usize,
    pub kind: StageKind,
    /// The table, the derived names or the condition.
    pub subject: String,
    /// The line that `explain` shows.
    pub detail: String,
    #[serde(flatten)]
    pub counts: StageCounts,
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_match: Option<f64>,
    /// Why a sample of the misses missed, the commonest reason first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<String>,
    /// The commonest keys in that sample, and how often each is there. Only on request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missed_keys: Vec<(String, u64)>,
    /// What became of the one event that is being traced.
    #[serde(skip)]
    pub trace: Vec<String>,
}

/// For a lookup, `rows` = `skipped` + `matched` + `missed` + `null_keys` + `invalid_keys` + all of `missed_earlier`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StageCounts {
    pub rows: u64,
    /// By `when`, or because an earlier lookup of the chain matched.
    pub skipped: u64,
    pub matched: u64,
    /// The key is one that the table could hold, and does not.
    pub missed: u64,
    pub null_keys: u64,
    /// The key is no value of the index's type.
    pub invalid_keys: u64,
    /// The key is null because an earlier lookup found nothing. By the number of the first stage that failed.
    pub missed_earlier: BTreeMap<String, u64>,
    /// Rows beyond the first that a match gave.
    pub added: u64,
    pub dropped: u64,
    pub rejected: u64,
    /// Summed over all threads.
    pub seconds: f64,
}

impl StageCounts {
    pub fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        self.skipped += other.skipped;
        self.matched += other.matched;
        self.missed += other.missed;
        self.null_keys += other.null_keys;
        self.invalid_keys += other.invalid_keys;
        self.added += other.added;
        self.dropped += other.dropped;
        self.rejected += other.rejected;
        self.seconds += other.seconds;
        for (stage, rows) in &other.missed_earlier {
            *self.missed_earlier.entry(stage.clone()).or_default() += rows;
        }
    }
}

impl StageReport {
    pub fn name(&self) -> String {
        format!("stage {} ({} {})", self.number, self.kind.verb(), self.subject)
    }

    /// The rows that the stage worked on.
    pub fn tried(&self) -> u64 {
        self.counts.rows - self.counts.skipped
    }

    /// The rows that a lookup matched, or that a filter kept.
    pub fn passed(&self) -> u64 {
        if self.kind.is_lookup() { self.counts.matched } else { self.counts.rows - self.counts.dropped }
    }
}

/// Adds the counts of another run of the same stages.
pub fn add_stages(totals: &mut Vec<StageReport>, more: &[StageReport]) {
    totals.iter_mut().zip(more).for_each(|(total, stage)| total.counts.add(&stage.counts));
    totals.extend(more.iter().skip(totals.len()).cloned());
}

/// Rounded down, so that 100% means every row.
pub fn percent(part: u64, whole: u64) -> f64 {
    (1000.0 * part as f64 / whole.max(1) as f64).floor() / 10.0
}
