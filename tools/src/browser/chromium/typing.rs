//! Presses keys, and fills in fields.

use std::cmp::Ordering;

use serde::Deserialize;
use serde_json::json;

use super::{frame::Frame, input::Need, keyboard::Key, page::Page};
use crate::browser::error::BrowserError;

/// A longer text is pasted, because each key takes some milliseconds.
const MAX_TYPED_CHARACTERS: usize = 300;
const MAX_ARROW_PRESSES: usize = 1000;

/// How a field takes its value.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    /// It is typed, on one line.
    Line,
    Lines,
    /// The script sets it, because the keys for a date or a list depend on the locale.
    Direct,
    /// The arrow keys lead to it, as on a slider.
    Arrows,
}

impl Page {
    /// Presses a key on an element, or else on the one that has the focus.
    pub async fn press_key(&self, key: &str, selector: Option<&str>) -> Result<(), BrowserError> {
        let key: Key = key.parse()?;
        if let Some(selector) = selector {
            let attempt = || async {
                self.find(selector, Need::Enabled).await?.run::<()>(json!({"task": "focus"})).await
            };
            self.retry(attempt).await?;
        }
        self.conclude(self.press(&key)).await
    }

    pub async fn set_field(&self, selector: &str, value: &str) -> Result<(), BrowserError> {
        let attempt = || async {
            let frame = self.find(selector, Need::Enabled).await?;
            let entry: Entry = frame.run(json!({"task": "prepare_field", "value": value})).await?;
            Ok((frame, entry))
        };
        let (frame, entry) = self.retry(attempt).await?;

        let entered = match entry {
            Entry::Line => {
                self.type_text(&frame, &value.lines().collect::<Vec<_>>().join(" ")).await
            }
            Entry::Lines => self.type_text(&frame, &value.replace("\r\n", "\n")).await,
            Entry::Direct => frame.run(json!({"task": "set_directly", "value": value})).await,
            Entry::Arrows => self.slide_to(&frame, value.trim().parse().unwrap_or(f64::NAN)).await,
        };
        entered?;

        let commit = async {
            // This fails if the keys have made the page navigate, and then nothing is left to do.
            let request = json!({"task": "commit_field", "value": value});
            if let Ok(Some(note)) = frame.run::<Option<String>>(request).await {
                self.note(note);
            }
            Ok(())
        };
        self.conclude(commit).await
    }

    async fn press(&self, key: &Key) -> Result<(), BrowserError> {
        self.send_both("Input.dispatchKeyEvent", key.events()).await
    }

    /// Types over the selection.
    async fn type_text(&self, frame: &Frame, text: &str) -> Result<(), BrowserError> {
        if text.is_empty() {
            return self.press(&"Delete".parse()?).await;
        }
        if text.chars().count() > MAX_TYPED_CHARACTERS {
            frame.run::<()>(json!({"task": "paste", "text": text})).await?;
            // Some pages read a field only when a key is released in it.
            return self.press(&"End".parse()?).await;
        }
        for character in text.chars() {
            // The Enter key would send a form or a chat message, and Tab would leave the field.
            if character.is_control() {
                self.call("Input.insertText", json!({"text": character})).await?;
            } else {
                self.press(&Key::typing(character)).await?;
            }
        }
        Ok(())
    }

    /// Presses an arrow key until the element's value has reached `wanted`, or stops moving.
    async fn slide_to(&self, frame: &Frame, wanted: f64) -> Result<(), BrowserError> {
        let read = || frame.run::<Option<f64>>(json!({"task": "number"}));
        let side_of = |value: Option<f64>| value?.partial_cmp(&wanted);

        let mut value = read().await?;
        let side = side_of(value);
        let keys = match side {
            Some(Ordering::Less) => ["ArrowUp", "ArrowRight"],
            Some(Ordering::Greater) => ["ArrowDown", "ArrowLeft"],
            _ => return Ok(()),
        };
        // A slider may follow the keys of only one axis.
        for key in keys {
            let key: Key = key.parse()?;
            for _ in 0..MAX_ARROW_PRESSES {
                self.press(&key).await?;
                let previous = std::mem::replace(&mut value, read().await?);
                if side_of(value) != side {
                    return Ok(());
                }
                if value == previous {
                    break;
                }
            }
        }
        Ok(())
    }
}
