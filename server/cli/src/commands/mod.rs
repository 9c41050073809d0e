//! One module for each family of commands.

mod enrich;
mod inspect;
mod load;
mod memory;
mod prepared;
mod query;
mod replica;
mod serve;
mod status;
mod store;
mod summary;
mod versions;
mod watch;

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use clap::CommandFactory;
use refmap_client::flight::{Options, Remote};
use refmap_engine::{Budget, Progress};
use refmap_store::Store;

use crate::args::{Cli, Command, Server};
use crate::terminal::Terminal;

/// What every command has to hand.
struct Context {
    store: Store,
    budget: Budget,
    terminal: Arc<Terminal>,
}

impl Context {
    fn progress(&self) -> Arc<dyn Progress> {
        self.terminal.clone()
    }

    /// These tables, or all if none is named.
    fn or_all_tables(&self, names: Vec<String>) -> Result<Vec<String>> {
        Ok(if names.is_empty() {
            self.store.manifest()?.tables.keys().map(ToString::to_string).collect()
        } else {
            names
        })
    }

    /// The server that `--server` names, if it was given.
    fn remote(&self, server: &Server) -> Result<Option<Remote>> {
        Ok(server.url.as_ref().map(|url| Remote::connect(url, self.client_options())).transpose()?)
    }

    fn client_options(&self) -> Options {
        Options { store: Some(self.store.clone()), ..Options::default() }
    }
}

pub fn run(cli: Cli) -> Result<()> {
    let context = Context {
        store: Store::locate(cli.store.as_deref())?,
        budget: Budget::new(cli.threads.map(usize::from), cli.memory),
        terminal: Arc::new(Terminal::new(cli.quiet)),
    };
    let existed = context.store.exists();
    let outcome = match cli.command {
        Command::Load(arguments) => load::run(&context, *arguments),
        Command::Enrich(arguments) => enrich::run(&context, *arguments),
        Command::Explain(arguments) => enrich::explain(&context, *arguments),
        Command::Get(arguments) => query::get(&context, arguments),
        Command::Sql(arguments) => query::sql(&context, arguments),
        Command::Status { json, server } => status::run(&context, json, &server),
        Command::Serve(arguments) => serve::run(&context, *arguments),
        Command::Pull(arguments) => replica::pull(&context, arguments),
        Command::Push { url, names } => replica::push(&context, &url, names),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "refmap", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Drop { names } => store::drop(&context, &names),
        Command::Gc { all, abandon_jobs } => store::gc(&context, all, abandon_jobs),
        Command::Quota { size } => store::quota(&context, size),
        Command::Inspect(arguments) => inspect::run(&context, *arguments),
        Command::History { name } => versions::history(&context, name),
        Command::Diff { name, old, new, format } => versions::diff(&context, &name, [old, new], format),
        Command::Rollback { name, version } => versions::roll_back(&context, &name, version.as_deref()),
        Command::Verify { names } => versions::verify(&context, names),
        Command::Warm { names, lock } => memory::warm(&context, names, lock),
    };
    context.terminal.clear();
    if !existed && context.store.exists() {
        context.terminal.inform(&format!("Created the store {}", context.store.path().display()));
        context.store.file_system_warning().into_iter().for_each(|warning| context.terminal.notice(warning));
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
