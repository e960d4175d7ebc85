//! The conformance suite for stores.
//!
//! Each of the `rules` is a plain function, which runs on a thread of its own and calls the store
//! through a `client`. The suite's task only watches, so it notices a call that never returns even
//! if that call blocks its thread.

mod answer;
mod client;
mod entries;
mod report;
mod rules;

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use tokio::runtime::Handle;

use crate::{store::Store, sys::panic::panic_message};
use answer::{Checked, Stop};
use client::{Opener, Progress, Storage};
use rules::Rule;

pub use report::{BrokenRule, StoreReport};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// After this many hangs the suite ends, because each further rule could cost a whole timeout.
const MAX_HANGS: usize = 3;

/// Checks that a [`Store`] does all that the runtime relies on.
///
/// Each rule gets an empty store, and the rules run one after the other. A store may keep the
/// trait's default methods. The report then lists what it [lacks](StoreReport::lacks).
///
/// ```
/// use haltable::{store::MemoryStore, testing::StoreSuite};
///
/// # #[tokio::main] async fn main() {
/// StoreSuite::new(async || MemoryStore::default()).run().await.assert_passed();
/// # }
/// ```
#[must_use = "a suite checks nothing until it is run"]
pub struct StoreSuite {
    opener: Opener,
    timeout: Duration,
    prefix: String,
}

impl StoreSuite {
    /// Creates the suite for a store that cannot be opened a second time. Each call of `create`
    /// must return an empty store.
    pub fn new<S: Store>(create: impl AsyncFn() -> S + Send + Sync + 'static) -> Self {
        let open = move |tokio: &Handle, _: &str| Arc::new(tokio.block_on(create())) as _;
        Self::with_opener(Opener { open: Arc::new(open), is_persistent: false })
    }

    /// Creates the suite for a store whose data outlasts it.
    ///
    /// `open` gets a name, which is valid for a file and as an SQL identifier. A new name must give
    /// an empty store. A name that was given before must give the same data, as another process
    /// would have it. Dropping a store stands for the end of its process.
    pub fn persistent<S: Store>(open: impl AsyncFn(String) -> S + Send + Sync + 'static) -> Self {
        let open =
            move |tokio: &Handle, name: &str| Arc::new(tokio.block_on(open(name.into()))) as _;
        Self::with_opener(Opener { open: Arc::new(open), is_persistent: true })
    }

    fn with_opener(opener: Opener) -> Self {
        Self { opener, timeout: DEFAULT_TIMEOUT, prefix: String::new() }
    }

    /// Sets how long one call may take, and how long the claim of a store that was dropped may last.
    /// The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Checks only the rules whose names start with `prefix`, such as `journal` or `lists::paging`.
    pub fn only(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Checks the rules, and reports each one that the store breaks. A panic or a hang in the store
    /// breaks the rule in which it happens.
    ///
    /// # Panics
    ///
    /// Panics if no rule has the prefix that was given to [`only`](Self::only), or if it is called
    /// outside a tokio runtime.
    pub async fn run(self) -> StoreReport {
        let chosen: Vec<_> = rules::all().filter(|it| it.name.starts_with(&self.prefix)).collect();
        assert!(
            !chosen.is_empty(),
            "no rule's name starts with {:?}; the rules are {}",
            self.prefix,
            rules::all().map(|rule| rule.name).collect::<Vec<_>>().join(", ")
        );

        let tokio = Handle::current();
        let check_all = move || self.check_all(&chosen, &tokio);
        tokio::task::spawn_blocking(check_all).await.expect("the rules' panics are caught")
    }

    fn check_all(&self, rules: &[&'static Rule], tokio: &Handle) -> StoreReport {
        let mut report = StoreReport::default();
        let mut hangs = 0;
        for rule in rules {
            let result = if hangs == MAX_HANGS {
                Err(Stop::Skipped("the store has hung too often"))
            } else {
                self.check(rule, tokio).unwrap_or_else(|call| {
                    hangs += 1;
                    Err(Stop::broken(
                        call,
                        format!("an answer within {:?}", self.timeout),
                        "a hang",
                    ))
                })
            };
            report.add(rule, result);
        }
        report
    }

    /// Checks one rule on a new thread. If a call hangs, this abandons the thread, and the error
    /// describes the call.
    fn check(&self, rule: &'static Rule, tokio: &Handle) -> Result<Checked, String> {
        let (progress, reports) = mpsc::channel();
        let storage =
            Storage::new(self.opener.clone(), tokio.clone(), self.timeout, progress.clone());
        let tokio = tokio.clone();
        thread::spawn(move || {
            // A store may need the runtime when it is dropped.
            let _context = tokio.enter();
            let result = catch_unwind(AssertUnwindSafe(move || (rule.check)(&storage)));
            let _ = progress.send(Progress::Done(result.map_err(panic_message)));
        });

        let mut last_call = String::new();
        loop {
            match reports.recv_timeout(self.timeout) {
                Ok(Progress::Calling(call)) => last_call = call,
                Ok(Progress::Done(Ok(result))) => return Ok(result),
                Ok(Progress::Done(Err(panic))) => {
                    return Ok(Err(Stop::broken(
                        last_call,
                        "no panic",
                        format!("a panic: {panic}"),
                    )));
                }
                Err(_) => return Err(last_call),
            }
        }
    }
}

impl fmt::Debug for StoreSuite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreSuite").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
