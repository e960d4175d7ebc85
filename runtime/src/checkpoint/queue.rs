//! Shares out work that leads to more work, such as the folders of a tree, among a few threads.

use std::{panic::resume_unwind, sync::LazyLock, thread};

use parking_lot::{Condvar, Mutex};

const MAX_THREADS: usize = 4;
/// How many items the calling thread does alone. A small tree is done before a thread could start.
const ITEMS_ALONE: usize = 16;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS));

struct Queue<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    /// The newest item is taken first, so that few of a tree's folders are open at a time.
    items: Vec<T>,
    in_progress: usize,
    has_failed: bool,
}

/// An item in progress. Dropping it, also in a panic, lets the other threads go on.
struct Turn<'a, T> {
    queue: &'a Queue<T>,
    /// The items that this one has led to, or `None` if it has failed.
    next: Option<Vec<T>>,
}

/// Runs `work` on `first` and on every item that it returns. Returns what each thread has collected,
/// or the first error.
pub(super) fn work_through<T: Send, C: Default + Send, E: Send>(
    first: T,
    work: impl Fn(T, &mut C) -> Result<Vec<T>, E> + Sync,
) -> Result<Vec<C>, E> {
    let state = State { items: vec![first], in_progress: 0, has_failed: false };
    let queue = Queue { state: Mutex::new(state), changed: Condvar::new() };
    let run = |limit: usize| -> Result<C, E> {
        let mut collected = C::default();
        for _ in 0..limit {
            let Some((item, mut turn)) = queue.take() else { break };
            turn.next.replace(work(item, &mut collected)?);
        }
        Ok(collected)
    };

    let start = run(ITEMS_ALONE)?;
    let helpers = if queue.state.lock().items.is_empty() { 0 } else { *THREADS - 1 };
    thread::scope(|scope| {
        // If a thread cannot be started, the others do its share.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, || run(usize::MAX)).ok();
        let helpers: Vec<_> = (0..helpers).filter_map(spawn).collect();
        let mut results = vec![Ok(start), run(usize::MAX)];
        for helper in helpers {
            results.push(helper.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        results.into_iter().collect()
    })
}

impl<T> Queue<T> {
    /// Waits for an item, unless there will be no more.
    fn take(&self) -> Option<(T, Turn<'_, T>)> {
        let mut state = self.state.lock();
        while !state.has_failed {
            if let Some(item) = state.items.pop() {
                state.in_progress += 1;
                return Some((item, Turn { queue: self, next: None }));
            }
            if state.in_progress == 0 {
                break;
            }
            self.changed.wait(&mut state);
        }
        None
    }
}

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.in_progress -= 1;
        match self.next.take() {
            Some(next) => state.items.extend(next),
            None => state.has_failed = true,
        }
        self.queue.changed.notify_all();
    }
}
