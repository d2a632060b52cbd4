//! Makes ids that are valid here from those that are not. Each depends only on the source's id, so that a later import
//! finds the same one.

use aws_lc_rs::digest::{SHA256, digest};

use crate::model::{ClientId, ConversationId, UserId};

/// This leaves room for the number of a part.
const MESSAGE_ID_BYTES_MAX: usize = 120;

pub fn fingerprint(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The readable start of `id`, and a hash of `whole`. It is valid as any kind of id.
fn derived(id: &str, whole: &str) -> String {
    let plain =
        |letter: char| if letter.is_ascii_alphanumeric() || "_.".contains(letter) { letter } else { '-' };
    format!("{}-{}", String::from_iter(id.chars().take(40).map(plain)), fingerprint(whole))
}

pub fn user_id(id: &str) -> UserId {
    id.parse().or_else(|_| derived(id, id).parse()).expect("a derived id is valid")
}

pub fn message_id(id: &str) -> ClientId {
    let own = id.parse().ok().filter(|_| id.len() <= MESSAGE_ID_BYTES_MAX);
    own.or_else(|| derived(id, id).parse().ok()).expect("a derived id is valid")
}

/// The ids that a conversation may take, best first. `source` is unique in the archive, which `id` need not be, and two
/// tenants' archives may have the same of both.
pub fn conversation_ids(
    id: &str,
    source: &str,
    tenant: Option<&str>,
) -> impl Iterator<Item = ConversationId> + use<> {
    let own =
        id.parse::<ConversationId>().ok().filter(|id| id.is_generated() || id.check_choosable().is_ok());
    own.into_iter().chain(derived(id, &format!("{} {source}", tenant.unwrap_or_default())).parse())
}

/// The id of a further part of a message that is over the limits. `id` is from [`message_id`].
pub fn part_id(id: &ClientId, number: usize) -> ClientId {
    format!("{id}+{number}").parse().expect("an id leaves room for the number")
}
