//! Holds the reads that clients make most to plans whose cost does not grow with what is stored.

use std::sync::Arc;

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::wiring;
use crate::{
    config::Settings,
    gateway::Services,
    membership::Personal,
    messages::Lane,
    model::{Caller, ConversationId, ConversationKey, ReplicaId},
    platform::testing,
    telemetry::Telemetry,
};

/// A table that is nearly always empty, and what the statements call their own intermediate results.
const DERIVED: [&str; 7] = ["dissolutions", "page", "counted", "one", "<temporary>", "(subquery", "CONSTANT"];

fn parse<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_str(&json.to_string()).unwrap()
}

fn query<T: serde::de::DeserializeOwned>(text: &str) -> T {
    serde_html_form::from_str(text).unwrap()
}

fn chat(number: usize) -> ConversationId {
    format!("c{number}").parse().unwrap()
}

/// Ann is in one conversation of every ten, and they hold most messages. A planner would scan smaller tables.
async fn fill(services: &Services) {
    for number in 0..300 {
        let mut members = Vec::from_iter((0..8).map(|member| format!("u{number}-{member}")));
        members.extend((number % 10 == 0).then(|| "ann".to_owned()));
        let group = parse(json!({"kind": "group", "id": chat(number), "members": members}));
        services.membership.create(&Caller::System, group).await.unwrap();
        if number % 10 == 0 {
            let send = |draft| services.messages.send(Caller::System, chat(number), parse(draft));
            send(json!({"text": "root"})).await.unwrap();
            let replies = (0..130).map(|_| send(json!({"text": "hi", "mentions": ["ann"], "thread": 2})));
            try_join_all(replies).await.unwrap();
            let hide = Personal::Hide(parse(json!({"seqs": Vec::from_iter(100..=132)})));
            let ann = services.identity.get("ann".parse().unwrap()).await.unwrap();
            services.membership.change_own(ann, &chat(number), &hide).await.unwrap();
        }
    }
}

#[tokio::test]
async fn history_sync_search_and_the_conversation_list_scan_no_table() {
    let ((database, folder), stop) = (testing::database().await, CancellationToken::new());
    let settings = Arc::new(Settings { data_dir: folder.path().to_owned(), ..Settings::default() });
    let (replica, telemetry) = (ReplicaId::generate(), Telemetry::install(String::new()).unwrap());
    let (era, telemetry) = (database.era().await.unwrap(), Arc::new(telemetry));
    let services =
        wiring::build(settings.clone(), database.clone(), replica, era, telemetry, settings.listen)
            .await
            .unwrap();
    services.outbox.join(None).await.unwrap();
    let Services { identity, membership, messages, push, search, .. } = &services;
    tokio::select! { () = fill(&services) => {}, () = messages.run_writer(Lane::Small, &stop) => {} }
    let ann = identity.get("ann".parse().unwrap()).await.unwrap();

    let plans = testing::plans(&database, async {
        for page in ["", "before=70", "around=70", "thread=2", "roots=true"] {
            messages.history(&Caller::User(ann.clone()), &chat(0), query(page)).await.unwrap();
        }
        for page in ["after=1000", "after=3900"] {
            push.sync(ann.key, query(page), stop.cancelled()).await.unwrap();
        }
        for listing in ["limit=10", "limit=10&order=id&kind=group&unread=true"] {
            messages.conversations(ann.clone(), &query(listing)).await.unwrap();
        }
        membership.unread_totals(&ann).await.unwrap();
        search.find(&Caller::User(ann.clone()), query("q=hi")).await.unwrap();
        push.presence(&Caller::User(ann.clone()), parse(json!(["u0-1", "u1-1"]))).await.unwrap();
    });
    let plans = plans.await;
    assert!(plans.len() > 30);
    let caller = Caller::User(ann.clone());
    let roots =
        testing::plans(&database, messages.history(&caller, &chat(0), query("roots=true"))).await.remove(1);
    let is_sorted = |plan: &str| plan.contains("Sort") || plan.contains("FOR ORDER BY");
    assert!(roots.contains("events_by_type") && !is_sorted(&roots), "replies are read:\n{roots}");
    let sources = testing::plans(&database, search.find(&caller, query("q=hi"))).await.remove(0);
    assert!(!is_sorted(&sources), "every document is read:\n{sources}");
    let preview = membership.previews(&Caller::System, vec![ConversationKey(1), ConversationKey(2)]);
    let preview = testing::plans(&database, preview).await.remove(0);
    assert!(!is_sorted(&preview), "all members are read:\n{preview}");
    for plan in plans {
        for step in plan.lines() {
            let scan =
                ["SCAN ", "Table scan on ", "ndex scan on "].iter().find_map(|word| step.split_once(word));
            let derived = |(_, table): (_, &str)| {
                DERIVED.iter().any(|name| table.starts_with(name)) || table.ends_with("VALUES CLAUSE")
            };
            assert!(scan.is_none_or(derived) && !step.contains("AUTOMATIC"), "{step}\nin\n{plan}");
        }
    }
}
