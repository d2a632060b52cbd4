//! Tenants: how a user gets one, and that nothing leads from one to another.

use futures_util::future::join;

use crate::support::*;

/// The ids that a probe uses: those of another tenant, or ones that do not exist.
struct Targets {
    user: &'static str,
    conversation: &'static str,
    file: String,
    invite: String,
    report: String,
}

/// Requests that an operation can be given, in which `$user`, `$conversation` and so on stand for the targets. Each
/// query parameter and each body needs an entry here, so a new operation fails the walk until it has one.
fn queries_of(parameter: &str) -> &'static [&'static str] {
    match parameter {
        "id" | "user" | "member" | "username" => &["$user"],
        "sender" => &["$user", "$user&q=words"],
        "conversation_id" => &["$conversation", "$conversation&q=words"],
        "q" => &["$user", "$user&limit=1"],
        "tenant" => &["$user"],
        "metadata" => &["%7B%22owner%22:%22$user%22%7D"],
        "client_id" | "key" | "recipient" | "name" => &["$user"],
        "after" | "around" | "seqs" | "thread" | "before" => &["2"],
        "purge" | "recalled" | "roots" | "original" | "archived" | "unread" => &["true"],
        "kind" => &["group"],
        "cursor" | "limit" | "order" | "wait" | "epoch" | "after_id" | "state" | "destination" | "since"
        | "until" => &[],
        other => panic!("the walk has no value for the parameter {other}"),
    }
}

fn bodies_of(operation: &str) -> Value {
    match operation {
        "create_conversation" => json!([
            {"kind": "direct", "members": ["$user"]},
            {"kind": "group", "members": ["$user"]},
            {"kind": "channel", "members": ["$user"]},
            {"kind": "group", "id": "$conversation"},
            {"kind": "group", "tenant": "acme"},
        ]),
        "send_message" => json!([
            {"text": "hi", "mentions": ["$user"]}, {"text": "hi", "sender": "$user"}, {"attachments": [{"id": "$file"}]},
            {"forward": {"conversation_id": "$conversation", "seq": 3}},
        ]),
        "append_to_message" => json!([{"offset": 0, "text": "x"}]),
        "edit_message" => json!([{"mentions": ["$user"]}]),
        "add_members" => json!([{"users": ["$user"]}]),
        "send_signal" => json!([{"name": "typing"}, {"name": "typing", "sender": "$user"}]),
        "put_user" => json!([{"name": "x"}, {"tenant": "evil"}]),
        "change_password" => json!([{"password": "a long password", "current_password": "a long password"}]),
        "update_conversation" => json!([{"posting": "admins"}, {"message_ttl_seconds": 3600}]),
        "update_member" => json!([{"role": "admin"}]),
        "update_settings" => json!([{"muted": true}]),
        "register_push" => json!([{"provider": "expo", "token": "ExponentPushToken[x]"}]),
        "update_notification_preferences" => json!([{"preview": false}]),
        "import_messages" => json!([{"messages": []}]),
        "find_imported" => json!([{"users": ["$user"], "conversation_id": "$conversation"}]),
        "mark_read" => json!([{"seq": 2}]),
        "hide_messages" => json!([{"seqs": [2]}]),
        "replay_jobs" => json!([{"destination": "push", "conversation_id": "$conversation"}]),
        "discard_jobs" => json!([{"ids": ["1"]}]),
        "report_message" => json!([{"reason": "x"}]),
        "update_report" => json!([{"state": "dismissed"}]),
        "ban_member" => json!([{"purge": true}]),
        "create_invite" | "clear_history" | "issue_token" | "upload_file" => json!([{}]),
        other => panic!("the walk has no body for {other}"),
    }
}

impl Targets {
    fn fill(&self, template: &str) -> String {
        template
            .replace("$user", self.user)
            .replace("$conversation", self.conversation)
            .replace("$file", &self.file)
            .replace("$invite", &self.invite)
            .replace("$report", &self.report)
    }

    /// What an answer says, without the targets' ids and whatever differs from one request to the next.
    fn gist(&self, answer: &Value) -> String {
        fn steady(value: &Value) -> Value {
            let varies = |name: &str| {
                ["trace_id", "id", "conversation_id", "url", "at"].contains(&name) || name.ends_with("_at")
            };
            match value {
                Value::Array(items) => items.iter().map(steady).collect(),
                Value::Object(fields) => fields
                    .iter()
                    .filter(|(name, _)| !(varies(name) || *name == "code" && fields.contains_key("uses")))
                    .map(|(name, value)| (name, steady(value)))
                    .collect(),
                other => other.clone(),
            }
        }
        steady(answer)
            .to_string()
            .replace(self.user, "$user")
            .replace(self.conversation, "$conversation")
            .replace(&self.file, "$file")
    }
}

/// Gives the tenant `acme` two users who are online, and an open conversation with a file, a pin, a reaction, an
/// invite and a report.
async fn plant(server: &Server) -> (Targets, Client, Socket) {
    let system = server.system();
    let account = system
        .post("/v1/auth/register", json!({"username": "victim", "password": "a long password"}))
        .await
        .ok();
    system
        .put(&format!("/v1/users/{}", account["user"].as_str().unwrap()), json!({"tenant": "acme"}))
        .await
        .ok();
    let [victim, colleague] = ["victim", "victim2"].map(|id| server.client_in("acme", id));
    for user in [&victim, &colleague] {
        user.put(&format!("/v1/users/{}", user.id), json!({"name": "victim of secrets"})).await.ok();
    }
    let group = json!({"kind": "group", "id": "theirs", "owner": "victim", "members": ["victim2"], "metadata": {"owner": "victim"}, "join": "open", "name": "victim of secrets"});
    let chat = system.create(group).await;
    let file = victim.share(&chat, "secrets").await["attachments"][0]["id"].as_str().unwrap().to_owned();
    victim.say(&chat, "victim's secrets in words").await;
    for route in ["messages/2/reactions/x", "pins/2"] {
        victim.put(&format!("{chat}/{route}"), json!({})).await.expect(204);
    }
    let invite = victim.post(&format!("{chat}/invites"), json!({})).await.expect(201)["code"].take();
    let report =
        colleague.post(&format!("{chat}/messages/3/reports"), json!({"reason": "secrets"})).await.expect(201)
            ["id"]
            .take();
    let [invite, report] = [invite, report].map(|id| id.as_str().unwrap().to_owned());
    server.await_drained().await;
    let socket = victim.connect("victim").await;
    (Targets { user: "victim", conversation: "theirs", file, invite, report }, victim, socket)
}

/// The probes of one operation, as templates of a path and a body. `$own` is a conversation of the prober's.
fn probes(operation: &Operation) -> Vec<(String, Option<String>)> {
    let target = match &*operation.path {
        "/v1/reports/{id}" => "$report",
        path if path.starts_with("/v1/files") => "$file",
        _ => "$user",
    };
    let path = operation
        .path
        .replace("{id}", target)
        .replace("{user}", "$user")
        .replace("{code}", "$invite")
        .replace("{seq}", "2")
        .replace("{emoji}", "x");
    let mut paths = vec![path.replace("{c}", "$conversation"), path.replace("{c}", "$own")];
    paths.dedup();
    let queries = operation
        .query_parameters
        .iter()
        .flat_map(|name| queries_of(name).iter().map(move |value| format!("?{name}={value}")));
    let queries = Vec::from_iter([String::new()].into_iter().chain(queries));
    let bodies = match operation.has_body {
        true => {
            bodies_of(&operation.name).as_array().unwrap().iter().map(|body| Some(body.to_string())).collect()
        }
        false => vec![None],
    };
    let urls = paths.iter().flat_map(|path| queries.iter().map(move |query| format!("{path}{query}")));
    urls.flat_map(|url| bodies.iter().map(move |body| (url.clone(), body.clone()))).collect()
}

#[tokio::test]
async fn no_operation_or_frame_tells_another_tenants_ids_from_unknown_ones() {
    let expo = ExpoStandIn::start().await;
    let [enabled, url, _] = expo.settings();
    let server = Server::with(&[
        enabled,
        url,
        ("USERS_MAY__SEARCH_USERS", "true"),
        ("SEARCH__ENABLED", "true"),
        ("ACCOUNTS__ENABLED", "true"),
    ])
    .await;
    let (foreign, victim, mut victims_socket) = plant(&server).await;
    let unknown = Targets {
        user: "nobody",
        conversation: "absent",
        file: "z".repeat(28),
        invite: "z".repeat(22),
        report: "1".to_owned(),
    };
    let before = victim.timeline().await;
    let operations = server.operations().await;
    let mut compared = 0;
    for prober in [server.client_in("evil", "eve"), server.client_for("plain", 3600.0)] {
        // An operation without a token knows no tenant. Registering is one, and usernames are global.
        for operation in
            operations.iter().filter(|operation| !operation.ignores_tokens && operation.name != "register")
        {
            for (url, body) in probes(operation) {
                let mut gists = Vec::new();
                for targets in [&foreign, &unknown] {
                    let mut url = targets.fill(&url);
                    if url.contains("$own") {
                        let own = prober.group(&[]).await;
                        let author =
                            if operation.name == "report_message" { &server.system() } else { &prober };
                        author.say(&own, "mine").await;
                        url = url.replace("$own", &own.id);
                    }
                    let request = prober.request(operation.method.clone(), &url);
                    let answer = Answer::of(
                        request.body(body.as_deref().map(|body| targets.fill(body)).unwrap_or_default()),
                    )
                    .await;
                    assert!(answer.status < 500 && !answer.text.contains("secrets"), "{answer:?}");
                    assert!(
                        answer.status != 400 || !operation.has_body,
                        "{answer:?} to a body that should be valid"
                    );
                    gists.push((answer.status, targets.gist(&answer.json)));
                }
                assert_eq!(gists[0], gists[1], "{} {url} {body:?}", operation.method);
                compared += 1;
            }
        }

        let own = prober.group(&[]).await;
        let mut socket = prober.connect("victim").await;
        for frame in [
            json!({"type": "send", "conversation_id": "$conversation", "text": "hi"}),
            json!({"type": "send", "conversation_id": own.id, "text": "hi", "mentions": ["$user"]}),
            json!({"type": "send", "conversation_id": own.id, "attachments": [{"id": "$file"}]}),
            json!({"type": "read", "conversation_id": "$conversation", "seq": 1}),
            json!({"type": "signal", "conversation_id": "$conversation", "name": "typing"}),
            json!({"type": "signal", "conversation_id": own.id, "name": "typing", "sender": "$user"}),
        ] {
            let mut gists = Vec::new();
            for targets in [&foreign, &unknown] {
                socket.send(serde_json::from_str(&targets.fill(&frame.to_string())).unwrap()).await;
                gists.push(targets.gist(&socket.frame().await));
            }
            assert!(gists[0] == gists[1] && gists[0].contains("error"), "{frame}: {gists:?}");
        }
        // The other frames, `hello`, `ack`, `token` and `ping`, name nobody but the caller. The friend connects after
        // the colleague, so the colleague's presence would have come first.
        let friend = match &*prober.id {
            "eve" => server.client_in("evil", "friend of eve"),
            _ => server.client_for("friend of plain", 3600.0),
        };
        friend.get("/v1/me").await.ok();
        socket.send(json!({"type": "watch", "users": ["victim2", friend.id]})).await;
        socket.round_trip().await;
        let _colleague = server.client_in("acme", "victim2").connect("phone").await;
        let _friend = friend.connect("phone").await;
        assert_eq!(socket.signal().await["user"], friend.id);
    }
    assert!(compared > 250, "{compared}");
    assert_eq!(pluck(&victim.timeline().await, "/id"), pluck(&before, "/id"));
    assert_has(&victim.get("/v1/me").await.ok(), json!({"name": "victim of secrets", "tenant": "acme"}));
    victims_socket.round_trip().await;
    // The same requests do find a user of one's own tenant.
    for route in ["/v1/users?q=victim2", "/v1/users?username=VICTIM", "/v1/presence?user=victim2"] {
        assert_eq!(victim.get(route).await.items().len(), 1, "{route}");
    }
}

#[tokio::test]
async fn a_tenant_comes_from_a_token_or_the_system_and_is_fixed_by_a_conversation() {
    let server = Server::start().await;
    let system = server.system();
    let ann = server.client_in("acme", "ann");
    assert_eq!(ann.get("/v1/me").await.ok()["tenant"], "acme");
    server.client_in("evil", "ann").get("/v1/me").await.forbidden("tenant");
    assert_eq!(server.user("ann").await.get("/v1/me").await.ok()["tenant"], "acme");
    let profile = ann.put("/v1/users/ann", json!({"name": "Ann"})).await.ok();
    assert_eq!(ann.put("/v1/users/ann", profile.clone()).await.ok(), profile);
    for tenant in [json!("evil"), Value::Null] {
        ann.put("/v1/users/ann", json!({"tenant": tenant})).await.forbidden("role");
    }
    for claim in [json!(""), json!(["acme"]), json!("a".repeat(129))] {
        let token = sign(&json!({"sub": "zed", "tenant": claim, "exp": unix_time() + 60.0}), JWT_SECRET);
        server.client(&token).get("/v1/me").await.refused(401, "unauthenticated").naming("`tenant` claim");
    }

    let bo = server.user("bo").await;
    system.put("/v1/users/bo", json!({"name": "Bo", "tenant": "other"})).await.ok();
    assert_has(
        &system.put("/v1/users/bo", json!({"tenant": "acme"})).await.ok(),
        json!({"name": "Bo", "tenant": "acme"}),
    );
    let chat = ann.group(&[&bo]).await;
    assert_eq!(bo.get(&chat).await.ok()["tenant"], "acme");
    bo.remove(&chat, &bo).await.expect(204);
    for id in ["ann", "bo"] {
        system
            .put(&format!("/v1/users/{id}"), json!({"name": "New", "tenant": "evil"}))
            .await
            .refused(409, "conflict");
    }
    assert_eq!(system.put("/v1/users/ann", json!({"tenant": "acme"})).await.ok(), profile);

    let cy = server.user("cy").await;
    server.user("di").await.group(&[]).await;
    assert_eq!(server.client_in("acme", "cy").get("/v1/me").await.ok()["tenant"], "acme");
    server.client_in("acme", "di").get("/v1/me").await.forbidden("tenant");
    ann.add(&chat, &cy).await.expect(204);

    system.delete("/v1/users/cy").await.expect(202);
    eventually("the erasure", async || system.get("/v1/users/cy").await.status == 404).await;
    let di = server.user("di").await;
    di.send(&di.group(&[]).await, json!({"text": "hi", "mentions": ["cy"]}))
        .await
        .refused(404, "user_not_found");
    assert_eq!(system.put("/v1/users/cy", json!({"tenant": "evil"})).await.ok()["tenant"], "evil");

    let mut socket = server.client_in("acme", "fay").connect("phone").await;
    system.put("/v1/users/fay", json!({"tenant": "evil"})).await.ok();
    assert_eq!(socket.closed().await.0, Some(4401));
}

#[tokio::test]
async fn the_system_cannot_mix_tenants_and_users_whom_it_names_first_join_the_conversations() {
    let server = Server::start().await;
    let system = server.system();
    for (id, tenant) in [("ann", json!("acme")), ("eve", json!("evil")), ("plain", Value::Null)] {
        system.put(&format!("/v1/users/{id}"), json!({"tenant": tenant})).await.ok();
    }
    let chat = system.create(json!({"kind": "group", "members": ["ann", "new 1"]})).await;
    system.say(&chat, "hello").await;
    for other in ["eve", "plain"] {
        for answer in [
            system
                .post("/v1/conversations", json!({"kind": "group", "members": ["ann", other, "stray"]}))
                .await,
            system
                .post("/v1/conversations", json!({"kind": "group", "members": [other], "tenant": "acme"}))
                .await,
            system.post(&format!("{chat}/members"), json!({"users": [other, "stray"]})).await,
            system.send(&chat, json!({"text": "hi", "sender": other})).await,
            system.send(&chat, json!({"text": "hi", "mentions": [other]})).await,
            system.patch(&format!("{chat}/messages/2"), json!({"mentions": [other]})).await,
            system.post(&format!("{chat}/signals"), json!({"name": "typing", "sender": other})).await,
        ] {
            answer.refused(409, "conflict").naming("one tenant");
        }
    }
    assert_has(&system.get(&chat).await.ok(), json!({"last_seq": 2, "tenant": "acme"}));
    system.post(&format!("{chat}/members"), json!({"users": ["new 2"]})).await.expect(204);
    system.send(&chat, json!({"text": "hi", "sender": "new 3"})).await.expect(201);
    system.create(json!({"kind": "group", "members": ["new 4"], "tenant": "acme"})).await;
    let of = async |tenant| pluck(&system.list(&format!("/v1/users?limit=2&tenant={tenant}")).await, "/id");
    assert_eq!(
        (of("acme").await, of("").await),
        (json!(["ann", "new 1", "new 2", "new 3", "new 4"]), json!(["plain"]))
    );

    // A conversation that starts empty takes the tenant of its first members, and one that has emptied keeps its own.
    let [empty, emptied] = [json!([]), json!(["plain"])]
        .map(async |members| system.create(json!({"kind": "channel", "members": members})).await);
    let (empty, emptied) = (empty.await, emptied.await);
    system.delete(&format!("{emptied}/members/plain")).await.expect(204);
    system
        .post(&format!("{emptied}/members"), json!({"users": ["eve", "stray"]}))
        .await
        .refused(409, "conflict");
    system.create(json!({"kind": "group", "id": "taken", "tenant": "acme"})).await;
    for (members, tenant) in [(json!(["stray"]), json!("evil")), (json!(["eve", "stray"]), Value::Null)] {
        let again = json!({"kind": "group", "id": "taken", "members": members, "tenant": tenant});
        system.post("/v1/conversations", again).await.refused(409, "conflict").naming("tenant");
    }
    system.post("/v1/conversations", json!({"kind": "group", "id": "taken"})).await.ok();
    system.get("/v1/users/stray").await.refused(404, "user_not_found");
    system.post(&format!("{empty}/members"), json!({"users": ["eve"]})).await.expect(204);
    assert_eq!(system.get(&empty).await.ok()["tenant"], "evil");
}

#[tokio::test]
async fn a_user_who_is_moved_and_added_at_once_ends_up_in_one_tenant() {
    let server = Server::start().await;
    let system = server.system();
    let ann = server.client_in("acme", "ann");
    let chat = ann.group(&[]).await;
    for number in 0..30 {
        let user = server.client_in("acme", &format!("u{number}"));
        user.get("/v1/me").await.ok();
        let route = format!("/v1/users/{}", user.id);
        let (added, moved) = join(ann.add(&chat, &user), system.put(&route, json!({"tenant": "evil"}))).await;
        assert!(matches!((added.status, moved.status), (204, 409) | (404, 200)), "{added:?}, and {moved:?}");
    }
}
