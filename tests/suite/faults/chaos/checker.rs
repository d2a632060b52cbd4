//! Checks a recorded history against the protocol's guarantees, without any knowledge of the server's internals.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::history::{Change, Device, Happened, History, Log};

/// Each breach, in words.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    lost: Vec<String>,
    stored_twice: Vec<String>,
    out_of_order: Vec<String>,
    leaked: Vec<String>,
}

impl Verdict {
    fn counts(&self) -> [usize; 4] {
        [&self.lost, &self.stored_twice, &self.out_of_order, &self.leaked].map(Vec::len)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [lost, twice, disordered, leaked] = self.counts();
        write!(f, "{lost} lost, {twice} stored twice, {disordered} out of order, {leaked} leaked")
    }
}

/// An event of a log.
struct Fact<'a> {
    text: Option<&'a String>,
    /// The members at its commit, with whoever it adds or removes.
    audience: BTreeSet<&'a String>,
    members_after: BTreeSet<&'a String>,
    in_timelines: bool,
}

#[derive(Default)]
struct Facts<'a> {
    events: BTreeMap<(&'a String, u64), Fact<'a>>,
    /// By conversation and user. What they were owed from before it may have come blank.
    last_removals: BTreeMap<(&'a String, &'a String), u64>,
}

pub fn check(history: &History) -> Verdict {
    let mut verdict = Verdict::default();
    let mut facts = Facts::default();
    for (chat, log) in &history.logs {
        check_log(chat, log, &mut facts, &mut verdict);
    }
    for receipt in &history.receipts {
        if facts.events.get(&(&receipt.chat, receipt.seq)).and_then(|fact| fact.text) != Some(&receipt.text) {
            verdict.lost.push(format!("{receipt:?} is not in the log"));
        }
    }
    for change @ Change { chat, user, is_member, between } in &history.changes {
        let mut meanwhile = between.clone().filter_map(|seq| facts.events.get(&(chat, seq)));
        if !meanwhile.any(|fact| fact.members_after.contains(user) == *is_member) {
            verdict.lost.push(format!("{change:?} never took effect"));
        }
    }
    for device in &history.devices {
        check_order(device, &mut verdict);
        check_channels(device, history, &facts, &mut verdict);
        check_contents(device, &facts, &mut verdict);
        for event in device.connections.iter().flat_map(|connection| &connection.events) {
            if event.is_for_admins && history.logs[&event.chat].founders[0] != device.user {
                verdict.leaked.push(format!("{}, who is no admin, was sent {event:?}", device.user));
            }
        }
    }
    verdict
}

fn check_log<'a>(chat: &'a String, log: &'a Log, facts: &mut Facts<'a>, verdict: &mut Verdict) {
    let mut members = BTreeSet::from_iter(&log.founders);
    let mut texts = BTreeSet::new();
    let mut reactions = BTreeSet::new();
    let mut banned = BTreeSet::new();
    let mut last = 0;
    for &(seq, ref happened) in &log.events {
        if seq != last + 1 {
            verdict.out_of_order.push(format!("in the log of {chat}, {seq} follows {last}"));
        }
        last = seq;
        let mut said = None;
        let mut audience = members.clone();
        match happened {
            Happened::Said { sender, text } => {
                said = Some(text);
                if !texts.insert(text) {
                    verdict.stored_twice.push(format!("{chat} has {text} again at {seq}"));
                }
                if !members.contains(sender) {
                    verdict.leaked.push(format!("{sender} wrote {seq} of {chat} while not a member"));
                }
            }
            Happened::Joined(user) => {
                members.insert(user);
                audience.insert(user);
                if banned.contains(user) {
                    verdict.leaked.push(format!("{user} got into {chat} at {seq} despite a ban"));
                }
            }
            Happened::Left(user) | Happened::Banned(user) => {
                banned.extend(matches!(happened, Happened::Banned(_)).then_some(user));
                members.remove(user);
                facts.last_removals.insert((chat, user), seq);
            }
            Happened::Reacted { user, to } => {
                if !reactions.insert((user, to)) {
                    verdict.stored_twice.push(format!("{user} reacted to {to} of {chat} again at {seq}"));
                }
                if !members.contains(user) {
                    verdict.leaked.push(format!("{user} reacted at {seq} of {chat} while not a member"));
                }
            }
            Happened::Other => {}
        }
        let fact =
            Fact { text: said, audience, members_after: members.clone(), in_timelines: !log.is_channel };
        facts.events.insert((chat, seq), fact);
    }
}

/// An event may come again. The first time on a connection it must come in its turn, and always at one place.
fn check_order(device: &Device, verdict: &mut Verdict) {
    let user = &device.user;
    let mut timeline = BTreeMap::new();
    let mut cursor = 0;
    for connection in &device.connections {
        if connection.from_cursor && connection.after < cursor {
            verdict
                .out_of_order
                .push(format!("a cursor of {user} fell from {cursor} to {}", connection.after));
        }
        cursor = cursor.max(connection.after);
        let mut highest = connection.after;
        for event in &connection.events {
            let (Some(user_seq), place) = (event.user_seq, (&event.chat, event.seq)) else { continue };
            if user_seq > highest + 1 || *timeline.entry(user_seq).or_insert(place) != place {
                verdict.out_of_order.push(format!("{user} was sent {event:?} out of turn"));
            }
            highest = highest.max(user_seq);
        }
    }
    let mut places = BTreeSet::new();
    let mut latest = BTreeMap::new();
    for (user_seq, (chat, seq)) in timeline.into_iter().filter(|(_, (_, seq))| *seq > 0) {
        if !places.insert((chat, seq)) {
            verdict.stored_twice.push(format!("{user} has {seq} of {chat} again at {user_seq}"));
        } else if latest.insert(chat, seq) > Some(seq) {
            verdict.out_of_order.push(format!("{user} has {seq} of {chat} after a later one"));
        }
    }
}

/// A channel's events follow `ready`, or the member's own joining, with no gap or repeat, up to the log's end.
fn check_channels(device: &Device, history: &History, facts: &Facts<'_>, verdict: &mut Verdict) {
    let user = &device.user;
    let mut reached = BTreeMap::new();
    for connection in &device.connections {
        reached.clone_from(&connection.channels);
        for event in &connection.events {
            let last = reached.entry(event.chat.clone()).or_default();
            if event.user_seq.is_none() && event.seq != *last + 1 {
                verdict.out_of_order.push(format!("{user} was sent {event:?} after {last}"));
            }
            *last = event.seq.max(*last);
        }
    }
    for (chat, log) in history.logs.iter().filter(|(_, log)| log.is_channel) {
        let Some(&(end, _)) = log.events.last() else { continue };
        if facts.events[&(chat, end)].members_after.contains(user) && reached.get(chat) < Some(&end) {
            verdict.lost.push(format!("a device of {user} never got the end of {chat}"));
        }
    }
}

fn check_contents(device: &Device, facts: &Facts<'_>, verdict: &mut Verdict) {
    let user = &device.user;
    // For each event, whether it ever came with its text.
    let mut received = BTreeMap::<_, bool>::new();
    for event in
        device.connections.iter().flat_map(|connection| &connection.events).filter(|event| event.seq > 0)
    {
        let place = (&event.chat, event.seq);
        *received.entry(place).or_default() |= event.text.is_some();
        match facts.events.get(&place).filter(|fact| event.text.is_none() || event.text.as_ref() == fact.text)
        {
            None => verdict.lost.push(format!("{user} was sent {event:?}, which is not in the log")),
            Some(fact) if !fact.audience.contains(user) => {
                verdict.leaked.push(format!("{user} was sent {event:?}"))
            }
            Some(_) => {}
        }
    }
    for (&(chat, seq), fact) in
        facts.events.iter().filter(|(_, fact)| fact.in_timelines && fact.audience.contains(user))
    {
        let may_be_blank = fact.text.is_none() || facts.last_removals.get(&(chat, user)) > Some(&seq);
        if !received.get(&(chat, seq)).is_some_and(|with_text| *with_text || may_be_blank) {
            verdict.lost.push(format!("a device of {user} never got {seq} of {chat}"));
        }
    }
}

mod tests {
    use super::{
        super::history::{Connection, Delivery, Receipt},
        *,
    };

    fn said(sender: &str, text: &str) -> Happened {
        Happened::Said { sender: sender.into(), text: text.into() }
    }

    fn delivery(user_seq: impl Into<Option<u64>>, chat: &str, seq: u64, text: &str) -> Delivery {
        Delivery {
            user_seq: user_seq.into(),
            chat: chat.into(),
            seq,
            is_for_admins: false,
            text: (!text.is_empty()).then(|| text.into()),
        }
    }

    /// Bo is removed from a group and comes back. His phone has a resend, a reconnection and a blank message.
    fn sound() -> History {
        let log = |is_channel, events: Vec<Happened>| Log {
            is_channel,
            founders: vec!["ann".into(), "bo".into()],
            events: (1..).zip(events).collect(),
        };
        let left = Happened::Left("bo".into());
        let joined = Happened::Joined("bo".into());
        let group =
            vec![Happened::Other, said("ann", "a"), left.clone(), said("ann", "b"), joined, said("bo", "c")];
        let channel = vec![Happened::Other, said("ann", "x"), said("ann", "y"), left, said("ann", "z")];
        let first = vec![
            delivery(1, "g", 1, ""),
            delivery(2, "g", 2, ""),
            delivery(1, "g", 1, ""),
            delivery(3, "g", 3, ""),
        ];
        let second = vec![
            delivery(3, "g", 3, ""),
            delivery(4, "g", 5, ""),
            delivery(5, "g", 6, "c"),
            delivery(None, "ch", 2, "x"),
            delivery(None, "ch", 3, "y"),
        ];
        let connections = vec![
            Connection { events: first, ..Connection::default() },
            Connection { after: 2, from_cursor: true, channels: [("ch".into(), 1)].into(), events: second },
        ];
        History {
            receipts: vec![Receipt { chat: "g".into(), seq: 4, text: "b".into() }],
            changes: vec![Change { chat: "g".into(), user: "bo".into(), is_member: false, between: 2..4 }],
            logs: [("g".into(), log(false, group)), ("ch".into(), log(true, channel))].into(),
            devices: vec![Device { user: "bo".into(), connections }],
        }
    }

    /// The counts of lost, stored twice, out of order and leaked.
    fn doctored(doctor: impl FnOnce(&mut History)) -> [usize; 4] {
        let mut history = sound();
        doctor(&mut history);
        check(&history).counts()
    }

    fn log<'a>(history: &'a mut History, chat: &str) -> &'a mut Vec<(u64, Happened)> {
        &mut history.logs.get_mut(chat).unwrap().events
    }

    fn socket(history: &mut History) -> &mut Vec<Delivery> {
        &mut history.devices[0].connections[1].events
    }

    #[test]
    fn a_sound_history_passes() {
        assert_eq!(check(&sound()), Verdict::default());
    }

    #[test]
    fn each_loss_is_counted() {
        assert_eq!(doctored(|history| history.receipts[0].seq = 7), [1, 0, 0, 0]);
        assert_eq!(doctored(|history| log(history, "g")[3].1 = said("ann", "another")), [1, 0, 0, 0]);
        assert_eq!(doctored(|history| drop(socket(history).remove(2))), [1, 0, 0, 0]);
        assert_eq!(doctored(|history| socket(history)[2].text = None), [1, 0, 0, 0]);
        assert_eq!(doctored(|history| socket(history)[2].text = Some("mangled".into())), [1, 0, 0, 0]);
        assert_eq!(doctored(|history| drop(log(history, "g").pop())), [1, 0, 0, 0], "sent, then rolled back");
        assert_eq!(
            doctored(|history| history.changes[0].between = 5..7),
            [1, 0, 0, 0],
            "a removal that was not"
        );
        assert_eq!(
            doctored(|history| log(history, "ch")[3].1 = Happened::Other),
            [1, 0, 0, 0],
            "a channel gone silent"
        );
        let skip = |history: &mut History| {
            history.devices[0].connections[1].after = 4;
            socket(history).drain(..2);
        };
        assert_eq!(doctored(skip), [1, 0, 0, 0], "a cursor that ran ahead");
    }

    #[test]
    fn each_double_is_counted() {
        let reaction = |seq| (seq, Happened::Reacted { user: "ann".into(), to: 2 });
        assert_eq!(doctored(|history| log(history, "ch").extend([6, 7].map(reaction))), [0, 1, 0, 0]);
        assert_eq!(doctored(|history| log(history, "ch").push((6, said("ann", "x")))), [0, 1, 0, 0]);
        assert_eq!(doctored(|history| socket(history).push(delivery(6, "g", 6, "c"))), [0, 1, 0, 0]);
    }

    #[test]
    fn each_disorder_is_counted() {
        assert_eq!(doctored(|history| log(history, "ch")[4].0 = 6), [0, 0, 1, 0]);
        assert_eq!(doctored(|history| socket(history).swap(1, 2)), [0, 0, 1, 0]);
        assert_eq!(doctored(|history| socket(history).swap(3, 4)), [0, 0, 2, 0]);
        assert_eq!(doctored(|history| drop(socket(history).remove(3))), [0, 0, 1, 0], "a gap in a channel");
        let fall = |history: &mut History| {
            history.devices[0].connections.push(Connection {
                after: 1,
                from_cursor: true,
                ..Connection::default()
            });
        };
        assert_eq!(doctored(fall), [0, 0, 1, 0]);
        assert_eq!(
            doctored(|history| socket(history).push(delivery(4, "g", 6, "c"))),
            [0, 0, 1, 0],
            "a reused number"
        );
        let overtake = |history: &mut History| {
            socket(history).splice(1..3, [delivery(4, "g", 6, "c"), delivery(5, "g", 5, "")]);
        };
        assert_eq!(doctored(overtake), [0, 0, 1, 0]);
    }

    #[test]
    fn each_leak_is_counted() {
        let stay_on = |history: &mut History| {
            socket(history).extend([delivery(None, "ch", 4, ""), delivery(None, "ch", 5, "z")])
        };
        assert_eq!(doctored(stay_on), [0, 0, 0, 1]);
        assert_eq!(doctored(|history| log(history, "g")[3].1 = said("bo", "b")), [0, 0, 0, 1]);
        let overhear = |history: &mut History| {
            socket(history)
                .splice(1..3, [delivery(4, "g", 4, "b"), delivery(5, "g", 5, ""), delivery(6, "g", 6, "c")]);
        };
        assert_eq!(doctored(overhear), [0, 0, 0, 1]);
        assert_eq!(doctored(|history| log(history, "g")[2].1 = Happened::Banned("bo".into())), [0, 0, 0, 1]);
        let of_a_report = Delivery { is_for_admins: true, ..delivery(6, "g", 0, "") };
        assert_eq!(doctored(|history| socket(history).push(of_a_report)), [0, 0, 0, 1]);
    }
}
