//! Puts text and images into the protocol's content blocks, which an editor renders as Markdown.

use agent_client_protocol::v1::schema::{ContentBlock, ImageContent};
use haltable::Image;

/// Fences a text, so that nothing in it is taken for Markdown.
pub fn code_block(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.strip_suffix('\n').unwrap_or(text))
}

pub fn image_block(image: &Image) -> ContentBlock {
    ContentBlock::Image(ImageContent::new(image.base64(), image.media_type()))
}
