//! Checks that chunking never changes how a body is parsed, for the fuzz target and a property
//! test.

use parking_lot::Mutex;

use super::{ReplyReader, StreamParser, sse::BodyEnd};
use crate::{
    model::{
        Deltas,
        provider::{
            anthropic::MessagesReader, openai_chat::ChatReader, openai_responses::ResponsesReader,
        },
    },
    protocol::Part,
};

/// Panics unless each wire format parses `body` alike when it is whole and when it is split at the
/// random positions that `seed` selects.
pub fn fuzz(body: &[u8], seed: u64) {
    let chunks = split_randomly(body, seed);
    assert_eq!(parse::<ChatReader>(&chunks), parse::<ChatReader>(&[body]));
    assert_eq!(parse::<ResponsesReader>(&chunks), parse::<ResponsesReader>(&[body]));
    assert_eq!(parse::<MessagesReader>(&chunks), parse::<MessagesReader>(&[body]));
}

fn split_randomly(mut body: &[u8], seed: u64) -> Vec<&[u8]> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let max_length = 1 << rng.u32(..8);

    let mut chunks = Vec::new();
    while !body.is_empty() {
        let length = rng.usize(..=max_length).min(body.len());
        chunks.push(&body[..length]);
        body = &body[length..];
    }
    chunks
}

/// Parses a body, and describes all that a caller can observe: the result and the published events.
fn parse<R: ReplyReader>(chunks: &[&[u8]]) -> String {
    let events = Mutex::new(Vec::new());
    let publish = |event| events.lock().push(event);
    let mut deltas = Deltas::new(&publish);

    let mut parser = StreamParser::<R>::new(Default::default());
    for chunk in chunks {
        parser.push(chunk, &mut deltas);
    }
    parser.close(BodyEnd::Closed, &mut deltas);

    let result = parser.into_reply(&"origin".into(), &mut deltas).map(|reply| {
        let parts: Vec<_> = reply.parts.iter().map(describe_part).collect();
        (parts, reply.usage, reply.truncated)
    });
    format!("{result:?} after {:?}", events.lock())
}

/// Describes a part, leaving out the random id of a call.
fn describe_part(part: &Part) -> String {
    match part {
        Part::Call(call) => format!("{}({})", call.tool, call.arguments),
        part => format!("{part:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHAT: &str = include_str!("samples/chat.sse");
    const RESPONSES: &str = include_str!("samples/responses.sse");
    const MESSAGES: &str = include_str!("samples/messages.sse");

    /// Returns the same stream as different servers would frame it.
    fn framings(body: &str) -> [String; 6] {
        [
            body.replace('\n', "\r\n"),
            body.replace('\n', "\r"),
            format!("\u{feff}: hello\n\n{}", body.trim_end()),
            body.replace("\n\n", "\n").replace("data: ", "data:"),
            body.replace(",\"", ",\ndata: \""),
            body.replace("\n\n", "\n\n: ping\n\ndata: keep-alive\n\nid: 7\n"),
        ]
    }

    fn assert_framing_changes_nothing<R: ReplyReader>(body: &str) {
        let expected = parse::<R>(&[body.as_bytes()]);
        assert!(expected.contains(r#"Text(\"Grüße, 世界 🦀\")"#), "{expected}");
        assert!(expected.contains(r#"look({\"at\":\"é\"})"#), "{expected}");

        for framed in framings(body) {
            assert_eq!(parse::<R>(&[framed.as_bytes()]), expected, "{framed}");
        }
    }

    #[test]
    fn how_a_stream_is_framed_changes_nothing() {
        assert_framing_changes_nothing::<ChatReader>(CHAT);
        assert_framing_changes_nothing::<ResponsesReader>(RESPONSES);
        assert_framing_changes_nothing::<MessagesReader>(MESSAGES);
    }

    #[test]
    fn how_a_stream_is_split_changes_nothing_even_if_it_is_damaged() {
        let bodies: Vec<_> = [CHAT, RESPONSES, MESSAGES].into_iter().flat_map(framings).collect();
        for seed in 0..900 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut body = bodies[seed as usize % bodies.len()].clone().into_bytes();

            let position = rng.usize(..body.len());
            match rng.u8(..4) {
                0 => body.truncate(position),
                1 => body[position] = *rng.choice(b"\r\n:{\"\xff\xe4").unwrap(),
                _ => {}
            }
            fuzz(&body, seed);
        }
    }
}
