//! Simulated power cuts lose every write that was not flushed. Everything that was acknowledged must survive.

mod disk;

use std::{cell::RefCell, collections::BTreeSet, fs};

use disk::{Disk, Moment};
use futures_util::future::join_all;

use crate::support::*;

/// The harness turns these off. It also turns off the rate limits, which would hold the load back.
const DEFAULTS: [(&str, &str); 2] = [("PUSH__SWEEP", ""), ("SEARCH__ENABLED", "")];
/// The store takes a file of this size in parts, and flushes it by other code.
const LARGE: usize = 600 << 10;
const MARKER: &str = "zebramarker";

enum Promise {
    Message(Value),
    Upload(Value, Vec<u8>),
}

/// Each answer of a server, with the moment at which it came.
struct Promises<'a> {
    disk: &'a Disk,
    chat: Conversation,
    made: RefCell<Vec<(Moment, Promise)>>,
}

impl<'a> Promises<'a> {
    fn new(disk: &'a Disk, chat: Conversation) -> Self {
        Self { disk, chat, made: RefCell::default() }
    }

    fn note(&self, promise: Promise) {
        self.made.borrow_mut().push((self.disk.now(), promise));
    }

    fn count(&self) -> usize {
        self.made.borrow().len()
    }

    /// Gives `None` if no answer came.
    async fn send(&self, sender: &Client, body: Value) -> Option<()> {
        self.note(Promise::Message(sender.try_send(&self.chat, &body).await?.expect(201)));
        Some(())
    }

    /// Uploads random bytes and sends them. Gives `None` if no answer came.
    async fn share(&self, sender: &Client, size: usize) -> Option<()> {
        let mut bytes = vec![0; size];
        rand::fill(&mut bytes[..]);
        let request = sender.request(reqwest::Method::POST, &format!("{}/files", self.chat));
        let file = Answer::try_of(request.body(bytes.clone())).await.ok()?.expect(201);
        self.note(Promise::Upload(file.clone(), bytes));
        self.send(sender, json!({"attachments": [{"id": file["id"]}]})).await
    }

    /// The kinds of promise, of those made by that moment, that this server does not keep.
    async fn broken(&self, server: &Server, by: Moment) -> Vec<&'static str> {
        let system = server.system();
        let made = self.made.take();
        let mut broken = BTreeSet::new();
        let history = system.history(&self.chat).await;
        // A file's URL is signed afresh on each read.
        let gist = |message: &Value| {
            ["/seq", "/sender", "/text", "/attachments/0/id"].map(|field| message.pointer(field).cloned())
        };
        let history = Vec::from_iter(history.iter().map(gist));
        for (_, promise) in made.iter().filter(|(at, _)| *at <= by) {
            broken.extend(match promise {
                Promise::Message(message) => (!history.contains(&gist(message))).then_some("a message"),
                Promise::Upload(file, bytes) => {
                    let found = async { system.fetch(file).send().await?.bytes().await };
                    (!found.await.is_ok_and(|found| found == *bytes)).then_some("an upload")
                }
            });
        }
        self.made.replace(made);
        Vec::from_iter(broken)
    }

    /// Starts a server on what a power cut at that moment leaves.
    async fn assert_kept_at(&self, moment: Moment) -> Server {
        let server = Server::on(self.disk.cut_at(moment), &DEFAULTS).await;
        assert_eq!(self.broken(&server, moment).await, [""; 0], "lost in the power cut");
        server.await_drained().await;
        assert_eq!(server.audit().await, [json!(null); 0]);
        server
    }
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
async fn all_that_was_answered_under_load_survives_and_what_was_erased_stays_gone() {
    let disk = Disk::new().await;
    let mut server = disk.serve(&DEFAULTS).await;
    let [ann, bo, cy, di, leaver] = server.users(["ann", "bo", "cy", "di", "leaver"]).await;
    let promises = Promises::new(&disk, ann.group(&[&bo, &cy, &di]).await);
    // An erasure ends with a checkpoint, which would otherwise take 32 MiB of log.
    leaver.share(&leaver.group(&[]).await, MARKER).await;
    server.system().delete("/v1/users/leaver").await.expect(202);

    let mut phone = bo.connect("phone").await;
    let load = async |rounds: usize| {
        let sends = [&ann, &bo, &cy, &di].map(async |sender| {
            for round in 0..rounds {
                promises.share(sender, if round == 1 { LARGE } else { 5000 }).await?;
                promises.send(sender, json!({"text": format!("{} {round}", sender.id)})).await?;
            }
            Some(())
        });
        join_all(sends).await.iter().all(Option::is_some)
    };
    assert!(tokio::join!(load(3), phone.follow(12)).0);
    let early = Vec::from_iter(promises.made.borrow().iter().step_by(13).map(|(at, _)| *at));

    eventually("the erasure", async || server.log().contains("erased a user")).await;
    let erased = disk.now();
    let goal = promises.count() + 20;
    let kill = async {
        eventually("more answers", async || promises.count() >= goal).await;
        server.kill().await;
    };
    assert!(!tokio::join!(load(1000), kill).0, "the load ended before the kill");

    for moment in early {
        promises.assert_kept_at(moment).await;
    }
    let left = disk.cut_at(erased);
    assert!(left.places_with("ann 0").await.iter().any(|file| file.ends_with(".db")), "no checkpoint");
    assert_eq!(left.places_with(MARKER).await, [""; 0], "an erased text is back");
    promises.assert_kept_at(erased).await;

    let server = promises.assert_kept_at(disk.now()).await;
    let bo = server.user("bo").await;
    let mut resumed = bo.hello(json!({"device": "phone", "epoch": phone.ready["epoch"]})).await;
    let after = resumed.ready["after"].as_u64().unwrap() as usize;
    assert!(resumed.ready["reset"] == false && after <= 13, "the phone would miss events");
    let unacked = &bo.timeline().await[after..];
    assert_eq!(pluck(&resumed.follow(unacked.len()).await, "/id"), pluck(unacked, "/id"));
}

/// Nothing is uploaded, since that would flush the data folder on the secrets' behalf.
#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
async fn a_new_data_folder_and_its_secrets_survive_from_the_first_answer() {
    let nested = |store: &Store| store.data_dir().join("in/here");
    let disk = Disk::new().await;
    let generated = [("ADMIN_KEY", ""), ("JWT_SECRET", "")];
    let folder = nested(&disk.store);
    let server = disk.serve(&[&generated[..], &[("DATA_DIR", folder.to_str().unwrap())]].concat()).await;
    let key = fs::read_to_string(folder.join("admin_key")).unwrap();
    let issued = server.client(key.trim()).post("/v1/users/ann/tokens", json!({})).await.expect(201);

    let left = disk.cut_at(disk.now());
    let folder = nested(&left);
    assert!(folder.exists(), "the data folder is gone");
    let server =
        Server::on(left, &[&generated[..], &[("DATA_DIR", folder.to_str().unwrap())]].concat()).await;
    server.client(key.trim()).get("/v1/users/ann").await.ok();
    server.client(issued["token"].as_str().unwrap()).get("/v1/me").await.ok();
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
async fn an_upload_survives_in_a_folder_that_another_made_and_has_not_flushed() {
    let disk = Disk::new().await;
    let server = disk.serve(&DEFAULTS).await;
    let (ann, _, chat) = server.chatting().await;
    let promises = Promises::new(&disk, chat);
    promises.share(&ann, 10).await.unwrap();
    // The next id is random, so the test plays that other upload in every folder.
    let signs = || ('0'..='9').chain('a'..='z');
    for name in signs().flat_map(|first| signs().map(move |second| format!("files/{first}{second}"))) {
        fs::create_dir_all(disk.store.data_dir().join(name)).unwrap();
    }
    promises.share(&ann, 10).await.unwrap();
    promises.assert_kept_at(disk.now()).await;
}

/// Without this, the tests above could pass on a disk that forgets nothing, or by a check that sees nothing.
#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
async fn a_disk_that_ignores_flushes_is_caught_and_unflushed_writes_are_dropped() {
    let disk = Disk::new().await;
    let server = disk.serve(&DEFAULTS).await;
    let (ann, _, chat) = server.chatting().await;
    let promises = Promises::new(&disk, chat);
    let last_honoured = disk.now();
    let folder = disk.store.data_dir();
    // The upload flushes the data folder, and with it the first name but not the second.
    fs::write(folder.join("named"), "unflushed").unwrap();
    promises.share(&ann, 10).await.unwrap();
    fs::write(folder.join("unnamed"), "unflushed").unwrap();

    let left = disk.cut_at(disk.now());
    assert_eq!(fs::read(left.data_dir().join("named")).unwrap(), b"");
    assert!(!left.data_dir().join("unnamed").exists());
    let server = Server::on(disk.cut_at(last_honoured), &DEFAULTS).await;
    assert_eq!(promises.broken(&server, disk.now()).await, ["a message", "an upload"]);
}
