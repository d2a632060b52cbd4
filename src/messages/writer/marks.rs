//! Moves a batch's read marks, and counts what is still unread behind each.
//!
//! The count is taken under the conversation's lock, and before any timeline is locked. No event of the conversation can
//! commit meanwhile, and the mark's event goes into the timeline ahead of this batch's own. So the count is right for a
//! client that has applied exactly the events before it.

use std::collections::BTreeMap;

use serde_json::json;
use tokio::time::Instant;

use super::{
    admitted::{Admitted, Verdict},
    write::{Action, Outcome},
};
use crate::{
    journal::{Heads, LockWaiting, LogTail, PrivateEvent, Unread, UnreadRange, unread},
    membership::{MemberKey, RowBudgets, lock_read_marks},
    model::{Error, EventType, Result, Seq, User},
    platform::Txn,
};

/// A mark that leaves more events than this unread can be slow to count, and the whole batch waits for it. So its user
/// pays for the time from their row budget, at the rate below.
const FAR_BEHIND: i64 = 128;
const ROWS_PER_SECOND_OF_COUNTING: f64 = 50_000.0;

pub struct MovedMarks<'a> {
    pub events: Vec<PrivateEvent<'a>>,
    pub rows: Vec<(MemberKey, Seq)>,
}

struct Mark<'a> {
    write: &'a Admitted<'a>,
    user: &'a User,
    seq: Seq,
    tail: LogTail,
}

/// Sets the verdict of each read mark, and returns those that move. Of one member's marks, only the highest does.
pub async fn plan_marks<'a>(
    txn: &Txn,
    budgets: &RowBudgets,
    heads: &Heads,
    admitted: &'a [Admitted<'a>],
    wait: LockWaiting,
    verdicts: &mut [Verdict],
) -> Result<MovedMarks<'a>> {
    let mut by_member = BTreeMap::<MemberKey, Vec<Mark<'_>>>::new();
    for write in admitted {
        let (&Action::MarkRead(seq), Some(user)) = (write.action(), write.caller().user()) else { continue };
        let tail = LogTail::of_locked(heads, write.members.key);
        if seq > tail.last_seq {
            let past = format!("seq: {} is past {}, the last that there is", seq.0, tail.last_seq.0);
            verdicts[write.index] = Verdict::Answer(Err(Error::invalid(past)));
        } else if is_far_behind(&tail, seq)
            && let Some(payer) = write.caller().payer()
            && let Err(refusal) = budgets.by_user.check(payer.0, 1)
        {
            verdicts[write.index] = Verdict::Answer(Err(refusal));
        } else {
            by_member.entry((write.members.key, user.key)).or_default().push(Mark { write, user, seq, tail });
        }
    }

    let stored = lock_read_marks(txn, by_member.keys().copied().collect(), wait).await?;
    let mut moved = Vec::new();
    let mut ranges = Vec::new();
    for (member, marks) in &by_member {
        // The marks of a member whose row was skipped stay blocked.
        let Some(stored) = stored.get(member) else { continue };
        marks.iter().for_each(|mark| verdicts[mark.write.index] = Verdict::Answer(Ok(Outcome::Unchanged)));
        if let Some(mark) = marks.iter().max_by_key(|mark| mark.seq).filter(|mark| mark.seq > stored.read_seq)
        {
            verdicts[mark.write.index] = Verdict::Answer(Ok(Outcome::Changed));
            ranges.push(UnreadRange {
                user: mark.user.key,
                tail: &mark.tail,
                after: mark.seq.max(stored.floor),
            });
            moved.push((*member, mark));
        }
    }
    let started = Instant::now();
    let counts = unread(txn, &ranges).await?;
    let slow = ranges.iter().zip(&moved).filter(|(range, _)| is_far_behind(range.tail, range.after));
    let payers = Vec::from_iter(slow.filter_map(|(_, (_, mark))| mark.write.caller().payer()));
    for user in &payers {
        let rows = started.elapsed().as_secs_f64() * ROWS_PER_SECOND_OF_COUNTING / payers.len() as f64;
        budgets.by_user.charge(user.0, rows as usize);
    }
    Ok(MovedMarks {
        events: moved.iter().zip(counts).map(|((_, mark), counts)| mark.event(counts)).collect(),
        rows: moved.iter().map(|(member, mark)| (*member, mark.seq)).collect(),
    })
}

fn is_far_behind(tail: &LogTail, mark: Seq) -> bool {
    tail.last_message_seq.0 - mark.0 > FAR_BEHIND
}

impl<'a> Mark<'a> {
    fn event(&self, counts: Unread) -> PrivateEvent<'a> {
        // A channel's events are not in the timeline, so clients need `last_seq` to tell which of them the counts cover.
        let data = json!({
            "read_seq": self.seq,
            "unread_count": counts.messages,
            "unread_mentions": counts.mentions,
            "last_seq": self.tail.last_seq,
        });
        let members = self.write.members;
        PrivateEvent::new(self.user, (members.key, &members.id), EventType::ReadUpdated, &data)
    }
}
