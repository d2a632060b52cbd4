//! A data set with every kind of record and some unfinished jobs, for the backup, copy and upgrade tests.
//!
//! The fixture of each past release holds one scene, so a check may be added here only if all those fixtures pass it.

use serde::{Deserialize, Serialize};

use super::{Conversation, Fault, Hooks, Server, Value, assert_has, eventually, fault::Armed, json, pluck};

const A_CENTURY: &str = "3155760000";
const PASSWORD: &str = "the password of cy";
/// The `user_seq` that Bo's phone has acknowledged.
const ACKED: usize = 40;

/// What the clients knew when the scene was created.
#[derive(Serialize, Deserialize)]
pub struct Scene {
    pub epoch: Value,
    login: Value,
    seen: Value,
}

impl Scene {
    /// Settings under which nothing expires, however old the fixture is.
    pub fn settings(webhooks: &str) -> [(&str, &str); 8] {
        [
            ("WEBHOOKS", webhooks),
            ("ACCOUNTS__ENABLED", "true"),
            ("SEARCH__ENABLED", "true"),
            ("OUTBOX__LEASE_SECONDS", "2"),
            ("WEBHOOK_DELIVERY__TIMEOUT_SECONDS", "1"),
            ("WEBHOOK_DELIVERY__GIVE_UP_SECONDS", A_CENTURY),
            ("ACCOUNTS__REFRESH_SECONDS", A_CENTURY),
            ("RETENTION__TIMELINE_SECONDS", A_CENTURY),
        ]
    }

    pub fn webhooks(hooks: &Hooks) -> String {
        json!([hooks.setting("app", &["message.created"])]).to_string()
    }

    /// Creates the scene. The last message's push, search and webhook jobs stay unfinished as long as the returned
    /// faults are kept and the server uses `hooks`.
    pub async fn plant(server: &Server, hooks: &Hooks) -> (Self, [Armed; 2]) {
        let [ann, bo] = server.users(["ann", "bo"]).await;
        let system = server.system();
        let chat = team();
        let login = server
            .client("")
            .post("/v1/auth/register", json!({"username": "cy", "password": PASSWORD}))
            .await
            .ok();
        let mut phone = bo.connect("phone").await;
        system
            .create(
                json!({"kind": "group", "id": chat.id, "owner": "ann", "members": ["bo"], "name": "Tëam"}),
            )
            .await;
        // Enough messages to fill a timeline block and a block of the sender index.
        for n in 0..64 {
            ann.say(&chat, &n.to_string()).await;
        }
        ann.post_raw(&format!("{chat}/messages"), r#"{"text":"'\\\u0000 你好 👍 ","metadata":{"n":1.10}}"#)
            .await
            .expect(201);
        bo.send(&chat, json!({"text": "a needle", "thread": 2, "reply_to": 3, "mentions": ["ann"]}))
            .await
            .expect(201);
        for route in ["messages/2/reactions/👍", "pins/3"] {
            ann.put(&format!("{chat}/{route}"), json!({})).await.expect(204);
        }
        ann.patch(&format!("{chat}/messages/4"), json!({"text": "edited"})).await.ok();
        ann.delete(&format!("{chat}/messages/5")).await.expect(204);
        ann.share(&chat, "a file").await;
        bo.hide(&chat, &[6]).await.expect(204);
        bo.mark_read(&chat, 7).await.expect(204);
        bo.patch(&format!("{chat}/settings"), json!({"draft": "half a", "muted": true})).await.ok();
        for other in [ann.direct(&bo).await, ann.create(json!({"kind": "channel", "members": ["bo"]})).await]
        {
            ann.say(&other, "elsewhere").await;
            ann.post(&format!("{other}/clear"), json!({})).await.expect(204);
        }
        system.put("/v1/users/Ann", json!({"name": "Another Ann", "metadata": {"a": [1]}})).await.ok();
        bo.put("/v1/blocks/Ann", json!({})).await.expect(204);
        bo.connect("laptop").await;
        phone.events(ACKED).await;
        phone.ack(ACKED).await;
        server.await_device("bo", "phone", "acked", json!(ACKED)).await;
        server.await_drained().await;

        hooks.answer(|_| 503);
        let held =
            ["push", "search"].map(|lane| server.arm(&format!("job.before_work.{lane}"), Fault::Pause));
        ann.send(&chat, last_words()).await.expect(201);
        for fault in &held {
            fault.reached().await;
        }
        (Self { epoch: phone.ready["epoch"].take(), login, seen: look(server).await }, held)
    }

    /// The scene as a release that lacks these fields shows it.
    pub fn without_fields(self, names: &[&str]) -> Self {
        Self { seen: without(self.seen, &|name| names.contains(&name)), ..self }
    }

    /// Asserts that the scene is kept, and that its names are in the indexes that version 0.1.0 does not have.
    pub async fn assert_whole(&self, server: &Server, hooks: &Hooks) {
        self.assert_kept(server, hooks).await;
        assert_eq!(pluck(&server.system().get("/v1/users?q=ann+anoth").await.items(), "/id"), json!(["Ann"]));
        let conversations = server.system().get("/v1/conversations?member=bo&metadata=%7B%7D").await.items();
        assert_eq!(conversations.len(), 3);
        let lookalike = json!({"username": "\u{441}\u{443}", "password": PASSWORD});
        server.client("").post("/v1/auth/register", lookalike).await.refused(409, "conflict");
        assert_eq!(server.audit().await, [json!(null); 0]);
    }

    /// Asserts that the data is unchanged, that the unfinished jobs finish, and that numbering continues, which holds on
    /// every release. `hooks` must not be the endpoint that the scene was created with.
    pub async fn assert_kept(&self, server: &Server, hooks: &Hooks) {
        assert_has(&look(server).await, self.seen.clone());
        let ann = server.user("ann").await;
        let anyone = server.client("");
        let last = ann.send(&team(), last_words()).await.expect(200);
        eventually("the search job", async || ann.get("/v1/search?q=last").await.items().len() == 1).await;
        eventually("the webhook's job", async || {
            hooks.taken().iter().any(|event| event["seq"] == last["seq"])
        })
        .await;
        let log = self.seen["ann"]["team"]["events"].as_array().unwrap();
        assert_eq!(ann.say(&team(), "and on").await["seq"], log.len() + 1);
        ann.share(&ann.group(&[&server.user("newcomer").await]).await, "another file").await;

        anyone.post("/v1/auth/refresh", json!({"refresh_token": self.login["refresh_token"]})).await.ok();
        let login = anyone.post("/v1/auth/login", json!({"username": "cy", "password": PASSWORD})).await;
        assert_eq!(login.ok()["user"], self.login["user"]);
        server.await_drained().await;
        // The audit skips the search index while the reindex after an upgrade runs.
        server.await_upgraded().await;
        assert_eq!(server.audit().await, [json!(null); 0]);
    }

    /// Asserts that Bo's phone goes on from its stored cursor, with no reset.
    pub async fn assert_resumes(&self, server: &Server) {
        let mut phone = server.user("bo").await.hello(json!({"device": "phone", "epoch": self.epoch})).await;
        assert_has(&phone.ready, json!({"reset": false, "after": ACKED}));
        let unacked = &self.seen["bo"]["timeline"].as_array().unwrap()[ACKED..];
        assert_eq!(pluck(&phone.events(unacked.len()).await, "/id"), pluck(unacked, "/id"));
    }
}

fn team() -> Conversation {
    Conversation { id: "team".to_owned() }
}

fn last_words() -> Value {
    json!({"text": "last words", "client_id": "last"})
}

/// All that Ann and Bo can read.
async fn look(server: &Server) -> Value {
    let mut seen = json!({"other Ann": server.system().get("/v1/users/Ann").await.ok()});
    for user in server.users(["ann", "bo"]).await {
        let mut own = json!({"timeline": user.timeline().await});
        for route in ["conversations?order=id", "blocks", "me/unread", "search?q=needle", "search?q=好"] {
            own[route] = user.get(&format!("/v1/{route}")).await.ok();
        }
        for id in pluck(&user.get("/v1/conversations").await.items(), "/id").as_array().unwrap() {
            let chat = Conversation { id: id.as_str().unwrap().to_owned() };
            let history = user.history(&chat).await;
            let mut files = Vec::new();
            for file in history.iter().filter_map(|message| message.pointer("/attachments/0")) {
                files.push(user.download(file).await.text);
            }
            own[&chat.id] = json!({"history": history, "events": user.events(&chat).await, "files": files});
            for part in ["members", "pins"] {
                own[&chat.id][part] = user.get(&format!("{chat}/{part}")).await.ok();
            }
        }
        seen[&user.id] = own;
    }
    // File URLs are signed again on each read, and so differ.
    without(seen, &|name| name.starts_with("url"))
}

fn without(value: Value, is_dropped: &dyn Fn(&str) -> bool) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(|item| without(item, is_dropped)).collect(),
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(name, _)| !is_dropped(name));
            kept.map(|(name, value)| (name, without(value, is_dropped))).collect()
        }
        other => other,
    }
}
