//! A pipeline that is served: its tables, and what it has done so far.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use refmap_engine::{LoadOptions, Pipeline, Progress, load_tables};
use refmap_schemas::TableName;
use refmap_schemas::report::{StageKind, StageReport};
use refmap_schemas::status::{PipelineStatus, StageStatus};
use refmap_store::Store;

use crate::metrics::Metrics;
use crate::{Error, Result, engine_error};

pub(crate) struct Served {
    pub name: String,
    pipeline: Pipeline,
    /// Each declared table, and how often it is checked.
    pub tables: BTreeMap<TableName, Option<Duration>>,
    status: Mutex<PipelineStatus>,
}

struct Log;

impl Progress for Log {
    fn notice(&self, message: &str) {
        tracing::warn!("{message}");
    }
}

impl Served {
    pub fn new(pipeline: &Pipeline) -> Result<Self> {
        let name = pipeline.path().file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let tables = pipeline
            .tables()
            .map_err(engine_error)?
            .into_iter()
            .map(|table| (table.name, table.spec.refresh))
            .collect();
        let status = Mutex::new(PipelineStatus { name: name.clone(), ..PipelineStatus::default() });
        Ok(Self { name, pipeline: pipeline.clone(), tables, status })
    }

    pub fn status(&self) -> PipelineStatus {
        self.status.lock().clone()
    }

    pub fn count(&self, events: usize, stages: &[StageReport]) {
        let mut status = self.status.lock();
        status.events += events as u64;
        for (position, stage) in stages.iter().filter(|stage| stage.kind != StageKind::Derive).enumerate() {
            if position == status.stages.len() {
                let name = format!("{}. {} {}", stage.number, stage.kind.verb(), stage.subject);
                status.stages.push(StageStatus { name, rows: 0, passed: 0 });
            }
            status.stages[position].rows += stage.tried();
            status.stages[position].passed += stage.passed();
        }
    }

    /// Loads those of the chosen tables that changed, as one snapshot, and returns their names.
    pub fn refresh(
        &self,
        store: &Store,
        options: LoadOptions,
        metrics: &Metrics,
        is_chosen: impl Fn(&TableName) -> bool,
    ) -> Result<Vec<String>> {
        // A failure is cleared only by loading all the tables, so that one table's success hides no other's failure.
        let is_failing = self.status.lock().refresh_error.is_some();
        let load = || {
            let chosen = self.pipeline.tables()?.into_iter().filter(|table| is_failing || is_chosen(&table.name));
            load_tables(store, chosen.collect(), options, &(Arc::new(Log) as _))
        };
        let outcome = refmap_ingest::catch_panic(load).map_err(engine_error);
        let outcome =
            outcome.map(|report| report.loaded.iter().map(|loaded| loaded.name.to_string()).collect::<Vec<_>>());
        let mut status = self.status.lock();
        let error = outcome.as_ref().err().map(Error::to_string);
        match &outcome {
            Ok(loaded) if !loaded.is_empty() => tracing::info!(pipeline = self.name, tables = ?loaded, "published"),
            Err(_) if error != status.refresh_error => {
                tracing::error!(pipeline = self.name, error, "refresh failed; still serving the last good tables")
            }
            _ => {}
        }
        status.refreshed_at = if outcome.is_ok() { Some(chrono::Utc::now()) } else { status.refreshed_at };
        status.refresh_error = error;
        let label = outcome.as_ref().map_or("failed", |loaded| if loaded.is_empty() { "unchanged" } else { "loaded" });
        metrics.count_refresh(&self.name, label);
        outcome
    }
}
