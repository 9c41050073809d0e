//! Prometheus metrics.

use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use refmap_schemas::status::{Status, TableStatus};

type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    requests: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram, fn() -> Histogram>,
    refreshes: Family<Labels, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let seconds =
            Family::new_with_constructor((|| Histogram::new(exponential_buckets(1e-4, 4.0, 11))) as fn() -> _);
        Self { requests: Family::default(), seconds, refreshes: Family::default() }
    }
}

impl Metrics {
    pub fn count_request(&self, method: &str, code: tonic::Code, elapsed: Duration) {
        self.requests.get_or_create(&vec![("method", method.into()), ("code", format!("{code:?}"))]).inc();
        self.seconds.get_or_create(&vec![("method", method.into())]).observe(elapsed.as_secs_f64());
    }

    pub fn count_refresh(&self, pipeline: &str, outcome: &str) {
        self.refreshes.get_or_create(&vec![("pipeline", label(pipeline)), ("outcome", outcome.into())]).inc();
    }

    /// The counters, and gauges taken from `status`, as OpenMetrics text.
    pub fn render(&self, status: &Status, active_requests: usize) -> String {
        let mut registry = Registry::with_prefix("refmap");
        registry.register("requests", "Requests that have ended", self.requests.clone());
        registry.register("request_seconds", "How long requests took", self.seconds.clone());
        registry.register("refreshes", "Checks of a pipeline's sources", self.refreshes.clone());
        let mut gauge = |name: &str, help: &str, values: Vec<(Labels, u64)>| {
            let family = Family::<Labels, Gauge>::default();
            values.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value as i64));
            registry.register(name, help, family);
        };
        let by_table = |value: fn(&TableStatus) -> u64| {
            status.tables.iter().map(|table| (vec![("table", table.name.clone())], value(table))).collect()
        };
        gauge("requests_active", "Requests in progress", vec![(Vec::new(), active_requests as u64)]);
        gauge("table_rows", "Rows of the current version", by_table(|table| table.rows));
        gauge("table_bytes", "Size of its data and index", by_table(|table| table.data_bytes + table.index_bytes));
        gauge("table_resident_bytes", "How much of that is in memory", by_table(|table| table.resident_bytes));
        gauge(
            "table_loaded_timestamp_seconds",
            "When it was loaded",
            by_table(|table| table.loaded_at.timestamp() as u64),
        );
        let pipelines = || status.server.iter().flat_map(|server| &server.pipelines);
        let failing = pipelines()
            .map(|pipeline| (vec![("pipeline", label(&pipeline.name))], pipeline.refresh_error.is_some().into()));
        gauge("refresh_failing", "1 if a pipeline's last refresh failed", failing.collect());

        let [seen, passed] = [(); 2].map(|()| Family::<Labels, Counter>::default());
        for (pipeline, stage) in
            pipelines().flat_map(|pipeline| pipeline.stages.iter().map(move |stage| (pipeline, stage)))
        {
            let labels = vec![("pipeline", label(&pipeline.name)), ("stage", label(&stage.name))];
            seen.get_or_create(&labels).inc_by(stage.rows);
            passed.get_or_create(&labels).inc_by(stage.passed);
        }
        registry.register("stage_rows", "Rows that reached a stage", seen);
        registry.register("stage_passed", "Rows that it matched or kept", passed);
        let mut text = String::new();
        encode(&mut text, &registry).expect("writing to a string cannot fail");
        text
    }
}

/// Users' text as a label's value, with nothing in it that the format gives meaning to.
fn label(text: &str) -> String {
    text.replace(['"', '\\'], "'").replace(char::is_control, " ")
}
