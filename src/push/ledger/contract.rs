//! What every implementation of [`Ledger`] must do, when built with [`LIMITS`].

use std::time::Duration;

use tokio::time::sleep;

use super::{Ledger, LedgerContents, LedgerLimits, Owed, Recording};
use crate::model::{DeviceKey, EventRef, UserSeq};

pub const LIMITS: LedgerLimits =
    LedgerLimits { window: 4, due_after: Duration::from_secs(1), lifetime: Duration::from_secs(3) };

pub fn entries(user_seqs: &[i64]) -> Vec<(UserSeq, EventRef)> {
    user_seqs.iter().map(|&user_seq| (UserSeq(user_seq), EventRef::example(user_seq + 100))).collect()
}

pub async fn check(ledger: &dyn Ledger) {
    let (phone, laptop) = (DeviceKey(1), DeviceKey(2));
    let record = async |device, cursor, user_seqs: &[i64]| {
        let recording = Recording { device, cursor: UserSeq(cursor), entries: entries(user_seqs) };
        ledger.record(&[recording]).await.unwrap()[0].0
    };
    let count = async |device| ledger.owed(device).await.unwrap().count;

    assert_eq!(record(phone, 0, &[2, 1]).await, 4);
    assert_eq!(record(phone, 0, &[1, 2, 3, 4, 5, 6]).await, 4);
    assert_eq!((count(phone).await, count(laptop).await), (4, 0), "one window, each entry once");
    assert_eq!(ledger.reconcile(phone, UserSeq(0)).await.unwrap(), None, "nothing is due yet");

    ledger.clear(&[(phone, UserSeq(2))]).await.unwrap();
    ledger.clear(&[(phone, UserSeq(1))]).await.unwrap();
    assert_eq!(record(phone, 0, &[1, 2]).await, 6, "the mark never falls");
    assert_eq!(count(phone).await, 2, "a repeated job leaves no ghost");
    let asked = [(phone, 2), (phone, 4), (phone, 5), (laptop, 1)].map(|(device, n)| (device, UserSeq(n)));
    assert_eq!(ledger.has_recorded(&asked).await.unwrap(), [true, true, false, false]);
    let held =
        LedgerContents { mark: UserSeq(2), entries: vec![UserSeq(3), UserSeq(4)], orphans: Vec::new() };
    assert_eq!(ledger.contents(&[phone, laptop]).await.unwrap(), [held, LedgerContents::default()]);

    ledger.clear(&[(laptop, UserSeq(50))]).await.unwrap();
    record(laptop, 0, &[50]).await;
    assert_eq!(count(laptop).await, 0, "an ack that beat its record leaves no ghost");
    assert_eq!(record(laptop, 60, &[60, 61]).await, 64);
    assert_eq!(count(laptop).await, 1);
    let large = 123_456_789_012_345;
    assert_eq!(record(laptop, large, &[large, large + 1]).await, large + 4, "no digit is lost");
    assert_eq!(ledger.has_recorded(&[(laptop, UserSeq(large + 1))]).await.unwrap(), [true]);
    assert_eq!(count(laptop).await, 1);
    ledger.forget(laptop).await.unwrap();
    assert_eq!(ledger.owed(laptop).await.unwrap(), Owed::default());

    let many = Vec::from_iter((100..300).map(|n| Recording {
        device: DeviceKey(n),
        cursor: UserSeq(n),
        entries: entries(&Vec::from_iter(n..n + n % 4)),
    }));
    assert_eq!(
        ledger.record(&many).await.unwrap(),
        Vec::from_iter((104..304).map(UserSeq)),
        "each has its own answer"
    );
    assert_eq!((count(DeviceKey(298)).await, count(DeviceKey(299)).await), (1, 2));

    sleep(LIMITS.due_after).await;
    record(phone, 0, &[4, 5]).await;
    assert_eq!(
        ledger.reconcile(phone, UserSeq(3)).await.unwrap(),
        Some(UserSeq(4)),
        "a repeat keeps its due time"
    );
    assert!(ledger.owed(phone).await.unwrap().oldest >= Some(LIMITS.due_after));

    sleep(LIMITS.lifetime).await;
    assert_eq!(ledger.owed(phone).await.unwrap(), Owed::default());
    assert_eq!(record(phone, 0, &[]).await, 4, "the mark goes with the ledger");
}
