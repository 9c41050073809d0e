//! `inspect`.

use anyhow::Result;
use indicatif::HumanCount;
use refmap_engine::inspect;

use super::Context;
use crate::args::Inspect;
use crate::print;
use crate::terminal::{count, printable};

const MAX_FILES: usize = 10;
const MAX_EXAMPLE_CHARS: usize = 40;

pub fn run(context: &Context, Inspect { sources, reading }: Inspect) -> Result<()> {
    let found = inspect(&context.store, &sources, &reading.into(), context.budget, &*context.terminal)?;
    context.terminal.clear();
    let mut lines: Vec<String> =
        found.files.iter().take(MAX_FILES).map(|(name, format)| format!("{name}: {format}")).collect();
    lines.push(format!("{} in {}", count(found.rows, "row"), count(found.files.len() as u64, "file")));
    let headings = [("column", false), ("type", false), ("nulls", true), ("distinct", true), ("example", false)];
    let mut table = print::table(headings);
    for column in &found.columns {
        let example: String = column.example.chars().take(MAX_EXAMPLE_CHARS).collect();
        let (nulls, distinct) = (HumanCount(column.nulls).to_string(), HumanCount(column.distinct as u64).to_string());
        table.add_row([&column.name, &column.data_type, &nulls, &distinct, &example].map(|cell| printable(cell)));
    }
    lines.push(table.to_string());
    if (found.rows_sampled as u64) < found.rows {
        lines.push(format!(
            "Distinct values and keys are those of the first {}",
            count(found.rows_sampled as u64, "row")
        ));
    }
    let keys: Vec<String> = found.keys.iter().map(|key| format!("--key {}", key.join(","))).collect();
    lines.push(format!(
        "Candidate keys: {}",
        if keys.is_empty() { "none of one or two columns".into() } else { keys.join("  ") }
    ));
    lines.extend(found.problems.iter().map(|problem| format!("note: {problem}")));
    print::line(&lines.join("\n"))
}
