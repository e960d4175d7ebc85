//! The host's side of a call: opens the file, and has a child process parse it.

use std::{
    io::{Seek, SeekFrom},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    sync::Arc,
};

use haltable::{
    ExecuteContext, ToolError,
    process::{Isolated, ProcessError},
    tool::{Output, cut},
};
use tokio::sync::oneshot;

use super::{
    args::Args,
    child::{self, ParseRequest},
    error::{DocError, Result},
    limits, remote_file,
};
use crate::{
    disk::{DiskDriver, EntryKind, secrets, similar_paths},
    operation_log::OperationLog,
};

pub(super) async fn call(
    disk: Arc<dyn DiskDriver>,
    args: Args,
    cx: ExecuteContext,
) -> Result<Output, ToolError> {
    let mut log = OperationLog::start("doc_tool", args.action, &cx);
    log.details.path = Some(args.path.clone());

    let name = args.path.clone();
    let path = PathBuf::from(&name);
    secrets::approve_reading(disk.clone(), path.clone(), &cx).await?;

    let (to_child, to_host) = UnixStream::pair()?;
    let (size_sender, size_receiver) = oneshot::channel();
    let serving = cx.blocking(move |cx| serve(&*disk, &path, size_sender, to_child, cx));
    let parsing = async {
        // Waiting for the size ensures that no child starts for a file that cannot be opened.
        let size = size_receiver.await.or(Err(ProcessError::Lost))?;
        let child =
            Isolated::new(child::run).max_memory_bytes(limits::MAX_MEMORY_BYTES).stdin(to_host);
        child.run(ParseRequest { args, size }, &cx).await
    };
    let (served, parsed) = tokio::join!(serving, parsing);
    let served = served?;

    // Nothing is known of a lost child, so not even a cancel can be confirmed.
    if let (Ok(()), Err(ProcessError::Lost)) = (&served, &parsed) {
        return Err(ToolError::from(ProcessError::Lost).unconfirmed());
    }
    cx.check()?;

    // The driver's error takes precedence, since a parser mistakes it for damage or the file's end.
    let read = served.and_then(|()| parsed.map_err(child_error)?);
    match log.finish(read) {
        Ok(output) => Ok(Output::new(output.data).text(output.text)),
        Err(error) => {
            // A parser's error may quote any amount of the file.
            let message = error.to_string();
            Err(format!("`{name}` {}", cut(&message, cx.max_output_bytes() / 4)).into())
        }
    }
}

/// Describes a failure of the child process as a problem with the document.
fn child_error(error: ProcessError) -> DocError {
    match error {
        ProcessError::OutOfMemory(_) => DocError::out_of_memory(),
        ProcessError::Crashed(report) => {
            // The lines after the first come from the parser, and may quote part of a secret.
            let how = report.lines().next().unwrap_or_default();
            DocError::damaged(format!("the parser failed on it ({how})"))
        }
        error => DocError::new(format!("was not read, because {error}.")),
    }
}

/// Opens the file, sends its size, and answers the child's reads.
fn serve(
    disk: &dyn DiskDriver,
    path: &Path,
    size_sender: oneshot::Sender<u64>,
    child: UnixStream,
    cx: &ExecuteContext,
) -> Result<()> {
    let kind = disk.target_kind(path).map_err(|error| {
        DocError::new(format!("{}{}", DocError::from(error), similar_paths::hint(disk, path, cx)))
    })?;
    if kind != EntryKind::File {
        return Err(DocError::new("is no regular file. Give the path of a document."));
    }
    let mut opened = disk.read(path)?;
    let _ = size_sender.send(opened.seek(SeekFrom::End(0))?);
    Ok(remote_file::serve(&mut *opened, child, cx)?)
}
