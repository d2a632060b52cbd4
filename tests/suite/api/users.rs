//! Profiles, and finding users.

use crate::support::*;

#[tokio::test]
async fn a_user_exists_from_their_first_token_which_alone_gives_the_name() {
    let server = Server::start().await;
    server.system().get("/v1/users/ann").await.refused(404, "user_not_found");
    for name in ["Ann", "Someone else"] {
        let token = sign(&json!({"sub": "ann", "name": name, "exp": unix_time() + 60.0}), JWT_SECRET);
        let me = server.client(&token).get("/v1/me").await.ok();
        assert_eq!(me, json!({"id": "ann", "name": "Ann", "avatar_url": null, "metadata": {}}));
    }
}

#[tokio::test]
async fn ids_that_differ_by_case_accent_or_a_space_are_different_users() {
    let server = Server::start().await;
    let system = server.system();
    let ids = ["Ann", "ann", "ánn", "ann ", "auth0|42", "a/b?c#d%", "👍", "👎", "'; DROP TABLE users; --"];
    let path = |id| {
        format!("/v1/users/{}", percent_encoding::utf8_percent_encode(id, percent_encoding::NON_ALPHANUMERIC))
    };
    for id in ids {
        system.put(&path(id), json!({"name": id})).await.ok();
    }
    for id in ids {
        assert_has(&server.user(id).await.get(&path(id)).await.ok(), json!({"id": id, "name": id}));
    }
    let chat = system.create(json!({"kind": "group", "members": ids})).await;
    assert_eq!(pluck(&system.list(&format!("{chat}/members?limit=2")).await, "/user"), json!(ids));
}

#[tokio::test]
async fn a_profile_is_replaced_whole_by_its_user_or_the_system() {
    let server = Server::start().await;
    let [ann, bo] = server.users(["ann", "bo"]).await;
    let profile =
        json!({"id": "ann", "name": "Ann", "avatar_url": "https://a.example/a", "metadata": {"a": 1}});
    assert_eq!(ann.put("/v1/users/ann", profile.clone()).await.ok(), profile);
    assert_eq!(ann.get("/v1/me").await.ok(), profile);

    bo.put("/v1/users/ann", json!({})).await.forbidden("role");
    ann.put("/v1/users/ann", json!({"id": "bo"})).await.invalid("id");
    ann.put("/v1/users/ann", json!({"name": "x".repeat(1025)}))
        .await
        .refused(413, "too_large")
        .naming("name");

    server.system().put("/v1/users/ann", json!({"name": "A."})).await.ok();
    assert_eq!(
        ann.get("/v1/me").await.ok(),
        json!({"id": "ann", "name": "A.", "avatar_url": null, "metadata": {}})
    );
    server.system().get("/v1/me").await.forbidden("role");
}

#[tokio::test]
async fn profiles_need_a_shared_conversation_unless_users_may_search() {
    let mut server = Server::start().await;
    let [ann, bo, _] = server.users(["ann", "bo", "cy"]).await;
    ann.direct(&bo).await;
    ann.get("/v1/users/bo").await.ok();
    ann.get("/v1/users/cy").await.refused(404, "user_not_found");
    let several = "/v1/users?id=cy&id=bo&id=ann&id=nobody";
    assert_eq!(pluck(&ann.get(several).await.items(), "/id"), json!(["ann", "bo"]));
    ann.get("/v1/users?q=c").await.forbidden("setting");

    server.set("USERS_MAY__SEARCH_USERS", "true");
    server.crash_and_restart().await;
    assert_eq!(pluck(&ann.get(several).await.items(), "/id"), json!(["ann", "bo", "cy"]));
    bo.put("/v1/users/bo", json!({"name": "Cécile"})).await.ok();
    for (query, found) in
        [("c", json!(["bo", "cy"])), ("C%C3%89", json!(["bo"])), ("%25", json!([])), ("_", json!([]))]
    {
        assert_eq!(pluck(&ann.list(&format!("/v1/users?limit=1&q={query}")).await, "/id"), found, "{query}");
    }
}

#[tokio::test]
async fn those_who_appear_in_a_users_history_keep_their_profile_there() {
    let server = Server::start().await;
    let [ann, author, silent, newcomer, stranger] =
        server.users(["ann", "author", "silent", "newcomer", "stranger"]).await;
    let chat = ann
        .create(json!({"kind": "group", "members": ["author", "silent"], "history": "since_joined"}))
        .await;
    author.say(&chat, "goodbye").await;
    server.system().send(&chat, json!({"text": "beep", "sender": "bot"})).await.expect(201);
    for member in [&author, &silent] {
        ann.remove(&chat, member).await.expect(204);
    }
    ann.add(&chat, &newcomer).await.expect(204);
    let visible = async |reader: &Client| {
        pluck(&reader.get("/v1/users?id=author&id=silent&id=bot").await.items(), "/id")
    };
    assert_eq!(visible(&ann).await, json!(["author", "bot", "silent"]));
    author.put("/v1/users/author", json!({"name": "Au", "metadata": {"phone": 1}})).await.ok();
    assert_eq!(ann.get("/v1/users/author").await.ok()["metadata"], json!({}));
    assert_eq!(visible(&author).await, json!(["author"]));
    for reader in [&newcomer, &stranger] {
        assert_eq!(visible(reader).await, json!([]));
    }
    let members = ann.get(&format!("{chat}/members")).await.items();
    assert_eq!(pluck(&members, "/joined_seq"), json!([1, 6]));

    ann.add(&chat, &silent).await.expect(204);
    let receipts = ann.get(&format!("{chat}/messages/2/receipts")).await.items();
    assert_has(&json!(receipts), json!([{"user": "ann"}, {"user": "silent", "read": false}]));
}

#[tokio::test]
async fn what_users_may_not_do_the_system_still_can() {
    let off = ["CREATE", "ADD_MEMBERS", "LEAVE", "EDIT_PROFILE"].map(|name| format!("USERS_MAY__{name}"));
    let server = Server::with(&off.each_ref().map(|name| (name.as_str(), "false"))).await;
    let [ann, bo, cy] = server.users(["ann", "bo", "cy"]).await;
    let system = server.system();
    let chat = system.create(json!({"kind": "group", "owner": "ann", "members": ["bo"]})).await;

    ann.post("/v1/conversations", json!({"kind": "group"})).await.forbidden("setting");
    ann.add(&chat, &cy).await.forbidden("setting");
    bo.remove(&chat, &bo).await.forbidden("setting");
    ann.put("/v1/users/ann", json!({})).await.forbidden("setting");

    system.add(&chat, &cy).await.expect(204);
    system.remove(&chat, &bo).await.expect(204);
    system.put("/v1/users/ann", json!({})).await.ok();
}
