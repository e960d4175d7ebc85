//! Lets a crash test watch the tools' code, of which the journal shows only the start and the end.
//!
//! A crash test runs all the tasks of a trial on one thread, so the probe belongs to that thread.

use std::{cell::RefCell, future::pending, sync::Arc};

use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::ExecuteContext;
use crate::policy::Nature;

thread_local! {
    static PROBE: RefCell<Option<Arc<dyn Probe>>> = const { RefCell::new(None) };
}

pub(crate) trait Probe {
    /// Returns a future that runs `code`, which is the tool's own code for the call of `cx`.
    fn watch(
        self: Arc<Self>,
        cx: &ExecuteContext,
        nature: Nature,
        code: BoxFuture<'static, ()>,
    ) -> BoxFuture<'static, ()>;

    /// Notes that this work of a call was not seen to end.
    fn note_survivors(&self, cx: &ExecuteContext, survivors: &[&str]);
}

/// Sets or removes this thread's probe.
pub(crate) fn install(probe: Option<Arc<dyn Probe>>) {
    PROBE.set(probe);
}

/// Returns the probe, if this thread runs a crash test.
pub(crate) fn current() -> Option<Arc<dyn Probe>> {
    PROBE.with_borrow(Clone::clone)
}

/// Has the probe, if there is one, watch a tool's code.
pub(crate) fn watch<T: Send + 'static>(
    cx: &ExecuteContext,
    nature: Nature,
    code: BoxFuture<'static, T>,
) -> BoxFuture<'static, T> {
    let Some(probe) = current() else { return code };
    let (sender, output) = oneshot::channel();
    let watched = probe.watch(cx, nature, Box::pin(async move { drop(sender.send(code.await)) }));
    Box::pin(async move {
        watched.await;
        match output.await {
            Ok(output) => output,
            Err(_) => pending().await,
        }
    })
}
