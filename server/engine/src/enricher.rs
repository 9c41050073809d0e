//! A pipeline applied to batches in memory.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use refmap_schemas::report::StageReport;
use refmap_store::Snapshot;

use crate::events::{Events, Message, Run};
use crate::output::{Encoding, Sink};
use crate::pipeline::Plan;
use crate::program::Counts;
use crate::sql::with_number;
use crate::{Budget, Output, Pipeline, Program, Progress, Result, Silent};

/// A program, and the columns that it reads.
type CachedPlan = (Arc<Program>, Vec<usize>);

const MAX_CACHED_PLANS: usize = 32;

#[derive(Clone, Copy)]
pub struct EnrichOptions<'a> {
    pub budget: Budget,
    /// Adds a last column, [`crate::ROW_NUMBER`], with each row's position in the input, if the pipeline is row by row.
    pub numbers_rows: bool,
    pub progress: &'a dyn Progress,
}

impl Default for EnrichOptions<'_> {
    fn default() -> Self {
        Self { budget: Budget::default(), numbers_rows: false, progress: &Silent }
    }
}

/// A pipeline bound to one snapshot. It plans once for each schema that it is given.
pub struct Enricher {
    pipeline: Pipeline,
    snapshot: Snapshot,
    plans: Mutex<HashMap<SchemaRef, CachedPlan>>,
}

impl Enricher {
    pub fn new(pipeline: Pipeline, snapshot: Snapshot) -> Self {
        Self { pipeline, snapshot, plans: Mutex::default() }
    }

    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Returns what each stage counted, which [`crate::check_match_rates`] judges. Rejected rows are only counted.
    pub fn enrich(
        &self,
        schema: &SchemaRef,
        batches: &[RecordBatch],
        options: EnrichOptions<'_>,
        output: Output<'_>,
    ) -> Result<Vec<StageReport>> {
        let EnrichOptions { budget, numbers_rows, progress } = options;
        let mut events = Events::Memory { schema: schema.clone(), batches: batches.into() };
        let (mut program, mut columns) = match self.plan(&events, budget)? {
            Plan::Program { program, columns } => (program, columns),
            Plan::Query(query) if numbers_rows && query.is_row_by_row() => {
                output.write_all(&with_number(query.schema()), query.numbered_batches(progress)?)?;
                return Ok(query.stages(None));
            }
            Plan::Query(query) => return query.write(output, progress).map(|()| query.stages(None)),
        };
        if numbers_rows {
            let numbered = with_number(schema);
            columns.push(schema.fields().len());
            program = Arc::new(program.carrying(numbered.fields()[schema.fields().len()].clone()));
            events = Events::Memory { batches: number(batches, &numbered)?, schema: numbered };
        }
        let encoding = Encoding::new(output.format(), program.schema())?;
        let (mut sink, mut totals) = (Sink::new(output, &encoding)?, Counts::default());
        let run = Run { columns: &columns, program: &program, encoding: &encoding, threads: budget.threads() };
        events.run(&run, &mut |_, message| match message {
            Message::Chunk(chunk) => sink.append(chunk),
            Message::Done(counts) => {
                totals.add(&counts);
                progress.advance(0, counts.rows_in)
            }
            Message::Failed(error) => Err(error),
        })?;
        sink.finish().map(|()| program.report(&totals, None))
    }

    /// Whether enriching events in parts gives the same rows as enriching them all at once.
    pub fn is_row_by_row(&self, schema: &SchemaRef) -> Result<bool> {
        let plan = self.plan(&Events::Memory { schema: schema.clone(), batches: Arc::new([]) }, Budget::default())?;
        Ok(plan.is_row_by_row())
    }

    fn plan(&self, events: &Events, budget: Budget) -> Result<Plan> {
        if let Some((program, columns)) = self.plans.lock().get(events.schema()).cloned() {
            return Ok(Plan::Program { program, columns });
        }
        let (plan, _) = self.pipeline.plan(&self.snapshot, events, budget)?;
        if let Plan::Program { program, columns } = &plan {
            self.remember(events.schema(), program, columns);
        }
        Ok(plan)
    }

    fn remember(&self, schema: &SchemaRef, program: &Arc<Program>, columns: &[usize]) {
        // Planning replaces `now()` with its value.
        if !self.pipeline.reads_the_clock() {
            let mut plans = self.plans.lock();
            if plans.len() == MAX_CACHED_PLANS {
                plans.clear();
            }
            plans.insert(schema.clone(), (program.clone(), columns.to_vec()));
        }
    }
}

fn number(batches: &[RecordBatch], schema: &SchemaRef) -> Result<Arc<[RecordBatch]>> {
    let mut end = 0;
    let numbered = |batch: &RecordBatch| {
        let start = end;
        end += batch.num_rows() as u64;
        let numbers = Arc::new(UInt64Array::from_iter_values(start..end));
        Ok(RecordBatch::try_new(schema.clone(), [batch.columns(), &[numbers as _]].concat())?)
    };
    batches.iter().map(numbered).collect()
}
