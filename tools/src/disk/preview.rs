//! Previews a change to a file as a unified diff, for the approver or the host.

use std::{borrow::Cow, fmt, path::Path, time::Duration};

use haltable::{__private::masked, CallId, ExecuteContext};
use similar::TextDiff;

use super::{
    actions::write::{apply_edits, apply_write, read_whole},
    args::{Args, DiskAction},
    driver::{DiskDriver, EntryKind},
    text::encoding::FileText,
};

/// How long the diff may take before it settles for one that is correct but not the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// Is shown each change that `disk_tool` is about to make to a file, as a unified diff, whether or
/// not the call needed approval. Give it to an agent as a [value](haltable::AgentBuilder::value).
///
/// The diff is neither stored nor sent to the model. The call can still fail afterwards.
///
/// ```
/// use haltable::{Agent, model::{ScriptedModel, Turn}};
/// use haltable_tools::disk::{DiffObserver, DiskTool};
///
/// let agent = Agent::builder(ScriptedModel::new([Turn::text("Done.")]))
///     .tool(DiskTool::new("."))
///     .value(DiffObserver::new(|_call, diff| println!("{diff}")))
///     .build()?;
/// # Ok::<(), haltable::BuildError>(())
/// ```
pub struct DiffObserver(Box<Observe>);

type Observe = dyn Fn(CallId, &str) + Send + Sync;

impl DiffObserver {
    /// Creates an observer that calls `observe` with each call's id and diff. The change waits until
    /// that returns.
    pub fn new(observe: impl Fn(CallId, &str) + Send + Sync + 'static) -> Self {
        Self(Box::new(observe))
    }
}

impl fmt::Debug for DiffObserver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DiffObserver").finish_non_exhaustive()
    }
}

/// Shows the call's diff to the host's [`DiffObserver`], if there is one.
pub(super) fn notify_observer(disk: &dyn DiskDriver, args: &Args, cx: &ExecuteContext) {
    if let Some(DiffObserver(observe)) = cx.value()
        && let Some(diff) = diff(disk, args, cx)
    {
        observe(cx.call_id(), &masked(&diff));
    }
}

/// Returns the diff that the call would make, or `None` if the arguments already say everything or
/// the call is going to fail.
pub(super) fn diff(disk: &dyn DiskDriver, args: &Args, cx: &ExecuteContext) -> Option<String> {
    let path = args.path();
    let kind = disk.kind(path).ok();
    let old = match (args.action, kind) {
        (DiskAction::FileWrite | DiskAction::FileCreate, None) => None,
        (DiskAction::FileWrite | DiskAction::FileReplace, Some(_))
        | (DiskAction::FileDelete, Some(EntryKind::File)) => Some(read_whole(disk, path).ok()?),
        _ => return None,
    };
    let new = match (args.action, &old) {
        (DiskAction::FileDelete, _) => None,
        (DiskAction::FileReplace, Some(old)) => {
            Some(apply_edits(old, args, || false, cx).ok()?.file)
        }
        (_, Some(old)) => Some(apply_write(old, args.text()).ok()?),
        (_, None) => Some(args.text().into()),
    };

    let diff = unified_diff(path, old.as_deref(), new.as_deref());
    (!diff.is_empty()).then_some(diff)
}

/// Compares two versions of a file. `None` stands for a file that does not exist.
fn unified_diff(path: &Path, old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    let name = |version: Option<&[u8]>| match version {
        Some(_) => path.to_string_lossy(),
        None => Cow::from("/dev/null"),
    };

    // Only old binary data is summarised. The approver always sees what is to be written.
    let old_bytes = old.unwrap_or_default();
    let mut old_text = to_text(old_bytes);
    if old_text.contains('\0') {
        old_text = format!("[{} bytes of binary data]\n", old_bytes.len());
    }
    let new_text = to_text(new.unwrap_or_default());

    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&old_text, &new_text);
    diff.unified_diff().header(&name(old), &name(new)).to_string()
}

fn to_text(file: &[u8]) -> String {
    String::from_utf8_lossy(&FileText::new(file).text).into_owned()
}
