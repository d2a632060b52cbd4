//! Three replicas with every dependency, under traffic, while anything may be killed, frozen or cut off,
//! and MySQL fails over with and without a loss of commits.
//!
//! `CHAOS_SEED` chooses the faults and the traffic, though not how they interleave. `CHAOS_SECONDS` is the length.
//! `CHAOS_LOAD` is the path of a release build, which then serves, and adds as much load as the machine takes.

mod cast;
mod checker;
mod history;
mod load;
mod nemesis;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use rand::{SeedableRng, rngs::StdRng};

use self::{cast::Cast, checker::Verdict, load::Load, nemesis::World};
use crate::support::*;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

#[tokio::test]
#[ignore = "needs MySQL, Redis, RabbitMQ and OpenSearch"]
async fn nothing_is_lost_stored_twice_out_of_order_or_leaked() {
    let (seed, seconds) = (setting("CHAOS_SEED", 1), setting("CHAOS_SECONDS", 60));
    // Without it, a device that stays connected depends on the outbox and the ledger.
    let sweep = seed % 2 == 0;
    println!("seed {seed}, {seconds} s, the sweep {}", if sweep { "on" } else { "off" });
    let rng = |stream: usize| StdRng::seed_from_u64(seed << 8 | stream as u64);

    let release_build = std::env::var_os("CHAOS_LOAD").map(PathBuf::from);
    let mut world = World::start(sweep, release_build.as_deref()).await;
    let cast = Cast::gather(&world).await;
    let bot = world.replicas[0].system();
    let bots_chat = bot.create(json!({"kind": "group", "members": ["listener"]})).await;
    let load = if release_build.is_some() { Some(Load::start(&world, seconds).await) } else { None };
    let users = cast.users.len();
    let devices = join_all((0..2 * users).map(|device| cast.listen(device, rng(100 + device))));
    let play = async {
        let faults = async {
            let count = world.rage(Duration::from_secs(seconds), rng(0)).await;
            cast.calm_down();
            count
        };
        let senders = join_all((0..users).map(|user| cast.talk(user, rng(10 + user))));
        let (faults, appends, ..) =
            tokio::join!(faults, cast.narrate(&bot, &bots_chat, rng(2)), senders, cast.reshuffle(rng(1)));
        if let Some(load) = load {
            println!(
                "{faults} faults; the load driver checked {} acknowledged messages",
                load.finish(&world).await
            );
        }
        world.await_well().await;
        let epoch = world.replicas[0].status().await["epoch"].take();
        eventually("every device to be in the last epoch", async || cast.is_wholly_in(&epoch)).await;
        // What has not arrived within the suite's patience is lost.
        let deadline = Instant::now() + PATIENCE;
        let (history, verdict) = loop {
            let history = cast.history(&world.replicas[0]).await;
            let verdict = checker::check(&history);
            if verdict == Verdict::default() || Instant::now() > deadline {
                break (history, verdict);
            }
        };
        println!("seed {seed}: {faults} faults, {}, {appends} appends; {verdict}", history.summary());
        assert_eq!(verdict, Verdict::default());
        assert!(cast.epochs() <= 1 + world.losses.count(), "a fault that lost nothing renewed the epoch");
        assert_eq!(cast.epochs() > 1, world.losses.count() > 0, "a loss went unnoticed");
        assert!(
            history.receipts.len() as u64 > seconds && history.removals() > 0 && appends > 0,
            "too little happened to tell"
        );
        for (device, user) in history.devices.iter().map(|device| &device.user).enumerate() {
            world.replicas[0].await_device(user, &format!("d{device}"), "unacked", json!(0)).await;
        }
        assert_eq!(json!(world.replicas[0].audit().await), json!([]));
    };
    tokio::select! { () = play => {}, _ = devices => unreachable!("devices listen for ever") }
}
