//! Who is in which conversation in the `mix` workload, and where their messages go.

use rand::{Rng, SeedableRng, rngs::StdRng, seq::SliceRandom};

use super::mix_plan::MixPlan;

/// Each user is in one group of each size, which gets this share of their messages. The rest go to their two direct
/// chats. That makes 11.2 recipients for a message, including its sender.
const GROUPS: [(usize, f64); 3] = [(10, 0.22), (25, 0.11), (100, 0.05)];
const CROWD_MEMBERS: usize = 1000;

pub struct Population {
    /// The plan's users, and after them any who are only in the crowd.
    pub users: usize,
    /// The members of each conversation. The direct chats come first.
    pub chats: Vec<Vec<usize>>,
    pub direct_chats: usize,
    pub crowd: Option<usize>,
    /// For each of the plan's users, their conversations with the share of their messages that each gets.
    shares: Vec<Vec<(usize, f64)>>,
}

impl Population {
    /// Groups with more than `members_max` members are left out. The same arguments give the same population.
    pub fn new(plan: &MixPlan, members_max: usize) -> Self {
        let users = plan.users;
        let groups = Vec::from_iter(GROUPS.into_iter().filter(|(size, _)| *size <= members_max));
        let direct_share = (1.0 - groups.iter().map(|(_, share)| share).sum::<f64>()) / 2.0;
        let mut population = Self {
            users,
            chats: Vec::new(),
            direct_chats: users,
            crowd: None,
            shares: vec![Vec::new(); users],
        };
        (0..users).for_each(|user| population.add(vec![user, (user + 1) % users], direct_share));
        let mut rng = StdRng::seed_from_u64(0);
        let mut order = Vec::from_iter(0..users);
        for (size, share) in groups {
            order.shuffle(&mut rng);
            order.chunks(size).for_each(|members| population.add(members.to_vec(), share));
        }
        if plan.crowd_rate.is_some() {
            population.users = users.max(CROWD_MEMBERS);
            population.crowd = Some(population.chats.len());
            population.chats.push(Vec::from_iter(0..CROWD_MEMBERS));
        }
        population
    }

    fn add(&mut self, members: Vec<usize>, share: f64) {
        members.iter().for_each(|user| self.shares[*user].push((self.chats.len(), share)));
        self.chats.push(members);
    }

    /// Picks the conversation of one of the user's messages.
    pub fn choose(&self, user: usize, rng: &mut impl Rng) -> usize {
        let mut left: f64 = rng.random();
        let shares = &self.shares[user];
        let chosen = shares.iter().find(|(_, share)| {
            left -= share;
            left < 0.0
        });
        chosen.unwrap_or(&shares[0]).0
    }

    /// How many members a message reaches on average, including its sender.
    pub fn recipients(&self) -> f64 {
        let total: f64 =
            self.shares.iter().flatten().map(|(chat, share)| share * self.chats[*chat].len() as f64).sum();
        total / self.shares.len() as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::workload::mix_plan::Arguments;

    #[test]
    fn a_message_reaches_about_eleven_users_or_two_without_groups() {
        let plan = Arguments::default().plan().unwrap();
        let recipients = |members_max| (Population::new(&plan, members_max).recipients() * 10.0).round();
        assert_eq!((recipients(100), recipients(2)), (112.0, 20.0));
    }
}
