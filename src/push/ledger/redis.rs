//! The [`Ledger`] in Redis, which all replicas share.
//!
//! One script call writes up to 64 devices, because a call costs more than the work on one key. On a Redis Cluster the
//! devices' keys are in different slots, so each device needs its own call.

use std::{collections::BTreeSet, time::Duration};

use async_trait::async_trait;
use foldhash::HashMap;
use fred::prelude::{HashesInterface, KeysInterface, Value};

use super::{Ledger, LedgerContents, LedgerLimits, Owed, Recording};
use crate::{
    model::{DeviceKey, EventRef, Result, UserSeq},
    platform::{Redis, script},
    telemetry::metric,
};

script!(WRITE, "write.lua");
script!(OWED, "owed.lua");
script!(CONTENTS, "contents.lua");

/// `write.lua` describes the layout of the keys.
pub struct RedisLedger {
    redis: Redis,
    limits: LedgerLimits,
}

struct Written {
    window_end: UserSeq,
    overdue: Option<UserSeq>,
}

impl RedisLedger {
    pub fn new(redis: Redis, limits: LedgerLimits) -> Self {
        Self { redis, limits }
    }

    /// The names of the device's ZSET and HASH. The braces are a hash tag, which keeps both in one cluster slot.
    fn keys(&self, device: DeviceKey) -> [String; 2] {
        ["due", "events"].map(|part| self.redis.key(format_args!("ledger:{{{}}}:{part}", device.0)))
    }

    async fn write(&self, recordings: &[Recording], repair: bool) -> Result<Vec<Written>> {
        let LedgerLimits { window, due_after, lifetime } = self.limits;
        let limits = [window, due_after.as_millis() as i64, lifetime.as_millis() as i64, repair.into()];
        let mut values = Vec::from(limits.map(Value::Integer));
        // The devices of a batch mostly get the same events, so each id is formatted once. Its clones share the text.
        let mut ids = HashMap::<EventRef, Value>::default();
        for Recording { cursor, entries, .. } in recordings {
            values.extend([cursor.0, entries.len() as i64].map(Value::Integer));
            for (user_seq, event) in entries {
                values.extend([
                    user_seq.0.into(),
                    ids.entry(*event).or_insert_with(|| event.to_string().into()).clone(),
                ]);
            }
        }
        let keys = recordings.iter().flat_map(|recording| self.keys(recording.device)).collect();
        let numbers: Vec<i64> = self.redis.eval(&WRITE, keys, values).await?;
        let written = |&[mark, added, overdue, mended]: &[i64; 4]| {
            metric::RECORDED.add(added);
            metric::ORPHANS_MENDED.add(mended);
            Written {
                window_end: UserSeq(mark).plus(window),
                overdue: (overdue > 0).then_some(UserSeq(overdue)),
            }
        };
        Ok(numbers.as_chunks().0.iter().map(written).collect())
    }

    async fn write_all(&self, recordings: &[Recording]) -> Result<Vec<Written>> {
        self.redis.in_batches(recordings, |recordings| self.write(recordings, false)).await
    }

    async fn contents_of(&self, device: DeviceKey) -> Result<LedgerContents> {
        let (mark, due, events): (i64, Vec<String>, Vec<String>) =
            self.redis.eval(&CONTENTS, self.keys(device).into(), Vec::new()).await?;
        // A name that is not a number is reported as entry 0, which is never valid, so the audit flags it.
        let [due, events] = [due, events].map(|names| {
            let entries = names.iter().filter(|name| *name != "mark");
            entries.map(|name| UserSeq(name.parse().unwrap_or(0))).collect::<BTreeSet<_>>()
        });
        Ok(LedgerContents {
            mark: UserSeq(mark),
            entries: due.intersection(&events).copied().collect(),
            orphans: due.symmetric_difference(&events).copied().collect(),
        })
    }

    async fn has_one(&self, device: DeviceKey, user_seq: UserSeq) -> Result<bool> {
        let [_, events] = self.keys(device);
        let fields = vec!["mark".to_owned(), user_seq.0.to_string()];
        let (mark, event): (Option<i64>, Option<String>) =
            self.redis.call(async |client| client.hmget(events, fields).await).await?;
        Ok(event.is_some() || mark >= Some(user_seq.0))
    }
}

#[async_trait]
impl Ledger for RedisLedger {
    async fn record(&self, recordings: &[Recording]) -> Result<Vec<UserSeq>> {
        let written = self.write_all(recordings).await.inspect_err(|_| metric::RECORD_FAILURES.add(1))?;
        Ok(written.into_iter().map(|written| written.window_end).collect())
    }

    async fn clear(&self, cursors: &[(DeviceKey, UserSeq)]) -> Result<()> {
        let clearings =
            cursors.iter().map(|&(device, cursor)| Recording { device, cursor, entries: Vec::new() });
        self.write_all(&Vec::from_iter(clearings)).await.map(drop)
    }

    async fn reconcile(&self, device: DeviceKey, cursor: UserSeq) -> Result<Option<UserSeq>> {
        let written = self.write(&[Recording { device, cursor, entries: Vec::new() }], true).await?;
        Ok(written.first().and_then(|written| written.overdue))
    }

    async fn owed(&self, device: DeviceKey) -> Result<Owed> {
        let [due, _] = self.keys(device);
        let (count, overdue_millis): (usize, i64) = self.redis.eval(&OWED, vec![due], Vec::new()).await?;
        let age = overdue_millis + self.limits.due_after.as_millis() as i64;
        Ok(Owed { count, oldest: (count > 0).then(|| Duration::from_millis(age.try_into().unwrap_or(0))) })
    }

    async fn has_recorded(&self, entries: &[(DeviceKey, UserSeq)]) -> Result<Vec<bool>> {
        Redis::each(entries.iter().map(|&(device, user_seq)| self.has_one(device, user_seq)).collect()).await
    }

    async fn contents(&self, devices: &[DeviceKey]) -> Result<Vec<LedgerContents>> {
        Redis::each(devices.iter().map(|device| self.contents_of(*device)).collect()).await
    }

    async fn forget(&self, device: DeviceKey) -> Result<()> {
        self.redis.call(async |client| client.del(Vec::from(self.keys(device))).await).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        platform::testing::{command, each_redis},
        push::ledger::contract::{self, LIMITS, entries},
    };

    const PHONE: DeviceKey = DeviceKey(1);

    fn to_phone(cursor: i64, user_seqs: &[i64]) -> [Recording; 1] {
        [Recording { device: PHONE, cursor: UserSeq(cursor), entries: entries(user_seqs) }]
    }

    #[tokio::test]
    #[ignore = "needs Redis"]
    async fn it_keeps_the_contract() {
        for (redis, _link) in each_redis().await {
            contract::check(&RedisLedger::new(redis, LIMITS)).await;
        }
    }

    #[tokio::test]
    #[ignore = "needs Redis"]
    async fn orphans_on_either_side_are_mended() {
        for (redis, _link) in each_redis().await {
            let ledger = RedisLedger::new(
                redis.clone(),
                LedgerLimits { due_after: Duration::from_secs(600), ..LIMITS },
            );
            let [due, events] = ledger.keys(PHONE);
            ledger.record(&to_phone(10, &[11, 12, 13])).await.unwrap();
            command::<()>(&redis, &["ZREM", &due, "12"]).await;
            command::<()>(&redis, &["HDEL", &events, "13"]).await;
            command::<()>(&redis, &["ZADD", &due, "1", "9", "1", "99", "1", "junk"]).await;
            command::<()>(&redis, &["HSET", &events, "8", "x", "99", "x"]).await;

            assert_eq!(ledger.reconcile(PHONE, UserSeq(10)).await.unwrap(), Some(UserSeq(13)));
            assert_eq!(command::<Vec<i64>>(&redis, &["ZRANGE", &due, "0", "-1"]).await, [12, 11]);
            assert_eq!(command::<Vec<String>>(&redis, &["HKEYS", &events]).await, ["mark", "11", "12"]);
            assert_eq!(ledger.reconcile(PHONE, UserSeq(10)).await.unwrap(), Some(UserSeq(12)));
            for key in [&due, &events] {
                assert!(command::<i64>(&redis, &["PTTL", key]).await > 0);
            }
        }
    }

    #[tokio::test]
    #[ignore = "needs Redis"]
    async fn a_record_is_written_whole_or_not_at_all() {
        for (redis, _link) in each_redis().await {
            let ledger = RedisLedger::new(redis.clone(), LedgerLimits { window: 10_000, ..LIMITS });
            let many = Vec::from_iter(1..=9000);
            for (broken, other) in [(0, 1), (1, 0)] {
                let keys = ledger.keys(PHONE);
                command::<()>(&redis, &["SET", &keys[broken], "of the wrong type"]).await;
                for cursor in [0, 1] {
                    assert!(ledger.record(&to_phone(cursor, &many)).await.unwrap_err().is_outage());
                }
                assert_eq!(command::<i64>(&redis, &["EXISTS", &keys[other]]).await, 0);
                ledger.forget(PHONE).await.unwrap();
            }
            ledger.record(&to_phone(0, &many)).await.unwrap();
            ledger.clear(&[(PHONE, UserSeq(8500))]).await.unwrap();
            assert_eq!(ledger.owed(PHONE).await.unwrap().count, 500);
        }
    }
}
