//! Matches the pattern of a halt, deny or ask rule against the URIs in a call.
//!
//! A server may take many spellings for one URI, so the pattern and the URI are both reduced to the
//! form `scheme:/host/name/name`. That errs towards a match, so it is of no use to an allow rule.

use std::iter;

use globset::{GlobBuilder, GlobMatcher};
use percent_encoding::percent_decode_str;

/// The characters that have a meaning in a glob.
const GLOB_SYNTAX: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];
/// How many of the folders that a URI is in are tried, from the outermost on.
const MAX_FOLDERS: usize = 128;

/// A glob for URIs, such as `file:///private/**`.
#[derive(Clone, Debug)]
pub(super) struct UriPattern(GlobMatcher);

impl UriPattern {
    /// Returns `None` unless the text is a glob with `://` in its first word.
    pub fn new(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://").filter(|(scheme, _)| !scheme.contains(' '))?;
        let rest: String = rest.split_inclusive(GLOB_SYNTAX).map(decode_glob_piece).collect();
        let (host, path) = rest.split_once('/').unwrap_or((rest.as_str(), ""));
        let glob = reduce(scheme, host, path);
        let glob = GlobBuilder::new(&glob).literal_separator(true).case_insensitive(true).build();
        Some(Self(glob.ok()?.compile_matcher()))
    }

    /// Whether an argument is a URI or an absolute path that may be within the pattern.
    pub fn may_match(&self, argument: &str) -> bool {
        // Parsers of URLs skip tabs and line breaks, and take a backslash for a slash.
        let text = argument.trim().replace(['\t', '\r', '\n'], "").replace('\\', "/");
        if text.starts_with('/') {
            return self.covers(&reduce("file", "", &text));
        }
        let Some((scheme, rest)) = text.split_once(":/") else { return false };
        let rest = rest.trim_start_matches('/');
        let without_query = rest.split(['?', '#']).next().unwrap_or(rest);

        [rest, without_query].into_iter().any(|rest| {
            let rest = percent_decode_str(rest).decode_utf8_lossy();
            let (authority, path) = rest.split_once('/').unwrap_or((&*rest, ""));
            let with_port = authority.rsplit('@').next().unwrap_or(authority);
            let host = with_port.rsplit_once(':').map_or(with_port, |(host, _)| host);
            // In `file:///a/../b`, the first name is no host.
            self.covers(&reduce(scheme, "", &rest))
                || [authority, with_port, host]
                    .into_iter()
                    .any(|host| self.covers(&reduce(scheme, host, path)))
        })
    }

    /// Whether the glob matches a reduced URI, a folder that it is in, or anything in it.
    fn covers(&self, uri: &str) -> bool {
        let folders = uri.match_indices('/').take(MAX_FOLDERS).map(|(end, _)| &uri[..end]);
        // Only a wildcard matches the name NUL.
        iter::once(uri).chain(folders).any(|part| self.0.is_match(part))
            || self.0.is_match(format!("{uri}/\0"))
    }
}

/// Joins the parts of a URI with single slashes, and resolves each `.` and `..` in its path.
fn reduce(scheme: &str, host: &str, path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop(),
            name => names.push(name),
        }
    }

    let is_local = scheme.eq_ignore_ascii_case("file") && host.eq_ignore_ascii_case("localhost");
    let host = (!host.is_empty() && !is_local).then_some(host);
    host.into_iter().chain(names).fold(format!("{scheme}:"), |uri, name| uri + "/" + name)
}

/// Decodes a piece of a glob that has syntax only at its end. What is decoded stays literal.
fn decode_glob_piece(piece: &str) -> String {
    let literal = piece.trim_end_matches(GLOB_SYNTAX);
    globset::escape(&percent_decode_str(literal).decode_utf8_lossy()) + &piece[literal.len()..]
}
