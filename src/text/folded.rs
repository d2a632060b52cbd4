//! A text as search compares it: folded, and split into words, runs and symbols.

use std::{collections::BTreeSet, ops::Range};

use unicode_segmentation::UnicodeSegmentation;

use super::letters::{Kind, emoji_parts, fold_grapheme, is_emoji, is_joint, kind_of};

const TERM_BYTES_MAX: usize = 24;

#[derive(Default)]
pub struct Folded {
    /// White space is collapsed, and punctuation is kept for phrases.
    text: String,
    pieces: Vec<(Kind, Range<usize>)>,
    /// The offsets at which an apostrophe or an invisible character was left out. A word is also found from each of
    /// them, as `l'homme` is by `homme`.
    joints: Vec<usize>,
}

impl Folded {
    pub fn new(text: &str) -> Self {
        let mut folded = Self::default();
        // Segmenting takes most of the time, and ASCII does not need it.
        if text.is_ascii() {
            text.chars().for_each(|letter| folded.push(letter.to_ascii_lowercase()));
            return folded;
        }
        for grapheme in text.graphemes(true) {
            if grapheme.is_ascii() || grapheme.chars().all(is_joint) {
                grapheme.chars().for_each(|letter| folded.push(letter.to_ascii_lowercase()));
            } else if is_emoji(grapheme) {
                let start = folded.text.len();
                folded.text.extend(emoji_parts(grapheme));
                folded.pieces.push((Kind::Symbol, start..folded.text.len()));
            } else {
                fold_grapheme(grapheme).chars().for_each(|letter| folded.push(letter));
            }
        }
        folded
    }

    fn push(&mut self, letter: char) {
        let start = self.text.len();
        if !letter.is_ascii_alphanumeric() && is_joint(letter) {
            return self.joints.push(start);
        }
        match letter.is_whitespace() {
            true if self.text.ends_with(' ') => {}
            true => self.text.push(' '),
            false => self.text.push(letter),
        }
        let Some(kind) = kind_of(letter) else { return };
        match self.pieces.last_mut() {
            Some((last, range)) if *last == kind && kind != Kind::Symbol && range.end == start => {
                range.end = self.text.len()
            }
            _ => self.pieces.push((kind, start..self.text.len())),
        }
    }

    /// The terms under which an index stores this text, each once.
    ///
    /// Terms are lower-case ASCII, too long to be dropped as short words, and never a stop word or an operator. So every
    /// index treats them alike. Two words may share a term, since hits are checked against the text.
    pub fn terms(&self) -> BTreeSet<String> {
        let mut terms = BTreeSet::new();
        for (kind, piece) in self.findable_pieces() {
            match kind {
                Kind::Word => terms.extend([word_term(piece)]),
                Kind::Run => terms.extend(run_terms(piece, 1).into_iter().chain(run_terms(piece, 2))),
                Kind::Symbol => terms.extend(run_terms(piece, 1)),
            }
        }
        terms
    }

    /// Each piece, as the parts between its joints. Only a word has more than one.
    pub(super) fn jointed_pieces(&self) -> impl Iterator<Item = (Kind, Vec<String>)> {
        self.pieces.iter().map(|(kind, range)| {
            let inner =
                self.joints.iter().copied().filter(|joint| *kind == Kind::Word && range.contains(joint));
            let mut ends = Vec::from_iter([range.start].into_iter().chain(inner).chain([range.end]));
            ends.dedup();
            (*kind, ends.windows(2).map(|part| self.text[part[0]..part[1]].to_owned()).collect())
        })
    }

    /// The pieces, and the rest of each word from each of its joints.
    pub(super) fn findable_pieces(&self) -> impl Iterator<Item = (Kind, &str)> {
        let rests = self.joints.iter().filter_map(|&joint| match self.piece_around(joint)? {
            (Kind::Word, word) => Some((Kind::Word, &self.text[joint..word.end])),
            _ => None,
        });
        self.pieces.iter().map(|(kind, range)| (*kind, &self.text[range.clone()])).chain(rests)
    }

    /// Whether `phrase` occurs here without starting or ending inside a word or a symbol.
    pub(super) fn has_phrase(&self, phrase: &Self) -> bool {
        let phrase = phrase.text.trim();
        let is_boundary = |offset| {
            self.piece_around(offset).is_none_or(|(kind, _)| *kind == Kind::Run)
                || self.joints.binary_search(&offset).is_ok()
        };
        let mut starts = self.text.char_indices().map(|(start, _)| start);
        starts.any(|at| {
            self.text[at..].starts_with(phrase) && is_boundary(at) && is_boundary(at + phrase.len())
        })
    }

    /// The piece that has characters on both sides of `offset`.
    fn piece_around(&self, offset: usize) -> Option<&(Kind, Range<usize>)> {
        let index = self.pieces.partition_point(|(_, range)| range.end <= offset);
        self.pieces.get(index).filter(|(_, range)| range.start < offset)
    }
}

pub(super) fn word_term(word: &str) -> String {
    term("zw", word.chars())
}

/// A term for each `length` consecutive characters.
pub(super) fn run_terms(run: &str, length: usize) -> Vec<String> {
    Vec::from_iter(run.chars()).windows(length).map(|part| term("zr", part.iter().copied())).collect()
}

fn term(marker: &str, letters: impl Iterator<Item = char>) -> String {
    let mut term = marker.to_owned();
    for letter in letters.take(TERM_BYTES_MAX) {
        if letter.is_ascii_alphanumeric() {
            term.push(letter)
        } else {
            term += &format!("{:x}", u32::from(letter))
        }
    }
    term.truncate(TERM_BYTES_MAX);
    term
}
