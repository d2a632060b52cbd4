//! Finds the emoji for a name of Slack's. Most are GitHub's short names, or Unicode's names with underscores.

use std::{collections::HashMap, sync::LazyLock};

use emojis::{Emoji, SkinTone};

/// Common names that are neither.
const OTHER_NAMES: [(&str, &str); 20] = [
    ("simple_smile", "🙂"),
    ("smiling_face_with_3_hearts", "🥰"),
    ("i_love_you_hand_sign", "🤟"),
    ("spiral_calendar_pad", "🗓️"),
    ("spiral_note_pad", "🗒️"),
    ("mostly_sunny", "🌤️"),
    ("rain_cloud", "🌧️"),
    ("hugging_face", "🤗"),
    ("robot_face", "🤖"),
    ("unicorn_face", "🦄"),
    ("lion_face", "🦁"),
    ("the_horns", "🤘"),
    ("face_palm", "🤦"),
    ("spock_hand", "🖖"),
    ("thumbsup_all", "👍"),
    ("white_frowning_face", "☹️"),
    ("large_green_circle", "🟢"),
    ("large_yellow_circle", "🟡"),
    ("large_orange_circle", "🟠"),
    ("large_purple_circle", "🟣"),
];

static BY_UNICODE_NAME: LazyLock<HashMap<String, &'static Emoji>> = LazyLock::new(|| {
    let snake_case = |name: &str| {
        let words = name.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
        Vec::from_iter(words).join("_").to_lowercase()
    };
    emojis::iter().map(|emoji| (snake_case(emoji.name()), emoji)).collect()
});

/// `name` has no colons around it, and may end as in `+1::skin-tone-2`.
pub fn emoji_named(name: &str) -> Option<&'static str> {
    let (name, tone) = name.split_once("::skin-tone-").unwrap_or((name, ""));
    let plain = name.replace("female-", "woman-").replace("male-", "man-").replace('-', "_");
    let emoji = flag(name)
        .or_else(|| emojis::get_by_shortcode(name))
        .or_else(|| emojis::get_by_shortcode(&plain))
        .or_else(|| BY_UNICODE_NAME.get(&plain).copied())
        .or_else(|| emojis::get(OTHER_NAMES.iter().find(|(other, _)| *other == plain)?.1))?;
    let tones =
        [SkinTone::Light, SkinTone::MediumLight, SkinTone::Medium, SkinTone::MediumDark, SkinTone::Dark];
    let tone = tone.parse::<usize>().ok().and_then(|number| tones.get(number.checked_sub(2)?));
    Some(tone.and_then(|tone| emoji.with_skin_tone(*tone)).unwrap_or(emoji).as_str())
}

/// A flag is its country's code in the regional indicator letters.
fn flag(name: &str) -> Option<&'static Emoji> {
    let code =
        name.strip_prefix("flag-").filter(|code| code.bytes().all(|byte| byte.is_ascii_lowercase()))?;
    let letters = code.bytes().filter_map(|byte| char::from_u32('🇦' as u32 + u32::from(byte - b'a')));
    emojis::get(&String::from_iter(letters))
}
