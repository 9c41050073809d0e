//! Runs a program whose tables don't fit in memory. As many events as the heap holds take each step together, so
//! each part of a table is read once for all of them, and in order.

use std::sync::atomic::{AtomicUsize, Ordering};

use refmap_ingest::{Piece, in_order, map_in_parallel};
use refmap_store::used_bytes;

use super::{Cut, Emit, Files, Receive, Run, SAMPLING_PERIOD, Task, report_failure};
use crate::paging::{Paging, load};
use crate::program::{Counts, Partial};
use crate::{Error, Result};

/// One piece's batches, partway through the program.
struct Begun<'a> {
    piece: Piece<'a>,
    batches: Vec<Partial>,
    counts: Counts,
}

type Slab<'a> = Vec<(usize, Result<Begun<'a>>)>;

pub(super) fn run<'a>(
    files: &Files,
    run: &Run<'_>,
    paging: &Paging,
    mut pieces: impl Iterator<Item = Cut<'a>> + Send,
    receive: Receive<'_>,
) -> Result<()> {
    loop {
        let expected = AtomicUsize::new(0);
        let has_room = || expected.load(Ordering::Relaxed) < paging.slab_bytes;
        let begin = |piece: Piece<'a>| {
            let (mut batches, mut counts, mut bytes) = (Vec::new(), Counts::default(), 0);
            piece.read(run.columns, |batch| {
                bytes += used_bytes(&batch);
                batches.push(run.program.begin(&batch, &mut counts));
                files.progress.advance(0, 0)
            })?;
            let rows = counts.rows_in as usize;
            expected
                .fetch_add(rows * run.program.row_bytes(bytes / rows.max(1)) + piece.bytes as usize, Ordering::Relaxed);
            Ok(Begun { piece, batches, counts })
        };
        let next = std::iter::from_fn(|| has_room().then(|| pieces.next())?);
        let slab = map_in_parallel(next, run.threads, |(file, piece)| {
            Ok::<_, Error>((file, piece.map_err(Error::from).and_then(begin)))
        })?;
        if slab.is_empty() {
            return Ok(());
        }
        run_from(0, slab, files, run, paging, receive)?;
    }
}

fn run_from(
    first: usize,
    mut slab: Slab<'_>,
    files: &Files,
    run: &Run<'_>,
    paging: &Paging,
    receive: Receive<'_>,
) -> Result<()> {
    for (position, (needed, done)) in paging.steps.iter().enumerate().skip(first) {
        load(needed, &|_| files.progress.advance(0, 0))?;
        let advance = |Begun { batches, counts, .. }: &mut Begun<'_>| {
            for (number, batch) in batches.iter_mut().enumerate() {
                counts.is_sampling = number % SAMPLING_PERIOD == 0;
                run.program.advance(batch, position, counts);
            }
            files.progress.advance(0, 0).map(|()| batches.iter().map(Partial::bytes).sum::<usize>())
        };
        let sizes =
            map_in_parallel(slab.iter_mut().filter_map(|(_, begun)| begun.as_mut().ok()), run.threads, advance)?;
        done.iter().for_each(|extent| extent.release());
        // The rows are much wider than their tables' averages promised, so half of them wait.
        if sizes.iter().sum::<usize>() > paging.slab_bytes / 4 * 5 && slab.len() > 1 {
            let later = slab.split_off(slab.len() / 2);
            return [slab, later]
                .into_iter()
                .try_for_each(|half| run_from(position + 1, half, files, run, paging, receive));
        }
    }
    let finish = |Begun { piece, batches, counts }: Begun<'_>, emit: Emit<'_>| {
        let rows = counts.rows_in;
        let mut task = Task { counts, ..Task::new(run, piece.file, emit) };
        let finished = batches
            .into_iter()
            .try_for_each(|batch| task.encode(|counts, emit| run.program.finish(batch, counts, emit)));
        // The usual way of running finds the row to blame.
        finished.map_err(|error| files.enrich(run, &piece, &[], &mut |_| Ok(())).err().unwrap_or(error))?;
        task.finish().and_then(|()| files.progress.advance(piece.bytes, rows))
    };
    let work = |(file, begun): (usize, Result<Begun<'_>>), emit: Emit<'_>| {
        begun.and_then(|begun| finish(begun, emit)).or_else(|error| report_failure(file, error, emit))
    };
    let buffered = run.encoding.chunks_per_piece();
    in_order(slab.into_iter().map(Ok), run.threads, buffered, work, |(file, message)| receive(file, message))
}
