//! Anthropic's Messages API.

mod paused;
mod reply;
mod request;

pub(super) use paused::mend_paused_turns;
pub(super) use reply::MessagesReader;
pub(super) use request::body;
