//! A pipeline applied to batches in memory.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use refmap_store::Snapshot;

use crate::events::Events;
use crate::output::{Encoding, Sink};
use crate::pipeline::Plan;
use crate::{Output, Pipeline, Program, Result};

const MAX_CACHED_PLANS: usize = 32;

/// A pipeline bound to one snapshot. It plans once for each schema that it is given.
pub struct Enricher {
    pipeline: Pipeline,
    snapshot: Snapshot,
    plans: Mutex<HashMap<SchemaRef, (Arc<Program>, Vec<usize>)>>,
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

    pub fn enrich(
        &self,
        schema: &SchemaRef,
        batches: &[RecordBatch],
        threads: usize,
        output: Output<'_>,
    ) -> Result<()> {
        let events = Events::Memory { schema: schema.clone(), batches: batches.into() };
        let cached = self.plans.lock().get(schema).cloned();
        let (program, columns) = match cached {
            Some(cached) => cached,
            None => match self.pipeline.plan(&self.snapshot, &events, threads)?.0 {
                Plan::Query(query) => return query.write(output),
                Plan::Program { program, columns } => {
                    self.remember(schema, &program, &columns);
                    (program, columns)
                }
            },
        };
        let encoding = Encoding::new(output.format(), program.schema())?;
        let mut sink = Sink::new(output, &encoding)?;
        events.run(&columns, &program, &encoding, threads, &mut |_, chunk| sink.append(chunk), &mut |_| {})?;
        sink.finish()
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
