//! Contacts, and how they follow blocks.

use super::*;

async fn ask(user: &Client, other: &Client) -> Answer {
    user.put(&format!("/v1/contacts/{}", other.id), json!({})).await
}

async fn contacts(user: &Client) -> Value {
    let items = user.list("/v1/contacts?limit=1").await;
    items.iter().map(|item| (item["user"].as_str().unwrap(), item["state"].clone())).collect()
}

#[tokio::test]
async fn a_contact_is_asked_for_accepted_and_ended_and_each_device_is_told() {
    let server = Server::with(&[("USERS_MAY__MESSAGE_STRANGERS", "false")]).await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let mut phone = bo.connect("phone").await;
    let chat = ann.group(&[]).await;
    let assert_strangers = async || {
        ann.add(&chat, &bo).await.forbidden("setting");
        for kind in ["direct", "group", "channel"] {
            ann.post("/v1/conversations", json!({"kind": kind, "members": ["bo"]}))
                .await
                .forbidden("setting");
        }
    };
    for _ in 0..2 {
        ask(&ann, &bo).await.expect(204);
    }
    let event = phone.event().await;
    assert_has(
        &event,
        json!({"type": "contact.updated", "user_seq": 1, "data": {"user": "ann", "state": "incoming"}}),
    );
    assert!(event.get("conversation_id").is_none());
    assert_eq!(
        (contacts(&ann).await, contacts(&bo).await),
        (json!({"bo": "outgoing"}), json!({"ann": "incoming"}))
    );
    assert_eq!((bo.get("/v1/users/ann").await.status, ann.get("/v1/users/bo").await.status), (200, 404));
    assert_eq!(ann.get("/v1/presence?user=bo").await.items(), [""; 0]);
    assert_strangers().await;

    ask(&bo, &ann).await.expect(204);
    assert_eq!(
        (contacts(&ann).await, contacts(&bo).await),
        (json!({"bo": "accepted"}), json!({"ann": "accepted"}))
    );
    assert_eq!(ann.get("/v1/contacts?state=incoming").await.items(), [""; 0]);
    assert_has(&ann.get("/v1/presence?user=bo").await.items()[0], json!({"online": true}));
    ann.get("/v1/users/bo").await.ok();
    ann.group(&[&bo]).await;
    ann.post("/v1/conversations", json!({"kind": "group", "members": ["bo", "cy"]}))
        .await
        .forbidden("setting");

    for _ in 0..2 {
        bo.delete("/v1/contacts/ann").await.expect(204);
    }
    assert_eq!(
        pluck(told(&ann, "contact.updated").await.as_array().unwrap(), "/state"),
        json!(["outgoing", "accepted", null])
    );
    assert_strangers().await;
    ask(&ann, &ann).await.invalid("own contact");

    ask(&cy, &bo).await.expect(204);
    ask(&bo, &cy).await.expect(204);
    server.system().put("/v1/users/cy", json!({"tenant": "other"})).await.refused(409, "conflict");
    erase(&server, "cy").await;
    assert_eq!(contacts(&bo).await, json!({}));
    assert_has(bo.timeline().await.last().unwrap(), json!({"data": {"user": "cy", "state": null}}));
    server.await_drained().await;
    assert_eq!(server.audit().await, [""; 0]);
}

#[tokio::test]
async fn a_blocked_users_request_goes_nowhere_and_looks_like_any_other() {
    let settings = [
        ("LIMITS__RATE", "true"),
        ("LIMITS__CONTACT_REQUESTS_PER_MINUTE", "3"),
        ("LIMITS__USER_CONTACTS", "4"),
    ];
    let server = Server::alone(&settings).await;
    let [pest, ann, bo, cy, di, ed] = server.users(["pest", "ann", "bo", "cy", "di", "ed"]).await;
    let block = async |user: &Client| user.put("/v1/blocks/pest", json!({})).await.expect(204);
    block(&ann).await;
    for other in [&ann, &bo, &cy, &ann, &bo] {
        ask(&pest, other).await.expect(204);
    }
    block(&bo).await;
    bo.delete("/v1/contacts/pest").await.expect(204);
    assert_eq!(contacts(&pest).await, json!({"ann": "outgoing", "bo": "outgoing", "cy": "outgoing"}));
    assert_eq!(pest.timeline().await.len(), 3);
    assert_eq!(
        (ann.timeline().await.len(), contacts(&ann).await, contacts(&bo).await),
        (0, json!({}), json!({}))
    );
    ask(&ann, &pest).await.forbidden("blocked");
    ask(&pest, &di).await.refused(429, "rate_limited");

    ask(&cy, &pest).await.expect(204);
    let for_pest = server.system().acting_as("pest");
    ask(&for_pest, &di).await.expect(204);
    ask(&for_pest, &ed).await.refused(409, "limit_reached");
    block(&cy).await;
    assert_eq!((contacts(&pest).await["cy"].clone(), contacts(&cy).await), (Value::Null, json!({})));
    ann.delete("/v1/blocks/pest").await.expect(204);
    ask(&ann, &pest).await.expect(204);
    assert_eq!(contacts(&pest).await["ann"], "accepted");
}
