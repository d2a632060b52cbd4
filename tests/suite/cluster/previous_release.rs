//! The binary of the previous release, built from its commit, beside this one and after a rollback.

use std::sync::Arc;

use crate::support::*;

const VERSION: &str = "0.1.0";

async fn previous(store: Arc<Store>, settings: &[(&str, &str)]) -> Server {
    let program = std::env::var("TEST_PREVIOUS_RELEASE").expect("run `scripts/test-services slow`");
    let server = Server::of_program(program.into(), store, settings).await;
    assert_eq!(server.status().await["version"], VERSION);
    server
}

async fn roll_back(store: &Store) {
    let migrate = async || finish(store.command().args(["migrate", "--to", VERSION])).await.is_ok();
    eventually("the rollback, which waits for the lease of a replica that was killed", migrate).await;
}

#[tokio::test]
#[ignore = "needs MySQL, Redis, RabbitMQ and the previous release"]
async fn both_versions_serve_side_by_side_and_the_older_goes_on_after_a_rollback() {
    let store = Store::mysql().await;
    let redis = service_url("REDIS_URL");
    let rabbitmq = service_url("AMQP_URL");
    let settings = [("REDIS_URL", &*redis), ("AMQP_URL", &*rabbitmq)];
    let mut old = previous(store.clone(), &settings).await;
    let (ann, bo, chat) = old.chatting().await;
    let mut phone = bo.connect("phone").await;

    let mut new = Server::on(store.clone(), &settings).await;
    let levels = json!({"feature_level": 1, "replicas": [{"feature_level": 1}, {"feature_level": 9}]});
    assert_has(&new.status().await, levels);
    new.await_healthy().await;
    let mut laptop = bo.at(new.address()).connect("laptop").await;
    let cy = new.user("cy").await;
    for (here, there) in [(&old, &new), (&new, &old)] {
        ann.at(here.address()).say(&chat, "to both").await;
        // A change on one version binds on the other, whose cache is warm.
        ann.at(here.address()).add(&chat, &cy).await.expect(204);
        cy.at(there.address()).say(&chat, "joined").await;
        ann.at(here.address()).remove(&chat, &cy).await.expect(204);
        cy.at(there.address()).send(&chat, json!({"text": "gone"})).await.no_conversation();
    }
    let timeline = bo.timeline().await;
    for socket in [&mut phone, &mut laptop] {
        assert_eq!(pluck(&socket.follow(8).await, "/id"), pluck(&timeline[1..], "/id"));
    }

    new.stop().await;
    roll_back(&store).await;
    ann.say(&chat, "after the rollback").await;
    old.crash_and_restart().await;
    let mut laptop = bo.hello(json!({"device": "laptop", "after": 9, "epoch": laptop.ready["epoch"]})).await;
    assert_eq!(
        (laptop.ready["reset"].clone(), laptop.text().await),
        (json!(false), json!("after the rollback"))
    );
    old.await_drained().await;
    assert_eq!(json!(old.audit().await), json!([]));
}

#[tokio::test]
#[ignore = "needs MySQL and the previous release"]
async fn the_previous_release_finds_every_message_cursor_and_unfinished_job_after_a_rollback() {
    for store in [Store::sqlite(), Store::mysql().await] {
        previous(store.clone(), &[]).await.stop().await;
        let hooks = Hooks::start().await;
        let mut new = Server::on(store.clone(), &Scene::settings(&Scene::webhooks(&hooks))).await;
        let (scene, _held) = Scene::plant(&new, &hooks).await;
        new.kill().await;
        roll_back(&store).await;

        let hooks = Hooks::start().await;
        let old = previous(store, &Scene::settings(&Scene::webhooks(&hooks))).await;
        let scene = scene.without_fields(&["join", "joined_seq", "slow_mode_seconds"]);
        scene.assert_kept(&old, &hooks).await;
        scene.assert_resumes(&old).await;
    }
}
