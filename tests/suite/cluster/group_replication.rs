//! Three replicas on three members of a MySQL replication group, behind HAProxy with the configuration that is shipped.

mod group;

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures_util::{SinkExt, StreamExt, future::join_all};
use tokio_tungstenite::{connect_async, tungstenite::Message};

use crate::support::*;
use group::{Group, Session};

/// A client's, between two sends or two connections.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
enum Loss {
    Kill,
    /// The secondaries have received acknowledged messages that they have not applied.
    KillWithBacklog,
    PlannedSwitch,
    /// The primary hangs with its connections open, and wakes when it has been replaced.
    Freeze,
}

struct Acknowledged {
    message: Value,
    replica: usize,
    asked: Instant,
    answered: Instant,
}

/// What the clients have sent so far.
#[derive(Default)]
struct Load {
    acknowledged: RefCell<Vec<Acknowledged>>,
    stopping: Cell<bool>,
}

impl Load {
    /// Repeats each message until it is acknowledged, so the history must hold these and no others.
    async fn send(&self, user: &Client, replica: usize, chat: &Conversation) {
        for n in (0..).take_while(|_| !self.stopping.get()) {
            let body = json!({"text": format!("{} {n}", user.id), "client_id": n.to_string()});
            loop {
                let asked = Instant::now();
                let answer = user.send(chat, body.clone()).await;
                let answered = Instant::now();
                tokio::time::sleep(PAUSE).await;
                if answer.status < 300 {
                    let message = answer.json;
                    self.acknowledged.borrow_mut().push(Acknowledged { message, replica, asked, answered });
                    break;
                }
                answer.refused(503, "unavailable");
            }
        }
    }

    /// Waits until each replica has acknowledged twenty sends that were made after `since`.
    /// Gives the time until the first of them on each.
    async fn await_flowing(&self, since: Instant) -> [Duration; 3] {
        let times = |replica| {
            let all = self.acknowledged.borrow();
            let later = all.iter().filter(|send| send.replica == replica && send.asked > since);
            Vec::from_iter(later.map(|send| send.answered - since))
        };
        eventually("sends on every replica", async || (0..3).all(|replica| times(replica).len() >= 20)).await;
        [0, 1, 2].map(|replica| times(replica).into_iter().min().unwrap())
    }
}

/// One connection of a device, until it breaks or has had the text `end`.
async fn listen(address: SocketAddr, user: &Client, epoch: &Value, heard: &mut Vec<Value>) -> Option<()> {
    let (mut socket, _) = connect_async(format!("ws://{address}/v1/ws")).await.ok()?;
    let hello = json!({"type": "hello", "token": user.token, "device": "phone", "after": heard.len(), "epoch": epoch});
    socket.send(Message::text(hello.to_string())).await.ok()?;
    while heard.last().is_none_or(|event| event["data"]["message"]["text"] != "end") {
        let Message::Text(text) = within("a frame", socket.next()).await?.ok()? else { continue };
        let frame: Value = serde_json::from_str(&text).unwrap();
        assert!(frame["type"] != "reset" && frame["reset"] != true, "a client was reset");
        let Some(items) = frame["items"].as_array() else { continue };
        for event in items {
            // An event may come again if its ack was late, but its number must not pass to another.
            let at = event["user_seq"].as_u64().unwrap() as usize - 1;
            assert!(at <= heard.len(), "an event was skipped");
            match heard.get(at) {
                Some(first) => assert!(first["data"] == event["data"], "two events had one number"),
                None => heard.push(event.clone()),
            }
        }
        socket.send(Message::text(json!({"type": "ack", "user_seq": heard.len()}).to_string())).await.ok()?;
    }
    Some(())
}

/// Takes the primary away, waits until sends work again, and makes the group whole.
async fn fail_over(group: &mut Group, load: &Load, store: &Store, loss: Loss) {
    let old = group.primary;
    let bystander = Session::at(&group.balancer).await;
    let mut sessions = join_all(group.secondaries().map(|member| group.session(member))).await;
    if let Loss::KillWithBacklog = loss {
        let database = store.tuples::<String>("SELECT DATABASE()").await.remove(0);
        for session in &mut sessions {
            session.run(&format!("LOCK TABLES {database}.events READ")).await;
        }
        load.await_flowing(Instant::now()).await;
    }

    let lost = Instant::now();
    match loss {
        Loss::Kill | Loss::KillWithBacklog => group.members[old].kill().await,
        Loss::Freeze => group.members[old].freeze(),
        Loss::PlannedSwitch => {}
    }
    let assist = async {
        match loss {
            Loss::PlannedSwitch => {
                sessions[0].run("SELECT group_replication_set_as_primary(@@server_uuid)").await
            }
            Loss::KillWithBacklog => {
                let mut watcher = group.session(group.secondaries()[0]).await;
                let port = group.members[old].port;
                let elected = format!("member_role = 'PRIMARY' AND member_port <> {port}");
                eventually("an election", async || watcher.members(&elected).await == 1).await;
                watcher.await_checks().await;
                assert!(Session::try_at(&group.balancer).await.is_none(), "it serves with a backlog");
                // The new primary would hold an `UNLOCK TABLES` back until it had applied the backlog.
                sessions.clear();
            }
            Loss::Kill | Loss::Freeze => {}
        }
    };
    let ((new, writable), ()) = tokio::join!(async { (group.next_primary().await, Instant::now()) }, assist);
    group.primary = new;
    let sends = load.await_flowing(writable).await.map(|time| format!("{:.2} s", time.as_secs_f64()));
    println!(
        "{loss:?}: a new primary was writable after {:.2} s, and from then each replica acknowledged a send after {} (target 5 s)",
        (writable - lost).as_secs_f64(),
        sends.join(", "),
    );
    bystander.closed().await;

    match loss {
        Loss::Kill | Loss::KillWithBacklog => group.bring_back(old).await,
        Loss::Freeze => group.members[old].thaw(),
        Loss::PlannedSwitch => {}
    }
    group.await_whole().await;
    load.await_flowing(Instant::now()).await;
}

/// The group refuses writes to a table that is not InnoDB's or has no primary key.
async fn assert_replicable(store: &Store) {
    let unfit = "SELECT CAST(table_name AS CHAR) FROM information_schema.tables t WHERE table_schema = DATABASE() \
                 AND (engine <> 'InnoDB' OR NOT EXISTS (SELECT 1 FROM information_schema.table_constraints c \
                 WHERE c.table_schema = t.table_schema AND c.table_name = t.table_name AND constraint_type = 'PRIMARY KEY'))";
    assert_eq!(store.tuples::<String>(unfit).await, [""; 0]);
}

/// A primary without a majority, and a member that has restarted outside the group, both have `read_only` off.
async fn assert_a_lone_member_is_not_served(mut group: Group) {
    let assert_refused = async |group: &Group| {
        let mut session = group.session(group.primary).await;
        assert_eq!(session.number("@@read_only").await, 0);
        session.await_checks().await;
        assert!(Session::try_at(&group.balancer).await.is_none(), "a lone member is served");
    };
    let bystander = Session::at(&group.balancer).await;
    for member in group.secondaries() {
        group.members[member].kill().await;
    }
    bystander.closed().await;
    assert_refused(&group).await;

    group.members[group.primary].kill().await;
    group.members[group.primary].start_again().await;
    assert_refused(&group).await;
}

#[tokio::test]
#[ignore = "needs MySQL 8.4, Redis and HAProxy, and takes minutes"]
async fn losing_the_primary_under_load_loses_nothing() {
    let (mut group, redis) = tokio::join!(Group::start(), Service::redis());
    let store = Store::mysql_at(&group.url()).await;
    let redis_url = redis.url();
    let settings = [("REDIS_URL", &*redis_url)];
    let mut replicas = join_all([(); 3].map(|()| Server::on(store.clone(), &settings))).await;
    assert_replicable(&store).await;

    let epoch = replicas[0].status().await["epoch"].take();
    assert!(epoch.is_string());
    let ids = Vec::from_iter((0..6).map(|n| format!("u{n}")));
    let users = Vec::from_iter((0..6).map(|n| replicas[n % 3].client_for(&ids[n], 3600.0)));
    let chat = replicas[0].system().create(json!({"kind": "group", "members": ids})).await;

    let load = Load::default();
    let follow = async |n: usize| {
        let mut heard = Vec::new();
        while listen(replicas[n % 3].address(), &users[n], &epoch, &mut heard).await.is_none() {
            tokio::time::sleep(PAUSE).await;
        }
        heard
    };
    let disturb = async {
        load.await_flowing(Instant::now()).await;
        for loss in [Loss::Kill, Loss::KillWithBacklog, Loss::PlannedSwitch, Loss::Freeze] {
            fail_over(&mut group, &load, &store, loss).await;
        }
        load.stopping.set(true);
    };
    let talk = async {
        tokio::join!(join_all((0..6).map(|n| load.send(&users[n], n % 3, &chat))), disturb);
        users[0].say(&chat, "end").await
    };
    let (last, devices) = tokio::join!(talk, async {
        let limit = Duration::from_secs(600);
        tokio::time::timeout(limit, join_all((0..6).map(follow))).await.expect("the last message never came")
    });

    let mut messages = Vec::from_iter(load.acknowledged.take().into_iter().map(|send| send.message));
    messages.push(last);
    messages.sort_by_key(|message| message["seq"].as_u64());
    println!("{} messages were acknowledged", messages.len());
    for heard in devices {
        assert!(pluck(&heard[1..], "/data/message") == json!(messages), "a device heard something else");
    }
    for (replica, user) in replicas.iter_mut().zip(&users) {
        assert!(replica.is_running());
        assert!(user.history(&chat).await == messages, "the history is not what was acknowledged");
        assert_eq!(replica.status().await["epoch"], epoch);
        let resume = json!({"device": "phone", "after": messages.len() + 1, "epoch": epoch});
        assert_has(&user.hello(resume).await.ready, json!({"reset": false, "epoch": epoch}));
    }
    replicas[0].await_drained().await;
    assert_eq!(replicas[0].audit().await, [json!(null); 0]);

    drop(replicas);
    assert_a_lone_member_is_not_served(group).await;
}
