//! The snapshot that new requests see, and the pipelines bound to it.

use std::sync::Arc;

use parking_lot::Mutex;
use refmap_engine::{Enricher, Pipeline};
use refmap_store::{Snapshot, Store};

use crate::Result;

pub(crate) struct View {
    pub snapshot: Snapshot,
    /// One for each served pipeline.
    pub enrichers: Vec<Arc<Enricher>>,
    stamp: Option<(u64, i64, i64)>,
}

pub(crate) struct Live {
    store: Store,
    pipelines: Vec<Pipeline>,
    view: Mutex<Option<Arc<View>>>,
}

impl Live {
    pub fn new(store: Store, pipelines: Vec<Pipeline>) -> Self {
        Self { store, pipelines, view: Mutex::default() }
    }

    /// Looks at the manifest each time, so a request that follows a load, by any process, sees that load.
    pub fn current(&self) -> Result<Arc<View>> {
        let mut view = self.view.lock();
        let stamp = self.store.manifest_stamp();
        if let Some(view) = view.as_ref().filter(|view| view.stamp == stamp) {
            return Ok(view.clone());
        }
        let snapshot = view.as_ref().map_or_else(|| self.store.snapshot(), |view| view.snapshot.refreshed())?;
        let bind = |pipeline: &Pipeline| Arc::new(Enricher::new(pipeline.clone(), snapshot.clone()));
        let enrichers = self.pipelines.iter().map(bind).collect();
        Ok(view.insert(Arc::new(View { snapshot, enrichers, stamp })).clone())
    }
}
