//! One contract test for both search indexes: the profile's database, and OpenSearch.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;

use crate::support::*;

const ON: (&str, &str) = ("SEARCH__ENABLED", "true");

fn route(query: &str) -> String {
    format!("/v1/search?q={}", utf8_percent_encode(query, NON_ALPHANUMERIC))
}

/// The texts that are found, on every page.
async fn find(user: &Client, query: &str, more: &str) -> Value {
    pluck(&user.list(&format!("{}{more}", route(query))).await, "/text")
}

/// Waits for that very text.
async fn await_indexed(user: &Client, text: &str) {
    eventually(text, async || {
        user.get(&route(text)).await.json["items"]
            .as_array()
            .is_some_and(|items| items.iter().any(|item| item["text"] == text))
    })
    .await;
}

async fn check_words(server: &Server) {
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    let texts = [
        "Crème BRÛLÉE at the café",
        "明天在北京开会",
        "明日は東京で会議です",
        "서울에서 만나요",
        "I will be in a java data meeting",
        r#"100% "quoted" foo-bar AND baz* NOT (x) o'clock"#,
        "Привет, мир 👍",
        "وصل أحمد ⭐ Kranken\u{AD}kasse 192.0.2.1",
        "192.0.2.77 #️⃣ 1 🇩🇪",
    ];
    for text in texts {
        ann.say(&chat, text).await;
    }
    ann.send(&chat, json!({"metadata": {"only": "café"}})).await.expect(201);
    for text in texts {
        await_indexed(&ann, text).await;
    }
    let cases: [(&str, &[usize]); 37] = [
        ("creme brulee", &[0]),
        ("CAFÉ", &[0]),
        ("caf cr", &[0]),
        ("afé", &[]),
        ("café java", &[]),
        ("北京", &[1]),
        ("京", &[2, 1]),
        ("北京大学", &[]),
        ("会議", &[2]),
        ("で会議です", &[2]),
        ("서울", &[3]),
        ("울", &[3]),
        ("the", &[0]),
        ("will be in", &[4]),
        ("i", &[4]),
        ("a", &[5, 4, 0]),
        ("java data", &[4]),
        ("AND", &[5]),
        ("café OR java", &[]),
        ("-java", &[4]),
        ("NOT baz", &[5]),
        ("\"quoted", &[5]),
        ("foo-bar*", &[5]),
        ("100%", &[5]),
        ("o'clock +(x", &[5]),
        ("%", &[]),
        ("*", &[]),
        ("j_va", &[]),
        ("ПРИВ", &[6]),
        ("👍", &[6]),
        ("احمد", &[7]),
        ("⭐\u{FE0F}", &[7]),
        ("Krankenkasse", &[7]),
        ("192.0.2.1", &[8, 7]),
        ("\"192.0.2.1\"", &[7]),
        ("#️⃣ 🇩🇪", &[8]),
        ("🇪🇩", &[]),
    ];
    for (query, expected) in cases {
        assert_eq!(
            find(&ann, query, "&limit=2").await,
            Value::from_iter(expected.iter().map(|&at| texts[at])),
            "{query}"
        );
    }
    ann.get(&route(" ")).await.invalid("q");
    ann.get(&route(&"x".repeat(513))).await.refused(413, "too_large");
}

async fn check_rights_and_changes(server: &Server) {
    let [bo, cy, di] = server.users(["bo", "cy", "di"]).await;
    let system = server.system();
    let group = bo.create(json!({"kind": "group", "members": ["cy"], "history": "since_joined"})).await;
    let direct = bo.direct(&di).await;
    let sends = [
        (&bo, &group, "pear one"),
        (&cy, &group, "pear two"),
        (&di, &direct, "pear three"),
        (&bo, &group, "pear four"),
    ];
    for (sender, chat, text) in sends {
        sender.say(chat, text).await;
        await_indexed(&bo, text).await;
    }
    assert_eq!(
        find(&bo, "pear", "&limit=1").await,
        json!(["pear four", "pear three", "pear two", "pear one"])
    );
    assert_eq!(find(&system, "pear t", "").await, json!(["pear three", "pear two"]));
    assert_eq!(find(&bo, "pear", &format!("&conversation_id={}", direct.id)).await, json!(["pear three"]));
    assert_eq!(find(&cy, "pear", "&sender=bo").await, json!(["pear four", "pear one"]));
    assert_eq!(find(&cy, "pear", "&sender=nobody").await, json!([]));
    cy.get(&format!("{}&conversation_id={}", route("pear"), direct.id)).await.no_conversation();

    bo.add(&group, &di).await.expect(204);
    assert_eq!(find(&di, "pear", "&limit=1").await, json!(["pear three"]), "nothing from before joining");
    cy.hide(&group, &[2]).await.expect(204);
    bo.delete(&format!("{group}/messages/4")).await.expect(204);
    assert_eq!(find(&cy, "pear", "").await, json!(["pear two"]), "recalled text is gone at once");
    cy.patch(&format!("{group}/messages/3"), json!({"text": "plum two"})).await.ok();
    assert_eq!(find(&bo, "pear", "").await, json!(["pear three", "pear one"]));
    await_indexed(&bo, "plum two").await;
    bo.remove(&group, &cy).await.expect(204);
    assert_eq!(find(&cy, "plum", "").await, json!([]));

    let replay = json!({"destination": "search", "conversation_id": group.id});
    assert_eq!(system.post("/admin/v1/outbox/replay", replay).await.ok()["events"], 5);
    server.await_drained().await;
    assert_eq!(find(&bo, "two", "").await, json!(["plum two"]));
}

/// Were an invisible message a hit, it would take the fifth round here, and leave a cursor that names it.
async fn check_cursors_tell_nothing(server: &Server) {
    let [fay, gus] = server.users(["fay", "gus"]).await;
    let chat = fay.create(json!({"kind": "group", "history": "since_joined"})).await;
    fay.say(&chat, "kiwi secret").await;
    fay.add(&chat, &gus).await.expect(204);
    for _ in 0..9 {
        gus.say(&chat, "kiwi").await;
    }
    eventually("all ten", async || find(&fay, "kiwi", "").await.as_array().unwrap().len() == 10).await;
    gus.hide(&chat, &Vec::from_iter(4..13)).await.expect(204);
    for scope in [String::new(), format!("&conversation_id={}", chat.id)] {
        let page = gus.get(&format!("{}&limit=1{scope}", route("kiwi"))).await.ok();
        assert_eq!(page, json!({"items": [], "next": null}));
    }
    fay.delete(&chat).await.expect(204);
    assert_eq!(find(&server.system(), "kiwi", "").await, json!([]), "nothing from a dissolved conversation");
}

/// `wipe` empties the index.
async fn check_reindex(server: &Server, wipe: impl Future<Output = ()>) {
    let ed = server.user("ed").await;
    let chat = ed.group(&[]).await;
    let mut socket = ed.connect("phone").await;
    for n in 0..600 {
        socket.post(&chat, "r", json!({"text": format!("fig {n}")})).await;
    }
    socket.follow(600).await;
    server.await_drained().await;
    wipe.await;
    assert_eq!(find(&ed, "fig", "").await, json!([]));

    let (report, _) = tokio::join!(server.run("reindex"), ed.say(&chat, "fig meanwhile"));
    assert!(report.unwrap().starts_with("Reindexed the messages among 6"));
    assert_eq!(server.status().await["reindex"], Value::Null);
    let found = async || find(&ed, "fig", "&limit=200").await.as_array().unwrap().len();
    eventually("every message", async || found().await == 601).await;

    server.system().post("/admin/v1/search/reindex", json!({})).await.expect(202);
    eventually("a second reindex, which hides nothing meanwhile", async || {
        assert_eq!(found().await, 601);
        server.status().await["reindex"].is_null()
    })
    .await;
}

#[tokio::test]
async fn the_databases_index_keeps_the_contract() {
    let server = Server::with(&[ON]).await;
    check_words(&server).await;
    check_rights_and_changes(&server).await;
    check_cursors_tell_nothing(&server).await;
    let recalled = "SELECT COUNT(*) FROM search_documents WHERE terms LIKE '%four%'";
    assert_eq!(server.store.number(recalled).await, 0);
    check_reindex(&server, server.store.execute("UPDATE search_documents SET terms = ''")).await;
}

#[tokio::test]
async fn an_older_version_never_replaces_a_newer_one_in_the_databases_index() {
    let server = Server::with(&[ON]).await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    ann.say(&chat, "stale").await;
    server.await_drained().await;
    server.store.execute("UPDATE search_documents SET terms = '', version = 9").await;
    server.run("reindex").await.unwrap();
    assert_eq!(server.store.number("SELECT version FROM search_documents WHERE terms = ''").await, 9);
}

#[tokio::test]
async fn with_search_off_there_are_no_jobs_and_a_reindex_catches_up_later_even_through_a_crash() {
    let mut server = Server::start().await;
    let ann = server.user("ann").await;
    let system = server.system();
    ann.say(&ann.group(&[]).await, "early").await;
    ann.get(&route("early")).await.forbidden("setting");
    assert!(server.run("reindex").await.unwrap_err().contains("search is turned off"));
    assert!(system.get("/admin/v1/outbox?destination=search").await.items().is_empty());

    server.set(ON.0, ON.1);
    server.crash_and_restart().await;
    server.store.execute("INSERT INTO leases VALUES ('reindex', 'another', 99999999999999)").await;
    assert_eq!(
        system.post("/admin/v1/search/reindex", json!({})).await.expect(202),
        json!({"done": 0, "total": 2})
    );
    assert!(server.run("status").await.unwrap().contains("A reindex has read 0 of 2 events."));
    server.kill().await;
    server.store.execute("DELETE FROM leases").await;
    server.launch().await;
    await_indexed(&ann, "early").await;
}

/// Calls OpenSearch itself, about the server's index.
async fn on_index(server: &Server, method: Method, path: &str, body: Option<Value>) -> Value {
    let address = service_url("OPENSEARCH_URL").trim_start_matches("http://").parse().unwrap();
    let epoch = "SELECT CAST(value AS CHAR) FROM server_state WHERE name = 'epoch'";
    let index = format!("/tidings-{}-1{path}", server.store.tuples::<String>(epoch).await[0].to_lowercase());
    let request = server.client("").at(address).request(method, &index);
    Answer::of(if let Some(body) = body { request.json(&body) } else { request }).await.ok()
}

#[tokio::test]
#[ignore = "needs OpenSearch"]
async fn opensearch_keeps_the_contract() {
    let server = Server::with(&[ON, ("OPENSEARCH_URL", &service_url("OPENSEARCH_URL"))]).await;
    check_words(&server).await;
    check_rights_and_changes(&server).await;
    check_cursors_tell_nothing(&server).await;
    on_index(&server, Method::POST, "/_refresh", None).await;
    assert_eq!(on_index(&server, Method::GET, "/_count?q=terms:zwfour", None).await["count"], 0);
    check_reindex(&server, async { drop(on_index(&server, Method::DELETE, "", None).await) }).await;
    assert_eq!(server.store.number("SELECT COUNT(*) FROM search_documents").await, 0);
}

#[tokio::test]
#[ignore = "needs OpenSearch"]
async fn with_opensearch_down_chat_is_untouched_search_is_unavailable_and_the_index_catches_up() {
    let network = Proxy::to(service_url("OPENSEARCH_URL").trim_start_matches("http://")).await;
    network.cut();
    let url = format!("http://ann:31337@{}", network.address);
    let server = Server::with(&[ON, ("OPENSEARCH_URL", &url), ("OUTBOX__TRIES", "1")]).await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    let mut socket = ann.connect("phone").await;
    for (fail, text) in [(Proxy::cut as fn(&Proxy), "stopped"), (Proxy::freeze, "hung")] {
        fail(&network);
        for _ in 0..5 {
            ann.say(&chat, text).await;
            assert_eq!(socket.text().await, text);
        }
        socket.ack(ann.get("/v1/sync").await.ok()["head"].take()).await;
        ann.get(&route(text)).await.refused(503, "unavailable");
        let status = server.status().await;
        let waiting = json!({"search": {"pending": 5, "dead": 0}});
        assert_has(
            &status,
            json!({"degraded": false, "dependencies": {"opensearch": {"state": "down"}}, "outbox": waiting}),
        );
        assert!(!(status.to_string() + &server.log()).contains("31337"));
        network.restore();
        server.await_drained().await;
        eventually("the index", async || find(&ann, text, "").await == json!([text; 5].to_vec())).await;
    }
}

#[tokio::test]
#[ignore = "needs OpenSearch"]
async fn an_entry_that_opensearch_refuses_dies_alone_and_a_closed_index_kills_none() {
    let mut server =
        Server::alone(&[ON, ("OPENSEARCH_URL", &service_url("OPENSEARCH_URL")), ("OUTBOX__TRIES", "2")])
            .await;
    let ann = server.user("ann").await;
    let system = server.system();
    let chat = ann.group(&[]).await;
    ann.say(&chat, "first").await;
    await_indexed(&ann, "first").await;
    // The same index, but with room for no `seq` past 127.
    let mut mappings =
        on_index(&server, Method::GET, "", None).await.as_object().unwrap().values().next().unwrap().clone();
    mappings["mappings"]["properties"]["seq"]["type"] = json!("byte");
    // A running server would make the index again as soon as it is gone.
    server.stop().await;
    on_index(&server, Method::DELETE, "", None).await;
    on_index(
        &server,
        Method::PUT,
        "",
        Some(json!({"mappings": mappings["mappings"], "aliases": mappings["aliases"]})),
    )
    .await;
    server.launch().await;

    on_index(&server, Method::POST, "/_close", None).await;
    let mut socket = ann.connect("phone").await;
    for seq in 3..=128 {
        socket.post(&chat, "r", json!({"text": format!("n{seq}")})).await;
    }
    eventually("a job to be tried again and again", async || {
        let jobs = system.get("/admin/v1/outbox?destination=search&state=pending").await.items();
        jobs.iter().any(|job| job["attempts"].as_u64() > Some(2))
    })
    .await;
    on_index(&server, Method::POST, "/_open", None).await;
    await_indexed(&ann, "n127").await;
    eventually("the rest", async || server.status().await["outbox"]["search"]["pending"] == 0).await;
    let dead = system.get("/admin/v1/outbox?state=dead").await.items();
    assert_has(
        &json!(dead),
        json!([{"destination": "search", "events": [ann.events(&chat).await[127]["id"]]}]),
    );
    assert!(dead[0]["last_error"].as_str().unwrap().starts_with("OpenSearch refused it"));
}

#[tokio::test]
#[ignore = "needs OpenSearch"]
async fn the_audit_finds_what_opensearch_lacks_or_has_stale_and_says_when_it_is_away() {
    let network = Proxy::to(service_url("OPENSEARCH_URL").trim_start_matches("http://")).await;
    let server = Server::with(&[ON, ("OPENSEARCH_URL", &format!("http://{}", network.address))]).await;
    let ann = server.user("ann").await;
    let chat = ann.group(&[]).await;
    for text in ["one", "two"] {
        ann.say(&chat, text).await;
    }
    server.await_drained().await;
    assert_eq!(json!(server.audit().await), json!([]));

    network.cut();
    ann.delete(&format!("{chat}/messages/3")).await.expect(204);
    let audit = server.system().post("/admin/v1/audit", json!({})).await.ok();
    assert!(audit["ok"] == false && audit["skipped"]["search"].as_str().unwrap().contains("OpenSearch"));
    eventually("the recall's job to be lost", async || {
        server.store.execute("DELETE FROM outbox WHERE destination = 'search' AND lease_owner IS NULL").await;
        server.status().await["outbox"]["search"]["pending"] == 0
    })
    .await;
    network.restore();
    assert_has(&json!(server.audit().await), json!([{"kind": "index_stale", "seq": 3}]));
    on_index(&server, Method::DELETE, "", None).await;
    assert_eq!(pluck(&server.audit().await, "/kind"), json!(["not_indexed", "not_indexed"]));
    server.run("reindex").await.unwrap();
    assert_eq!(json!(server.audit().await), json!([]));
}

#[tokio::test]
#[ignore = "needs OpenSearch"]
async fn an_index_that_takes_no_writes_is_down_with_its_reason() {
    let server = Server::alone(&[ON, ("OPENSEARCH_URL", &service_url("OPENSEARCH_URL"))]).await;
    server.await_dependency("opensearch", "up").await;
    let block = async |on: bool| {
        on_index(&server, Method::PUT, "/_settings", Some(json!({"index.blocks.write": on}))).await
    };
    block(true).await;
    let told = server.status().await["dependencies"]["opensearch"].to_string();
    assert!(told.contains("down") && told.contains("cluster_block_exception"), "{told}");
    block(false).await;
    server.await_dependency("opensearch", "up").await;
}

#[tokio::test]
#[ignore = "needs OpenSearch"]
async fn the_index_is_made_across_three_zones_and_any_other_refusal_is_unavailable() {
    // A server of its own, since these settings bind every index of a cluster.
    let opensearch = Service::start("opensearch", |_| vec!["-Enode.attr.zone=a".to_owned()]).await;
    let address: std::net::SocketAddr = ([127, 0, 0, 1], opensearch.port).into();
    let url = format!("http://{address}");
    let mut server = Server::on(Store::sqlite(), &[ON]).await;
    let cluster = server.client("").at(address);
    let set =
        async |settings: Value| cluster.put("/_cluster/settings", json!({"persistent": settings})).await.ok();
    set(json!({
        "cluster.routing.allocation.awareness.attributes": "zone",
        "cluster.routing.allocation.awareness.force.zone.values": "a,b,c",
        "cluster.routing.allocation.awareness.balance": true,
        "cluster.blocks.create_index": true,
    }))
    .await;
    server.set("OPENSEARCH_URL", &url);
    server.crash_and_restart().await;
    let ann = server.user("ann").await;
    ann.group(&[]).await;
    ann.get(&route("pear")).await.refused(503, "unavailable");
    let told = server.status().await["dependencies"]["opensearch"].to_string();
    assert!(told.contains("down") && told.contains("create-index blocked"), "{told}");

    set(json!({"cluster.blocks.create_index": null})).await;
    server.await_dependency("opensearch", "up").await;
    let settings = cluster.get("/tidings-*/_settings?flat_settings=true").await.text;
    assert!(settings.contains(r#""index.auto_expand_replicas":"0-2""#), "{settings}");
}
