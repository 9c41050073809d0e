//! The stages of a program as users know them, and how many rows each saw and kept.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StageKind {
    Lookup,
    Derive,
    Filter,
}

#[derive(Clone, Debug)]
pub(super) struct Stage {
    pub kind: StageKind,
    /// The table, the derived names or the condition.
    pub subject: String,
    /// The line that `explain` shows.
    pub detail: String,
}

#[derive(Clone, Debug)]
pub struct StageReport {
    /// Counts from one.
    pub number: usize,
    pub kind: StageKind,
    pub subject: String,
    pub rows: u64,
    /// The rows that a lookup matched, or that a filter kept.
    pub passed: u64,
}

impl StageKind {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Lookup => "lookup",
            Self::Derive => "derive",
            Self::Filter => "filter",
        }
    }
}

impl Stage {
    pub fn name(&self, position: usize) -> String {
        format!("stage {} ({} {})", position + 1, self.kind.verb(), self.subject)
    }

    pub fn report(&self, position: usize, counts: &Counts) -> Option<StageReport> {
        let (rows, passed) = counts.stages.get(position).copied().unwrap_or_default();
        let report = StageReport { number: position + 1, kind: self.kind, subject: self.subject.clone(), rows, passed };
        (self.kind != StageKind::Derive).then_some(report)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    pub rows_in: u64,
    pub rows_out: u64,
    /// The rows that each stage saw, and passed.
    stages: Vec<(u64, u64)>,
}

impl Counts {
    pub(super) fn record(&mut self, stage: usize, rows: u64, passed: u64) {
        self.stages.resize(self.stages.len().max(stage + 1), (0, 0));
        self.stages[stage].0 += rows;
        self.stages[stage].1 += passed;
    }

    pub fn add(&mut self, other: &Self) {
        self.rows_in += other.rows_in;
        self.rows_out += other.rows_out;
        other.stages.iter().enumerate().for_each(|(stage, &(rows, passed))| self.record(stage, rows, passed));
    }
}
