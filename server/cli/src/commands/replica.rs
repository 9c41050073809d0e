//! `pull` and `push`.

use std::time::Instant;

use anyhow::Result;
use bytesize::ByteSize;
use refmap_schemas::offer::Wish;
use refmap_serve::{FOLLOW_INTERVAL, Shelf, Upstream};

use super::Context;
use crate::args::Pull;
use crate::terminal::count;

pub fn pull(context: &Context, Pull { url, names, follow, replace }: Pull) -> Result<()> {
    let (upstream, wish) = (Upstream::open(&url, context.client_options())?, Wish { names, ..Wish::default() });
    let (terminal, mut last_error) = (&context.terminal, None);
    loop {
        let start = Instant::now();
        let outcome = upstream.pull(&context.store, &wish, replace, &**terminal);
        terminal.clear();
        let error = outcome.as_ref().err().map(ToString::to_string);
        match outcome {
            Err(error) if !follow => return Err(error.into()),
            Err(failure) if error != last_error => {
                terminal.warn(&format!("error: {failure}\nKeeping the last snapshot, and trying again"))
            }
            Ok(pulled) if !pulled.changed.is_empty() || !pulled.dropped.is_empty() => {
                let names: Vec<String> = pulled.changed.iter().map(|name| format!("`{name}`")).collect();
                let (size, seconds) = (ByteSize(pulled.fetched_bytes), start.elapsed().as_secs_f64());
                names
                    .first()
                    .inspect(|_| terminal.inform(&format!("Pulled {} ({size} in {seconds:.2}s)", names.join(", "))));
                pulled.dropped.iter().for_each(|name| terminal.inform(&format!("Dropped `{name}`, as the source has")));
            }
            Ok(_) if !follow => terminal.inform(&format!("Nothing has changed at {}", upstream.url())),
            _ => {}
        }
        if !follow {
            return Ok(());
        }
        last_error = error;
        std::thread::sleep(FOLLOW_INTERVAL);
    }
}

pub fn push(context: &Context, url: &str, names: Vec<String>) -> Result<()> {
    let (offer, bytes) =
        Shelf::open(url)?.push(&context.store, &Wish { names, ..Wish::default() }, &*context.terminal)?;
    context.terminal.clear();
    let (tables, arrays) = (count(offer.tables.len() as u64, "table"), count(offer.arrays.len() as u64, "array"));
    context.terminal.inform(&format!(
        "Pushed snapshot {} ({tables}, {arrays}); {} was new",
        offer.snapshot,
        ByteSize(bytes)
    ));
    Ok(())
}
