//! `serve`.

use std::io::{IsTerminal, stderr};
use std::sync::Arc;

use anyhow::Result;
use refmap_engine::Pipeline;
use refmap_serve::{Config, Limits, Security, Upstream, serve};

use super::{Context, misuse};
use crate::args::Serve;

pub fn run(context: &Context, arguments: Serve) -> Result<()> {
    let log = tracing_subscriber::fmt().with_writer(stderr).with_target(false);
    if stderr().is_terminal() {
        log.init()
    } else {
        log.json().flatten_event(true).init()
    }

    let token = |name| std::env::var(name).ok().filter(|token| !token.is_empty());
    let open = |path| Pipeline::open(path, &arguments.declared.settings);
    let config = Config {
        store: context.store.clone(),
        pipelines: arguments.pipelines.iter().map(open).collect::<Result<_, _>>()?,
        upstream: arguments
            .follow
            .map(|url| Upstream::open(&url, context.client_options()).map(Arc::new))
            .transpose()?,
        flight_address: arguments.listen,
        http_address: arguments.http,
        security: Security {
            read_token: token("REFMAP_TOKEN"),
            write_token: token("REFMAP_WRITE_TOKEN"),
            no_auth: arguments.no_auth,
            tls: arguments.tls_cert.zip(arguments.tls_key),
            insecure: arguments.insecure,
        },
        limits: Limits {
            budget: context.budget,
            requests: arguments.max_requests.into(),
            query_time: arguments.query_timeout,
            query_memory_bytes: arguments.query_memory.as_u64() as usize,
        },
        replace: arguments.declared.replace,
    };
    serve(config).map_err(|error| match error.kind {
        refmap_schemas::wire::ErrorKind::Invalid => misuse("serve", &error.message),
        _ => error.into(),
    })
}
