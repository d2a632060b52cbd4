//! Rate limits. Each decision is made locally. With Redis, replicas report what they spent to each other afterwards.
//!
//! The algorithm is GCRA: a key's bucket is stored as the time at which it will be full again. Other replicas' spending
//! arrives late and must still be paid for, so a bucket has to be able to go into debt. The usual rate-limiting crates
//! do not allow that.

use std::{collections::HashMap, time::Duration};

use fred::prelude::Value;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    periodic::every,
    redis::{Redis, script},
};
use crate::{
    config::{Count, Limits},
    model::{Error, Result},
    telemetry::metric,
};

script!(SPEND, "rate.lua");

/// Full buckets are removed this often, which bounds memory use.
const CLEANUP_PAUSE: Duration = Duration::from_secs(10);
const SHARE_PAUSE: Duration = Duration::from_millis(50);
const TIME_PER_TOKEN: Duration = Duration::from_millis(5);
const KEYS_PER_CALL: usize = 256;

pub struct RateLimit {
    enabled: bool,
    /// The time that it takes to refill one token.
    token: Duration,
    burst: u32,
    what: &'static str,
    /// The limit's name in metrics and in Redis keys. A limit without a name has no metrics and is not shared.
    name: Option<&'static str>,
    buckets: Mutex<Buckets>,
}

#[derive(PartialEq)]
enum SpendMode {
    Always,
    IfAffordable,
    Never,
}

struct Buckets {
    full_at: HashMap<i64, Instant>,
    /// What each key has spent since the last report to Redis. `None` if the limit is not shared.
    unreported: Option<HashMap<i64, Duration>>,
    /// Whether Redis was available for the last report.
    is_shared: bool,
    cleanup_at: Instant,
}

impl RateLimit {
    /// `what` is the error message that tells a refused caller which limit they hit.
    pub fn new(enabled: bool, per_second: Count, burst: Count, what: &'static str) -> Self {
        let buckets = Buckets {
            full_at: HashMap::new(),
            unreported: None,
            is_shared: false,
            cleanup_at: Instant::now(),
        };
        let token = Duration::from_secs(1) / per_second.nonzero().get();
        Self { enabled, token, burst: burst.nonzero().get(), what, name: None, buckets: Mutex::new(buckets) }
    }

    /// A limit of `count` per minute, all of which may be spent in one burst.
    pub fn per_minute(enabled: bool, count: Count, what: &'static str) -> Self {
        Self {
            token: Duration::from_secs(60) / count.nonzero().get(),
            ..Self::new(enabled, count, count, what)
        }
    }

    /// The limit on reads. Each read costs a token, and a slow one costs more through [`RateLimit::charge_time`].
    pub fn of_reads(limits: &Limits) -> Self {
        Self::new(
            limits.rate,
            limits.reads_per_second,
            limits.reads_burst,
            "too many reads, or too costly ones",
        )
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Spends `cost` tokens, or fails and spends none. The cost is capped at the burst, since a larger one could never
    /// pass.
    pub fn spend(&self, key: i64, cost: usize) -> Result<()> {
        self.refuse_debt(self.take(key, cost, SpendMode::IfAffordable))
    }

    /// Fails if [`RateLimit::spend`] would, and spends nothing.
    pub fn check(&self, key: i64, cost: usize) -> Result<()> {
        self.refuse_debt(self.take(key, cost, SpendMode::Never))
    }

    fn refuse_debt(&self, debt: Duration) -> Result<()> {
        match debt {
            Duration::ZERO => Ok(()),
            retry_after => Err(Error::RateLimited { what: self.what, retry_after }),
        }
    }

    /// Charges for work that is already done, so the bucket may go into debt. Returns how long the debt takes to repay.
    pub fn charge(&self, key: i64, cost: usize) -> Duration {
        self.take(key, cost, SpendMode::Always)
    }

    /// Charges for the time that a read took, at one token per [`TIME_PER_TOKEN`].
    pub fn charge_time(&self, key: i64, time: Duration) {
        if let cost @ 1.. = time.as_micros() / TIME_PER_TOKEN.as_micros() {
            self.charge(key, cost as usize);
        }
    }

    /// Returns the debt that the cost leaves, or would leave.
    fn take(&self, key: i64, cost: usize, mode: SpendMode) -> Duration {
        if !self.enabled {
            return Duration::ZERO;
        }
        let cost = self.token * cost.try_into().unwrap_or(u32::MAX).min(self.burst);
        let mut buckets = self.buckets.lock();
        let now = Instant::now();
        if buckets.cleanup_at <= now {
            buckets.full_at.retain(|_, full_at| *full_at > now);
            buckets.cleanup_at = now + CLEANUP_PAUSE;
        }
        let full_at = buckets.full_at.entry(key).or_insert(now);
        let after = now.max(*full_at) + cost;
        let debt = (after - now).saturating_sub(self.token * self.burst);
        if !debt.is_zero() && mode != SpendMode::Always {
            let scope = if buckets.is_shared { "shared" } else { "local" };
            self.name.inspect(|name| metric::RATE_LIMITED.add_to([name, scope], 1));
            return debt;
        }
        if mode == SpendMode::Never {
            return debt;
        }
        *full_at = after;
        if let Some(unreported) = &mut buckets.unreported {
            *unreported.entry(key).or_default() += cost;
        }
        debt
    }

    /// Shares the limit with every replica that runs this under the same name.
    pub async fn run_sharing(&self, redis: &Redis, stop: &CancellationToken) {
        let name = self.name.expect("a limit that is shared has a name");
        every(SHARE_PAUSE, "rate limits", stop, || async {
            // While Redis is unavailable, each replica enforces the limit alone, and unreported spending is dropped.
            let shared = self.share(redis, name).await.and(redis.generation());
            self.buckets.lock().is_shared = shared.is_ok();
            Ok(())
        })
        .await;
    }

    async fn share(&self, redis: &Redis, name: &str) -> Result<()> {
        let unreported = self.buckets.lock().unreported.replace(HashMap::new());
        for spent in Vec::from_iter(unreported.into_iter().flatten()).chunks(KEYS_PER_CALL) {
            let keys =
                spent.iter().map(|(key, _)| redis.key(format_args!("rate:{{{name}}}:{key}"))).collect();
            let costs = spent.iter().map(|(_, cost)| Value::Integer(cost.as_micros() as i64)).collect();
            let debts: Vec<u64> = redis.eval(&SPEND, keys, costs).await?;
            let mut buckets = self.buckets.lock();
            let now = Instant::now();
            for (&(key, _), micros) in spent.iter().zip(debts) {
                let since = buckets.unreported.as_ref().and_then(|unreported| unreported.get(&key).copied());
                let shared = now + Duration::from_micros(micros) + since.unwrap_or_default();
                let full_at = buckets.full_at.entry(key).or_insert(shared);
                *full_at = shared.max(*full_at);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::testing;

    fn limit(per_second: u32) -> RateLimit {
        RateLimit::new(true, Count::new(per_second), Count::new(100), "slow down")
    }

    fn wait(outcome: Result<()>) -> Duration {
        match outcome {
            Err(Error::RateLimited { retry_after, .. }) => retry_after,
            other => panic!("{other:?}"),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_bucket_holds_its_burst_refills_at_its_rate_and_is_then_forgotten() {
        let limit = limit(20);
        (0..100).for_each(|_| limit.spend(1, 1).unwrap());
        assert_eq!(wait(limit.spend(1, 2)), Duration::from_millis(100));
        limit.spend(2, usize::MAX).unwrap();
        assert_eq!(wait(limit.spend(2, 1)), Duration::from_millis(50));

        tokio::time::advance(Duration::from_millis(100)).await;
        limit.spend(1, 2).unwrap();
        assert_eq!(wait(limit.spend(1, 1)), Duration::from_millis(50));
        assert_eq!(limit.charge(1, 10), Duration::from_millis(500));
        assert_eq!(wait(limit.spend(1, 1)), Duration::from_millis(550));
        tokio::time::advance(CLEANUP_PAUSE).await;
        limit.spend(3, 1).unwrap();
        assert_eq!(limit.buckets.lock().full_at.len(), 1);
    }

    #[tokio::test]
    #[ignore = "needs Redis"]
    async fn what_two_replicas_spend_together_is_paid_for_together() {
        for (redis, _link) in testing::each_redis().await {
            let (here, there) = (limit(1), limit(1));
            for limit in [&here, &there] {
                limit.share(&redis, "writes").await.unwrap();
                limit.spend(1, 90).and(limit.spend(2, 1)).unwrap();
                limit.share(&redis, "writes").await.unwrap();
            }
            assert!((41..=81).contains(&wait(there.spend(1, 1)).as_secs()), "180 were spent, of 100");
            there.spend(2, 90).unwrap();
        }
    }
}
