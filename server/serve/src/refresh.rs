//! Keeps the server's tables fresh, from their sources or from another store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use refmap_engine::LoadOptions;
use refmap_schemas::TableName;
use refmap_schemas::offer::Wish;

use crate::served::Served;
use crate::server::Server;
use crate::{Error, FOLLOW_INTERVAL, Result};

/// How soon a failed load is tried again, if no interval comes sooner.
const RETRY: Duration = Duration::from_secs(30);

/// Checks every source now, and returns the tables that changed. One pipeline's failure holds up no other.
pub(crate) fn refresh_all(server: &Server) -> Result<Vec<String>> {
    if server.upstream.is_some() {
        return pull_from_upstream(server);
    }
    let outcomes: Vec<_> = server.served.iter().map(|served| refresh(server, served, |_| true)).collect();
    Ok(outcomes.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

fn refresh(server: &Server, served: &Served, is_chosen: impl Fn(&TableName) -> bool) -> Result<Vec<String>> {
    let options = LoadOptions { budget: server.limits.budget, force: false, replace: server.replaces };
    served.refresh(&server.store, options, &server.metrics, is_chosen)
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
        let outcome = server
            .blocking(move |server| refresh(server, &server.served[position], |name| tables.contains(name)))
            .await;
        let (finished, retry) = (Instant::now(), outcome.is_err().then_some(RETRY));
        for name in chosen {
            let wait = server.served[position].tables[&name].into_iter().chain(retry).min();
            due.insert(name, wait.and_then(|wait| finished.checked_add(wait)));
        }
    }
}

/// Keeps the server's store a copy of its source's. While that is down, the last snapshot is served.
pub(crate) async fn follow(server: Arc<Server>) {
    loop {
        let _ = server.blocking(pull_from_upstream).await;
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}

/// Returns what changed.
fn pull_from_upstream(server: &Server) -> Result<Vec<String>> {
    let Some(upstream) = &server.upstream else { return Ok(Vec::new()) };
    let outcome = upstream.pull_once(&server.store, &Wish::default(), server.replaces, &refmap_engine::Silent);
    let changed = outcome.map(|pulled| pulled.changed.iter().map(ToString::to_string).collect::<Vec<_>>());
    let error = changed.as_ref().err().map(Error::to_string);
    match (&changed, std::mem::replace(&mut *server.follow_error.lock(), error.clone())) {
        (Ok(changed), _) if !changed.is_empty() => tracing::info!(source = upstream.url(), ?changed, "pulled"),
        (Err(_), earlier) if earlier != error => {
            tracing::error!(source = upstream.url(), error, "pull failed; still serving the last snapshot")
        }
        _ => {}
    }
    let label = changed.as_ref().map_or("failed", |changed| if changed.is_empty() { "unchanged" } else { "loaded" });
    server.metrics.count_refresh(upstream.url(), label);
    changed
}
