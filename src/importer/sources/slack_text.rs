//! Turns Slack's markup into plain text: mentions, links, escapes and the names of emoji. Emphasis and code keep their marks.

use std::collections::{HashMap, HashSet};

use super::emoji::emoji_named;

/// The longest name of an emoji, with its skin tone.
const EMOJI_NAME_BYTES_MAX: usize = 100;

/// What the export's lists say about the ids in its messages.
#[derive(Default)]
pub struct Names {
    pub users: HashMap<String, String>,
    pub channels: HashMap<String, String>,
    /// The user for each bot's id, where it has one.
    pub bots: HashMap<String, String>,
    /// The conversation and the `ts` of each pinned message.
    pub pins: HashSet<(String, String)>,
}

/// Returns the text, and the users whom it mentions.
pub fn plain_text(markup: &str, names: &Names) -> (String, Vec<String>) {
    let (mut text, mut mentions) = (String::with_capacity(markup.len()), Vec::new());
    let (mut rest, mut code_ends_at) = (markup, 0);
    while let Some(at) = rest.find(['<', '&', ':', '`']) {
        text.push_str(&rest[..at]);
        rest = &rest[at..];
        let is_in_code = markup.len() - rest.len() < code_ends_at;
        let converted = match rest.as_bytes()[0] {
            b'<' => reference(rest, names, &mut mentions),
            b'&' => escape(rest),
            // The second test keeps `a:b:c` and `10:100:1` as they are.
            b':' if !is_in_code && !text.ends_with(|last: char| last.is_ascii_alphanumeric()) => emoji(rest),
            b'`' if !is_in_code => {
                let fence = if rest.starts_with("```") { "```" } else { "`" };
                let length = rest[fence.len()..].find(fence).map_or(0, |inside| inside + 2 * fence.len());
                code_ends_at = markup.len() - rest.len() + length;
                None
            }
            _ => None,
        };
        let (shown, length) = converted.unwrap_or_else(|| (rest[..1].to_owned(), 1));
        text.push_str(&shown);
        rest = &rest[length..];
    }
    (text + rest, mentions)
}

/// Each of these takes the markup from its first character on, and returns what to show and the length that this replaces.
type Conversion = Option<(String, usize)>;

fn escape(markup: &str) -> Conversion {
    let escapes = [("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&")];
    let (escape, shown) = escapes.into_iter().find(|(escape, _)| markup.starts_with(escape))?;
    Some((shown.to_owned(), escape.len()))
}

fn unescaped(markup: &str) -> String {
    markup.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

fn emoji(markup: &str) -> Conversion {
    let reach = &markup[1..markup.floor_char_boundary(EMOJI_NAME_BYTES_MAX)];
    let end = reach.find(':')?;
    let toned =
        reach.get(..end + "::skin-tone-2".len()).filter(|name| name[end..].starts_with("::skin-tone-"));
    let name = toned.filter(|name| reach[name.len()..].starts_with(':')).unwrap_or(&reach[..end]);
    Some((emoji_named(name)?.to_owned(), name.len() + 2))
}

fn reference(markup: &str, names: &Names, mentions: &mut Vec<String>) -> Conversion {
    let end = 1 + markup[1..].find(['<', '>']).filter(|end| markup[1 + end..].starts_with('>'))?;
    let inside = unescaped(&markup[1..end]);
    let (target, label) = inside.split_once('|').unwrap_or((&inside, ""));
    let label = Some(label).filter(|label| !label.is_empty());
    let shown = match target.split_at_checked(1)? {
        (_, "") => return None,
        ("@", id) => {
            mentions.push(id.to_owned());
            format!("@{}", names.users.get(id).map(String::as_str).or(label).unwrap_or(id))
        }
        ("#", id) => format!("#{}", names.channels.get(id).map(String::as_str).or(label).unwrap_or(id)),
        ("!", word @ ("here" | "channel" | "everyone")) => format!("@{word}"),
        ("!", command) => label.map_or_else(|| format!("@{}", command.replace('^', " ")), str::to_owned),
        _ if !target.contains(':') => return None,
        _ => match label {
            Some(label)
                if ["mailto:", "tel:"].iter().any(|scheme| target.strip_prefix(scheme) == Some(label)) =>
            {
                label.to_owned()
            }
            // Slack gives a link that was typed without its scheme the typed text as a label.
            Some(label)
                if label != target && target.split_once("://").map(|(_, rest)| rest) != Some(label) =>
            {
                format!("{label} ({target})")
            }
            _ => target.to_owned(),
        },
    };
    Some((shown, end + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_becomes_what_a_reader_saw() {
        let mut names = Names::default();
        names.users.insert("U1".to_owned(), "Ann".to_owned());
        names.channels.insert("C1".to_owned(), "general".to_owned());
        for (markup, expected) in [
            ("<@U1> <@W2|bo> <@U3>", "@Ann @bo @U3"),
            ("<#C1|> <#C2|old> <!here|@here> <!subteam^S1|@ops>", "#general #old @here @ops"),
            ("<!date^1392734382^{date}|Feb 18>", "Feb 18"),
            (
                "<https://a.example/?a=1&amp;b=:smile:|the *docs*>",
                "the *docs* (https://a.example/?a=1&b=:smile:)",
            ),
            ("<http://a.example|a.example> <mailto:a@b.example|a@b.example>", "http://a.example a@b.example"),
            ("&lt;@U1&gt; &amp;lt; & a < b <c> <> <é", "<@U1> &lt; & a < b <c> <> <é"),
            (
                ":smile::+1::skin-tone-6: :thinking_face: :flag-de: :party-parrot:",
                "😄👍🏿 🤔 🇩🇪 :party-parrot:",
            ),
            ("`:smile: &lt;` ```\n:x:\n``` :x: ` :x:", "`:smile: <` ```\n:x:\n``` ❌ ` ❌"),
            ("a:b:c at 10:100:1, 好:smile:", "a:b:c at 10:100:1, 好😄"),
        ] {
            assert_eq!(plain_text(markup, &names).0, expected);
        }
        assert_eq!(plain_text("<@U1> and <@W2|bo>", &names).1, ["U1", "W2"]);
    }
}
