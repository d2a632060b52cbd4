//! Tests that the most frequent client reads have query plans whose cost does not grow with the amount of data.

use std::sync::Arc;

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::services::Services;
use crate::{
    cluster::current_epoch,
    config::Settings,
    gateway::HandlerServices,
    inbox::OwnChange,
    membership::member_previews,
    messages::{BatchWriter, QueueKind},
    model::{Caller, ConversationId, ConversationKey, ReplicaId},
    platform::testing,
    telemetry::Telemetry,
};

/// Names that a plan may scan: a table that is nearly always empty, and the statements' intermediate results.
const DERIVED: [&str; 9] =
    ["dissolutions", "acts", "removals", "page", "counted", "one", "<temporary>", "(subquery", "CONSTANT"];

fn parse<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_str(&json.to_string()).unwrap()
}

fn query<T: serde::de::DeserializeOwned>(text: &str) -> T {
    serde_html_form::from_str(text).unwrap()
}

fn chat(number: usize) -> ConversationId {
    format!("c{number}").parse().unwrap()
}

/// Creates enough data that the planner uses indexes, since it would scan small tables. Ann is in every tenth
/// conversation, and those hold the messages. Some are dissolved, since MySQL calls a range that covers its
/// whole index a scan.
async fn fill(services: &HandlerServices) {
    for number in 0..300 {
        let mut members = Vec::from_iter((0..8).map(|member| format!("u{number}-{member}")));
        members.extend((number % 10 == 0).then(|| "ann".to_owned()));
        let group = parse(
            json!({"kind": "group", "id": chat(number), "members": members, "metadata": {"tens": number % 10}}),
        );
        services.creator.create(&Caller::System, group).await.unwrap();
        if number % 10 == 5 {
            services.dissolver.dissolve(&Caller::System, &chat(number)).await.unwrap();
        }
        if number % 10 == 0 {
            let send = |draft| services.sender.send(Caller::System, chat(number), parse(draft));
            send(json!({"text": "root"})).await.unwrap();
            let replies = (0..130).map(|_| send(json!({"text": "hi", "mentions": ["ann"], "thread": 2})));
            try_join_all(replies).await.unwrap();
            let hide = OwnChange::Hide(parse(json!({"seqs": Vec::from_iter(100..=132)})));
            let ann = services.identity.get(&Caller::System, "ann".parse().unwrap()).await.unwrap();
            services.own_changes.change(ann, &chat(number), &hide).await.unwrap();
        }
    }
}

#[tokio::test]
async fn history_sync_search_and_the_conversation_list_scan_no_table() {
    let (database, folder) = testing::database().await;
    let stop = CancellationToken::new();
    let settings = Arc::new(Settings { data_dir: folder.path().to_owned(), ..Settings::default() });
    let replica = ReplicaId::generate();
    let telemetry = Telemetry::install(String::new()).unwrap();
    let current = current_epoch(&database).await.unwrap();
    let services = Services::build(
        settings.clone(),
        Arc::new(telemetry),
        settings.listen,
        database.clone(),
        replica,
        &current,
    );
    let services = services.await.unwrap();
    services.registry.join(None).await.unwrap();
    let handlers = &*services.handlers.0;
    let HandlerServices { identity, history, inbox, long_polls, presence, search, .. } = handlers;
    let writer = BatchWriter::new(services.writers.clone(), QueueKind::Ordinary);
    tokio::select! { () = fill(handlers) => {}, () = writer.run(&stop) => {} }
    let ann = identity.get(&Caller::System, "ann".parse().unwrap()).await.unwrap();

    let plans = testing::plans(&database, async {
        for page in ["", "before=70", "around=70", "thread=2", "roots=true"] {
            history.history(&Caller::User(ann.clone()), &chat(0), query(page)).await.unwrap();
        }
        for page in ["after=1000", "after=3900"] {
            long_polls.sync(ann.key, query(page), stop.cancelled()).await.unwrap();
        }
        for listing in ["limit=10", "limit=10&order=id&kind=group&unread=true"] {
            inbox.conversations(&Caller::User(ann.clone()), &query(listing)).await.unwrap();
        }
        for listing in
            ["", "member=ann", "kind=group", "tenant=", "order=id", r#"kind=group&metadata={"tens":0}"#]
        {
            let page = inbox.conversations(&Caller::System, &query(&format!("limit=10&{listing}"))).await;
            assert_eq!(page.unwrap().items.len(), 10, "{listing}");
        }
        inbox.unread_totals(&ann).await.unwrap();
        search.find(&Caller::User(ann.clone()), query("q=hi")).await.unwrap();
        presence.of_users(&Caller::User(ann.clone()), parse(json!(["u0-1", "u1-1"]))).await.unwrap();
    });
    let plans = plans.await;
    assert!(plans.len() > 30);
    let caller = Caller::User(ann.clone());
    let roots =
        testing::plans(&database, history.history(&caller, &chat(0), query("roots=true"))).await.remove(1);
    let is_sorted = |plan: &str| plan.contains("Sort") || plan.contains("FOR ORDER BY");
    assert!(roots.contains("events_by_type") && !is_sorted(&roots), "replies are read:\n{roots}");
    let sources = testing::plans(&database, search.find(&caller, query("q=hi"))).await.remove(0);
    assert!(!is_sorted(&sources), "every document is read:\n{sources}");
    let preview = member_previews(&database, &Caller::System, vec![ConversationKey(1), ConversationKey(2)]);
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
