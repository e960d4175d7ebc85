//! Prints a crate's public API from rustdoc's JSON, and fails if it names a crate that it must not.

use std::{collections::HashSet, error::Error, path::Path};

use public_api::{Builder, PublicItem, tokens::Token};

/// Crates whose types any of the three may show, with the parts that those crates are made of.
const SHOWN: &str = "haltable haltable_agents haltable_tools alloc core std futures_core schemars \
    serde serde_core serde_json tokio tokio_util tower_service uuid";
const SHOWN_BY_THE_SERVICE: &str = "axum axum_core";
/// A model takes an HTTP client of the user's, for proxies and certificates.
const SHOWN_BY_HTTP_CLIENT: &str = "reqwest";
/// Every type has these or not by chance, and no program relies on them.
const NOISE: &str = "Freeze RefUnwindSafe StructuralPartialEq UnsafeUnpin UnwindSafe";
/// Nearly every type has these, so only their lack is listed.
const USUAL: &str = "Send Sync Unpin";

fn main() -> Result<(), Box<dyn Error>> {
    let json = std::env::args().nth(1).ok_or("usage: list-api RUSTDOC.json")?;
    let api = Builder::from_rustdoc_json(&json).omit_blanket_impls(true).build()?;
    let impls_of_traits: HashSet<_> =
        api.items().filter(|item| implemented(item).is_some()).map(PublicItem::id).collect();
    let is_given_by_its_trait = |item: &PublicItem| {
        item.parent_id().is_some_and(|parent| impls_of_traits.contains(&parent))
            && item.to_string().starts_with("pub ")
            && !item.to_string().starts_with("pub type")
    };

    let own = Path::new(&json).file_stem().unwrap_or_default().to_string_lossy();
    let (mut listed, mut leaks) = (HashSet::new(), Vec::new());
    for item in api.items().filter(|item| !is_given_by_its_trait(item) && !is_noise(item)) {
        let line = short(item, &own);
        let in_service = item.to_string().contains("haltable_agents::service");
        let is_http_client = item.to_string().contains("ModelBuilder<M>::http_client");
        let is_shown = |name| {
            has(SHOWN, name)
                || in_service && has(SHOWN_BY_THE_SERVICE, name)
                || is_http_client && has(SHOWN_BY_HTTP_CLIENT, name)
        };
        if !crates(item).into_iter().all(is_shown) {
            leaks.push(item.to_string());
        }
        // An item that is exported twice brings its impls along twice.
        if listed.insert(line.clone()) {
            println!("{line}");
        }
    }
    if !leaks.is_empty() {
        eprintln!("These show a dependency's type, which would tie our version to its:");
        leaks.iter().for_each(|leak| eprintln!("  {leak}"));
        std::process::exit(1);
    }
    Ok(())
}

fn has(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

/// The name of the trait, if the item implements one.
fn implemented(item: &PublicItem) -> Option<String> {
    let line = item.to_string();
    let (head, _) = line.strip_prefix("impl")?.split_once(" for ")?;
    head.rsplit("::").next().map(String::from)
}

fn is_noise(item: &PublicItem) -> bool {
    let (line, name) = (item.to_string(), implemented(item).unwrap_or_default());
    has(NOISE, &name) || has(USUAL, &name) && !line.contains('!') && !line.contains(" where ")
}

/// The first segment of each path.
fn crates(item: &PublicItem) -> Vec<&str> {
    let tokens = Vec::from_iter(item.tokens());
    let starts = tokens.windows(3).filter_map(|three| match three {
        [before, Token::Identifier(name), after]
            if before.text() != "::" && after.text() == "::" =>
        {
            Some(name.as_str())
        }
        _ => None,
    });
    starts.collect()
}

/// The line, without the modules of other crates' types: they may move, and the API stays the same.
fn short(item: &PublicItem, own: &str) -> String {
    let (mut line, mut foreign) = (String::new(), false);
    let tokens = Vec::from_iter(item.tokens());
    for (at, token) in tokens.iter().enumerate() {
        let starts_path = tokens.get(at + 1).is_some_and(|next| next.text() == "::")
            && at.checked_sub(1).is_none_or(|before| tokens[before].text() != "::");
        match token {
            Token::Identifier(name) if starts_path && name != own => {
                foreign = true;
                if !has("alloc core std", name) {
                    line += &format!("{name}::");
                }
            }
            Token::Identifier(_) if foreign => {}
            _ if foreign && token.text() == "::" => {}
            _ => {
                foreign = false;
                line += token.text();
            }
        }
    }
    line
}
