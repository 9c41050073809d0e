//! The stages of a program as users know them, and what each did to the rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use refmap_schemas::report::{JobReport, StageCounts, StageKind, StageReport, percent};
use refmap_store::Table;

use super::diagnose::{Diagnosis, diagnose};
use crate::{Error, Result};

/// The most batches whose missed keys a stage keeps.
const MAX_SAMPLES: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct Stage {
    /// Counts from one. A lookup and its fallbacks share theirs.
    pub number: usize,
    pub kind: StageKind,
    /// The table, the derived names or the condition.
    pub subject: String,
    /// The line that `explain` shows.
    pub detail: String,
    pub table: Option<Arc<Table>>,
    pub min_match: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    /// `missed` and `missed_earlier` are filled in for the report.
    pub counts: StageCounts,
    /// By the number of the stage to blame.
    pub missed_earlier: BTreeMap<u32, u64>,
    /// Some missed probes of some batches.
    pub samples: Vec<Vec<ArrayRef>>,
    samples_seen: usize,
    pub trace: Vec<String>,
}

/// All that running a program gives, apart from its rows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    pub rows_in: u64,
    pub rows_out: u64,
    /// Whether the next batch should keep a sample of its misses.
    pub is_sampling: bool,
    /// [`Self::add`] leaves these behind, for whoever can store them.
    pub rejects: Vec<RecordBatch>,
    stages: Vec<Tally>,
}

impl Counts {
    pub fn sampling() -> Self {
        Self { is_sampling: true, ..Self::default() }
    }

    pub(super) fn stage(&mut self, position: usize) -> &mut Tally {
        self.stages.resize_with(self.stages.len().max(position + 1), Tally::default);
        &mut self.stages[position]
    }

    pub fn add(&mut self, other: &Self) {
        self.rows_in += other.rows_in;
        self.rows_out += other.rows_out;
        other.stages.iter().enumerate().for_each(|(position, tally)| self.stage(position).add(tally));
    }
}

impl Tally {
    fn add(&mut self, other: &Self) {
        self.counts.add(&other.counts);
        self.trace.extend_from_slice(&other.trace);
        other.missed_earlier.iter().for_each(|(&stage, rows)| *self.missed_earlier.entry(stage).or_default() += rows);
        for sample in &other.samples {
            // A reservoir, so that late files weigh as much as early ones.
            self.samples_seen += 1;
            let place = xxhash_rust::xxh3::xxh3_64(&self.samples_seen.to_le_bytes()) as usize % self.samples_seen;
            if self.samples.len() < MAX_SAMPLES {
                self.samples.push(sample.clone());
            } else if place < MAX_SAMPLES {
                self.samples[place] = sample.clone();
            }
        }
    }
}

impl Stage {
    pub fn name(&self) -> String {
        format!("stage {} ({} {})", self.number, self.kind.verb(), self.subject)
    }

    pub fn report(&self, position: usize, counts: &Counts, diagnosis: Option<Diagnosis>) -> StageReport {
        let nothing = Tally::default();
        let tally = counts.stages.get(position).unwrap_or(&nothing);
        let mut counts = tally.counts.clone();
        if self.kind.is_lookup() {
            let earlier: u64 = tally.missed_earlier.values().sum();
            let explained = counts.skipped + counts.matched + counts.null_keys + counts.invalid_keys + earlier;
            counts.missed = counts.rows.saturating_sub(explained);
            counts.missed_earlier =
                tally.missed_earlier.iter().map(|(stage, &rows)| (stage.to_string(), rows)).collect();
        }
        // A diagnosis is only advice, so one that fails does not fail the job.
        let found = (self.table.as_ref().zip(diagnosis))
            .and_then(|(table, diagnosis)| diagnose(table, &tally.samples, &counts, diagnosis).ok());
        let (causes, missed_keys) = found.unwrap_or_default();
        let Self { number, kind, subject, detail, min_match, .. } = self.clone();
        StageReport {
            number,
            kind,
            subject,
            detail,
            counts,
            min_match,
            causes,
            missed_keys,
            trace: tally.trace.clone(),
        }
    }
}

/// The report of some rows and stages.
pub(crate) fn summarize(rows_in: u64, rows_out: u64, stages: Vec<StageReport>) -> JobReport {
    let sum = |count: fn(&StageCounts) -> u64| stages.iter().map(|stage| count(&stage.counts)).sum();
    let (rows_added, rows_dropped, rows_rejected) = (sum(|c| c.added), sum(|c| c.dropped), sum(|c| c.rejected));
    JobReport { rows_in, rows_out, rows_added, rows_dropped, rows_rejected, stages, ..JobReport::default() }
}

/// Fails if a lookup, with its fallbacks, matched less than its `min_match`.
pub fn check_match_rates(stages: &[StageReport]) -> Result<()> {
    for chain in stages.chunk_by(|one, next| one.number == next.number) {
        let fallbacks = chain.iter().filter(|link| link.kind == StageKind::Fallback);
        let (tried, matched) = (chain[0].tried(), fallbacks.chain(&chain[..1]).map(|link| link.counts.matched).sum());
        if let Some(least) = chain[0].min_match.filter(|&least| tried > 0 && (matched as f64 / tried as f64) < least) {
            let causes: String =
                chain.iter().flat_map(|link| &link.causes).map(|cause| format!("\nhint: {cause}")).collect();
            let share = percent(matched, tried);
            let problem = format!("{matched} of {tried} rows matched ({share}%), and `min_match` is {least}{causes}");
            return Err(Error::Unmatched(problem).context(chain[0].name()));
        }
    }
    Ok(())
}
