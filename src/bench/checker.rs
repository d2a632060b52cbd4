//! Checks what one connection receives: no gaps, no duplicates, and each sender's messages in order.

use anyhow::{Context, Result, ensure};

const TEXT_BYTES: usize = 100;
/// The most senders in one conversation.
const SENDERS_MAX: usize = 4;

/// Identifies a message by its sender's index in the conversation and that sender's message number, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MessageTag {
    pub place: usize,
    pub number: u64,
}

impl MessageTag {
    pub fn text(self) -> String {
        format!("{:.<TEXT_BYTES$}", format!("{} {} ", self.place, self.number))
    }

    /// The `send` frame for this message. Its `ref` is the message's number.
    pub fn send_frame(self, conversation_id: &str) -> String {
        // Scatter the ids like an app's random keys, which cost more to index than ascending ones. A retry gets the same
        // id.
        let client_id = self.number.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        format!(
            r#"{{"type":"send","ref":{},"conversation_id":"{conversation_id}","client_id":"{client_id:016x}","text":"{}"}}"#,
            self.number,
            self.text()
        )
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
    /// The last `seq` seen. Any value is accepted for the first message, because the scoreboard detects a skipped one.
    seq: Option<u64>,
    /// The last number seen from each sender.
    numbers: [u64; SENDERS_MAX],
}

impl Checker {
    pub fn new(user_seq: u64) -> Self {
        Self { user_seq, seq: None, numbers: [0; SENDERS_MAX] }
    }

    /// Checks the sequence numbers that the message has. Returns false for a resend, which the protocol allows and a
    /// client drops.
    pub fn admit(&mut self, user_seq: Option<u64>, seq: Option<u64>, stamp: MessageTag) -> Result<bool> {
        if let Some(user_seq) = user_seq {
            if user_seq <= self.user_seq {
                return Ok(false);
            }
            ensure!(user_seq == self.user_seq + 1, "GAP: user_seq {user_seq} came after {}", self.user_seq);
            self.user_seq = user_seq;
        }
        if let Some((last, seq)) = std::mem::replace(&mut self.seq, seq).zip(seq) {
            ensure!(seq == last + 1, "OUT OF ORDER: seq {seq} came after {last}");
        }
        let last = self.numbers.get_mut(stamp.place).context("MANGLED: a message from no sender")?;
        ensure!(
            stamp.number > *last,
            "REPEATED or overtaken: a sender's message {} came after {last}",
            stamp.number
        );
        *last = stamp.number;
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
            let first = MessageTag { place: 0, number: 5 }.text();
            assert!(checker.admit(Some(2), Some(2), MessageTag::read(&first).unwrap()).unwrap());
            checker
                .admit(user_seq, Some(seq), MessageTag { place: 0, number })
                .map_err(|fault| fault.to_string())
        };
        assert_eq!(after_one(Some(3), 3, 6), Ok(true));
        assert_eq!(after_one(Some(2), 2, 5), Ok(false));
        assert!(after_one(Some(4), 4, 6).unwrap_err().starts_with("GAP"));
        assert!(after_one(Some(3), 4, 6).unwrap_err().starts_with("OUT OF ORDER"));
        assert!(after_one(None, 2, 5).unwrap_err().starts_with("OUT OF ORDER"), "a channel resends nothing");
        assert!(after_one(Some(3), 3, 5).unwrap_err().starts_with("REPEATED"));
        assert!(MessageTag::read("0 5 ...").is_err());
    }
}
