//! Loads a PDF's objects, within a budget and until a cancel.

use std::{cell::RefCell, collections::HashSet};

use haltable::ExecuteContext;
use lopdf::{DecompressError, Document, Error, LoadOptions, Object, ObjectId, Stream};
use regex::bytes::Regex;

use crate::doc::{
    fault::{Fault, Result},
    limits::{self, Budget},
    source::Source,
};

thread_local! {
    /// lopdf's filter is a plain function, and can get its state no other way.
    static LOADING: RefCell<Option<Loading>> = const { RefCell::new(None) };
}

struct Loading {
    cx: ExecuteContext,
    budget: Budget,
    verdict: Result<()>,
}

pub(super) fn load(source: &Source) -> Result<Document> {
    let bytes = source.head(limits::FILE)?;
    check_lengths(&bytes)?;
    // If the index leads to no page, the file is searched for its objects.
    for force_reconstruct in [false, true] {
        let budget = Budget::new("its objects take", limits::HELD);
        LOADING.set(Some(Loading { cx: source.cx.clone(), budget, verdict: Ok(()) }));
        let options = LoadOptions {
            filter: Some(filter),
            max_decompressed_size: Some(limits::PIECE as usize),
            force_reconstruct,
            ..LoadOptions::default()
        };
        let loaded = Document::load_mem_with_options(&bytes, options);
        LOADING.take().map_or(Ok(()), |loading| loading.verdict)?;
        match loaded {
            // One that opens without a password has been decrypted by now.
            Ok(document) if document.trailer.has(b"Encrypt") => return Err(Fault::encrypted()),
            Ok(document) if document.page_iter().next().is_some() => return Ok(document),
            Ok(_) => {}
            Err(Error::Decryption(_) | Error::UnsupportedSecurityHandler(_)) => {
                return Err(Fault::encrypted());
            }
            Err(error) => return Err(too_large(&error).unwrap_or_else(|| Fault::damaged(error))),
        }
    }
    Err(Fault::damaged("it has no pages"))
}

/// The fault, if the error is that a stream unpacks to more than it may.
pub(super) fn too_large(error: &Error) -> Option<Fault> {
    let Error::Decompress(DecompressError::MemoryLimitExceeded { limit }) = error else {
        return None;
    };
    Some(Fault::too_large("a stream in it unpacks to", *limit as u64))
}

/// A stream's length may be another object. lopdf recurses without limit if that is a stream too.
fn check_lengths(bytes: &[u8]) -> Result<()> {
    let numbers = |pattern| -> Result<HashSet<_>> {
        let pattern = Regex::new(pattern).map_err(Fault::damaged)?;
        Ok(pattern
            .captures_iter(bytes)
            .filter_map(|found| Some(found.get(1)?.as_bytes()))
            .collect())
    };
    let lengths = numbers(r"(?-u)/Length\s+0*(\d+)\s+\d+\s*R")?;
    if lengths.len() > limits::DEPTH
        && numbers(r"(?-u)0*(\d+)\s+\d+\s*obj\s*<<")?.intersection(&lengths).count() > limits::DEPTH
    {
        return Err(Fault::damaged("its streams are nested too deeply"));
    }
    Ok(())
}

/// Sees each object before it is kept or unpacked. After a fault, it drops them all.
fn filter(id: ObjectId, object: &mut Object) -> Option<(ObjectId, Object)> {
    LOADING.with_borrow_mut(|loading| {
        let loading = loading.as_mut().filter(|loading| loading.verdict.is_ok())?;
        loading.verdict = loading.admit(object);
        loading.verdict.is_ok().then(|| (id, object.clone()))
    })
}

impl Loading {
    fn admit(&mut self, object: &mut Object) -> Result<()> {
        self.cx.check()?;
        if let Object::Stream(stream) = object {
            if stream.dict.get(b"Subtype").and_then(Object::as_name).ok() == Some(b"Image") {
                stream.content = Vec::new();
                stream.start_position = None;
            } else if stream.dict.has(b"First") {
                unpack_objects(stream)?;
            }
        }
        self.budget.spend(weight(object))
    }
}

/// Unpacks a stream of objects so that it is weighed, and checks that it lists none twice.
fn unpack_objects(stream: &mut Stream) -> Result<()> {
    if let Err(error) = stream.decompress_with_limit(limits::PIECE as usize) {
        return too_large(&error).map_or(Ok(()), Err);
    }
    let first = stream.dict.get(b"First").and_then(Object::as_i64).unwrap_or(0);
    let index = String::from_utf8_lossy(stream.content.get(..first as usize).unwrap_or_default());
    let offsets = index.split_whitespace().skip(1).step_by(2);
    let mut seen = HashSet::new();
    match offsets.filter_map(|offset| offset.parse::<u32>().ok()).all(|at| seen.insert(at)) {
        true => Ok(()),
        false => Err(Fault::damaged("its objects overlap")),
    }
}

fn weight(object: &Object) -> usize {
    let entries = |(key, value): (&Vec<u8>, _)| key.len() + weight(value);
    size_of::<Object>()
        + match object {
            Object::Name(bytes) | Object::String(bytes, _) => bytes.len(),
            Object::Array(items) => items.iter().map(weight).sum(),
            Object::Dictionary(dictionary) => dictionary.iter().map(entries).sum(),
            Object::Stream(stream) => {
                stream.content.len() + stream.dict.iter().map(entries).sum::<usize>()
            }
            _ => 0,
        }
}
