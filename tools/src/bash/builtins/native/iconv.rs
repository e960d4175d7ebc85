//! `iconv`, which converts text from one character encoding to another.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, mem};

use super::{CommandError, CommandResult, Invocation};

/// A character encoding.
///
/// Some need code of their own, because encoding_rs follows the web's rules: it takes ASCII and
/// Latin-1 for Windows-1252, and never writes UTF-16.
#[derive(Clone, Copy)]
pub(super) enum Charset {
    Ascii,
    Latin1,
    /// UTF-16 with a byte order mark.
    Utf16,
    Other(&'static Encoding),
}

struct Decoded {
    /// The text, without any invalid sequences.
    text: String,
    has_errors: bool,
}

impl Charset {
    pub fn from_name(name: &str) -> CommandResult<Self> {
        match &*name.to_lowercase().replace(['-', '_'], "") {
            "ascii" | "usascii" => Ok(Self::Ascii),
            "latin1" | "iso88591" | "l1" => Ok(Self::Latin1),
            "utf16" => Ok(Self::Utf16),
            _ => match Encoding::for_label_no_replacement(name.as_bytes()) {
                Some(encoding) => Ok(Self::Other(encoding)),
                None => Err(CommandError::unsupported(format!(
                    "'{name}' is not supported in this shell. Name a plain encoding, and use -c to drop \
                     what it lacks."
                ))),
            },
        }
    }

    fn decode(self, bytes: &[u8]) -> Decoded {
        let (text, has_errors) = match self {
            Self::Ascii => {
                let ascii = bytes.iter().filter(|byte| byte.is_ascii());
                let text = ascii.map(|byte| char::from(*byte)).collect();
                return Decoded { text, has_errors: !bytes.is_ascii() };
            }
            Self::Latin1 => (mem::decode_latin1(bytes), false),
            Self::Utf16 if bytes.starts_with(b"\xfe\xff") => {
                UTF_16BE.decode_with_bom_removal(bytes)
            }
            Self::Utf16 => UTF_16LE.decode_with_bom_removal(bytes),
            Self::Other(encoding) => encoding.decode_without_bom_handling(bytes),
        };
        let text = if has_errors { text.replace('\u{fffd}', "") } else { text.into() };
        Decoded { text, has_errors }
    }

    /// Encodes a character, or returns `None` if this encoding does not have it.
    fn encode(self, character: char) -> Option<Vec<u8>> {
        let mut buffer = [0; 4];
        let text = &*character.encode_utf8(&mut buffer);
        match self {
            Self::Ascii => character.is_ascii().then(|| text.into()),
            Self::Latin1 => u8::try_from(character).ok().map(|byte| vec![byte]),
            Self::Utf16 => Self::Other(UTF_16LE).encode(character),
            Self::Other(to) if to == UTF_16LE => {
                Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect())
            }
            Self::Other(to) if to == UTF_16BE => {
                Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect())
            }
            Self::Other(to) => {
                let (bytes, _, has_errors) = to.encode(text);
                (!has_errors).then(|| bytes.into())
            }
        }
    }
}

pub async fn iconv(call: &Invocation<'_>) -> CommandResult {
    let options = &call.options;
    let target = options.value("t").unwrap_or("utf-8").to_lowercase();
    let drops_invalid = options.has("c") || target.ends_with("//ignore");
    let to = match target.trim_end_matches("//ignore") {
        // UTF-8 has every character, so nothing is transliterated.
        "utf-8//translit" => Charset::Other(UTF_8),
        name => Charset::from_name(name)?,
    };
    let from = Charset::from_name(options.value("f").unwrap_or("utf-8"))?;

    let mut output = Vec::new();
    for name in call.operands_or_stdin() {
        let Decoded { text, has_errors } = from.decode(&call.read(name).await?);
        if has_errors && !drops_invalid {
            return Err(format!("{name}: illegal input sequence").into());
        }

        // The byte order mark goes before the first character.
        if matches!(to, Charset::Utf16) && output.is_empty() && !text.is_empty() {
            output.extend(b"\xff\xfe");
        }
        for character in text.chars() {
            match to.encode(character) {
                Some(bytes) => output.extend(bytes),
                None if drops_invalid => {}
                None => return Err(format!("{name}: {target} has no '{character}'").into()),
            }
        }
    }

    match options.value("o") {
        Some(name) => call.write(name, &output).await,
        None => call.print(output).await,
    }
}
