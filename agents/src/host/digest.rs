//! Derives names and ids for the store from texts of any length.

use std::array;

use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

pub fn sha256_hex(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns a UUID that is the same whenever the text is.
pub fn uuid_from(text: &str) -> Uuid {
    let digest = Sha256::digest(text);
    Builder::from_custom_bytes(array::from_fn(|index| digest[index])).into_uuid()
}
