//! Suggests what a misspelt name was meant to be.

/// A question that names the nearest of `known`, if any is near.
pub fn suggest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let given = format!("{given:.80}").to_lowercase();
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&given, name), name));
    let (score, nearest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.8).then(|| format!("Did you mean `{nearest}`?"))
}
