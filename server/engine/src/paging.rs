//! Decides how a job's tables come from disk: not at all, page by page, all in order, or a part at a time.

use std::collections::HashSet;

use bytesize::ByteSize;
use indexmap::IndexMap;
use refmap_ingest::map_in_parallel;
use refmap_store::Extent;
use sysinfo::{MemoryRefreshKind, ProcessesToUpdate, System};

use crate::{Budget, Error, Program, Progress, Result};

/// A disk reads about this much in order in the time of one read at random.
const RANDOM_READ_BYTES: u64 = 64 << 10;
/// Less than this is read soon enough in any way.
const SMALL_BYTES: u64 = 16 << 20;
/// Reading keeps this many pieces of this size in flight.
const READERS: usize = 8;
const READ_BYTES: usize = 16 << 20;

/// How to run a program whose tables don't fit in memory.
pub(crate) struct Paging {
    /// For each step, what to read before it, and what to let go of after it.
    pub steps: Vec<(Vec<Extent>, Vec<Extent>)>,
    /// The heap for the events that take each step together.
    pub slab_bytes: usize,
}

/// Gets the tables ready for about this many events. Returns None if they can then be read at random.
pub(crate) fn prepare(
    program: &Program,
    events: u64,
    budget: Budget,
    progress: &dyn Progress,
) -> Result<Option<Paging>> {
    let reads = program.reads();
    let is_dense = |extent: &&Extent| events.saturating_mul(RANDOM_READ_BYTES) >= extent.bytes();
    let is_sparse = |extent: &&Extent| !is_dense(extent) && extent.cold_bytes() > extent.bytes() / 2;
    reads.iter().flatten().filter(is_sparse).for_each(Extent::expect_sparse_reads);
    let dense: Vec<Vec<&Extent>> = reads.iter().map(|read| read.iter().filter(is_dense).collect()).collect();
    let needed: IndexMap<usize, &Extent> = dense.iter().flatten().map(|&extent| (extent.id(), extent)).collect();
    let cold: Vec<Extent> =
        needed.values().filter(|extent| extent.cold_bytes() > 0).map(|&extent| extent.clone()).collect();
    if cold.iter().map(Extent::bytes).sum::<u64>() < SMALL_BYTES {
        return Ok(None);
    }
    let (bytes, available) = (needed.values().map(|extent| extent.bytes()).sum::<u64>(), available_memory());
    let working = (budget.memory_bytes - budget.spare_bytes()) as u64;
    if bytes + working <= available {
        return warm(&cold, progress).map(|()| None);
    }

    let slab_bytes = (budget.spare_bytes() as u64).min(available / 3);
    progress.notice(&format!(
        "this job reads {} of its tables, which is {} more than fits in the memory available; it will take them \
         one at a time, and go faster with more --memory",
        ByteSize(bytes),
        ByteSize(bytes + working - available)
    ));
    // Cycling through all of them would evict each just before its turn, so some stay and the others pass through.
    let largest = needed.values().map(|extent| extent.bytes()).max().unwrap_or(0);
    let mut room = (available / 10 * 9).saturating_sub(working + slab_bytes + largest);
    let mut by_size: Vec<&Extent> = needed.into_values().collect();
    by_size.sort_by_key(|extent| extent.bytes());
    let fits = |extent: &&Extent| room.checked_sub(extent.bytes()).map(|left| room = left).is_some();
    let mut settled: HashSet<usize> = by_size.into_iter().filter(fits).map(Extent::id).collect();
    let step = |extents: &Vec<&Extent>| {
        let done = extents.iter().filter(|extent| settled.insert(extent.id()));
        (extents.iter().copied().cloned().collect(), done.copied().cloned().collect())
    };
    let mut steps: Vec<_> = dense.iter().rev().map(step).collect();
    steps.reverse();
    Ok(Some(Paging { steps, slab_bytes: slab_bytes as usize }))
}

/// Reads these parts of tables into memory, in the order of their files.
pub fn warm(extents: &[Extent], progress: &dyn Progress) -> Result<()> {
    progress.begin("reading tables", extents.iter().map(Extent::bytes).sum());
    load(extents, &|bytes| progress.advance(bytes, 0))
}

pub(crate) fn load(extents: &[Extent], advance: &(dyn Fn(u64) -> Result<()> + Sync)) -> Result<()> {
    let pieces: Vec<Extent> = extents.iter().flat_map(|extent| extent.split(READ_BYTES)).collect();
    let read = |piece: Extent| {
        piece.load();
        advance(piece.bytes())
    };
    map_in_parallel::<_, _, Error>(pieces, READERS, read).map(drop)
}

/// What is free or can be freed, within the limit of any container. Cached tables count as available.
fn available_memory() -> u64 {
    let (Ok(mut system), process) = (System::new(), sysinfo::Pid::from_u32(std::process::id())) else {
        return u64::MAX;
    };
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    system.refresh_processes(ProcessesToUpdate::Some(&[process]), false);
    let limits =
        system.process(process).and_then(|process| process.cgroup_limits()).into_iter().chain(system.cgroup_limits());
    limits.map(|limit| limit.total_memory.saturating_sub(limit.rss)).fold(system.available_memory(), u64::min)
}
