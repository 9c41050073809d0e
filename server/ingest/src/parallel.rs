//! A queue of tasks that runs on several threads and delivers in order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::sync_channel;

use parking_lot::Mutex;

use crate::Error;

/// Expressions are evaluated by recursion.
const STACK_BYTES: usize = 16 << 20;

/// Runs `work` on each task, and hands what it emits to `consume` on the calling thread, in task order.
///
/// A task waits once `buffered` of its results are unconsumed, and only a few tasks run ahead, so memory is
/// bounded. The first error in task order is returned; a panic becomes an error.
pub fn in_order<T, U: Send, E: Send + From<Error>>(
    tasks: impl Iterator<Item = Result<T, E>> + Send,
    threads: usize,
    buffered: usize,
    work: impl Fn(T, &mut dyn FnMut(U) -> Result<(), E>) -> Result<(), E> + Sync,
    mut consume: impl FnMut(U) -> Result<(), E>,
) -> Result<(), E> {
    let threads = threads.min(tasks.size_hint().1.unwrap_or(usize::MAX));
    if threads <= 1 {
        return catch_panic(|| { tasks }.try_for_each(|task| work(task?, &mut consume)));
    }
    let (order, outboxes) = sync_channel(threads);
    let queue = Mutex::new(Some((tasks, order)));
    let run_next = || {
        let (outbox, inbox) = sync_channel(buffered);
        let mut guard = queue.lock();
        let (tasks, order) = guard.as_mut()?;
        let task = catch_panic(|| tasks.next().transpose()).transpose().filter(|_| order.send(inbox).is_ok());
        if !matches!(task, Some(Ok(_))) {
            *guard = None;
        }
        drop(guard);
        let mut emit = |result| outbox.send(Ok(result)).map_err(|_| E::from(Error::Stopped));
        if let Err(error) = task?.and_then(|task| catch_panic(|| work(task, &mut emit))) {
            let _ = outbox.send(Err(error));
        }
        Some(())
    };
    std::thread::scope(|scope| {
        // Owned by this closure, so that an early return releases the workers before the scope waits for them.
        let outboxes = outboxes;
        for _ in 0..threads {
            let worker = std::thread::Builder::new().stack_size(STACK_BYTES);
            worker.spawn_scoped(scope, || while run_next().is_some() {}).map_err(Error::from)?;
        }
        outboxes.into_iter().flatten().try_for_each(|result| consume(result?))
    })
}

/// Maps items on several threads. Unlike [`in_order`], a slow item holds up no other.
pub fn map_in_parallel<T: Send, U: Send, E: Send + From<Error>>(
    items: impl IntoIterator<Item = T, IntoIter: Send>,
    threads: usize,
    map: impl Fn(T) -> Result<U, E> + Sync,
) -> Result<Vec<U>, E> {
    let items = items.into_iter();
    let threads = threads.min(items.size_hint().1.unwrap_or(usize::MAX));
    let queue = Mutex::new(Some(items.enumerate()));
    let results = Mutex::new(Vec::new());
    let next = || queue.lock().as_mut()?.next();
    let run = || {
        while let Some((position, item)) = next() {
            let result = catch_panic(|| map(item));
            if result.is_err() {
                *queue.lock() = None;
            }
            results.lock().push((position, result));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // With fewer threads the work only takes longer.
            let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run);
        }
        run();
    });
    let mut results = results.into_inner();
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs `work`, and turns a panic into an error.
pub fn catch_panic<T, E: From<Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::Panic(message.unwrap_or("unknown").to_owned()).into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_up_to_the_first_failure() {
        for threads in [1, 4] {
            let mut seen = Vec::new();
            let work = |task: u32, emit: &mut dyn FnMut(u32) -> crate::Result<()>| {
                assert!(task < 300, "task {task}");
                (0..5).try_for_each(|step| emit(task * 5 + step))
            };
            let outcome = in_order((0..).map(Ok), threads, 2, work, |result| {
                seen.push(result);
                Ok(())
            });
            assert!(matches!(outcome, Err(Error::Panic(message)) if message == "task 300"));
            assert_eq!(seen, (0..1500).collect::<Vec<_>>());
        }
    }
}
