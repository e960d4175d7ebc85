//! Caches a message's JSON, so that it is serialised once however many requests contain it.

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::ids;
use crate::{
    model::provider::endpoint::Endpoint,
    protocol::{Encoding, Message},
};

/// An item in a request's list of messages or blocks.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Encoded<'a, T> {
    Cached(&'a RawValue),
    Fresh(T),
}

/// Appends the items that `encode` makes of `message`, taking them from the cache if possible.
///
/// The result of `encode` must depend only on the message and on the endpoint's `encoding_key`,
/// apart from numbered ids, which are never cached. A message caches only the first encoding that
/// it is sent in.
pub(crate) fn append<'a, T: Serialize, I: IntoIterator<Item = T>>(
    list: &mut Vec<Encoded<'a, T>>,
    message: &'a Message,
    endpoint: &Endpoint,
    encode: impl Fn() -> I,
) {
    if ids::are_numbered(endpoint)
        && (message.result().is_some() || message.calls().next().is_some())
    {
        list.extend(encode().into_iter().map(Encoded::Fresh));
        return;
    }

    let encoding = message.encoding(|| {
        // A second copy of an image would cost more than it saves.
        if message.has_images() {
            return None;
        }
        let items = encode().into_iter().map(|item| to_raw_value(&item).ok());
        let items = items.collect::<Option<_>>()?;
        Some(Encoding { form: endpoint.encoding_key.clone(), items })
    });

    match encoding {
        Some(cached) if cached.form == endpoint.encoding_key => {
            list.extend(cached.items.iter().map(|item| Encoded::Cached(item)));
        }
        _ => list.extend(encode().into_iter().map(Encoded::Fresh)),
    }
}
