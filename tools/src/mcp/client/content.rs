//! Converts the content of a result, a resource or a prompt into text and images for a model.
//!
//! The content is handled as plain JSON, so that an unknown kind does not lose the rest.

use base64::{Engine, prelude::BASE64_STANDARD};
use haltable::Image;
use serde_json::Value;

/// The most images that an [`Output`](haltable::tool::Output) accepts.
const MAX_IMAGES: usize = 16;

/// The text and the images collected from content blocks.
#[derive(Default)]
pub(super) struct Content {
    pub lines: Vec<String>,
    pub images: Vec<Image>,
}

impl Content {
    pub fn add_block(&mut self, block: &Value) {
        match text(&block["type"]) {
            "text" => self.lines.push(text(&block["text"]).into()),
            "image" => self.add_image(text(&block["data"])),
            "resource" => self.add_resource(&block["resource"]),
            "resource_link" => {
                let (name, uri) = (text(&block["name"]), text(&block["uri"]));
                let link = format!("[{name}: {uri}] {}", text(&block["description"]));
                self.lines.push(link.trim_end().into());
            }
            kind => self.lines.push(format!("[content of the type {kind:?} is left out]")),
        }
    }

    pub fn add_resource(&mut self, resource: &Value) {
        let uri = text(&resource["uri"]);
        let bytes = resource_bytes(resource).unwrap_or_default();
        // Servers also send text in Base64, often without saying that it is text.
        let as_text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));

        if let Some(text) = resource["text"].as_str().or(as_text.filter(|text| !text.is_empty())) {
            self.lines.push(format!("[{uri}]\n{text}"));
        } else if text(&resource["mimeType"]).starts_with("image/") {
            self.add_image(text(&resource["blob"]));
        } else {
            self.lines.push(format!("[{uri} is binary, and left out]"));
        }
    }

    fn add_image(&mut self, base64: &str) {
        // The image's type is detected from its bytes, whatever the server calls it.
        match Image::try_from(format!("data:;base64,{base64}")) {
            Ok(image) if self.images.len() < MAX_IMAGES => self.images.push(image),
            Ok(_) => {
                self.lines.push(format!("[an image after the first {MAX_IMAGES} is left out]"))
            }
            Err(error) => self.lines.push(format!("[an image is left out: {error}]")),
        }
    }
}

/// Returns the text or the decoded blob of a resource's content.
pub(super) fn resource_bytes(resource: &Value) -> Option<Vec<u8>> {
    match resource["text"].as_str() {
        Some(text) => Some(text.into()),
        None => BASE64_STANDARD.decode(resource["blob"].as_str()?.replace(['\r', '\n'], "")).ok(),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
