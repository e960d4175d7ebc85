//! Ranks tools for a query: exact names first, and the others by BM25 over several fields.
//!
//! Searches are rare, so each reads all the tools, and no agent has to keep an index in memory.

use std::collections::HashSet;

use super::{Source, words};
use crate::{
    context::{Cancelled, ExecuteContext},
    tool::DynTool,
};

/// The most words of a query that count.
const MAX_TERMS: usize = 24;
/// The most tools that one query can ask for by name.
const MAX_NAMED: usize = 10;
/// The weight of a word in a tool's name, where one in its description has the weight 1.
const NAME_WEIGHT: f64 = 4.0;
/// The weight of a word that only starts like a term, as `repository` does for `repo`.
const PREFIX_WEIGHT: f64 = 0.4;
const MIN_PREFIX_BYTES: usize = 4;
/// BM25's `k1`, which sets how soon further uses of a word stop adding to a score.
const SATURATION: f64 = 1.2;
/// The number of words beyond which a description's length lowers the weight of each.
const USUAL_WORDS: f64 = 30.0;
/// A tool is left out if its score is less than this part of the best one.
const MIN_RELATIVE_SCORE: f64 = 0.3;

/// How one tool matches the terms of a query.
struct Match<'a> {
    tool: &'a DynTool,
    /// The weighted number of uses of each term.
    frequencies: Vec<f64>,
    /// The part of the words in the tool's own name that are terms.
    name_coverage: f64,
}

/// Returns up to `limit` tools, the best first. A query of nothing but names gets just those tools.
pub(super) fn best(
    sources: &[Source],
    query: &str,
    limit: usize,
    cx: &ExecuteContext,
) -> Result<Vec<DynTool>, Cancelled> {
    let (mut found, is_only_names) = named(sources, query);
    if !is_only_names {
        let mut ranked = ranked(sources, query, cx)?;
        ranked.retain(|tool| found.iter().all(|named| named.name() != tool.name()));
        found.extend(ranked.into_iter().take(limit.saturating_sub(found.len())));
    }
    Ok(found.into_iter().cloned().collect())
}

/// Returns the tools that the query names, and whether it has no other words.
fn named<'a>(sources: &'a [Source], query: &str) -> (Vec<&'a DynTool>, bool) {
    let parts = query.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-');
    let names: Vec<&str> = parts.filter(|part| !part.is_empty()).take(MAX_TERMS).collect();

    let mut found: Vec<&DynTool> = Vec::new();
    let mut is_only_names = true;
    for name in &names {
        // Among other words, a plain one such as `search` is not meant as a name.
        let is_name =
            names.len() == 1 || name.contains(['_', '-']) || words::split(name).count() > 1;
        let with = |name_of: for<'t> fn(&Source, &'t DynTool) -> &'t str| -> Vec<&'a DynTool> {
            let all = sources
                .iter()
                .flat_map(|source| source.tools.iter().map(move |tool| (source, tool)));
            all.filter(|&(source, tool)| name_of(source, tool).eq_ignore_ascii_case(name))
                .map(|(_, tool)| tool)
                .collect()
        };

        let mut tools = with(|_, tool| tool.name());
        is_only_names &= !tools.is_empty();
        if tools.is_empty() && is_name {
            tools = with(|source, tool| source.short_name(tool));
        }
        tools.retain(|tool| found.iter().all(|known| known.name() != tool.name()));
        found.extend(tools.into_iter().take(MAX_NAMED - found.len()));
    }
    (found, is_only_names)
}

/// Returns the tools that match the query's words well, the best first.
fn ranked<'a>(
    sources: &'a [Source],
    query: &str,
    cx: &ExecuteContext,
) -> Result<Vec<&'a DynTool>, Cancelled> {
    let mut seen = HashSet::new();
    let stems = words::split(query).filter(|word| words::is_meaningful(word)).map(words::stem);
    let terms: Vec<String> =
        stems.filter(|term| seen.insert(term.clone())).take(MAX_TERMS).collect();

    let mut matches = Vec::new();
    for source in sources {
        for tool in &source.tools {
            cx.check()?;
            matches.push(Match::new(source, tool, &terms));
        }
    }

    // A term counts for more the fewer tools have it.
    let rarity = |term: usize| {
        let having = matches.iter().filter(|it| it.frequencies[term] > 0.0).count() as f64;
        (1.0 + (matches.len() as f64 - having + 0.5) / (having + 0.5)).ln()
    };
    let rarities: Vec<f64> = (0..terms.len()).map(rarity).collect();

    let mut scored: Vec<_> = matches.iter().map(|it| (it.score(&rarities), it.tool)).collect();
    let top = scored.iter().map(|(score, _)| *score).fold(0.0, f64::max);
    scored.retain(|(score, _)| *score > top * MIN_RELATIVE_SCORE);
    scored.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    Ok(scored.into_iter().map(|(_, tool)| tool).collect())
}

impl<'a> Match<'a> {
    fn new(source: &Source, tool: &'a DynTool, terms: &[String]) -> Self {
        let stems = |text: &str| words::split(text).map(words::stem).collect::<Vec<_>>();
        let name = stems(source.short_name(tool));
        let server = source.server.as_ref().map(|server| stems(&server.name)).unwrap_or_default();
        let description = stems(tool.description());

        let mut arguments = Vec::new();
        let mut details = Vec::new();
        for (argument, schema) in tool.parameters()["properties"].as_object().into_iter().flatten()
        {
            arguments.extend(stems(argument));
            details.extend(stems(schema["description"].as_str().unwrap_or_default()));
        }

        let by_length = |words: &[String]| 1.0 / (words.len() as f64 / USUAL_WORDS).max(1.0);
        let fields = [
            (&name, NAME_WEIGHT),
            (&server, NAME_WEIGHT),
            (&description, by_length(&description)),
            (&arguments, by_length(&arguments)),
            (&details, by_length(&details) / 2.0),
        ];
        let frequency = |term: &String| -> f64 {
            let uses =
                |words: &[String]| words.iter().map(|word| likeness(term, word)).sum::<f64>();
            fields.iter().map(|(words, weight)| uses(words) * weight).sum()
        };

        let covered = name.iter().filter(|word| terms.contains(word)).count();
        Self {
            tool,
            frequencies: terms.iter().map(frequency).collect(),
            name_coverage: covered as f64 / name.len().max(1) as f64,
        }
    }

    /// Of two tools that have the same terms, the one whose name has fewer other words wins.
    fn score(&self, rarities: &[f64]) -> f64 {
        let parts = self.frequencies.iter().zip(rarities);
        let sum: f64 = parts.map(|(uses, rarity)| rarity * uses / (uses + SATURATION)).sum();
        sum * (1.0 + self.name_coverage / 2.0)
    }
}

fn likeness(term: &str, word: &str) -> f64 {
    let (short, long) = if term.len() <= word.len() { (term, word) } else { (word, term) };
    if short == long {
        1.0
    } else if short.len() >= MIN_PREFIX_BYTES && long.starts_with(short) {
        PREFIX_WEIGHT
    } else {
        0.0
    }
}
