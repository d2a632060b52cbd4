//! The directory, and invites.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn the_directory_has_the_tenants_open_conversations_by_size_and_by_their_words() {
    let server = Server::start().await;
    let ([ann, bo, _], town) = town(&server).await;
    let (cy, eve) = (server.user("cy").await, server.client_in("evil", "eve"));
    let about = json!({"kind": "group", "name": "Café", "description": "Gardens and 園芸", "avatar_url": "https://a.example/c.png", "join": "open", "history": "since_joined", "metadata": {"own": "secret"}});
    let cafe = ann.create(about).await;
    ann.say(&cafe, "before Cy").await;
    let closed = ann.create(json!({"kind": "group", "name": "Closed gardens"})).await;
    let foreign = eve.create(json!({"kind": "channel", "name": "Evil gardens", "join": "open"})).await;
    let found = async |user: &Client, query: &str| {
        pluck(&user.list(&format!("/v1/directory?limit=1&{query}")).await, "/name")
    };

    assert_eq!(found(&cy, "").await, json!(["Town", "Café"]));
    for query in ["cafe", "GARD", "gardens caf", "園芸"] {
        assert_eq!(found(&cy, &format!("q={}", escaped(query))).await, json!(["Café"]), "{query}");
    }
    for query in ["closed", "evil", "cafe town", "%", "' OR 1"] {
        assert_eq!(found(&cy, &format!("q={}", escaped(query))).await, json!([]), "{query}");
    }
    assert_eq!(found(&eve, "q=gardens").await, json!(["Evil gardens"]));
    assert_eq!(found(&server.system(), "tenant=evil").await, json!(["Evil gardens"]));
    cy.get("/v1/directory?tenant=evil").await.forbidden("role");
    let entry = json!({"id": cafe.id, "kind": "group", "name": "Café", "description": "Gardens and 園芸", "avatar_url": "https://a.example/c.png", "member_count": 1, "is_member": false});
    assert_eq!(cy.get("/v1/directory?q=cafe").await.items(), [entry]);

    for chat in [&closed, &foreign] {
        join(&cy, chat).await.no_conversation();
    }
    cy.get(&cafe).await.no_conversation();
    for _ in 0..2 {
        join(&cy, &cafe).await.expect(204);
    }
    join(&ann, &closed).await.expect(204);
    assert_has(
        &cy.timeline().await[0],
        json!({"type": "member.added", "actor": "cy", "data": {"member_count": 2}}),
    );
    assert!(cy.history(&cafe).await.is_empty());

    bo.patch(&town, json!({"join": "invite"})).await.forbidden("role");
    ann.patch(&town, json!({"join": null})).await.ok();
    ann.patch(&cafe, json!({"name": "Tea", "description": null})).await.ok();
    join(&cy, &town).await.no_conversation();
    assert_eq!((found(&cy, "q=gardens").await, found(&cy, "q=tea").await), (json!([]), json!(["Tea"])));
    ann.delete(&cafe).await.expect(204);
    assert_eq!((found(&cy, "").await, found(&cy, "q=tea").await), (json!([]), json!([])));
    join(&bo, &cafe).await.no_conversation();

    let direct = json!({"kind": "direct", "members": ["bo"], "join": "open"});
    ann.post("/v1/conversations", direct).await.invalid("direct");
    ann.patch(&town, json!({"description": "x".repeat(4097)}))
        .await
        .refused(413, "too_large")
        .naming("description");
    // One that starts empty takes its first members' tenant into the directory.
    let late = server.system().create(json!({"kind": "group", "name": "Late", "join": "open"})).await;
    server.system().add(&late, &eve).await.expect(204);
    assert_eq!((found(&cy, "q=late").await, found(&eve, "q=late").await), (json!([]), json!(["Late"])));
}

#[tokio::test]
async fn an_invite_lets_in_no_more_than_its_uses_and_only_while_it_works() {
    let server = Server::with(&[("LIMITS__CONVERSATION_INVITES", "2")]).await;
    let (ann, bo, _) = server.chatting().await;
    let chat = ann.create(json!({"kind": "group", "name": "Club", "members": ["bo"]})).await;
    let invites = format!("{chat}/invites");
    bo.post(&invites, json!({})).await.forbidden("role");
    bo.get(&invites).await.forbidden("role");
    ann.post(&invites, json!({"max_uses": 0})).await.invalid("max_uses");
    ann.post(&invites, json!({"expires_at": "2020-01-01T00:00:00Z"})).await.invalid("expires_at");

    let three = invite(&ann, &chat, json!({"max_uses": 3})).await;
    assert_eq!(three.len(), "/v1/invites/".len() + 22);
    let crowd = Vec::from_iter((0..12).map(|n| server.client_for(&format!("u{n}"), 600.0)));
    assert_has(
        &crowd[0].get(&three).await.ok(),
        json!({"conversation": {"name": "Club", "member_count": 2}}),
    );
    accept(&server.client_in("evil", "eve"), &three).await.refused(404, "not_found");
    accept(&bo, &three).await.ok();
    let answers = join_all(crowd.iter().map(|user| accept(user, &three))).await;
    let (inside, outside): (Vec<_>, Vec<_>) =
        crowd.iter().zip(&answers).partition(|(_, answer)| answer.status == 200);
    assert_eq!((inside.len(), &ann.get(&chat).await.ok()["member_count"]), (3, &json!(5)));
    assert!(outside.iter().all(|(_, answer)| answer.status == 404));
    assert_eq!(accept(inside[0].0, &three).await.ok()["id"], chat.id, "a repeat after a lost answer");
    let stranger = outside[0].0;
    stranger.get(&three).await.refused(404, "not_found");

    ann.patch(&format!("{chat}/members/bo"), json!({"role": "admin"})).await.ok();
    let timed = invite(&ann, &chat, json!({"expires_at": "2999-01-01T00:00:00Z"})).await;
    let bos = invite(&bo, &chat, json!({})).await;
    ann.post(&invites, json!({})).await.refused(409, "limit_reached");
    assert_eq!(ann.list(&format!("{invites}?limit=1")).await.len(), 2);
    server.store.execute("UPDATE invites SET expires_at = 1 WHERE expires_at > 0").await;
    for role in ["member", "admin"] {
        ann.patch(&format!("{chat}/members/bo"), json!({"role": role})).await.ok();
    }
    let again = invite(&bo, &chat, json!({})).await;
    accept(stranger, &bos).await.refused(404, "not_found");
    ann.remove(&chat, &bo).await.expect(204);
    let withdrawn = invite(&ann, &chat, json!({})).await;
    for _ in 0..2 {
        ann.delete(&withdrawn.replace("/v1", &chat.to_string())).await.expect(204);
    }
    for dead in [timed, again, withdrawn] {
        accept(&bo, &dead).await.refused(404, "not_found");
    }
    assert_eq!(ann.get(&invites).await.items(), [""; 0]);
    assert_eq!(told(&ann, "moderation.updated").await, json!(vec![json!({"list": "invites"}); 6]));
    assert_eq!(server.metric(r#"tidings_joins_total{by="invite"}"#).await, 3);
}

#[tokio::test]
async fn the_directorys_terms_are_paid_for_and_a_common_one_finds_as_a_rare_one_does() {
    let server = Server::alone(&[
        ("LIMITS__RATE", "true"),
        ("LIMITS__CHANGE_ROWS_PER_SECOND", "1"),
        ("LIMITS__CHANGE_ROWS_BURST", "2500"),
    ])
    .await;
    let ([ann, _, spam], chat) = town(&server).await;
    ann.patch(&chat, json!({"description": "apples and pears"})).await.ok();
    let words = Vec::from_iter((0..700).map(|n| format!("a{n}"))).join(" ");
    let wordy = json!({"kind": "group", "members": [], "join": "open", "description": words});
    for status in [201, 201, 201, 429] {
        spam.post("/v1/conversations", wordy.clone()).await.expect(status);
    }
    for (query, count) in [("a", 4), ("a+p", 1), ("apples", 1)] {
        let found = ann.list(&format!("/v1/directory?limit=1&q={query}")).await;
        assert_eq!((found.len(), &found[0]["id"]), (count, &json!(chat.id)), "{query}");
    }
}
