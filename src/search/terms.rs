//! Tokenises text into terms that every index treats alike: lower-case ASCII, too long to be dropped as a short word,
//! and never a stopword or an operator. Two words may share a term, since hits are checked against the text.
//!
//! Indexes store these terms, so a change here needs a reindex.

use std::collections::BTreeSet;

use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

use crate::model::{Error, Result, check_size};

const QUERY_BYTES_MAX: usize = 512;
/// More terms would barely narrow the hits. The whole query is still checked against each hit's text.
const QUERY_TERMS_MAX: usize = 16;
const TERM_BYTES_MAX: usize = 24;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Piece {
    /// A word, which is matched by prefix.
    Word(String),
    /// A run of characters in a script that has no spaces between words. It is matched by substring.
    Run(Vec<char>),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    pub text: String,
    pub is_prefix: bool,
}

/// A parsed search query.
pub struct ParsedQuery(BTreeSet<Piece>);

impl ParsedQuery {
    pub fn parse(query: &str) -> Result<Self> {
        check_size("q", query.len(), QUERY_BYTES_MAX)?;
        if query.trim().is_empty() {
            return Err(Error::invalid("q: cannot be empty"));
        }
        Ok(Self(pieces(query).into_iter().collect()))
    }

    /// Returns terms that every matching text has. Empty if the query is only punctuation.
    pub fn terms(&self) -> Vec<Term> {
        let mut terms = BTreeSet::new();
        for piece in &self.0 {
            match piece {
                Piece::Word(word) => terms.extend([Term { text: word_term(word), is_prefix: true }]),
                Piece::Run(run) => terms.extend(
                    run.windows(run.len().min(2)).map(|part| Term { text: run_term(part), is_prefix: false }),
                ),
            }
        }
        terms.into_iter().take(QUERY_TERMS_MAX).collect()
    }

    pub fn is_in(&self, text: &str) -> bool {
        let found = pieces(text);
        self.0.iter().all(|wanted| {
            found.iter().any(|piece| match (wanted, piece) {
                (Piece::Word(start), Piece::Word(word)) => word.starts_with(start),
                (Piece::Run(part), Piece::Run(run)) => run.windows(part.len()).any(|window| window == part),
                _ => false,
            })
        })
    }
}

/// A text's terms, each once, separated by spaces.
pub fn of_text(text: &str) -> String {
    let mut terms = BTreeSet::new();
    for piece in pieces(text) {
        match piece {
            Piece::Word(word) => terms.extend([word_term(&word)]),
            Piece::Run(run) => terms.extend(run.windows(1).chain(run.windows(2)).map(run_term)),
        }
    }
    Vec::from_iter(terms).join(" ")
}

fn word_term(word: &str) -> String {
    term("zw", word.chars())
}

fn run_term(part: &[char]) -> String {
    term("zr", part.iter().copied())
}

fn term(kind: &str, letters: impl Iterator<Item = char>) -> String {
    let mut term = kind.to_owned();
    for letter in letters.take(TERM_BYTES_MAX) {
        if letter.is_ascii() { term.push(letter) } else { term += &format!("{:x}", u32::from(letter)) }
    }
    term.truncate(TERM_BYTES_MAX);
    term
}

fn pieces(text: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut open = false;
    for letter in fold(text) {
        let unspaced = is_unspaced(letter);
        let spelled = letter.is_alphanumeric() || is_combining_mark(letter);
        match pieces.last_mut().filter(|_| open) {
            Some(Piece::Run(run)) if unspaced => run.push(letter),
            _ if unspaced => pieces.push(Piece::Run(vec![letter])),
            Some(Piece::Word(word)) if spelled => word.push(letter),
            _ if spelled => pieces.push(Piece::Word(letter.into())),
            _ => {}
        }
        open = unspaced || spelled;
    }
    pieces
}

/// Folds case, width and accents. Marks that form a different letter, as in kana and Devanagari, are kept.
fn fold(text: &str) -> impl Iterator<Item = char> {
    let is_accent = |letter: &char| matches!(u32::from(*letter), 0x300..=0x36F | 0x591..=0x5BD | 0x64B..=0x652 | 0x1DC0..=0x1DFF | 0x20E3 | 0xFE00..=0xFE0F);
    // Going through upper case also turns ß into ss, and a final sigma into an ordinary one.
    let caseless =
        text.nfkd().flat_map(char::to_lowercase).flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    let unstroked = |letter| match letter {
        'ø' => 'o',
        'ł' => 'l',
        'đ' => 'd',
        other => other,
    };
    caseless.filter(move |letter| !is_accent(letter)).map(unstroked).nfc()
}

/// Thai, Lao, Myanmar, Khmer, kana, Han, Hangul (whose particles are joined on) and emoji.
fn is_unspaced(letter: char) -> bool {
    matches!(
        u32::from(letter),
        0xE00..=0xEFF | 0x1000..=0x109F | 0x1100..=0x11FF | 0x1780..=0x17FF | 0x2600..=0x27BF | 0x3005..=0x3007
            | 0x3041..=0x30FA | 0x30FC..=0x30FF | 0x3400..=0x9FFF | 0xAC00..=0xD7A3 | 0x1F300..=0x1FAFF | 0x20000..=0x323AF
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_terms_never_change() {
        assert_eq!(of_text("Café, café я 北京!"), "zr4eac zr5317 zr53174eac zw44f zwcafe");
        assert_eq!(of_text(&"x".repeat(99)).len(), TERM_BYTES_MAX);
    }

    #[test]
    fn whatever_is_in_a_text_is_proposed_by_its_terms() {
        let long = "Donaudampfschifffahrtsgesellschaft";
        for (query, text, expected) in [
            ("STRASSE", "Straße", true),
            ("οδοσ", "ΟΔΟΣ", true),
            ("istanbul", "İstanbul", true),
            ("lodz", "Łódź", true),
            ("cafe\u{301}", "CAFÉ", true),
            ("ａｂｃ ｶﾞ", "abc ガス", true),
            ("か", "がっこう", false),
            ("कि", "का", false),
            ("สวัส", "พูดสวัสดี", true),
            ("👍", "ok👍🏽", true),
            ("iphone 手机", "新iPhone手机", true),
            ("北京大", "北京和京大", false),
            ("ell", "hello", false),
            (long, &format!("{long}skapitän"), true),
            (&format!("{long}x"), long, false),
        ] {
            let needle = ParsedQuery::parse(query).unwrap();
            let stored = of_text(text);
            assert_eq!(needle.is_in(text), expected, "{query}");
            let proposed = |term: &Term| {
                stored.split(' ').any(|one| one == term.text || term.is_prefix && one.starts_with(&term.text))
            };
            assert!(!expected || needle.terms().iter().all(proposed), "{query}");
        }
    }
}
