//! The HTTP port: health, metrics, JSON lookups and the status page.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use percent_encoding::percent_decode_str;
use refmap_engine::{Format, Output};
use refmap_schemas::wire::{ErrorKind, TableTarget};
use refmap_store::Table;
use tonic::Code;

use crate::auth::Access;
use crate::server::{Effort, Server};
use crate::{Error, Result, engine_error};

const PAGE: &str = include_str!("page.html");
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; frame-ancestors 'none'";
const METRICS_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Shared = State<Arc<Server>>;

pub(crate) fn router(server: Arc<Server>) -> Router {
    Router::new()
        .route("/", get(([(header::CONTENT_SECURITY_POLICY, POLICY)], Html(PAGE))))
        .route("/health", get("ok\n"))
        .route("/ready", get(ready))
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .route("/tables/{name}/{*key}", get(lookup))
        .layer(middleware::from_fn_with_state(server.clone(), guard))
        .with_state(server)
}

async fn guard(State(server): Shared, request: Request, next: Next) -> Response {
    // With no token to stop it, a web page could otherwise reach this port under a name of its own.
    let host = request.headers().get(header::HOST).and_then(|host| Uri::try_from(host.as_bytes()).ok());
    if server.auth.is_open() && !host.as_ref().and_then(Uri::host).is_some_and(refmap_client::flight::is_loopback) {
        return failure(Error::new(ErrorKind::Forbidden, "with --no-auth, the server answers only as localhost"));
    }
    let mut response = next.run(request).await;
    let headers = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn failure(error: Error) -> Response {
    let status = match error.code() {
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, Json(serde_json::json!({"error": error.message}))).into_response()
}

/// Answers a request that needs the token. `work` must start nothing until it is awaited.
async fn respond<T: IntoResponse>(
    server: &Arc<Server>,
    method: &'static str,
    headers: &HeaderMap,
    work: impl Future<Output = Result<T>>,
) -> Response {
    let mut call =
        match server.admit(method, headers.get(header::AUTHORIZATION).map(HeaderValue::as_bytes), Access::Read) {
            Ok(call) => call,
            Err(refusal) => return failure(refusal),
        };
    let outcome = work.await;
    call.record(&outcome);
    outcome.map_or_else(failure, IntoResponse::into_response)
}

async fn ready(State(server): Shared) -> (StatusCode, &'static str) {
    match server.blocking(|server| Ok(server.is_ready())).await {
        Ok(true) => (StatusCode::OK, "ready\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}

async fn status(State(server): Shared, headers: HeaderMap) -> Response {
    respond(&server, "GET /status", &headers, async { server.blocking(|server| server.status().map(Json)).await }).await
}

async fn metrics(State(server): Shared, headers: HeaderMap) -> Response {
    let render = |server: &Server| {
        Ok(([(header::CONTENT_TYPE, METRICS_TYPE)], server.metrics.render(&server.status()?, server.active_requests())))
    };
    respond(&server, "GET /metrics", &headers, async { server.blocking(render).await }).await
}

/// The path is split before it is decoded, so that a key may hold an encoded slash.
async fn lookup(State(server): Shared, headers: HeaderMap, uri: Uri) -> Response {
    let find = async {
        let segments = uri
            .path()
            .split('/')
            .skip(2)
            .map(|segment| percent_decode_str(segment).decode_utf8().map_err(Error::invalid));
        let segments = segments.collect::<Result<Vec<_>>>()?;
        let table = server.table(&TableTarget { table: segments[0].to_string(), ..TableTarget::default() })?;
        let key: Vec<ArrayRef> =
            segments[1..].iter().map(|part| Arc::new(StringArray::from(vec![&**part])) as _).collect();
        let json = server.run(Effort::of_lookup(&table, 1), move |_| row_as_json(&table, &key)).await?;
        Ok(([(header::CONTENT_TYPE, "application/json")], json))
    };
    respond(&server, "GET /tables", &headers, find).await
}

fn row_as_json(table: &Table, key: &[ArrayRef]) -> Result<Vec<u8>> {
    let rows = table.probe(key)?;
    if rows.is_null(0) {
        return Err(Error::new(ErrorKind::NotFound, format!("no row of `{}` has that key", table.name())));
    }
    let (row, mut json) = (table.answer(&table.all_columns(), &rows)?, Vec::new());
    Output::Encoded(Format::JsonLines, Box::new(&mut json))
        .write_all(&row[0].schema(), row.into_iter().map(Ok))
        .map_err(engine_error)?;
    Ok(json)
}
