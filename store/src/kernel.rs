//! The loops that probes and gathers are made of. They prefetch, and use the widest vectors that the CPU has.
#![allow(unsafe_code)]

use std::ops::Range;

use arrow::buffer::BooleanBuffer;

const LINE_BYTES: usize = 64;

/// Far enough ahead to hide a read from memory, and near enough to still be in cache when it is used.
const PREFETCH_DISTANCE: usize = 128;
const BURST: usize = 16;

/// Memory of up to this size is still in cache when a sweep of it ends.
const SWEPT_BYTES: usize = 1 << 20;

/// Compiles a function for each width of vector, and chooses at run time. That reaches only what is inlined into it.
macro_rules! vectorized {
    ($($function:tt)*) => {
        #[multiversion::multiversion(targets(
            "x86_64+avx512f+avx512bw+avx512dq+avx512vl+avx512vbmi2+bmi1+bmi2+lzcnt+popcnt",
            "x86_64+avx2+bmi1+bmi2+lzcnt+popcnt",
        ))]
        $($function)*
    };
}
pub(crate) use vectorized;

vectorized! {
    /// Like `items.map(map).collect()`, whose loop would not be inlined.
    pub(crate) fn map_each<A, T>(items: impl ExactSizeIterator<Item = A>, map: impl FnMut(A) -> T) -> Vec<T> {
        let mut results = Vec::with_capacity(items.len());
        extend(&mut results, items, map);
        results
    }
}

vectorized! {
    pub(crate) fn greatest(values: &[u32]) -> u32 {
        values.iter().fold(0, |most, &value| most.max(value))
    }
}

vectorized! {
    /// Takes one from each value but zero, and returns the greatest as it was.
    pub(crate) fn decrement(values: &mut [u32]) -> u32 {
        values.iter_mut().fold(0, |most, value| most.max(std::mem::replace(value, value.saturating_sub(1))))
    }
}

/// Appends as many results as there is capacity for.
#[inline(always)]
fn extend<A, T>(results: &mut Vec<T>, items: impl Iterator<Item = A>, mut map: impl FnMut(A) -> T) {
    let mut length = results.len();
    for (place, item) in results.spare_capacity_mut().iter_mut().zip(items) {
        place.write(map(item));
        length += 1;
    }
    // SAFETY: each place up to `length` has been written.
    unsafe { results.set_len(length) };
}

/// Maps each id through `read`, which reads `values[id]`.
#[inline(never)]
pub(crate) fn map_prefetched<V: Copy, T>(ids: &[u32], values: &[V], mut read: impl FnMut(usize) -> T) -> Vec<T> {
    let mut results = Vec::with_capacity(ids.len());
    with_prefetch(
        ids,
        values,
        |&id| prefetch(values, id as usize),
        |burst| extend(&mut results, ids[burst].iter(), |&id| read(id as usize)),
    );
    results
}

/// Calls `work` on successive ranges of `items`, while `hint` prefetches what later ones need of `memory`.
///
/// A prefetch that misses the TLB holds up the instructions behind it. In a burst of their own, many such
/// misses overlap; spread through the work, only a few would.
#[inline(always)]
pub(crate) fn with_prefetch<T, V: Copy>(
    items: &[T],
    memory: &[V],
    hint: impl Fn(&T),
    mut work: impl FnMut(Range<usize>),
) {
    let is_swept = sweep(memory, items.len());
    let (step, hinted) = if is_swept { (items.len().max(1), &items[..0]) } else { (BURST, items) };
    let (first, later) = hinted.split_at(PREFETCH_DISTANCE.min(hinted.len()));
    first.iter().for_each(&hint);
    let mut bursts = later.chunks(BURST);
    for start in (0..items.len()).step_by(step) {
        bursts.next().unwrap_or_default().iter().for_each(&hint);
        work(start..items.len().min(start + step));
    }
}

/// Where most lines of `memory` will be read anyway, fetching them in order costs less than a hint for each read.
/// Does that if so, and says whether it did.
#[inline(always)]
pub(crate) fn sweep<V: Copy>(memory: &[V], reads: usize) -> bool {
    let is_worth_it = size_of_val(memory) <= SWEPT_BYTES.min(reads * LINE_BYTES);
    if is_worth_it {
        // Reads and not hints, most of which the CPU would drop when they come this fast.
        memory.iter().step_by((LINE_BYTES / size_of::<V>()).max(1)).for_each(|value| _ = std::hint::black_box(*value));
    }
    is_worth_it
}

/// Copies in lanes, or the compiler would merge it with a nearby copy of any length into one call.
///
/// # Safety
/// Both pointers must have room for `BYTES`, which is a multiple of 16.
#[inline(always)]
pub(crate) unsafe fn copy_block<const BYTES: usize>(from: *const u8, to: *mut u8) {
    for lane in 0..BYTES / size_of::<u128>() {
        // SAFETY: the lane is within `BYTES`.
        unsafe { to.cast::<u128>().add(lane).write_unaligned(from.cast::<u128>().add(lane).read_unaligned()) };
    }
}

/// Starts to bring `values[position]` into cache. The position may be out of bounds.
#[inline(always)]
pub(crate) fn prefetch<T>(values: &[T], position: usize) {
    let address = values.as_ptr().wrapping_add(position);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is a hint that never faults, whatever the address.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    let _ = address;
}

/// One bit for each flag.
pub(crate) fn pack_bits(flags: &[bool]) -> BooleanBuffer {
    // The multiplication moves the low bit of each byte into the top byte.
    let pack = |bytes: [u8; 8]| (u64::from_le_bytes(bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    let (whole, rest) = bytemuck::cast_slice::<bool, u8>(flags).as_chunks();
    let last = std::array::from_fn(|position| rest.get(position).copied().unwrap_or(0));
    let bytes: Vec<u8> = whole.iter().chain([&last]).map(|&bytes| pack(bytes)).collect();
    BooleanBuffer::new(bytes.into(), 0, flags.len())
}
