//! Streams a session's events to a client, as server-sent events.

use std::convert::Infallible;

use aide::{
    OperationOutput,
    generate::GenContext,
    openapi::{Operation, StatusCode},
};
use axum::{
    Extension,
    extract::State,
    response::{IntoResponse, Response, sse},
};
use futures::{StreamExt, stream};
use haltable::{Event, EventKind};
use schemars::{JsonSchema, json_schema};
use serde::Deserialize;

use super::event_id::{EventId, Overlap};
use crate::{
    host::{
        backend::{EventStream, SubscribeOptions},
        error::ApiError,
        text_stream::attempt_discarded,
        user::User,
    },
    service::{
        admission::SubscriberPermit,
        extract::{LastEventId, QueryParams, VisibleSession},
        openapi,
        response::event_stream,
        state::AppState,
    },
};

#[derive(Deserialize, JsonSchema)]
pub struct EventsQuery {
    /// Whether to add the user's own words: `prompted`, `steered` and `withdrawn`.
    prompts: Option<bool>,
}

/// One client's stream. Events are read only as the client takes them, so a slow client uses no
/// extra memory.
pub struct SseSubscriber {
    events: EventStream,
    last_id: EventId,
    /// Whether events must still be checked for text that an earlier stream has sent the client.
    may_overlap: bool,
    /// An event that is sent next, because a notice had to go before it.
    deferred: Option<(Event, u64)>,
    _permit: SubscriberPermit,
}

pub async fn get_events(
    State(AppState { host, backend }): State<AppState>,
    Extension(user): Extension<User>,
    session: VisibleSession,
    LastEventId(last_id): LastEventId,
    QueryParams(query): QueryParams<EventsQuery>,
) -> Result<SseSubscriber, ApiError> {
    let last_id = match last_id {
        Some(id) => EventId::parse(&id)
            .ok_or_else(|| ApiError::invalid_request("Last-Event-ID must be an event's `id`"))?,
        None => EventId::default(),
    };

    let permit = SubscriberPermit::take(&host, &user)?;
    let options = SubscribeOptions {
        cursor: last_id.cursor,
        with_prompts: query.prompts.unwrap_or(false),
        read_lock: host.account(&user.name).read_lock.clone(),
    };
    let events = backend.subscribe(&session.info, options).await?;
    Ok(SseSubscriber { events, last_id, may_overlap: true, deferred: None, _permit: permit })
}

impl SseSubscriber {
    async fn next(&mut self) -> Option<sse::Event> {
        let (event, cursor) = match self.deferred.take() {
            Some(deferred) => deferred,
            None => self.next_unsent().await?,
        };
        self.last_id.advance(&event, cursor);
        let data = serde_json::to_string(&event).ok()?;
        Some(sse::Event::default().id(self.last_id.to_string()).data(data))
    }

    /// Returns the next event that the client does not have, with the journal's cursor after it.
    async fn next_unsent(&mut self) -> Option<(Event, u64)> {
        loop {
            let (mut event, cursor) = self.events.next().await?;
            if self.may_overlap {
                match self.last_id.trim_overlap(&mut event) {
                    Overlap::Undecided => {}
                    Overlap::Resolved => self.may_overlap = false,
                    Overlap::Stale => {
                        let reason = "It was given up while the stream was closed.";
                        let notice = attempt_discarded(&event, reason)?;
                        self.may_overlap = false;
                        self.deferred = Some((event, cursor));
                        return Some((notice, self.last_id.cursor));
                    }
                }
            }

            if !matches!(&event.kind, EventKind::TextDelta { text, .. } if text.is_empty()) {
                return Some((event, cursor));
            }
        }
    }
}

impl IntoResponse for SseSubscriber {
    fn into_response(self) -> Response {
        let events = stream::unfold(self, async |mut subscriber| {
            let event = subscriber.next().await?;
            Some((Ok::<_, Infallible>(event), subscriber))
        });
        event_stream(events)
    }
}

impl OperationOutput for SseSubscriber {
    type Inner = Event;

    fn inferred_responses(
        context: &mut GenContext,
        _: &mut Operation,
    ) -> Vec<(Option<StatusCode>, aide::openapi::Response)> {
        let event = context.schema.subschema_for::<Event>();
        let schema = json_schema!({
            "type": "object",
            "properties": {
                "id": {"type": "string"},
                "data": {"type": "string", "contentMediaType": "application/json", "contentSchema": event},
            },
        });
        let description = "Server-sent events, each with an `id` and one event as its `data`.";
        let response = openapi::response(description, "text/event-stream", schema);
        vec![(Some(StatusCode::Code(200)), response)]
    }
}
