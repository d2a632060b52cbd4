//! A search query, for messages and for users' names alike.

use std::collections::BTreeSet;

use super::{
    folded::{Folded, run_terms, word_term},
    letters::{Kind, kind_of},
};

/// More terms would barely narrow the hits. The whole query is still checked against each hit's text.
const TERMS_MAX: usize = 16;
/// Phones turn the plain quotation mark into their language's own.
const QUOTES: [char; 11] = ['『', '』', '"', '“', '”', '„', '«', '»', '＂', '「', '」'];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    pub text: String,
    /// A term that a matching text may have instead.
    pub alternative: Option<String>,
    pub is_prefix: bool,
}

impl Term {
    /// The term and its alternative, or the term twice.
    pub fn either(&self) -> [&str; 2] {
        [&self.text, self.alternative.as_ref().unwrap_or(&self.text)]
    }

    /// The first and the last stored term that match, for each of [`Self::either`].
    pub fn ranges(&self) -> [[String; 2]; 2] {
        let last = |text: &str| if self.is_prefix { end_of(text) } else { text.to_owned() };
        self.either().map(|text| [text.to_owned(), last(text)])
    }
}

/// The upper end of the range of texts that start with `prefix`. A range, unlike LIKE, has no wildcards to escape and
/// uses the index on both dialects.
pub fn end_of(prefix: &str) -> String {
    format!("{prefix}{}", char::MAX)
}

pub struct Query {
    /// A word with joints, such as `O'Brien`, matches a text that has it whole or has each of its parts.
    pieces: BTreeSet<(Kind, Vec<String>)>,
    phrases: Vec<Folded>,
}

impl Query {
    pub fn new(query: &str) -> Self {
        let pieces = Folded::new(query).jointed_pieces().collect();
        Self { pieces, phrases: phrases(query).into_iter().map(Folded::new).collect() }
    }

    /// Returns terms that every matching text has. Empty if the query is only punctuation.
    pub fn terms(&self) -> Vec<Term> {
        let exact = |text| Term { text, alternative: None, is_prefix: false };
        let mut terms = BTreeSet::new();
        for (kind, parts) in &self.pieces {
            let piece = parts.concat();
            match kind {
                Kind::Word => {
                    let longest = parts.iter().max_by_key(|part| part.len()).filter(|_| parts.len() > 1);
                    let alternative = longest.map(|part| word_term(part));
                    terms.insert(Term { text: word_term(&piece), alternative, is_prefix: true });
                }
                Kind::Run => {
                    terms.extend(run_terms(&piece, piece.chars().count().min(2)).into_iter().map(exact))
                }
                Kind::Symbol => terms.extend(run_terms(&piece, 1).into_iter().map(exact)),
            }
        }
        terms.into_iter().take(TERMS_MAX).collect()
    }

    pub fn is_in(&self, text: &str) -> bool {
        let text = Folded::new(text);
        let found = Vec::from_iter(text.findable_pieces());
        let has = |kind: Kind, wanted: &str| {
            found.iter().any(|(found_kind, piece)| *found_kind == kind && matches(kind, wanted, piece))
        };
        let is_found = |(kind, parts): &(Kind, Vec<String>)| {
            parts.iter().all(|part| has(*kind, part)) || parts.len() > 1 && has(*kind, &parts.concat())
        };
        self.pieces.iter().all(is_found) && self.phrases.iter().all(|phrase| text.has_phrase(phrase))
    }
}

fn matches(kind: Kind, wanted: &str, piece: &str) -> bool {
    match kind {
        Kind::Word => piece.starts_with(wanted),
        Kind::Run => piece.contains(wanted),
        // The emoji may have further parts, such as a skin tone.
        Kind::Symbol => {
            let mut parts = piece.chars();
            wanted.chars().all(|wanted| parts.any(|part| part == wanted))
        }
    }
}

/// The quoted parts of a query. A quotation mark that ends a word, as in `5"` or a Hebrew abbreviation,
/// opens no phrase, and neither does one that is never closed.
fn phrases(query: &str) -> BTreeSet<&str> {
    let mut phrases = BTreeSet::new();
    let mut opened_at = None;
    for (at, quote) in query.match_indices(QUOTES) {
        match opened_at.take() {
            Some(start) => phrases.extend([&query[start..at]]),
            None if query[..at].ends_with(|last| kind_of(last) == Some(Kind::Word)) => {}
            None => opened_at = Some(at + quote.len()),
        }
    }
    phrases
}
