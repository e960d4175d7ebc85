//! Any body, to all three stream readers. See docs/models.md.

#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| haltable::model::fuzz(body, body.len() as u64));
