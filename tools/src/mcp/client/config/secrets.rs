//! Redacts the secrets that a server was given from the errors that quote it.

use haltable::__private::masked;

/// Shorter values, such as `true` or a port, are not redacted, because they would match by chance.
const MIN_BYTES: usize = 8;

/// The values that may be secret, longest first.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<Secret>);

#[derive(Clone)]
struct Secret {
    value: String,
    /// The text that is shown in place of the value.
    label: String,
}

impl Secrets {
    pub fn add(&mut self, value: &str, label: impl Into<String>) {
        if value.len() >= MIN_BYTES {
            // Longer values must be replaced first, because they may contain shorter ones.
            let index = self.0.partition_point(|secret| secret.value.len() >= value.len());
            self.0.insert(index, Secret { value: value.into(), label: label.into() });
        }
    }

    pub fn merge(&mut self, other: Self) {
        for Secret { value, label } in other.0 {
            self.add(&value, label);
        }
    }

    pub fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for Secret { value, label } in &self.0 {
            text = text.replace(value, label);
        }
        // The mask covers OAuth tokens, which change while the server is in use.
        masked(&text).into_owned()
    }
}
