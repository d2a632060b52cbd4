//! The requests that Tidings sends to an app's backend: webhooks, and the before-write hook.

use serde_json::{Value, json};

use super::schema::{Schemas, any_of_names, list, name_for, named, nullable, of_type, partial, tag, whole};
use crate::before_write::CheckedAction;

/// The document's `webhooks`.
pub fn operations() -> Value {
    let json_of = |name| json!({"application/json": {"schema": named(name)}});
    let header = |name: &str, description: &str| json!({"name": name, "in": "header", "required": true, "description": description, "schema": of_type("string")});
    let post = |id: &str, summary: &str, body, responses: Value| {
        json!({"post": {
            "operationId": id,
            "summary": summary,
            "security": [{}],
            "parameters": [
                header("webhook-id", "The request's id. A retry may have another."),
                header("webhook-timestamp", "When the request was sent, in seconds since 1970."),
                header("webhook-signature", "One signature for each secret, as Standard Webhooks specifies."),
            ],
            "requestBody": {"required": true, "content": json_of(body)},
            "responses": responses,
        }})
    };
    json!({
        "events": post(
            "receive_events",
            "Events for a `[[webhooks]]` endpoint, at least once and in no fixed order.",
            "WebhookBatch",
            json!({"2XX": {"description": "The events were taken. After any other answer they are sent again."}}),
        ),
        "before_write": post(
            "check_write",
            "Asks the `[before_write]` hook about a user's write before it is stored.",
            "Check",
            json!({"200": {"description": "Whether the write may go ahead.", "content": json_of("Verdict")}}),
        ),
    })
}

pub fn describe(schemas: &mut Schemas) {
    let mut checks = Vec::new();
    for action in CheckedAction::ALL {
        let kind = json!(action).as_str().expect("an action is a string").to_owned();
        let (name, data_name) = (name_for(&kind, "Check"), name_for(&kind, "Fields"));
        let mut fields = json!({"action": tag(&kind), "user": named("UserId"), "data": named(&data_name)});
        if !matches!(action, CheckedAction::UpdateProfile) {
            fields["conversation"] = named("CheckedConversation");
        }
        schemas.insert(data_name, partial("The fields that the user wrote.", fields_of(action)));
        schemas.insert(name.clone(), whole(&format!("The check `{kind}`."), fields));
        checks.push(name);
    }

    let mut conversation = whole(
        "The conversation that a write is in.",
        json!({"id": named("ConversationId"), "kind": named("Kind"), "metadata": named("Metadata")}),
    );
    conversation["properties"]["tenant"] = of_type("string");
    let (text, metadata) = (nullable(of_type("string")), nullable(named("Metadata")));
    let replacement = partial(
        "Fields to store in place of the user's. Null clears one. Each action allows only some of them.",
        json!({"text": text, "name": text, "description": text, "avatar_url": text, "reason": text, "metadata": metadata, "data": metadata}),
    );
    let mut verdict = partial(
        "The hook's answer. The user is shown a refusal's `detail`.",
        json!({"allow": of_type("boolean"), "replace": named("Replacement"), "detail": of_type("string")}),
    );
    verdict["required"] = json!(["allow"]);
    let batch = json!({"items": list(any_of_names(&["NoticeEvent", "ReportEvent", "Event"]))});
    let rest = [
        ("Check", any_of_names(&checks)),
        ("CheckedConversation", conversation),
        ("Replacement", replacement),
        ("Verdict", verdict),
        ("WebhookBatch", whole("Up to 100 events. Deduplicate them by `id`.", batch)),
    ];
    schemas.extend(rest.map(|(name, schema)| (name.to_owned(), schema)));
}

/// A field is null where the write clears it.
fn fields_of(action: CheckedAction) -> Value {
    let (seq, text, metadata, mentions) =
        (named("Seq"), of_type("string"), named("Metadata"), list(named("UserId")));
    match action {
        CheckedAction::CreateMessage => json!({
            "text": text, "metadata": metadata, "mentions": mentions, "attachments": list(named("SignedFile")),
            "reply_to": seq, "thread": seq, "client_id": named("ClientId"), "forwarded_from": named("ForwardedFrom"),
            "streaming": of_type("boolean"),
        }),
        CheckedAction::EditMessage => json!({
            "message_seq": seq, "text": nullable(text), "metadata": nullable(metadata), "mentions": nullable(mentions),
        }),
        CheckedAction::AppendToMessage => {
            json!({"message_seq": seq, "offset": of_type("integer"), "text": text, "preceding": text})
        }
        CheckedAction::AddReaction => json!({"message_seq": seq, "emoji": named("Emoji")}),
        CheckedAction::SendSignal => json!({"name": named("SignalName"), "data": metadata}),
        CheckedAction::WriteConversation => {
            let text = nullable(text);
            json!({"name": text, "description": text, "avatar_url": text, "metadata": nullable(metadata)})
        }
        CheckedAction::CreateReport => json!({"message_seq": seq, "reason": text}),
        CheckedAction::UpdateProfile => {
            json!({"name": text, "avatar_url": text, "metadata": metadata, "username": text})
        }
    }
}
