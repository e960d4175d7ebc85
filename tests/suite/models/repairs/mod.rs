//! What a session does when a provider refuses a request.

mod errors;
mod known;
mod property;
mod unknown;

use base64::{Engine, engine::general_purpose::STANDARD};
use haltable::{Error, Image, Outcome, Session, model::Message};
use serde_json::{Value, json};

use crate::support::{probe::*, server::*};

/// What came of one prompt.
struct Prompted {
    /// The bodies of the requests that the prompt caused, without those for summaries.
    tries: Vec<Value>,
    events: Vec<Value>,
    end: Result<Outcome, Error>,
}

impl Prompted {
    fn warnings(&self) -> String {
        json!(event_fields(&self.events, "warning", "message")).to_string()
    }

    /// The request that was accepted.
    #[track_caller]
    fn accepted(&self) -> &Value {
        assert!(self.end.is_ok(), "{:?}", self.end);
        self.tries.last().unwrap()
    }
}

async fn prompt(server: &Server, session: &Session, prompt: impl Into<Message>) -> Prompted {
    let earlier = server.requests().len();
    let (events, end) = collect_events(session.run(prompt)).await;
    let bodies = server.requests().into_iter().skip(earlier).map(|request| request.body);
    Prompted { tries: bodies.filter(|body| !is_summary(body)).collect(), events, end }
}

fn is_summary(body: &Value) -> bool {
    body.to_string().contains("<record>")
}

/// A server that answers `refusal(body)` if that is something, and otherwise "Done." in the format
/// of the request, after reasoning that is signed with `SEAL`.
fn refusing(mut refusal: impl FnMut(&Value) -> Option<Response> + Send + 'static) -> Server {
    Server::from_fn(move |body| Some(refusal(body).unwrap_or_else(|| signed_reply(body))))
}

const SEAL: &str = "sealed-reasoning";

fn signed_reply(request: &Value) -> Response {
    if request.get("input").is_some() {
        let output = json!([
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SEAL},
            {"type": "message", "content": [{"type": "output_text", "text": "Done."}]},
        ]);
        let response = json!({"status": "completed", "output": output});
        Response::events([json!({"type": "response.completed", "response": response})])
    } else if request.get("max_tokens").is_some() {
        let thinking = json!({"type": "thinking", "thinking": "Hm.", "signature": SEAL});
        claude_reply([thinking, json!({"type": "text", "text": "Done."})], "end_turn")
    } else {
        let details = json!([{"type": "reasoning.encrypted", "data": SEAL}]);
        let chunk = delta(json!({"reasoning_details": details, "content": "Done."}));
        Response::events([chunk, finish("stop"), done()])
    }
}

fn claude_reply(blocks: impl IntoIterator<Item = Value>, stop_reason: &str) -> Response {
    let mut events = vec![json!({"type": "message_start", "message": {"content": []}})];
    for (index, block) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}}));
    events.push(json!({"type": "message_stop"}));
    Response::events(events)
}

fn error_object(status: u16, error: Value) -> Response {
    Response::raw(status, json!({"error": error}).to_string())
}

fn has_reasoning(body: &Value) -> bool {
    body.to_string().contains(SEAL)
}

/// A grey PNG of this width, and one pixel high.
fn png_bytes(width: u32) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = png::Encoder::new(&mut bytes, width, 1).write_header().unwrap();
    writer.write_image_data(&vec![128; width as usize]).unwrap();
    writer.finish().unwrap();
    bytes
}

fn with_image(width: u32) -> Message {
    Message::user("Look.").with_image(Image::new(png_bytes(width)).unwrap())
}

fn with_damaged_image() -> Message {
    Message::user("Look.").with_image(Image::new(&png_bytes(1)[..20]).unwrap())
}

/// The width of each PNG in a request, in order. A damaged one has the width 0.
fn image_widths(body: &Value) -> Vec<u32> {
    const PNG_START: &str = "iVBORw0K";
    let text = body.to_string();
    let widths = text.match_indices(PNG_START).map(|(start, _)| {
        let bytes = STANDARD.decode(text[start..].split('"').next().unwrap()).unwrap();
        let decoder = png::Decoder::new(std::io::Cursor::new(bytes));
        decoder.read_info().map_or(0, |reader| reader.info().width)
    });
    widths.collect()
}
