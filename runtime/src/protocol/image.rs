//! Images, for prompts and for the results of tools.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

/// The largest image that any of the known providers takes.
const MAX_BYTES: usize = 20 << 20;

/// A PNG, JPEG, GIF or WebP image. Clones share it, and in JSON it is a `data:` URL.
///
/// ```
/// let image = haltable::Image::new(b"GIF89a\x01\0\x01\0\0\0\0;")?;
/// assert_eq!(image.media_type(), "image/gif");
/// # Ok::<(), haltable::InvalidImage>(())
/// ```
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(description = "A PNG, JPEG, GIF or WebP image, as a `data:` URL.")]
pub struct Image(#[schemars(with = "String")] Arc<Content>);

#[derive(Serialize)]
#[serde(transparent)]
struct Content {
    url: Box<str>,
    #[serde(skip)]
    shrunk: OnceLock<Shrunk>,
}

/// What came of making an image small enough for any provider.
#[derive(Clone)]
pub(crate) enum Shrunk {
    AlreadySmall,
    /// A smaller copy, with the original's and its own width and height.
    Copy {
        image: Image,
        from: (u32, u32),
        to: (u32, u32),
    },
    Undecodable,
}

/// The error for bytes that are not an image that a model accepts.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidImage(&'static str);

impl Image {
    /// Makes an image from the content of an image file.
    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self, InvalidImage> {
        let bytes = bytes.as_ref();
        if bytes.len() > MAX_BYTES {
            return Err(InvalidImage("the image is over 20 MiB; scale it down"));
        }
        let format = detect_format(bytes)
            .ok_or(InvalidImage("the image is no PNG, JPEG, GIF or WebP; convert it to one"))?;

        let mut url = format!("data:image/{format};base64,");
        STANDARD.encode_string(bytes, &mut url);
        Ok(Self(Arc::new(Content { url: url.into(), shrunk: OnceLock::new() })))
    }

    /// The image's media type, such as `image/png`.
    pub fn media_type(&self) -> &str {
        self.url().split([':', ';']).nth(1).unwrap_or_default()
    }

    /// The image's content in Base64.
    pub fn base64(&self) -> &str {
        let (_header, base64) = self.url().split_once(',').unwrap_or_default();
        base64
    }

    /// The image's type and content as a `data:` URL.
    pub fn url(&self) -> &str {
        &self.0.url
    }

    /// Returns the cache for the shrunk image, which every request would otherwise make again.
    pub(crate) fn shrunk(&self) -> &OnceLock<Shrunk> {
        &self.0.shrunk
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.url() == other.url()
    }
}

impl Eq for Image {}

/// Recognises an image's format by its first bytes.
fn detect_format(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("png"),
        [0xff, 0xd8, 0xff, ..] => Some("jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("webp"),
        _ => None,
    }
}

fn decode_data_url(url: &str) -> Option<Vec<u8>> {
    let (_media_type, base64) = url.strip_prefix("data:")?.split_once(";base64,")?;
    STANDARD.decode(base64).ok()
}

/// Reads a `data:` URL.
impl TryFrom<String> for Image {
    type Error = InvalidImage;

    fn try_from(url: String) -> Result<Self, InvalidImage> {
        let bytes = decode_data_url(&url)
            .ok_or(InvalidImage("an image must be a URL of the form data:image/png;base64,..."))?;
        Self::new(bytes)
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Image").field(&self.media_type()).finish()
    }
}
