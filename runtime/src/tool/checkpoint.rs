//! Takes the checkpoint for a call that can change files.

use tokio_util::sync::CancellationToken;

use super::definition::ToolDefinition;
use crate::{
    checkpoint::{CallCheckpoints, Checkpoint},
    context::CallEnv,
    policy::{PathReport, ProtectedPaths},
    protocol::ToolCall,
};

/// Returns the call's checkpoint, unless the call needs none, is cancelled, or cannot have one.
pub(super) async fn take_checkpoint(
    tool: &ToolDefinition,
    call: &ToolCall,
    env: &mut CallEnv,
) -> Option<Box<Checkpoint>> {
    let root = tool.root_of(call)?;
    let cancel = env.cancel_scope.token();

    // Only the paths that the call names are of use here, and not the contents of its folders.
    let contents_token = CancellationToken::new();
    contents_token.cancel();
    let report = PathReport::new(call, Vec::new(), ProtectedPaths::default(), contents_token);
    let named = cancel.run_until_cancelled(tool.footprint(call, report)).await?.absolute_targets();

    let checkpoints = env.extensions.get::<CallCheckpoints>()?;
    let checkpoint = checkpoints.begin(call.id, root, named, cancel).await?;
    env.extensions.insert(checkpoint.note.clone());
    Some(Box::new(checkpoint))
}
