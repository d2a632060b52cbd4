//! Offsets, repeats, ends and limits.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn appends_build_the_text_and_write_no_event_until_the_one_that_ends_it() {
    let server = Server::start().await;
    let (ann, bo, chat) = server.chatting().await;
    let draft = json!({"streaming": true, "client_id": "k"});
    assert_has(
        &ann.send(&chat, draft.clone()).await.expect(201),
        json!({"text": "", "stream": stream("open", 0)}),
    );
    let message = &format!("{chat}/messages/2");
    server.await_drained().await;
    let jobs = server.store.number("SELECT COUNT(*) FROM outbox").await;

    // The sizes fall on both sides of a block's, and the characters are those that SQL or a separator could mangle.
    let mut text = String::new();
    for count in [1, 2, 30, 1, 200, 3, 41, 42, 1, 900, 1] {
        let piece = "é,'\0\\?👍 ".repeat(count);
        assert_eq!(
            append(&ann, message, text.len(), &piece).await.ok(),
            stream("open", text.len() + piece.len())
        );
        text += &piece;
        assert_has(
            &bo.get(message).await.ok(),
            json!({"text": text, "stream": stream("open", text.len()), "updated_seq": 2}),
        );
    }
    assert_eq!(ann.send(&chat, draft).await.ok()["text"], text);
    assert_eq!(bo.get(&chat).await.ok()["last_message"]["text"], text);
    assert_eq!(bo.history(&chat).await[0]["text"], text);
    assert_eq!(
        (bo.timeline().await.len(), server.store.number("SELECT COUNT(*) FROM outbox").await),
        (2, jobs)
    );
    assert!(
        server.store.number("SELECT MAX(LENGTH(tail)) FROM streams").await < 512,
        "an append rewrites the tail"
    );

    assert_eq!(finish_with(&ann, message, text.len(), ".").await.ok(), stream("complete", text.len() + 1));
    text += ".";
    let whole = json!({"message": {"text": text, "stream": stream("complete", text.len()), "edited_at": null, "updated_seq": 3}});
    assert_has(
        &json!(bo.timeline().await[1..]),
        json!([{"type": "message.created", "data": whole}, {"type": "message.edited", "actor": "ann", "data": whole}]),
    );
    assert_eq!(bo.get(&chat).await.ok()["me"]["unread_count"], 1);
    assert_eq!((rows(&server).await, server.metric("tidings_streams_appends_total").await), (0, 12));
    assert_eq!(server.metric(r#"tidings_streams_ended_total{state="complete"}"#).await, 1);
    assert_eq!(server.audit().await, [""; 0]);
}

#[tokio::test]
async fn a_repeat_changes_nothing_and_a_gap_or_other_text_is_a_conflict() {
    let server = Server::start().await;
    let (ann, _, chat) = server.chatting().await;
    let message = &open(&ann, &chat, json!({"text": "é"})).await;
    let long = "x".repeat(600);
    append(&ann, message, 2, &long).await.ok();
    let twins = join_all((0..8).map(|_| append(&ann, message, 602, "ab"))).await;
    twins.iter().for_each(|answer| assert_eq!(answer.ok(), stream("open", 604)));
    for (offset, text) in [(0, "é"), (2, &*long), (602, "ab"), (604, "")] {
        assert_eq!(append(&ann, message, offset, text).await.ok(), stream("open", 604));
    }
    for (offset, text) in [
        (605, "c"),
        (605, ""),
        (602, ""),
        (602, "aB"),
        (602, "abc"),
        (0, "e"),
        (1, ""),
        (u32::MAX as usize, "c"),
    ] {
        append(&ann, message, offset, text).await.refused(409, "conflict").naming("has 604 bytes");
    }
    finish_with(&ann, message, 2, &long).await.refused(409, "conflict");

    // The first of these finds its text stored, and only ends the stream.
    for _ in 0..2 {
        assert_eq!(finish_with(&ann, message, 602, "ab").await.ok(), stream("complete", 604));
    }
    assert_eq!(append(&ann, message, 2, &long).await.ok(), stream("complete", 604));
    assert_eq!(stop(&ann, message).await.ok(), stream("complete", 604));
    append(&ann, message, 604, "more").await.refused(409, "conflict").naming("complete");
    assert_eq!(
        (ann.events(&chat).await.len(), &ann.get(message).await.ok()["text"]),
        (3, &json!(format!("é{long}ab")))
    );
}

#[tokio::test]
async fn bad_input_names_its_cause_and_leaves_the_stream_open() {
    let server = Server::with(&[("LIMITS__STREAM_BYTES", "20000")]).await;
    let (ann, bo, chat) = server.chatting().await;
    ann.send(&chat, json!({"text": "plain", "client_id": "k"})).await.expect(201);
    ann.send(&chat, json!({"text": "plain", "client_id": "k", "streaming": true}))
        .await
        .refused(409, "idempotency_conflict");
    let message = &open(&ann, &chat, json!({})).await;
    let route = &format!("{message}/append");
    ann.post(route, json!({"text": "a"})).await.invalid("offset");
    ann.post(route, json!({"offset": -1, "text": "a"})).await.invalid("offset");
    ann.post(route, json!({"offset": 0, "text": "a", "final": true, "abort": true})).await.invalid("abort");
    append(&bo, message, 0, "a").await.forbidden("role");
    append(&server.user("cy").await, message, 0, "a").await.no_conversation();
    append(&ann, &format!("{chat}/messages/2"), 5, "a").await.refused(409, "conflict").naming("streaming");
    stop(&ann, &format!("{chat}/messages/2")).await.refused(409, "conflict").naming("streaming");
    append(&ann, &format!("{chat}/messages/9"), 0, "a").await.refused(404, "message_not_found");
    ann.patch(message, json!({"metadata": {"a": 1}})).await.refused(409, "conflict").naming("streamed");
    let forward = json!({"forward": {"conversation_id": chat.id, "seq": 3}});
    bo.send(&chat, forward.clone()).await.refused(409, "conflict").naming("streamed");
    ann.send(&chat, json!({"forward": forward["forward"], "streaming": true})).await.invalid("streaming");

    let long = "x".repeat(19_999);
    append(&ann, message, 0, &long).await.ok();
    append(&ann, message, 19_999, "é").await.refused(413, "too_large").naming("20000");
    let aborted = ann.post(route, json!({"offset": 19_999, "text": "!", "abort": true})).await;
    assert_eq!(aborted.ok(), stream("interrupted", 20_000));

    // It is longer than any other message may be, and can still be edited and forwarded.
    assert_has(
        &ann.patch(message, json!({"metadata": {"a": 1}})).await.ok(),
        json!({"stream": stream("interrupted", 20_000)}),
    );
    assert_has(
        &ann.patch(message, json!({"text": long})).await.ok(),
        json!({"stream": stream("interrupted", 19_999)}),
    );
    assert_has(
        &bo.send(&chat, forward).await.expect(201),
        json!({"text": long, "stream": stream("interrupted", 19_999)}),
    );
    ann.patch(&format!("{chat}/messages/2"), json!({"text": long})).await.refused(413, "too_large");
}

#[tokio::test]
async fn a_stream_is_interrupted_when_it_is_idle_or_too_old_even_in_a_dissolved_conversation() {
    let server = Server::with(&[("LIMITS__STREAM_IDLE_SECONDS", "0.5")]).await;
    let (ann, bo, chat) = server.chatting().await;
    let system = server.system();
    let dissolved = ann.group(&[]).await;
    let orphan = &open(&system, &dissolved, json!({"text": "left"})).await;
    system.delete(&dissolved).await.expect(204);
    let mut phone = bo.connect("phone").await;
    let message = &open(&ann, &chat, json!({"text": "half"})).await;
    let ended = json!({"text": "half", "stream": stream("interrupted", 4), "edited_at": null});
    assert_has(
        &phone.events(2).await[1],
        json!({"type": "message.edited", "actor": null, "data": {"message": ended}}),
    );
    append(&ann, message, 4, " more").await.refused(409, "conflict").naming("interrupted");
    assert_eq!(append(&ann, message, 0, "half").await.ok(), stream("interrupted", 4));
    eventually("the orphan's end", async || rows(&server).await == 0).await;
    assert_has(&system.get(orphan).await.ok(), json!({"text": "left", "stream": stream("interrupted", 4)}));

    // Empty appends renew the time of the last append, but not that of the opening.
    let server = Server::start().await;
    let (ann, _, chat) = server.chatting().await;
    let message = &open(&ann, &chat, json!({})).await;
    server.store.execute("UPDATE streams SET appended_at = 5").await;
    append(&ann, message, 0, "").await.ok();
    assert!(server.store.number("SELECT appended_at FROM streams").await > 5);
    server.store.execute("UPDATE streams SET opened_at = opened_at - 3600000").await;
    eventually("the end", async || append(&ann, message, 0, "").await.ok() == stream("interrupted", 0)).await;
}

#[tokio::test]
async fn open_streams_and_appends_have_limits_of_their_own() {
    let limits = [
        ("LIMITS__RATE", "true"),
        ("LIMITS__USER_STREAMS", "2"),
        ("LIMITS__SENDER_STREAMS", "3"),
        ("LIMITS__WRITES_PER_SECOND", "1"),
        ("LIMITS__WRITES_BURST", "16"),
        ("LIMITS__CHANGE_ROWS_PER_SECOND", "1"),
        ("LIMITS__CHANGE_ROWS_BURST", "2000"),
        ("LIMITS__APPENDS_PER_SECOND", "1"),
        ("LIMITS__APPENDS_BURST", "100"),
    ];
    let server = Server::alone(&limits).await;
    let (ann, _, chat) = server.chatting().await;
    let system = server.system();
    for (author, draft, allowed) in
        [(&ann, json!({"streaming": true}), 2), (&system, json!({"streaming": true, "sender": "bot"}), 3)]
    {
        let answers = join_all((0..5).map(|_| author.send(&chat, draft.clone()))).await;
        let (opened, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer.status == 201);
        assert_eq!(opened.len(), allowed);
        refused[0].refused(409, "limit_reached").naming("open streams");
    }
    stop(&system, &format!("{chat}/messages/2")).await.ok();
    let message = &open(&ann, &chat, json!({})).await;
    for offset in 0..30 {
        append(&ann, message, offset, "a").await.ok();
    }
    append(&ann, message, 30, &"a".repeat(120 << 10)).await.ok();
    append(&ann, message, 30 + (120 << 10), "a").await.refused(429, "rate_limited").naming("appends");
    ann.say(&chat, "her other writes are not used up").await;
    finish_with(&system, message, 30 + (120 << 10), "a").await.ok();

    // Her budget for changes pays for one copy of that much text, whether in an edit or a forward.
    ann.patch(message, json!({"metadata": {"a": 1}})).await.ok();
    ann.patch(message, json!({"metadata": {"a": 2}}))
        .await
        .refused(429, "rate_limited")
        .naming("long messages");
    let forward = json!({"forward": {"conversation_id": chat.id, "seq": ann.get(message).await.ok()["seq"]}});
    ann.send(&chat, forward).await.refused(429, "rate_limited").naming("long messages");
}

#[tokio::test]
async fn a_page_with_much_streamed_text_ends_early_and_the_next_has_the_rest() {
    let server = Server::with(&[("SEARCH__ENABLED", "true")]).await;
    let (ann, bo, chat) = server.chatting().await;
    let text = format!("needle{}", " ".repeat((128 << 10) - 6));
    for _ in 0..17 {
        for chat in [&chat, &ann.group(&[&bo]).await] {
            finish_with(&ann, &open(&ann, chat, json!({})).await, 0, &text).await.ok();
        }
    }
    server.await_drained().await;
    for (route, count) in
        [(format!("{chat}/messages?limit=200"), 16), (format!("{chat}/events?limit=200"), 17)]
    {
        let page = bo.get(&route).await;
        assert_eq!((page.items().len(), &page.json["has_more"]), (count, &json!(true)), "{route}");
    }
    assert_eq!(bo.seqs(&chat, "limit=200").await.0[15], 34, "the latest page has the latest message");
    for (route, count) in [("/v1/conversations?limit=200", 18), ("/v1/search?q=needle&limit=200", 34)] {
        assert_eq!((bo.get(route).await.items().len(), bo.list(route).await.len()), (16, count), "{route}");
    }
    let events = 1 + 17 * 5;
    assert_eq!((bo.history(&chat).await.len(), bo.timeline().await.len()), (17, events));
    assert_eq!(bo.hello(json!({"device": "new", "after": 0})).await.follow(events).await.len(), events);
}
