//! Turns a file in any common encoding into text, a piece at a time.

use std::io::{Read, Take};

use chardetng::EncodingDetector;
use encoding_rs::{Decoder, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1250, WINDOWS_1252};

use super::{fault::Result, source::Source};

const READ_BYTES: u64 = 64 * 1024;
/// How much of the lines that are not ASCII an encoding is guessed from.
const EVIDENCE_BYTES: usize = 32 * 1024;

pub(super) struct Decoded<'a> {
    file: Take<&'a Source<'a>>,
    /// `None` after the file's end.
    decoder: Option<Decoder>,
    piece: String,
    guessed: Option<&'static Encoding>,
    has_bad_bytes: bool,
}

impl<'a> Decoded<'a> {
    /// A BOM overrules `named`.
    pub fn open(source: &'a Source<'a>, named: Option<&'static Encoding>) -> Result<Self> {
        let (encoding, guessed) = match named.or(evident(&source.head(READ_BYTES)?)) {
            Some(encoding) => (encoding, None),
            None => guess(source).map(|guess| (guess, (guess != UTF_8).then_some(guess)))?,
        };
        let (file, decoder) = (source.start()?, Some(encoding.new_decoder()));
        Ok(Self { file, decoder, piece: String::new(), guessed, has_bad_bytes: false })
    }

    pub fn next(&mut self) -> Result<Option<&str>> {
        let Some(decoder) = &mut self.decoder else { return Ok(None) };
        let bytes = block(&mut self.file)?;
        self.piece.clear();
        self.piece.reserve(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let (.., replaced) = decoder.decode_to_string(&bytes, &mut self.piece, bytes.is_empty());
        self.has_bad_bytes |= replaced;
        if bytes.is_empty() {
            self.decoder = None;
        }
        Ok(Some(&self.piece))
    }

    /// What may have been misread.
    pub fn notes(&self) -> Vec<String> {
        let guessed = self.guessed.map(|encoding| {
            format!("Read as {}, a guess. If letters look wrong, set `encoding`.", encoding.name())
        });
        let bad = self.has_bad_bytes.then(|| {
            "\u{fffd} stands for bytes that do not fit the encoding. `encoding` sets another."
                .into()
        });
        guessed.into_iter().chain(bad).collect()
    }
}

/// A file's first bytes as text, with its ASCII right at least, unless they are binary.
pub(super) fn glimpse(head: &[u8]) -> Option<String> {
    let (text, ..) = evident(head).unwrap_or(UTF_8).decode(head);
    let count = |is: fn(&char) -> bool| text.chars().filter(is).count();
    // Exports leave some NULs in text, and logs have colour codes and backspaces.
    let controls = count(|c| matches!(c, '\x01'..='\x06' | '\x0e'..='\x19'));
    let is_binary = controls > 1 + head.len() / 50 || count(|c| *c == '\0') * 3 > count(|_| true);
    (!is_binary).then(|| text.into_owned())
}

/// The encoding that a BOM names, or the NULs of UTF-16 give away.
fn evident(head: &[u8]) -> Option<&'static Encoding> {
    let nuls = |from| head.iter().skip(from).step_by(2).filter(|byte| **byte == 0).count();
    let prevails = |these, those| these > head.len() / 16 && these > 1 && these > 8 * those;
    match (Encoding::for_bom(head), nuls(0), nuls(1)) {
        (Some((encoding, _)), ..) => Some(encoding),
        (_, even, odd) if prevails(odd, even) => Some(UTF_16LE),
        (_, even, odd) if prevails(even, odd) => Some(UTF_16BE),
        _ => None,
    }
}

/// The first letter that is not ASCII may come anywhere, so this may read the whole file.
fn guess(source: &Source) -> Result<&'static Encoding> {
    let (mut file, mut evidence) = (source.start()?, vec![b'\n']);
    while evidence.len() < EVIDENCE_BYTES && file.limit() > 0 {
        match block(&mut file)? {
            bytes if bytes.is_empty() => break,
            bytes if bytes.is_ascii() => {}
            bytes => {
                let lines = bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r'));
                evidence.extend(lines.filter(|line| !line.is_ascii()).flatten());
            }
        }
    }
    let (mut good, mut bad) = (0, 0);
    for chunk in evidence.utf8_chunks() {
        good += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
        bad += usize::from(!chunk.invalid().is_empty());
    }
    // A few bad bytes do not make UTF-8 something else.
    if good >= 3 * bad {
        return Ok(UTF_8);
    }
    let mut detector = EncodingDetector::new();
    detector.feed(&evidence, false);
    let guess = detector.guess(None, false);
    // The detector takes the sign in `£5` or `(£)` for a Polish letter.
    let is_pound = |bytes: &[u8]| matches!(bytes, [..b'A', 0xa3, b'0'..=b'9' | b')']);
    Ok(if guess == WINDOWS_1250 && evidence.windows(3).any(is_pound) {
        WINDOWS_1252
    } else {
        guess
    })
}

fn block(file: &mut impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(READ_BYTES as usize);
    file.take(READ_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
