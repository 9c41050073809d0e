//! What all requests share, and the gate that each passes.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use chrono::{DateTime, Utc};
use futures::FutureExt;
use parking_lot::Mutex;
use refmap_ingest::catch_panic;
use refmap_schemas::status::{ServerStatus, Status};
use refmap_schemas::wire::{ErrorKind, TableTarget};
use refmap_schemas::{TableName, find_name};
use refmap_store::{Store, Table, split_address};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Code;
use uuid::Uuid;

use crate::auth::{Access, Auth};
use crate::live::{Live, View};
use crate::metrics::Metrics;
use crate::served::Served;
use crate::tickets::{Held, Pending};
use crate::{Config, Error, Limits, Result, Upstream};

/// Each holds a file descriptor.
const MAX_PINNED_VERSIONS: usize = 256;
const MAX_PENDING_QUERIES: usize = 1024;

pub(crate) struct Server {
    pub store: Store,
    pub live: Live,
    pub served: Vec<Served>,
    pub upstream: Option<Arc<Upstream>>,
    pub follow_error: Mutex<Option<String>>,
    pub auth: Auth,
    pub limits: Limits,
    pub replaces: bool,
    pub metrics: Metrics,
    /// Versions that some ticket names.
    pub pinned: Held<Arc<Table>>,
    pub queries: Held<Arc<Pending>>,
    pub is_draining: AtomicBool,
    requests: Arc<Semaphore>,
    started_at: DateTime<Utc>,
}

/// How long some work can take, even if it waits for the disk.
#[derive(Clone, Copy)]
pub(crate) enum Effort {
    /// It runs at once, and other requests on this thread wait.
    Slight,
    /// It runs at once, which spares two waits for another thread. Other requests move to a new one.
    Brief,
    Long,
}

impl Effort {
    pub fn of_lookup(table: &Table, keys: usize) -> Self {
        match keys {
            ..=16 if !table.has_many() => Self::Slight,
            ..=2048 => Self::Brief,
            _ => Self::Long,
        }
    }
}

/// A request in progress. It holds one of the server's places, and is counted when it ends.
pub(crate) struct Call {
    server: Arc<Server>,
    method: &'static str,
    start: Instant,
    /// A request that ends with no outcome was dropped by its client.
    code: Code,
    _place: Option<OwnedSemaphorePermit>,
}

impl Call {
    pub fn record<T>(&mut self, outcome: &Result<T>) {
        self.code = outcome.as_ref().map_or_else(Error::code, |_| Code::Ok);
        if let Err(error) = outcome {
            // Other messages can quote a client's data.
            let reason = (error.kind == ErrorKind::Internal).then_some(&error.message);
            tracing::warn!(method = self.method, kind = ?error.kind, reason, "request failed");
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.server.metrics.count_request(self.method, self.code, self.start.elapsed());
    }
}

impl Server {
    pub fn new(config: &Config) -> Result<Self> {
        let served = config.pipelines.iter().map(Served::new).collect::<Result<Vec<_>>>()?;
        if let Some(repeated) =
            served.iter().enumerate().find(|(at, one)| served[..*at].iter().any(|other| other.name == one.name))
        {
            return Err(Error::invalid(format!(
                "two pipelines are named `{}`\nhint: rename one of the files",
                repeated.1.name
            )));
        }
        Ok(Self {
            auth: Auth::new(config)?,
            upstream: config.upstream.clone(),
            follow_error: Mutex::default(),
            store: config.store.clone(),
            live: Live::new(config.store.clone(), config.pipelines.clone()),
            served,
            limits: config.limits,
            replaces: config.replace,
            metrics: Metrics::default(),
            pinned: Held::new(MAX_PINNED_VERSIONS),
            queries: Held::new(MAX_PENDING_QUERIES),
            is_draining: AtomicBool::new(false),
            requests: Arc::new(Semaphore::new(config.limits.requests)),
            started_at: Utc::now(),
        })
    }

    /// Checks a request's token, and gives it a place if there is one.
    pub fn admit(self: &Arc<Self>, method: &'static str, authorization: Option<&[u8]>, access: Access) -> Result<Call> {
        let place = self.auth.check(authorization, access).and_then(|()| {
            let busy = format!(
                "the server has its limit of {} requests in progress\nhint: try again, or raise --max-requests",
                self.limits.requests
            );
            self.requests.clone().try_acquire_owned().map_err(|_| Error::new(ErrorKind::Limit, busy))
        });
        let mut call =
            Call { server: self.clone(), method, start: Instant::now(), code: Code::Cancelled, _place: None };
        if place.is_err() {
            call.record(&place);
        }
        call._place = Some(place?);
        Ok(call)
    }

    pub fn active_requests(&self) -> usize {
        self.limits.requests - self.requests.available_permits()
    }

    /// Starts `work` on a blocking thread at once.
    pub fn blocking<T: Send + 'static, F: FnOnce(&Self) -> Result<T> + Send + 'static>(
        self: &Arc<Self>,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let server = self.clone();
        let task = tokio::task::spawn_blocking(move || work(&server));
        async { task.await.unwrap_or_else(|panic| Err(Error::new(ErrorKind::Internal, panic))) }
    }

    /// Runs `work` where it holds up other requests least.
    pub fn run<T: Send + 'static, F: FnOnce(&Self) -> Result<T> + Send + 'static>(
        self: &Arc<Self>,
        effort: Effort,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let here = |work: F| {
            let outcome = catch_panic(|| Ok::<_, refmap_engine::Error>(work(self)));
            outcome.unwrap_or_else(|panic| Err(Error::new(ErrorKind::Internal, panic)))
        };
        match effort {
            Effort::Slight => ready(here(work)).left_future(),
            Effort::Brief => ready(tokio::task::block_in_place(|| here(work))).left_future(),
            Effort::Long => self.blocking(work).right_future(),
        }
    }

    /// The version that the target names, else the current one.
    pub fn table(&self, target: &TableTarget) -> Result<Arc<Table>> {
        let (view, (name, index)) = (self.live.current()?, split_address(&target.table));
        let table = match target.version {
            None => {
                self.check_loaded(&view, |declared| declared.as_str().eq_ignore_ascii_case(name))?;
                view.snapshot.table(name)?
            }
            Some(version) => self.pin(&view, name.parse().map_err(Error::invalid)?, version)?,
        };
        Ok(Arc::new(table.through(index)?.searching(target.asof.into())?))
    }

    fn pin(&self, view: &View, name: TableName, version: Uuid) -> Result<Arc<Table>> {
        let table = match self.pinned.get(version) {
            Some(table) => return Ok(table),
            None if view.snapshot.manifest().tables.get(&name).is_some_and(|entry| entry.version == version) => {
                view.snapshot.table(name.as_str())?
            }
            None => self.store.snapshot_of([(name.clone(), version)])?.table(name.as_str())?,
        };
        self.pinned.insert(version, table.clone());
        Ok(table)
    }

    /// Fails if one of these declared tables has never been loaded, which is not the same as being unknown.
    pub fn check_loaded(&self, view: &View, is_wanted: impl Fn(&TableName) -> bool) -> Result<()> {
        let mut declared = self.served.iter().flat_map(|served| served.tables.keys());
        declared.find(|name| is_wanted(name) && !view.snapshot.manifest().tables.contains_key(name)).map_or(Ok(()), |name| {
            Err(Error::new(ErrorKind::Unavailable, format!("table `{name}` is not ready: its first load has not succeeded\nhint: see `refmap status --server`")))
        })
    }

    pub fn is_ready(&self) -> bool {
        let is_loaded = |view: Arc<View>| {
            self.check_loaded(&view, |_| true).is_ok()
                && (self.upstream.is_none() || !view.snapshot.manifest().snapshot.is_nil())
        };
        !self.is_draining.load(Ordering::Relaxed) && self.live.current().is_ok_and(is_loaded)
    }

    pub fn pipeline_position(&self, name: &str) -> Result<usize> {
        find_name("pipeline", name, self.served.iter().map(|served| served.name.as_str()))
            .map_err(|error| Error::new(ErrorKind::NotFound, error))
    }

    pub fn status(&self) -> Result<Status> {
        let pipelines = self.served.iter().map(Served::status).collect();
        let (following, follow_error) =
            (self.upstream.as_ref().map(|upstream| upstream.url().into()), self.follow_error.lock().clone());
        let server = ServerStatus {
            following,
            follow_error,
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.started_at,
            pipelines,
        };
        Ok(Status { server: Some(server), ..self.store.status()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Security;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_panic_fails_only_its_own_work_wherever_that_runs() {
        let (folder, address) = (tempfile::tempdir().unwrap(), ([127, 0, 0, 1], 0).into());
        let config = Config {
            store: Store::open(folder.path()).unwrap(),
            pipelines: Vec::new(),
            upstream: None,
            flight_address: address,
            http_address: address,
            security: Security { read_token: None, write_token: None, no_auth: true, tls: None, insecure: false },
            limits: Limits {
                budget: Default::default(),
                requests: 1,
                query_time: Default::default(),
                query_memory_bytes: 0,
            },
            replace: false,
        };
        let server = Arc::new(Server::new(&config).unwrap());
        for effort in [Effort::Slight, Effort::Brief, Effort::Long] {
            let error = server.run(effort, |_| -> Result<()> { panic!("on purpose") }).await.unwrap_err();
            assert!(error.kind == ErrorKind::Internal && error.message.contains("on purpose"));
            assert_eq!(server.run(effort, |_| Ok(7)).await.unwrap(), 7);
        }
    }
}
