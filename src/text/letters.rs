//! Folds one grapheme, and classifies the characters that result.

use std::{borrow::Cow, ops::RangeInclusive};

use icu_casemap::CaseMapper;
use icu_normalizer::{ComposingNormalizer, DecomposingNormalizer};
use icu_properties::props::{
    BinaryProperty, CanonicalCombiningClass, DefaultIgnorableCodePoint, EmojiModifier, EnumeratedProperty,
    ExtendedPictographic, GeneralCategory, GeneralCategoryGroup, LineBreak, RegionalIndicator, Script,
};

const KEYCAP: char = '\u{20E3}';
const TATWEEL: char = '\u{640}';

/// Thai's sara am decomposes to this sign and a vowel. A tone mark may be typed before or after the sign.
const NIKHAHIT: char = '\u{E4D}';
const THAI_TONES: RangeInclusive<char> = '\u{E48}'..='\u{E4B}';

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A word, which is matched by prefix.
    Word,
    /// A run of characters in a script that has no spaces between words. It is matched by substring.
    Run,
    /// One emoji or other pictograph.
    Symbol,
}

pub fn nfc(text: &str) -> Cow<'_, str> {
    ComposingNormalizer::new_nfc().normalize(text)
}

/// Folds case, width, accents, digits and the letters that [`typed_alike`] lists.
pub fn fold_grapheme(grapheme: &str) -> String {
    let nfkd = DecomposingNormalizer::new_nfkd();
    let decomposed = nfkd.normalize(grapheme);
    let caseless = CaseMapper::new().fold_string(&decomposed);
    let mut folded = String::new();
    for letter in nfkd.normalize_iter(caseless.chars()).filter(|letter| !is_accent(*letter)) {
        match typed_alike(letter) {
            Some(plain) => folded.push_str(plain),
            None if THAI_TONES.contains(&letter) && folded.ends_with(NIKHAHIT) => {
                folded.insert(folded.len() - NIKHAHIT.len_utf8(), letter)
            }
            None => folded.push(plain_form(letter)),
        }
    }
    nfc(&folded).into_owned()
}

/// Letters that people type in place of each other, and that Unicode does not decompose to a common form.
fn typed_alike(letter: char) -> Option<&'static str> {
    Some(match letter {
        // Latin letters that a keyboard may lack.
        'ı' => "i",
        'ø' | 'ɔ' => "o",
        'ł' => "l",
        'đ' | 'ð' | 'ɗ' => "d",
        'ħ' => "h",
        'ɓ' => "b",
        'ƙ' => "k",
        'ƴ' => "y",
        'ə' | 'ɛ' => "e",
        'æ' => "ae",
        'œ' => "oe",
        'þ' => "th",
        // Alef, yeh, kaf and heh, which differ between Arabic, Persian and Urdu keyboards.
        '\u{671}' => "\u{627}",
        '\u{649}' | '\u{6CC}' | '\u{6D2}' => "\u{64A}",
        '\u{6A9}' => "\u{643}",
        '\u{629}' | '\u{6BE}' | '\u{6C1}' | '\u{6C3}' | '\u{6D5}' => "\u{647}",
        // Devanagari's two nasal signs, and Bengali's khanda ta.
        '\u{901}' => "\u{902}",
        '\u{9CE}' => "\u{9A4}\u{9CD}",
        // Thai's sara ae, which is often typed as sara e twice.
        '\u{E41}' => "\u{E40}\u{E40}",
        _ => return None,
    })
}

fn plain_form(letter: char) -> char {
    let is_digit = |letter| GeneralCategory::for_char(letter) == GeneralCategory::DecimalNumber;
    match GeneralCategory::for_char(letter) {
        // Unicode guarantees that a script's digits are contiguous, from 0 to 9.
        GeneralCategory::DecimalNumber => {
            let value = ('\0'..letter).rev().take_while(|before| is_digit(*before)).count() % 10;
            char::from(b'0' + value as u8)
        }
        GeneralCategory::DashPunctuation => '-',
        _ => letter,
    }
}

/// Whether people commonly leave this mark out. Marks that make another letter, such as kana's voicing marks and the
/// vowel signs of Indic scripts, are kept.
fn is_accent(letter: char) -> bool {
    match CanonicalCombiningClass::for_char(letter) {
        CanonicalCombiningClass::Nukta => true,
        CanonicalCombiningClass::KanaVoicing => false,
        _ => {
            let optional =
                [Script::Inherited, Script::Arabic, Script::Hebrew, Script::Syriac, Script::Cyrillic];
            is_mark(letter) && optional.contains(&Script::for_char(letter))
        }
    }
}

fn is_mark(letter: char) -> bool {
    GeneralCategoryGroup::Mark.contains(GeneralCategory::for_char(letter))
}

pub fn is_invisible(letter: char) -> bool {
    DefaultIgnorableCodePoint::for_char(letter)
}

/// Whether a word may be typed both with and without this character: an apostrophe, or something invisible.
pub fn is_joint(letter: char) -> bool {
    matches!(letter, '\'' | '‘' | '’' | 'ʼ' | 'ʻ' | '´' | '\u{5F3}' | TATWEEL) || is_invisible(letter)
}

pub fn is_emoji(grapheme: &str) -> bool {
    let is_pictograph = |first| {
        ExtendedPictographic::for_char(first)
            || RegionalIndicator::for_char(first)
            || EmojiModifier::for_char(first)
    };
    grapheme.starts_with(is_pictograph) || grapheme.ends_with(KEYCAP)
}

/// The characters that tell one emoji from another. A flag's tags are among them, although they are invisible.
pub fn emoji_parts(grapheme: &str) -> impl Iterator<Item = char> {
    grapheme.chars().filter(|part| !matches!(part, '\u{200C}' | '\u{200D}' | '\u{FE0E}' | '\u{FE0F}'))
}

/// The kind of piece that a folded character belongs to, or `None` for a separator.
pub fn kind_of(letter: char) -> Option<Kind> {
    if letter.is_ascii() {
        return letter.is_ascii_alphanumeric().then_some(Kind::Word);
    }
    if GeneralCategory::for_char(letter) == GeneralCategory::OtherSymbol {
        return Some(Kind::Symbol);
    }
    // Korean has spaces, but joins its particles to the word before.
    let is_unspaced = [Script::Han, Script::Hiragana, Script::Katakana, Script::Hangul]
        .contains(&Script::for_char(letter))
        || [LineBreak::ComplexContext, LineBreak::Ideographic, LineBreak::ConditionalJapaneseStarter]
            .contains(&LineBreak::for_char(letter));
    (letter.is_alphanumeric() || is_mark(letter)).then_some(if is_unspaced { Kind::Run } else { Kind::Word })
}
