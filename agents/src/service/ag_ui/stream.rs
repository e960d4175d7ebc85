//! The response to a request: one run of AG-UI, as server-sent events.

use std::{collections::VecDeque, convert::Infallible};

use aide::{
    OperationOutput,
    generate::GenContext,
    openapi::{Operation, StatusCode},
};
use axum::response::{IntoResponse, Response, sse};
use futures::stream;
use haltable::SessionId;
use schemars::json_schema;
use serde_json::{Value, json};

use super::{
    attendance::Attendance,
    follower::{Ending, Follower},
    output::{Output, OutputKind, PROTOCOL_VERSION},
};
use crate::service::{admission::SubscriberPermit, openapi, response::event_stream};

/// Events are made only as the client takes them, and dropping the stream is how a client leaves.
pub struct RunStream {
    thread_id: String,
    run_id: String,
    ready: VecDeque<Output>,
    /// It is `None` once the last event has been made.
    live: Option<(Follower, Attendance)>,
    _permit: SubscriberPermit,
}

impl RunStream {
    pub fn new(
        thread_id: String,
        run_id: String,
        session: Option<SessionId>,
        permit: SubscriberPermit,
    ) -> Self {
        let started = OutputKind::RunStarted {
            thread_id: thread_id.clone(),
            run_id: run_id.clone(),
            protocol_version: PROTOCOL_VERSION,
            metadata: json!({"session": session}),
        };
        let ready = [Output { kind: started, subagent_run_id: None }].into();
        Self { thread_id, run_id, ready, live: None, _permit: permit }
    }

    pub fn following(self, follower: Follower, attendance: Attendance) -> Self {
        Self { live: Some((follower, attendance)), ..self }
    }

    /// Ends the stream of a request that finds nothing to do.
    pub fn finished(mut self) -> Self {
        self.end(Ending::success(Value::Null));
        self
    }

    fn end(&mut self, ending: Ending) {
        let kind = ending.into_event(self.thread_id.clone(), self.run_id.clone());
        self.ready.push_back(Output { kind, subagent_run_id: None });
        if let Some((_, mut attendance)) = self.live.take() {
            attendance.release();
        }
    }

    async fn next(&mut self) -> Option<Output> {
        while self.ready.is_empty() {
            let (follower, _) = self.live.as_mut()?;
            let has_events = !follower.translator.writer.ready.is_empty();
            let ending = if has_events { None } else { follower.advance().await };
            self.ready.append(&mut follower.translator.writer.ready);
            if let Some(ending) = ending {
                self.end(ending);
            }
        }
        self.ready.pop_front()
    }
}

impl IntoResponse for RunStream {
    fn into_response(self) -> Response {
        event_stream(stream::unfold(self, |mut run| async move {
            let data = serde_json::to_string(&run.next().await?).ok()?;
            Some((Ok::<_, Infallible>(sse::Event::default().data(data)), run))
        }))
    }
}

impl OperationOutput for RunStream {
    type Inner = Value;

    fn inferred_responses(
        _: &mut GenContext,
        _: &mut Operation,
    ) -> Vec<(Option<StatusCode>, aide::openapi::Response)> {
        let event = json!({"type": "object", "required": ["type"]});
        let schema = json_schema!({
            "type": "object",
            "properties": {
                "data": {"type": "string", "contentMediaType": "application/json", "contentSchema": event},
            },
        });
        let description = "Server-sent events, each with one event of AG-UI 1.0 as its `data`.";
        let response = openapi::response(description, "text/event-stream", schema);
        vec![(Some(StatusCode::Code(200)), response)]
    }
}
