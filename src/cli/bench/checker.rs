//! What one connection must see: no gap, no message twice, and each sender's messages in their order.

use anyhow::{Context, Result, ensure};

const TEXT_BYTES: usize = 100;

/// Which message this is: the sender's place in the conversation, and their count of it from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub place: usize,
    pub number: u64,
}

impl Stamp {
    pub fn text(self) -> String {
        format!("{:.<TEXT_BYTES$}", format!("{} {} ", self.place, self.number))
    }

    pub fn read(text: &str) -> Result<Self> {
        let mut words = text.split(' ');
        let mut read =
            || Some(Self { place: words.next()?.parse().ok()?, number: words.next()?.parse().ok()? });
        read().filter(|_| text.len() == TEXT_BYTES).with_context(|| format!("MANGLED: {text:?}"))
    }
}

pub struct Checker {
    pub user_seq: u64,
    seq: u64,
    /// The last number seen from each sender.
    numbers: Vec<u64>,
}

impl Checker {
    /// For a member who has had one event, the creation of their only conversation.
    pub fn new(senders: usize) -> Self {
        Self { user_seq: 1, seq: 1, numbers: vec![0; senders] }
    }

    /// False for a resend, which the protocol allows and a client drops.
    pub fn admit(&mut self, user_seq: u64, seq: u64, stamp: Stamp) -> Result<bool> {
        if user_seq <= self.user_seq {
            return Ok(false);
        }
        ensure!(user_seq == self.user_seq + 1, "GAP: user_seq {user_seq} came after {}", self.user_seq);
        ensure!(seq == self.seq + 1, "OUT OF ORDER: seq {seq} came after {}", self.seq);
        let last = self.numbers.get_mut(stamp.place).context("MANGLED: a message from no sender")?;
        ensure!(
            stamp.number > *last,
            "REPEATED or overtaken: a sender's message {} came after {last}",
            stamp.number
        );
        (self.user_seq, self.seq, *last) = (user_seq, seq, stamp.number);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_fault_is_caught() {
        let after_one = |user_seq, seq, number| {
            let mut checker = Checker::new(1);
            assert!(
                checker.admit(2, 2, Stamp::read(&Stamp { place: 0, number: 5 }.text()).unwrap()).unwrap()
            );
            checker.admit(user_seq, seq, Stamp { place: 0, number }).map_err(|fault| fault.to_string())
        };
        assert_eq!(after_one(3, 3, 6), Ok(true));
        assert_eq!(after_one(2, 2, 5), Ok(false));
        assert!(after_one(4, 4, 6).unwrap_err().starts_with("GAP"));
        assert!(after_one(3, 4, 6).unwrap_err().starts_with("OUT OF ORDER"));
        assert!(after_one(3, 3, 5).unwrap_err().starts_with("REPEATED"));
        assert!(Stamp::read("0 5 ...").is_err());
    }
}
