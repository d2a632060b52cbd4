//! Compares usernames and reactions. Unlike search, it keeps accents, since `josé` and `jose` may be two people.

use icu_normalizer::ComposingNormalizer;
use icu_properties::props::{BidiControl, BinaryProperty};

use super::letters::{is_invisible, nfc};

/// Folds case alone. Stored usernames and names have this form, so it must never change.
pub fn caseless(text: &str) -> String {
    // Going through upper case turns ß into ss, and a final sigma into an ordinary one.
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// A username as it is stored, and the same without what cannot be seen. Either form logs in.
pub fn username_keys(typed: &str) -> [String; 2] {
    let as_typed = caseless(&ComposingNormalizer::new_nfkc().normalize(typed));
    let visible = as_typed.replace(is_invisible, "");
    // The lower case of the Turkish İ is an i with a second dot, which nobody types.
    [as_typed, visible.replace("i\u{307}", "i")]
}

/// The form that a username key shares with its look-alikes: its skeleton, as Unicode's UTS 39 defines it.
fn skeleton(key: &str) -> String {
    caseless(&String::from_iter(unicode_security::skeleton(&key.replace("i\u{307}", "i"))))
}

/// Two usernames look alike if they share one of these: the skeleton in lower case, and as typed. A name is shown in the
/// case in which it was typed, and some letters look alike only as capitals.
pub fn lookalike_keys(typed: &str) -> [String; 2] {
    let [_, key] = username_keys(typed);
    let as_shown = String::from_iter(unicode_security::skeleton(typed));
    [skeleton(&key), skeleton(&caseless(&as_shown))]
}

/// Whether the text has a control that can make it display in another order.
pub fn has_direction_control(text: &str) -> bool {
    text.contains(BidiControl::for_char)
}

/// Whether two reactions differ only in normalisation or in the selectors that keyboards add to an emoji.
pub fn same_reaction(one: &str, other: &str) -> bool {
    let plain = |text: &str| text.replace(['\u{FE0E}', '\u{FE0F}'], "");
    one == other || nfc(&plain(one)) == nfc(&plain(other))
}
