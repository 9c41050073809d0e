//! Keeps the tables of each served pipeline fresh.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use refmap_engine::{LoadOptions, Pipeline, Progress, load_tables};
use refmap_schemas::TableName;
use refmap_schemas::report::{StageKind, StageReport};
use refmap_schemas::status::{PipelineStatus, StageStatus};

use crate::server::Server;
use crate::{Error, Result, engine_error};

/// How soon a failed load is tried again, if no interval comes sooner.
const RETRY: Duration = Duration::from_secs(30);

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
    pub fn refresh(&self, server: &Server, is_chosen: impl Fn(&TableName) -> bool) -> Result<Vec<String>> {
        let options = LoadOptions { budget: server.limits.budget, force: false, replace: server.replaces };
        // A failure is cleared only by loading all the tables, so that one table's success hides no other's failure.
        let is_failing = self.status.lock().refresh_error.is_some();
        let load = || {
            let chosen = self.pipeline.tables()?.into_iter().filter(|table| is_failing || is_chosen(&table.name));
            load_tables(&server.store, chosen.collect(), options, &(Arc::new(Log) as _))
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
        server.metrics.count_refresh(&self.name, label);
        outcome
    }
}

/// Loads the pipeline's tables now, and again on their intervals. Those that fall due together change together.
pub(crate) async fn keep_fresh(server: Arc<Server>, position: usize) {
    let mut due: BTreeMap<TableName, Option<Instant>> =
        server.served[position].tables.keys().map(|name| (name.clone(), Some(Instant::now()))).collect();
    while let Some(&next) = due.values().flatten().min() {
        tokio::time::sleep_until(next.into()).await;
        let now = Instant::now();
        let chosen: Vec<TableName> =
            due.iter().filter(|(_, due)| due.is_some_and(|due| due <= now)).map(|(name, _)| name.clone()).collect();
        let tables = chosen.clone();
        let outcome =
            server.blocking(move |server| server.served[position].refresh(server, |name| tables.contains(name))).await;
        let (finished, retry) = (Instant::now(), outcome.is_err().then_some(RETRY));
        for name in chosen {
            let wait = server.served[position].tables[&name].into_iter().chain(retry).min();
            due.insert(name, wait.and_then(|wait| finished.checked_add(wait)));
        }
    }
}
