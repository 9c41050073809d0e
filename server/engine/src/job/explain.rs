//! Shows a job's plan, or what it does to one event.

use std::sync::Arc;

use arrow::array::RecordBatch;
use refmap_schemas::report::StageReport;

use super::Job;
use crate::events::{Events, Message, Run};
use crate::output::{Chunk, Encoding};
use crate::pipeline::Plan;
use crate::program::{Counts, show};
use crate::widening::{survey, with_widening};
use crate::{Diagnosis, Error, Output, Result, Silent};

impl Job<'_> {
    /// Checks the pipeline against the inputs, and describes its plan and its output.
    pub fn explain(&self) -> Result<String> {
        with_widening(self.open_source()?, self.budget.threads(), &*self.progress, |source| {
            let planned = self.plan(self.snapshot, source, None)?;
            planned.plan.explain(&planned.events)
        })
    }

    /// Follows the first event for which `condition` holds through every stage.
    pub fn trace(&self, condition: &str) -> Result<String> {
        let source = Arc::new(survey(&self.open_source()?, self.budget.threads(), &*self.progress)?);
        let event = self.first_event(&self.plan(self.snapshot, &source, None)?.events, condition)?;
        let events = Events::Memory { schema: event.schema(), batches: [event.clone()].into() };
        let diagnosis = Some(Diagnosis { is_thorough: true, shows_keys: false });
        let (results, stages) = match self.pipeline.traced().plan(self.snapshot, &events, self.budget)?.0 {
            Plan::Query(query) => {
                (Output::collect(|output| query.write(output, &Silent)).map(|(rows, ())| rows), query.stages(None))
            }
            Plan::Program { program, columns } => {
                let (mut counts, mut results) = (Counts::sampling(), Vec::new());
                let outcome = program.run(&event.project(&columns)?, &mut counts, &mut |result| {
                    results.push(result);
                    Ok(())
                });
                (outcome.map(|()| results), program.report(&counts, diagnosis))
            }
        };
        let mut lines = [vec!["Event".into()], describe_row(&event, 0)?, vec![String::new()]].concat();
        lines.extend(
            stages.iter().filter(|stage| stage.counts.rows > 0 || !stage.trace.is_empty()).flat_map(describe_stage),
        );
        match results {
            Err(Error::Row { source, .. }) => lines.push(format!("\nThe job would fail: {source}")),
            Ok(results) if results.iter().all(|result| result.num_rows() == 0) => {
                lines.push("\nNo row comes out".into())
            }
            results => {
                for (result, row) in
                    results?.iter().flat_map(|result| (0..result.num_rows()).map(move |row| (result, row)))
                {
                    lines.extend(["\nResult".into()].into_iter().chain(describe_row(result, row)?));
                }
            }
        }
        Ok(lines.join("\n"))
    }

    fn first_event(&self, events: &Events, condition: &str) -> Result<RecordBatch> {
        let Plan::Program { program, columns } =
            self.pipeline.filtering(condition).plan(self.snapshot, events, self.budget)?.0
        else {
            unreachable!("stages give a program")
        };
        let (encoding, mut first) = (Encoding::new(None, program.schema())?, None);
        let run = Run { columns: &columns, program: &program, encoding: &encoding, threads: self.budget.threads() };
        let searched = events.run(&run, &mut |_, message| match message {
            Message::Chunk(Chunk::Batch(batch)) => {
                first = Some(batch.slice(0, 1));
                Err(Error::Interrupted)
            }
            Message::Failed(error) => Err(error),
            _ => Ok(()),
        });
        first.ok_or_else(|| {
            searched.err().unwrap_or_else(|| Error::Invalid(format!("`{condition}` is true of no event")))
        })
    }
}

fn describe_row(batch: &RecordBatch, row: usize) -> Result<Vec<String>> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    columns.map(|(field, values)| Ok(format!("  {} = {}", field.name(), show(values, row)?))).collect()
}

fn describe_stage(stage: &StageReport) -> Vec<String> {
    let counts = &stage.counts;
    let outcome = match counts.missed_earlier.keys().next() {
        _ if !stage.kind.is_lookup() => String::new(),
        _ if counts.matched > 0 => ": matched".into(),
        _ if counts.skipped > 0 => ": skipped".into(),
        Some(earlier) => format!(": missed, as stage {earlier} left its key null"),
        None if counts.null_keys > 0 => ": missed, as its key is null".into(),
        None => ": missed".into(),
    };
    let fate = [(counts.dropped, "  the row is dropped"), (counts.rejected, "  the row is rejected")]
        .into_iter()
        .filter(|(rows, _)| *rows > 0);
    let heading = format!("{:>3}. {} {}{outcome}", stage.number, stage.kind.verb(), stage.subject);
    let details = stage.trace.iter().chain(&stage.causes).map(|line| format!("       {line}"));
    [heading].into_iter().chain(details).chain(fate.map(|(_, fate)| format!("     {fate}"))).collect()
}
