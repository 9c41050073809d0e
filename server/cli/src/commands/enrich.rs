//! `enrich` and `explain`.

use anyhow::{Result, bail};
use refmap_engine::{Diagnosis, Folder, report_page};

use super::prepared::Prepared;
use super::summary::summarize;
use super::{Context, misuse, watch};
use crate::args::{Enrich, Explain, Format};
use crate::print;
use crate::terminal::count;

pub fn explain(context: &Context, Explain { row, job }: Explain) -> Result<()> {
    let (prepared, inputs) = Prepared::new(context, job, Diagnosis::default())?;
    let snapshot = prepared.tables(None)?;
    let job = prepared.job(&snapshot, &inputs);
    let text = row.map_or_else(|| job.explain(), |condition| job.trace(&condition))?;
    context.terminal.clear();
    print::line(text.trim_end())
}

pub fn run(context: &Context, arguments: Enrich) -> Result<()> {
    let Enrich { job, out, format, overwrite, append, shard, watch, report: page, report_keys } = arguments;
    let to_folder = |path| match print::file_format(format.unwrap_or(Format::Parquet)) {
        Some(format) => Ok(Folder { path, format, overwrite, append, shard }),
        None => Err(misuse("enrich", "--format table is for the terminal, and cannot go with --out")),
    };
    let folder = out.map(to_folder).transpose()?;
    if page.as_ref().is_some_and(|page| !page.extension().is_some_and(|end| end == "html" || end == "htm")) {
        return Err(misuse("enrich", "--report takes the name of a page to write, such as report.html"));
    }
    let (prepared, inputs) =
        Prepared::new(context, job, Diagnosis { is_thorough: page.is_some(), shows_keys: report_keys })?;
    let snapshot = prepared.tables(folder.as_ref())?;
    let report = match folder {
        Some(folder) if watch => return watch::run(&prepared, snapshot, &inputs, folder),
        Some(folder) => prepared.write_folder(&snapshot, &inputs, &folder)?,
        None => {
            let report = print::to_stdout(
                format,
                || context.terminal.clear(),
                |output| prepared.job(&snapshot, &inputs).stream(output),
            )?;
            context.terminal.clear();
            summarize(&context.terminal, &report, None);
            report
        }
    };
    if let Some(page) = page {
        fs_err::write(&page, report_page(&report))?;
        context.terminal.inform(&format!("Wrote the report {}", page.display()));
    }
    if !report.failed.is_empty() {
        bail!(
            "{} could not be read\nhint: once that is mended, the same command does only those",
            count(report.failed.len() as u64, "file")
        );
    }
    Ok(())
}
