//! Leaves images out of a request, or scales them down. A note tells the model of each change.

use std::io::Cursor;

use base64::{Engine, engine::general_purpose::STANDARD};
use image::{DynamicImage, GenericImageView, ImageFormat, ImageReader, Limits, Rgba, RgbaImage};
use tokio::{sync::Semaphore, task::spawn_blocking};

use crate::{
    error::Culprit,
    protocol::{Image, Message, Opaque, Part, Shrunk},
    text::digest::{FNV_OFFSET_BASIS, fnv1a},
    transcript::{ImageRepair, Repairs, latest_reply},
};

/// The longest side of a small image, in pixels. Anthropic scales larger ones down to this anyway.
const SMALL_SIDE: u32 = 1568;
const SMALL_BYTES: usize = 1 << 20;
/// The memory that one decoded image may take. An image that needs more counts as damaged.
const MAX_DECODED_BYTES: u64 = 256 << 20;
/// The number of single images that a session remembers as refused.
const MAX_REFUSED_IMAGES: usize = 256;
/// How much of an image's end its digest covers. Compressed images differ there as much as anywhere.
const DIGEST_BYTES: usize = 4096;
const OMITTED_NOTE: &str = "[An image is left out here, because your server does not accept it.]";

/// Limits how many images all sessions decode at once.
static DECODERS: Semaphore = Semaphore::const_new(2);

/// Returns the messages with their images repaired.
pub(super) async fn repair(messages: &[Message], repairs: &Repairs) -> Vec<Message> {
    let mut repaired = messages.to_vec();
    if repairs.images == ImageRepair::Unchanged && repairs.refused_images.is_empty() {
        return repaired;
    }

    let mut room = match repairs.images {
        ImageRepair::Unchanged | ImageRepair::Smaller => usize::MAX,
        ImageRepair::OnlyLatest => 1,
        ImageRepair::NoImages => 0,
    };
    let mut first_change = messages.len();
    for (position, message) in messages.iter().enumerate().rev() {
        if let Some(changed) = repair_message(message, repairs, &mut room).await {
            repaired[position] = changed;
            first_change = position;
        }
    }

    for message in &mut repaired[first_change..] {
        *message = message.without_opaque_parts(Opaque::is_bound_to_history);
    }
    repaired
}

/// Adds the repair that leaves out the images since the latest reply, if the model seems to take
/// others: it has accepted one, or this is its first error about some image.
pub(super) fn refuse_new(repairs: &mut Repairs, culprit: &Culprit, messages: &[Message]) {
    let (old, new) = messages.split_at(latest_reply(messages).unwrap_or(0));
    let refused = &mut repairs.refused_images;
    let mut old_images = old.iter().flat_map(Message::images);
    let has_accepted_one = old_images.any(|image| !refused.contains(&digest(image)));
    let is_first_error = *culprit == Culprit::SomeImages && refused.is_empty();
    if !(has_accepted_one || is_first_error) {
        return;
    }

    refused.extend(new.iter().flat_map(Message::images).map(digest));
    refused.drain(..refused.len().saturating_sub(MAX_REFUSED_IMAGES));
}

/// Returns the repaired message, or `None` if it needs no change. `room` counts down the images
/// that may still be sent, from the last one backwards.
async fn repair_message(message: &Message, repairs: &Repairs, room: &mut usize) -> Option<Message> {
    if !message.has_images() {
        return None;
    }

    let mut parts = Vec::new();
    let mut notes = Vec::new();
    for part in message.parts().iter().rev() {
        let Part::Image(image) = part else {
            parts.push(part.clone());
            continue;
        };

        let (sent, note) = if *room == 0 || repairs.refused_images.contains(&digest(image)) {
            (None, Some(OMITTED_NOTE.into()))
        } else if repairs.images == ImageRepair::Unchanged {
            (Some(image.clone()), None)
        } else {
            small_version(image).await
        };
        *room -= usize::from(sent.is_some());
        parts.extend(sent.map(Part::Image));
        notes.extend(note);
    }
    parts.reverse();
    notes.reverse();

    if !notes.is_empty() {
        let notes = notes.join("\n");
        match parts.first_mut() {
            Some(Part::Result(result)) => {
                result.output = format!("{}\n{notes}", result.output).trim_start().into();
            }
            Some(_) => parts.push(Part::Text(format!("\n{notes}"))),
            None => parts.push(Part::Text(notes)),
        }
    }
    (parts != message.parts()).then(|| Message::new(message.role(), parts))
}

/// Returns the image to send in place of this one, if any, and a note if the model should know.
async fn small_version(image: &Image) -> (Option<Image>, Option<String>) {
    match shrunk(image).await {
        Shrunk::AlreadySmall => (Some(image.clone()), None),
        Shrunk::Copy { image, from, to } if from == to => (Some(image), None),
        // The model may have to name a point in the original, as on a screen.
        Shrunk::Copy { image, from: (width, height), to: (new_width, new_height) } => {
            let note = format!(
                "[An image of {width} by {height} pixels is shown as {new_width} by {new_height}.]"
            );
            (Some(image), Some(note))
        }
        Shrunk::Undecodable => (None, Some(OMITTED_NOTE.into())),
    }
}

/// Shrinks an image once, on another thread, so that a cancel does not have to wait for it.
async fn shrunk(image: &Image) -> Shrunk {
    if let Some(shrunk) = image.shrunk().get() {
        return shrunk.clone();
    }

    let permit = DECODERS.acquire().await;
    let original = image.clone();
    let work = spawn_blocking(move || {
        let _permit = permit;
        shrink(&original)
    });
    // A decoder that panics has met a damaged image.
    let shrunk = work.await.ok().flatten().unwrap_or(Shrunk::Undecodable);
    image.shrunk().get_or_init(|| shrunk).clone()
}

fn shrink(image: &Image) -> Option<Shrunk> {
    let bytes = STANDARD.decode(image.base64()).ok()?;
    let format = ImageFormat::from_mime_type(image.media_type())?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    let mut reader = ImageReader::with_format(Cursor::new(&bytes), format);
    reader.limits(limits);
    let mut pixels = reader.decode().ok()?;

    let from = pixels.dimensions();
    // Some servers take neither GIF nor WebP.
    let has_common_format = matches!(format, ImageFormat::Png | ImageFormat::Jpeg);
    if pixels.width().max(pixels.height()) > SMALL_SIDE {
        pixels = pixels.thumbnail(SMALL_SIDE, SMALL_SIDE);
    } else if has_common_format && bytes.len() <= SMALL_BYTES {
        return Some(Shrunk::AlreadySmall);
    }

    // PNG keeps text sharp, and JPEG makes a photograph small.
    let png = encode(&pixels, ImageFormat::Png).filter(|png| png.len() <= SMALL_BYTES);
    let encoded = png.or_else(|| encode(&on_white(&pixels), ImageFormat::Jpeg))?;
    Some(Shrunk::Copy { image: Image::new(encoded).ok()?, from, to: pixels.dimensions() })
}

fn encode(pixels: &DynamicImage, format: ImageFormat) -> Option<Vec<u8>> {
    let mut encoded = Cursor::new(Vec::new());
    pixels.write_to(&mut encoded, format).ok()?;
    Some(encoded.into_inner())
}

/// Puts an image on a white background, because JPEG has no transparency.
fn on_white(pixels: &DynamicImage) -> DynamicImage {
    let mut background = RgbaImage::from_pixel(pixels.width(), pixels.height(), Rgba([255; 4]));
    image::imageops::overlay(&mut background, pixels, 0, 0);
    DynamicImage::from(background).into_rgb8().into()
}

fn digest(image: &Image) -> u32 {
    let url = image.url().as_bytes();
    let length = fnv1a(FNV_OFFSET_BASIS, &(url.len() as u64).to_le_bytes());
    fnv1a(length, &url[url.len().saturating_sub(DIGEST_BYTES)..])
}
