//! The purge of a banned user, removing another's reaction, and the history's filters.

use super::*;

#[tokio::test]
async fn a_purge_leaves_a_history_a_preview_and_counts_as_if_the_user_had_not_written() {
    let server = Server::with(&[("SEARCH__ENABLED", "true")]).await;
    let ([ann, bo, spam], chat) = town(&server).await;
    let elsewhere = spam.direct(&bo).await;
    spam.say(&elsewhere, "kept elsewhere").await;
    let hello = ann.say(&chat, "hello").await;
    let question = spam.say(&chat, "zebra question").await;
    bo.send(&chat, json!({"text": "an answer", "thread": question["seq"]})).await.expect(201);
    let alone = spam.say(&chat, "zebra alone").await;
    for root in [&hello, &question, &alone] {
        spam.send(&chat, json!({"text": "zebra reply", "thread": root["seq"], "mentions": ["bo"]}))
            .await
            .expect(201);
    }
    let file = spam.share(&chat, "zebra file").await["attachments"][0].take();
    let regretted = spam.say(&chat, "zebra regretted").await;
    spam.delete(&format!("{chat}/messages/{}", regretted["seq"])).await.expect(204);
    ann.put(&format!("{chat}/pins/{}", alone["seq"]), json!({})).await.expect(204);
    for (user, message) in [(&spam, &hello), (&bo, &hello), (&spam, &alone)] {
        user.put(&format!("{chat}/messages/{}/reactions/x", message["seq"]), json!({})).await.expect(204);
    }
    let mut phone = bo.connect("phone").await;

    ann.put(&format!("{chat}/bans/spam"), json!({"purge": true})).await.expect(204);
    await_purged(&server).await;
    let events = phone.events(3).await;
    assert_eq!(pluck(&events, "/type"), json!(["member.removed", "messages.purged", "reaction.removed"]));
    assert_has(
        &events[1]["data"],
        json!({"user": "spam", "after_seq": hello["seq"], "through_seq": regretted["seq"], "kept": [question["seq"]]}),
    );
    assert_has(
        &events[2],
        json!({"actor": "spam", "data": {"message_seq": hello["seq"], "count": 1, "removed_by": null}}),
    );
    let history = bo.history(&chat).await;
    let expected = json!([
        {"text": "hello", "reply_count": 0, "reactions": {"x": 1}},
        {"seq": question["seq"], "text": null, "reply_count": 1, "purged": null},
        {"text": "an answer"},
    ]);
    assert_has(&json!(history), expected);
    assert_has(
        &bo.get(&chat).await.ok(),
        json!({"last_message": {"text": "an answer"}, "me": {"unread_count": 1, "unread_mentions": 0}}),
    );
    assert_eq!(bo.seqs(&chat, "recalled=false&roots=true").await.0, json!([hello["seq"]]));
    assert_eq!(bo.get(&format!("{chat}/pins")).await.items(), [""; 0]);
    let gone = bo.get(&format!("{chat}/messages/{}", alone["seq"])).await.ok();
    assert!(
        gone["purged"] == true && gone["recalled_at"].is_string() && gone.get("reactions").is_none(),
        "{gone}"
    );
    bo.download(&file).await.expect(404);
    assert_eq!(bo.history(&elsewhere).await[0]["text"], "kept elsewhere");
    assert!(!json!(server.system().events(&chat).await).to_string().contains("zebra"));
    server.await_drained().await;
    let terms = "SELECT COUNT(*) FROM search_documents WHERE terms <> ''";
    assert_eq!((server.store.number(terms).await, server.audit().await), (3, Vec::new()));
    assert_eq!(server.metric("tidings_moderation_purged_total").await, 7);
}

#[tokio::test]
async fn a_purged_reply_that_expires_later_leaves_its_thread_once_and_is_deleted() {
    let server = Server::start().await;
    let ([ann, bo, spam], chat) = town(&server).await;
    let root = ann.say(&chat, "root").await;
    let reply = json!({"text": "a reply", "thread": root["seq"], "client_id": "its own id"});
    bo.send(&chat, reply.clone()).await.expect(201);
    ann.patch(&chat, json!({"message_ttl_seconds": 3600})).await.ok();
    let reply = spam.send(&chat, reply).await.expect(201);
    report(&bo, &chat, &reply).await.expect(201);
    ann.put(&format!("{chat}/bans/spam"), json!({"purge": true})).await.expect(204);
    await_purged(&server).await;

    server.store.execute("UPDATE events SET expires_at = 1 WHERE expires_at > 0").await;
    assert_eq!(ann.get("/v1/reports").await.items(), [""; 0]);
    server.store.execute("UPDATE expiries SET expires_at = 1").await;
    eventually("the deletion", async || server.store.number("SELECT COUNT(*) FROM expiries").await == 0)
        .await;
    assert_eq!(bo.history(&chat).await[0]["reply_count"], 1);
    assert_eq!(server.store.number("SELECT COUNT(*) FROM reports").await, 0);
    assert_eq!(server.store.number("SELECT COUNT(*) FROM events WHERE client_id = 'its own id'").await, 1);
}

#[tokio::test]
async fn an_admin_removes_anothers_reaction_and_filters_the_history() {
    let server = Server::start().await;
    let ([ann, bo, spam], chat) = town(&server).await;
    for (user, thread) in [(&spam, None), (&bo, None), (&spam, Some(3)), (&spam, None), (&bo, None)] {
        user.send(&chat, json!({"text": "hi", "thread": thread})).await.expect(201);
    }
    spam.delete(&format!("{chat}/messages/5")).await.expect(204);
    for (query, seqs, has_more) in [
        ("sender=spam", json!([2, 4, 5]), false),
        ("sender=spam&limit=1&before=5", json!([4]), true),
        ("sender=spam&roots=true&after=0&limit=1", json!([2]), true),
        ("sender=spam&thread=3", json!([4]), false),
        ("sender=spam&recalled=false", json!([2, 4]), false),
        ("recalled=true", json!([5]), false),
        ("recalled=false&around=5&limit=2", json!([4, 6]), true),
        ("sender=nobody", json!([]), false),
    ] {
        assert_eq!(bo.seqs(&chat, query).await, (seqs, has_more), "{query}");
    }
    bo.get(&format!("{chat}/messages?sender=spam&seqs=2")).await.invalid("sender");

    let heart = format!("{chat}/messages/3/reactions/❤️");
    for user in [&ann, &bo, &spam] {
        user.put(&heart, json!({})).await.expect(204);
    }
    bo.delete(&format!("{heart}?user=spam")).await.forbidden("role");
    server.system().delete(&heart).await.forbidden("role");
    spam.remove(&chat, &spam).await.expect(204);
    for _ in 0..2 {
        ann.delete(&format!("{chat}/messages/3/reactions/❤?user=spam")).await.expect(204);
    }
    let removal = json!({"type": "reaction.removed", "actor": "spam", "data": {"emoji": "❤️", "count": 2, "removed_by": "ann"}});
    assert_has(bo.events(&chat).await.last().unwrap(), removal);
    bo.delete(&format!("{heart}?user=bo")).await.expect(204);
    assert_has(
        &ann.get(&format!("{chat}/messages/3")).await.ok(),
        json!({"reactions": {"❤️": 1}, "my_reactions": ["❤️"]}),
    );
}
