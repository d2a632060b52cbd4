//! A property test: after any activity, an export that is imported into an empty server shows every user the same.
//! `TEST_SEED` chooses another seed.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

const USERS: [(&str, Option<&str>); 6] = [
    ("ann", None),
    ("bó b", None),
    ("a/c", None),
    ("dee", None),
    ("eve", Some("acme")),
    ("fay", Some("acme")),
];
const TEXTS: [&str; 5] =
    ["hi", "two\nlines \"quoted\"", "<@U1> &amp; :smile:", "日本語 👨‍👩‍👧", "{\"type\":\"user\"}"];
const STEPS: usize = 250;

/// The source is always on SQLite, and the target on the database of the run.
#[tokio::test]
async fn an_export_imports_as_the_same_installation() {
    let seed = std::env::var("TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let source = Server::on(Store::sqlite(), &[]).await;
    act(&source, StdRng::seed_from_u64(seed)).await;
    let expected = picture(&source).await;
    assert!(
        expected
            .iter()
            .filter(|(name, _)| name.contains("history"))
            .map(|(_, all)| all.as_array().unwrap().len())
            .sum::<usize>()
            > 100
    );

    // The second move takes it out of that database again.
    let mut from = source;
    for to in [Server::start().await, Server::on(Store::sqlite(), &[]).await] {
        let folder = tempfile::tempdir().unwrap();
        finish(from.operator().arg("export").arg(folder.path())).await.unwrap();
        assert_eq!(problems(&import(&to, folder.path(), &[]).await), json!({}));
        let actual = picture(&to).await;
        assert_eq!(Vec::from_iter(actual.keys()), Vec::from_iter(expected.keys()));
        for (name, value) in &expected {
            assert_eq!(&actual[name], value, "seed {seed}: {name}");
        }
        to.await_drained().await;
        assert_eq!(to.audit().await, Vec::<Value>::new());
        from = to;
    }
}

/// Many of these requests are refused, which is as good as any other outcome.
async fn act(server: &Server, mut random: StdRng) {
    let system = server.system();
    for (id, tenant) in USERS {
        let profile =
            json!({"name": id.to_uppercase(), "tenant": tenant, "avatar_url": "https://a.example/a.png"});
        system.put(&format!("/v1/users/{}", escaped(id)), profile).await.ok();
    }
    system
        .request(reqwest::Method::PUT, "/v1/users/plain")
        .body(r#"{"metadata":{"big":12345678901234567890123}}"#)
        .send()
        .await
        .unwrap();
    let mut chats = Vec::new();
    for body in [
        json!({"kind": "direct", "members": ["ann", "bó b"]}),
        json!({"kind": "group", "owner": "ann", "members": ["dee"], "history": "since_joined", "name": "Late", "metadata": {"a": 1}}),
        json!({"kind": "group", "id": "timed", "owner": "dee", "members": ["a/c", "ann"], "message_ttl_seconds": 86400}),
        json!({"kind": "channel", "owner": "ann", "members": ["bó b", "a/c"]}),
        json!({"kind": "group", "owner": "eve", "members": ["fay"]}),
    ] {
        chats.push(system.create(body).await);
    }
    for _ in 0..STEPS {
        let chat = chats.choose(&mut random).unwrap();
        let members = system.get(&format!("{chat}/members")).await.items();
        let user = system.acting_as(members.choose(&mut random).unwrap()["user"].as_str().unwrap());
        let other = USERS.choose(&mut random).unwrap().0;
        let member = format!("{chat}/members/{}", escaped(other));
        let seq = system
            .get(&format!("{chat}/messages?limit=8"))
            .await
            .items()
            .choose(&mut random)
            .map_or(json!(1), |one| one["seq"].clone());
        let (message, text) = (format!("{chat}/messages/{seq}"), *TEXTS.choose(&mut random).unwrap());
        match random.random_range(0..27) {
            0..=5 => {
                user.send(chat, json!({"text": text, "client_id": random.random_range(0..500).to_string()}))
                    .await
            }
            6..=8 => user.send(chat, json!({"text": text, "thread": seq})).await,
            9 => {
                user.send(chat, json!({"metadata": {"n": [1.5, null]}, "reply_to": seq, "mentions": [other]}))
                    .await
            }
            10 => system.send(chat, json!({"text": text})).await,
            11 => {
                let file = user.upload(chat, text, "text/plain", text).await.json["id"].take();
                user.send(chat, json!({"attachments": [{"id": file}]})).await
            }
            12..=13 => user.patch(&message, json!({"text": text})).await,
            14 => system.delete(&message).await,
            15..=17 => {
                user.put(
                    &format!("{message}/reactions/{}", escaped(["👍", "x y"].choose(&mut random).unwrap())),
                    json!({}),
                )
                .await
            }
            18 => system.put(&format!("{chat}/pins/{seq}"), json!({})).await,
            19..=20 => system.post(&format!("{chat}/members"), json!({"users": [other]})).await,
            24 => user.put(&format!("/v1/contacts/{}", escaped(other)), json!({})).await,
            25 => user.send(chat, json!({"forward": {"conversation_id": chat.id, "seq": seq}})).await,
            21 if members.len() > 1 => system.delete(&member).await,
            _ => {
                system
                    .patch(
                        &member,
                        json!({"role": (*["admin", "member", "owner"].choose(&mut random).unwrap())}),
                    )
                    .await
            }
        };
    }
    let forever = "2999-01-01T00:00:00.000Z";
    system.patch(&format!("{}/members/ann", chats[0]), json!({"silenced_until": forever})).await.ok();
    system.patch(&chats[3], json!({"posting": "admins", "join": "open", "description": "About", "avatar_url": "a.png", "slow_mode_seconds": 9})).await.ok();
    system.put(&format!("{}/bans/outcast", chats[3]), json!({"until": forever})).await.expect(204);
    system.acting_as("dee").put("/v1/blocks/ann", json!({})).await.expect(204);
    system.put("/v1/users/banned", json!({"banned_until": forever})).await.ok();
}

/// All that the system and each user can see, with positions in place of sequence numbers.
async fn picture(server: &Server) -> BTreeMap<String, Value> {
    let system = server.system();
    let only = |item: &Value, fields: &str| {
        Value::from_iter(fields.split(' ').map(|field| (field, item[field].clone())))
    };
    let sorted = |mut items: Vec<Value>| {
        items.sort_by_key(Value::to_string);
        json!(items)
    };
    let mut seen = BTreeMap::from([
        ("users".to_owned(), sorted(system.list("/v1/users?limit=200").await)),
        ("digits".to_owned(), json!(system.get("/v1/users/plain").await.text)),
    ]);
    for (id, _) in USERS {
        let user = system.acting_as(id);
        seen.insert(format!("inbox of {id}"), pluck(&user.list("/v1/conversations?limit=200").await, "/id"));
        seen.insert(format!("blocks of {id}"), pluck(&user.list("/v1/blocks?limit=200").await, "/user"));
        let contacts = user.list("/v1/contacts?limit=200").await;
        seen.insert(
            format!("contacts of {id}"),
            sorted(contacts.iter().map(|one| only(one, "user state")).collect()),
        );
    }
    for conversation in system.list("/v1/conversations?limit=200").await {
        let chat = Conversation { id: conversation["id"].as_str().unwrap().to_owned() };
        let fields = "kind name description avatar_url join slow_mode_seconds metadata history posting message_ttl_seconds tenant member_count created_at";
        seen.insert(chat.id.clone(), only(&conversation, fields));
        let members = system.list(&format!("{chat}/members?limit=200")).await;
        let standings = members.iter().map(|member| only(member, "user role silenced_until"));
        seen.insert(format!("members of {}", chat.id), sorted(standings.collect()));
        let bans = system.get(&format!("{chat}/bans")).await.items();
        seen.insert(format!("bans of {}", chat.id), bans.iter().map(|ban| only(ban, "user until")).collect());
        let all = system.history(&chat).await;
        let position = |seq: &Value| json!(all.iter().position(|message| message["seq"] == *seq));
        let readers = members.iter().map(|member| member["user"].as_str().unwrap());
        for (name, reader) in
            readers.map(|id| (id, system.acting_as(id))).chain([("the system", server.system())])
        {
            let mut messages = Vec::new();
            for message in reader.history(&chat).await {
                let fields = "sender forwarded_from text metadata mentions reply_count reactions my_reactions pinned created_at edited_at recalled_at expires_at";
                let mut shown = only(&message, fields);
                ["seq", "thread", "reply_to"]
                    .into_iter()
                    .for_each(|field| shown[field] = position(&message[field]));
                if let Some(file) = message["attachments"].get(0) {
                    shown["file"] =
                        json!([only(file, "name content_type size"), reader.download(file).await.text]);
                }
                messages.push(shown);
            }
            seen.insert(format!("history of {} for {name}", chat.id), json!(messages));
        }
    }
    seen
}
