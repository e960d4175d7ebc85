//! Sends a request that calls a tool, reads a resource or gets a prompt, with its progress, its
//! questions to the user and its cancellation.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use haltable::{
    ExecuteContext, ToolError,
    tool::{CancelReason, Cancelled, Progress},
};
use rmcp::{
    RoleClient, ServiceError,
    model::{CancelledNotificationParam, ClientRequest, ProgressNotificationParam, RequestId},
    service::RequestHandle,
};
use serde_json::{Value, json};
use tokio::{
    sync::{broadcast, mpsc, oneshot},
    time::{sleep_until, timeout},
};

use super::{
    connection::{Connection, backoff::Backoff, http, open_requests::Elicitation},
    elicitation::Asker,
    error::ServerError,
    input::InputRequired,
    remote::RemoteServer,
};
use crate::mcp::{McpError, transport::unreadable::Unreadable};

/// How long sending a cancel notification may take, before the call ends without it.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a result waits for the list of tools to be refreshed, if the request has changed it.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a request is sent at most, to a server that keeps asking for more.
const MAX_ROUNDS: usize = 64;

/// A server's result, with the notes that the model gets after it.
pub(super) struct Response {
    pub result: Value,
    pub notes: Vec<String>,
}

/// Sends the request of a call.
pub(super) async fn send(
    server: &Arc<RemoteServer>,
    request: ClientRequest,
    cx: &ExecuteContext,
) -> Result<Response, ToolError> {
    Exchange::new(server, Some(cx)).run(request).await
}

/// Sends a request that the host makes itself, and returns its result.
pub(super) async fn send_for_host(
    server: &Arc<RemoteServer>,
    request: ClientRequest,
) -> Result<Value, McpError> {
    let limit = server.request_timeout();
    // This future is large, and each caller's would otherwise hold it.
    match timeout(limit, Box::pin(Exchange::new(server, None).run(request))).await {
        Ok(Ok(response)) => Ok(response.result),
        Ok(Err(error)) => Err(McpError(error.to_string())),
        Err(_) => Err(server.error(ServerError::new(format!("did not answer within {limit:?}")))),
    }
}

/// One request, through all the rounds in which the server asks for input.
struct Exchange<'a> {
    server: &'a Arc<RemoteServer>,
    cx: Option<&'a ExecuteContext>,
    asker: Asker<'a>,
}

impl<'a> Exchange<'a> {
    fn new(server: &'a Arc<RemoteServer>, cx: Option<&'a ExecuteContext>) -> Self {
        Self { server, cx, asker: Asker::new(&server.name, cx) }
    }

    async fn run(mut self, mut request: ClientRequest) -> Result<Response, ToolError> {
        let server = self.server;
        let _open_call = server.calls.enter();
        let mut backoff = Backoff::default();
        let mut unanswered = None;

        for _ in 0..MAX_ROUNDS {
            let connection = or_cancelled(self.cx, server.connection()).await??;
            let response = self.send_once(&connection, request.clone()).await?;

            let Some(input) = InputRequired::of(&response) else {
                return self.finish(&connection, response).await;
            };
            let input = input.map_err(|error| self.failure(error))?;
            if unanswered.as_ref() == Some(&input.elicitations) {
                return Err(self.failure(ServerError::new("cannot go on without an answer")));
            }
            if input.elicitations.is_empty() {
                or_cancelled(self.cx, sleep_until(backoff.next_start())).await?;
            }

            let is_answered = input.gather(&mut self.asker, &mut request).await;
            self.cx.map(ExecuteContext::check).transpose()?;
            if !is_answered && response.is_err() {
                return self.finish(&connection, response).await;
            }
            unanswered = (!is_answered).then_some(input.elicitations);
        }
        Err(self.failure(ServerError::new(format!("has no result after {MAX_ROUNDS} requests"))))
    }

    /// Sends the request, and waits for its response. It fails if none may come.
    async fn send_once(
        &mut self,
        connection: &Arc<Connection>,
        request: ClientRequest,
    ) -> Result<Result<Value, ServiceError>, ToolError> {
        let cx = self.cx;
        let reports = connection.progress.subscribe();
        let session = cx.and_then(ExecuteContext::root_session_id);
        let sending = connection.open_requests.send(&connection.peer, request, session);
        let mut open = match or_cancelled(cx, sending).await? {
            Ok(open) => open,
            Err(error) => return Err(self.failure(connection.explain(&error).await)),
        };
        let settled = cx.map(|cx| cancel_unless_settled(&open.handle.id, connection.clone(), cx));

        let response = tokio::select! {
            // After a cancel, an open elicitation is answered before the call ends.
            biased;
            never = answer_elicitations(&mut open.elicitations, &mut self.asker) => match never {},
            response = or_cancelled(cx, wait_for_response(&mut open.handle, reports, cx)) => response,
        };
        let response = response.map_err(|_| self.cancelled_error())?;

        open.is_settled = has_certain_outcome(&response);
        if let Some(settled) = settled.filter(|_| open.is_settled) {
            let _ = settled.send(());
        }
        Ok(response)
    }

    /// Turns the last response into the result.
    async fn finish(
        self,
        connection: &Connection,
        response: Result<Value, ServiceError>,
    ) -> Result<Response, ToolError> {
        // The model's next request should have the tools as they are after this one.
        if matches!(response, Ok(_) | Err(ServiceError::McpError(_))) {
            let refreshing = timeout(REFRESH_TIMEOUT, self.server.refresh_tools(connection));
            let _ = or_cancelled(self.cx, refreshing).await;
        }

        let is_certain = has_certain_outcome(&response);
        let error = match response {
            Ok(result) => {
                let notes =
                    [self.asker.note, self.cx.and_then(|_| self.server.take_restart_note())];
                return Ok(Response { result, notes: notes.into_iter().flatten().collect() });
            }
            Err(error) => error,
        };
        let cause = or_cancelled(self.cx, connection.explain(&error)).await;
        let failure = self.failure(cause.unwrap_or_else(|_| ServerError::broke_off()));
        if is_certain || self.cx.is_none() {
            return Err(failure);
        }
        let message = format!("The call may or may not have taken effect: {failure}");
        Err(ToolError::from(message).unconfirmed())
    }

    fn failure(&self, error: ServerError) -> ToolError {
        let error = self.server.error(error);
        match &self.asker.note {
            Some(note) => format!("{error}\n{note}").into(),
            None => error.into(),
        }
    }

    /// Returns the error of a cancelled call. It is unconfirmed, as MCP does not acknowledge a cancel.
    fn cancelled_error(&self) -> ToolError {
        let reason = self.cx.and_then(ExecuteContext::cancel_reason);
        let message = format!(
            "{}. The MCP server `{}` is told to stop, but the end of its work is not confirmed, and it may yet take effect.",
            reason.unwrap_or(CancelReason::Cancelled),
            self.server.name
        );
        ToolError::from(message).unconfirmed()
    }
}

async fn or_cancelled<F: Future>(
    cx: Option<&ExecuteContext>,
    work: F,
) -> Result<F::Output, Cancelled> {
    match cx {
        Some(cx) => cx.or_cancelled(work).await,
        None => Ok(work.await),
    }
}

/// Sends the server a cancel notification when the call ends, unless the returned sender was used.
fn cancel_unless_settled(
    request: &RequestId,
    connection: Arc<Connection>,
    cx: &ExecuteContext,
) -> oneshot::Sender<()> {
    let (sender, mut settled) = oneshot::channel();
    let reason = Some("The client stopped the call.".into());
    let cancel = CancelledNotificationParam::new(Some(request.clone()), reason);

    cx.defer(move |_| async move {
        if settled.try_recv().is_err() {
            let _ = timeout(CANCEL_TIMEOUT, connection.peer.notify_cancelled(cancel)).await;
        }
    });
    sender
}

/// Asks the user about each elicitation that the server sends while the request is open.
async fn answer_elicitations(
    elicitations: &mut mpsc::Receiver<Elicitation>,
    asker: &mut Asker<'_>,
) -> Infallible {
    while let Some(Elicitation { params, mut reply }) = elicitations.recv().await {
        tokio::select! {
            biased;
            () = reply.closed() => {}
            result = asker.ask(&params) => drop(reply.send(result)),
        }
    }
    pending().await
}

/// Waits for the response, and forwards the progress reports that come before it.
async fn wait_for_response(
    request: &mut RequestHandle<RoleClient>,
    mut reports: broadcast::Receiver<ProgressNotificationParam>,
    cx: Option<&ExecuteContext>,
) -> Result<Value, ServiceError> {
    let forward = |report: Option<ProgressNotificationParam>| {
        if let Some((report, cx)) = report.zip(cx)
            && report.progress_token == request.progress_token
        {
            cx.progress(to_progress(report));
        }
    };

    let response = loop {
        tokio::select! {
            response = &mut request.rx => break response,
            report = reports.recv() => forward(report.ok()),
        }
    };
    for _ in 0..reports.len() {
        forward(reports.try_recv().ok());
    }
    response.unwrap_or(Err(ServiceError::TransportClosed)).map(|result| json!(result))
}

fn to_progress(report: ProgressNotificationParam) -> Progress {
    let progress = Progress::new(report.message.unwrap_or_else(|| report.progress.to_string()));
    match report.total.filter(|&total| total > 0.0) {
        Some(total) => progress.percent((report.progress / total * 100.0).round() as u8),
        None => progress,
    }
}

/// Whether the server is known either to have finished the request, or never to have started it.
fn has_certain_outcome(response: &Result<Value, ServiceError>) -> bool {
    match response {
        Ok(_) => true,
        Err(ServiceError::McpError(error))
            if Unreadable::of(error) == Some(Unreadable::Garbled) =>
        {
            false
        }
        // rmcp makes up these two errors for requests that were open when an HTTP session was lost.
        Err(ServiceError::McpError(error)) => !["Session expired", "streamable HTTP session"]
            .iter()
            .any(|prefix| error.message.starts_with(prefix)),
        Err(ServiceError::TransportSend(error)) => http::was_not_processed(error),
        Err(_) => false,
    }
}
