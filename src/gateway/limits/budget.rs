//! Shares a limited resource, such as memory, among clients. When it runs out, the client that holds the most has its
//! oldest connection evicted.
//!
//! The cost is that an established connection can be closed. Refusing newcomers instead would let whoever filled the
//! budget first lock everyone else out.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    net::{IpAddr, Ipv6Addr},
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    model::{Caller, UserKey},
    telemetry::metric,
};

/// The client that a connection is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    /// A client that has not authenticated.
    Address(IpAddr),
    User(UserKey),
    System,
}

impl Holder {
    pub fn address(address: IpAddr) -> Self {
        Self::Address(match address.to_canonical() {
            // One IPv6 client usually controls a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }

    pub fn caller(caller: &Caller) -> Self {
        caller.payer().map_or(Self::System, Self::User)
    }

    /// The holder's key in rate limits and queues. Only users have positive keys, so other holders cannot collide with
    /// them.
    pub fn key(self) -> i64 {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        match self {
            Self::User(user) => user.0,
            other => HASHER.hash_one(other) as i64 | i64::MIN,
        }
    }
}

pub struct Budget {
    /// The budget's label in metrics.
    name: &'static str,
    /// The most that one holder may have.
    share: Box<dyn Fn(Holder) -> usize + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    total: usize,
    used: usize,
    holdings: HashMap<Holder, Holding>,
    by_size: BTreeSet<(usize, Holder)>,
    last_ticket: u64,
}

#[derive(Default)]
struct Holding {
    used: usize,
    /// Keyed by ticket, which increases with every change, so the least recently changed claim comes first.
    claims: BTreeMap<u64, (usize, CancellationToken)>,
}

/// One connection's part of a budget, which is released on drop.
pub struct Claim {
    budget: Arc<Budget>,
    place: Option<(Holder, u64)>,
}

impl Budget {
    pub fn new(
        name: &'static str,
        total: usize,
        share: impl Fn(Holder) -> usize + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            share: Box::new(share),
            state: Mutex::new(State { total, ..State::default() }),
        })
    }

    /// Returns an empty claim.
    pub fn claim(self: &Arc<Self>) -> Claim {
        Claim { budget: self.clone(), place: None }
    }

    /// Changes the size of the budget. Any evictions happen when a claim next changes.
    pub fn set_total(&self, total: usize) {
        self.state.lock().total = total;
    }

    pub fn used(&self) -> usize {
        self.state.lock().used
    }

    pub fn is_half_spent_by(&self, holder: Holder) -> bool {
        self.state.lock().holdings.get(&holder).is_some_and(|holding| holding.used > (self.share)(holder) / 2)
    }
}

impl Claim {
    /// Sets the claim's amount. This never fails: if a limit is exceeded, claims are evicted by cancelling their
    /// tokens.
    pub fn set(&mut self, holder: Holder, amount: usize, evicted: &CancellationToken) {
        if self.place.is_none() && amount == 0 {
            return;
        }
        let budget = &self.budget;
        let state = &mut *self.budget.state.lock();
        self.place.take().and_then(|place| state.remove(place));
        if amount == 0 || evicted.is_cancelled() {
            return;
        }
        self.place = Some((holder, state.insert(holder, amount, evicted.clone())));
        while let Some(victim) = state.next_victim(holder, (budget.share)(holder)) {
            state.remove(victim).inspect(|token| token.cancel());
            metric::EVICTIONS.add_to([budget.name], 1);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.place.and_then(|place| self.budget.state.lock().remove(place));
    }
}

impl State {
    fn insert(&mut self, holder: Holder, amount: usize, evicted: CancellationToken) -> u64 {
        let holding = self.holdings.entry(holder).or_default();
        self.by_size.remove(&(holding.used, holder));
        (holding.used, self.used, self.last_ticket) =
            (holding.used + amount, self.used + amount, self.last_ticket + 1);
        self.by_size.insert((holding.used, holder));
        holding.claims.insert(self.last_ticket, (amount, evicted));
        self.last_ticket
    }

    /// Removes a claim and returns its eviction token, or `None` if it was already evicted.
    fn remove(&mut self, (holder, ticket): (Holder, u64)) -> Option<CancellationToken> {
        let holding = self.holdings.get_mut(&holder)?;
        let (amount, evicted) = holding.claims.remove(&ticket)?;
        self.by_size.remove(&(holding.used, holder));
        (holding.used, self.used) = (holding.used - amount, self.used - amount);
        if holding.claims.is_empty() {
            self.holdings.remove(&holder);
        } else {
            self.by_size.insert((holding.used, holder));
        }
        Some(evicted)
    }

    /// Picks the next claim to evict. A holder's only claim may exceed their share, because a response larger than the
    /// share could otherwise never be sent.
    fn next_victim(&self, grown: Holder, share: usize) -> Option<(Holder, u64)> {
        let holder = match self.holdings.get(&grown) {
            Some(holding) if holding.used > share && holding.claims.len() > 1 => grown,
            _ if self.used > self.total => self.by_size.last()?.1,
            _ => return None,
        };
        Some((holder, *self.holdings[&holder].claims.first_key_value()?.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_claims_of_whoever_is_over_their_share_or_holds_the_most_make_room() {
        let budget = Budget::new("memory", 100, |_| 60);
        let take = |user, amount| {
            let mut claim = budget.claim();
            let evicted = CancellationToken::new();
            claim.set(Holder::User(UserKey(user)), amount, &evicted);
            (claim, evicted)
        };
        let evicted = |claims: &[(Claim, CancellationToken)]| {
            Vec::from_iter((0..claims.len()).filter(|index| claims[*index].1.is_cancelled()))
        };
        let mut claims = vec![take(1, 10), take(2, 30), take(2, 30), take(2, 20)];
        assert_eq!((evicted(&claims), budget.used()), (vec![1], 60));
        claims.extend([take(3, 35), take(4, 10)]);
        assert_eq!((evicted(&claims), budget.used()), (vec![1, 2], 75));
        drop(claims);

        let alone = [take(1, 90)];
        assert!(evicted(&alone).is_empty());
        drop(alone);
        let state = budget.state.lock();
        assert!(state.used == 0 && state.holdings.is_empty() && state.by_size.is_empty());
    }

    #[test]
    fn the_addresses_of_one_ipv6_client_count_as_one() {
        let holder = |text: &str| Holder::address(text.parse().unwrap());
        assert_eq!(holder("2001:db8::1"), holder("2001:db8::ffff:2"));
        assert_ne!(holder("2001:db8::1"), holder("2001:db8:0:1::1"));
        assert_ne!(holder("::ffff:192.0.2.1"), holder("::ffff:192.0.2.2"));
    }
}
