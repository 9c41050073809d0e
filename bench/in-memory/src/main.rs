//! `refmap-bench STORE PIPELINE EVENTS RUNS` prints the median rate from memory to memory, and the median time of
//! one small batch. Results are plain Arrow arrays. The rate is given both for dropping them as they arrive, and for
//! keeping them all. It also times one read of a cache line at random, which is the floor of a lookup.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use arrow::array::{RecordBatch, UInt32Array};
use refmap_engine::{EnrichOptions, Enricher, Output, Pipeline};
use refmap_ingest::{BATCH_ROWS, Hints, Source, find_files};
use refmap_store::{Snapshot, Store};
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SMALL_BATCH_ROWS: usize = 10_000;
const LARGE_BYTES: u64 = 4 << 20;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [store, pipeline, events, runs] = &arguments[..] else {
        bail!("usage: refmap-bench STORE PIPELINE EVENTS RUNS")
    };
    let runs: usize = runs.parse()?;
    let enricher = Enricher::new(Pipeline::open(pipeline, &[])?, Store::open(store)?.snapshot()?);
    let batches = read_all(enricher.snapshot().store(), events)?;
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    let streamed = median((0..runs).map(|_| time(&enricher, &batches, false)))?;
    let kept = median((0..runs).map(|_| time(&enricher, &batches, true)))?;

    // Each run has other events, so that none finds its rows of the tables already in cache.
    let small = |run: usize| {
        let neighbours = batches.iter().cycle().skip(2 * run).take(2);
        let joined = arrow::compute::concat_batches(batches[0].schema_ref(), neighbours)?;
        time(&enricher, &[joined.slice(0, SMALL_BATCH_ROWS.min(joined.num_rows()))], true)
    };
    let small = median((0..7 * runs).map(small))?;
    let figures = serde_json::json!({
        "memory_events_per_s": rows as f64 / streamed,
        "kept_events_per_s": rows as f64 / kept,
        "small_batch_ms": 1000.0 * small,
        "line_ns": line_seconds(enricher.snapshot())?.map(|seconds| 1e9 * seconds),
    });
    println!("{figures}");
    Ok(())
}

fn read_all(store: &Store, events: &str) -> Result<Vec<RecordBatch>> {
    let source = Source::open(find_files(store, &[events], None)?, &Default::default(), Hints::default(), 1)?;
    let columns: Vec<usize> = (0..source.schema().fields().len()).collect();
    let mut batches = Vec::new();
    for piece in source.pieces() {
        piece?.read(&columns, |batch| {
            batches.push(batch);
            anyhow::Ok(())
        })?;
    }
    Ok(batches)
}

/// The time of each value of a gather. Large columns take turns, so that none stays in cache. None if they are few.
fn line_seconds(snapshot: &Snapshot) -> Result<Option<f64>> {
    let mut columns = Vec::new();
    for name in snapshot.manifest().tables.keys() {
        let table = snapshot.table(name.as_str())?;
        let is_large = |&column: &usize| {
            table.schema().field(column).data_type().is_numeric() && table.column_extent(column).bytes() > LARGE_BYTES
        };
        columns.extend(table.all_columns().into_iter().filter(is_large).map(|column| (table.clone(), column)));
    }
    let round = |round: u64| {
        let mut seconds = 0.0;
        for (table, column) in &columns {
            let row = |turn: u64| (xxh3_64_with_seed(&turn.to_le_bytes(), round) % table.num_rows() as u64) as u32;
            let (rows, start) = (UInt32Array::from_iter_values((0..BATCH_ROWS as u64).map(row)), Instant::now());
            table.gather(*column, &rows)?;
            seconds += start.elapsed().as_secs_f64();
        }
        Ok(seconds / (columns.len() * BATCH_ROWS) as f64)
    };
    (columns.len() >= 8).then(|| median((0..200).map(round))).transpose()
}

fn time(enricher: &Enricher, batches: &[RecordBatch], keeps: bool) -> Result<f64> {
    let (start, mut rows, mut results) = (Instant::now(), 0, Vec::new());
    let count = |batch: RecordBatch| {
        rows += batch.num_rows();
        results.extend(keeps.then_some(batch));
        Ok(())
    };
    enricher.enrich(batches[0].schema_ref(), batches, EnrichOptions::default(), Output::Batches(Box::new(count)))?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(rows == batches.iter().map(RecordBatch::num_rows).sum::<usize>(), "the pipeline added or lost rows");
    Ok(seconds)
}

fn median(seconds: impl Iterator<Item = Result<f64>>) -> Result<f64> {
    let mut seconds = seconds.collect::<Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[seconds.len() / 2])
}
