//! RL-ACK-01: crashes between an ack, its cursor and the ledger, and acks that must not count.

use super::rig::Rig;
use crate::support::*;

/// Returns with the replica dead, after the phone has acknowledged its one message.
async fn die_at(point: &str) -> Rig {
    let (mut rig, mut phone) = Rig::alone(&[]).await;
    rig.ann.say(&rig.chat, "acknowledged").await;
    phone.event().await;
    rig.await_quiet().await;
    let _armed = rig.near.arm(point, Fault::Abort);
    phone.send(json!({"type": "ack", "user_seq": 2})).await;
    rig.near.aborted().await;
    rig.assert_ledger_outlived(&[2]).await;
    rig
}

#[tokio::test]
async fn rl_ack_01_an_ack_that_dies_before_its_cursor_brings_the_event_again() {
    let mut rig = die_at("cursor.before_store").await;
    assert_eq!(rig.cursor().await, 1);
    rig.near.launch().await;
    let mut phone = rig.connect().await;
    assert_eq!(phone.text().await, "acknowledged");
    rig.settle(&mut phone, 2).await;
    rig.finish(&mut phone).await;
}

#[tokio::test]
async fn rl_ack_01_a_cursor_that_dies_before_its_clear_empties_the_ledger_at_the_next_hello() {
    let mut rig = die_at("cursor.before_clear").await;
    assert_eq!((rig.cursor().await, rig.jobs(2, "MIN(state)").await), (2, 3));
    rig.near.launch().await;
    let mut phone = rig.connect().await;
    assert_has(&phone.ready, json!({"after": 2, "reset": false}));
    rig.assert_ledger(&[]).await;
    rig.finish(&mut phone).await;
}

#[tokio::test]
async fn rl_ack_01_forged_and_stale_acks_move_nothing() {
    let (rig, mut phone) = Rig::alone(&[("LIMITS__UNACKED_EVENTS", "2")]).await;
    for _ in 2..=4 {
        rig.ann.say(&rig.chat, "x").await;
    }
    phone.events(2).await;
    // One that exists and was not sent, and some that do not exist.
    for forged in [4, 5, i64::MAX, -1] {
        phone.send(json!({"type": "ack", "user_seq": forged})).await;
        assert_eq!(phone.frame().await["code"], "invalid_request");
    }
    assert_eq!(rig.cursor().await, 1);
    rig.assert_ledger(&[2, 3]).await;

    // The old connection's ack is stored only after a new one has moved the cursor past it.
    let stale = rig.near.arm("cursor.before_store", Fault::Pause);
    phone.ack(2).await;
    stale.reached().await;
    let mut phone = rig.bo.hello(json!({"device": "phone", "after": 3})).await;
    assert_eq!(phone.event().await["user_seq"], 4);
    phone.ack(2).await;
    let stored = rig.near.arm("cursor.before_clear", Fault::Pause);
    drop(stale);
    stored.reached().await;
    assert_eq!(rig.cursor().await, 3);
    drop(stored);
    rig.assert_ledger(&[4]).await;
    rig.settle(&mut phone, 4).await;
    rig.finish(&mut phone).await;
}
