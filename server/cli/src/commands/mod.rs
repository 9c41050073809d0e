//! One module for each family of commands.

mod enrich;
mod load;
mod query;
mod serve;
mod store;

use std::sync::Arc;

use anyhow::Result;
use clap::CommandFactory;
use refmap_client::flight::{Options, Remote};
use refmap_store::Store;

use crate::args::{Cli, Command, Server};
use crate::terminal::Terminal;

/// What every command has to hand.
struct Context {
    store: Store,
    threads: usize,
    terminal: Arc<Terminal>,
}

impl Context {
    /// The server that `--server` names, if it was given.
    fn remote(&self, server: &Server) -> Result<Option<Remote>> {
        let options = Options { store: Some(self.store.clone()), ..Options::default() };
        Ok(server.url.as_ref().map(|url| Remote::connect(url, options)).transpose()?)
    }
}

pub fn run(cli: Cli) -> Result<()> {
    let context = Context {
        store: Store::locate(cli.store.as_deref())?,
        threads: cli.threads.map_or_else(refmap_engine::default_threads, usize::from),
        terminal: Arc::new(Terminal::new(cli.quiet)),
    };
    let existed = context.store.exists();
    let outcome = match cli.command {
        Command::Load(arguments) => load::run(&context, *arguments),
        Command::Enrich(arguments) => enrich::run(&context, arguments),
        Command::Explain(arguments) => enrich::explain(&context, arguments),
        Command::Get(arguments) => query::get(&context, arguments),
        Command::Sql(arguments) => query::sql(&context, arguments),
        Command::Status { json, server } => store::status(&context, json, &server),
        Command::Serve(arguments) => serve::run(&context, arguments),
        Command::Drop { names } => store::drop(&context, &names),
        Command::Gc { all } => store::gc(&context, all),
    };
    context.terminal.clear();
    if !existed && context.store.exists() {
        context.terminal.inform(&format!("Created the store {}", context.store.path().display()));
    }
    outcome
}

/// An error with the subcommand's usage, and exit status 2.
fn misuse(subcommand: &str, message: &str) -> anyhow::Error {
    let mut command = Cli::command();
    command.build();
    let subcommand = command.find_subcommand_mut(subcommand).expect("callers name their own subcommand");
    subcommand.error(clap::error::ErrorKind::InvalidValue, message).into()
}
