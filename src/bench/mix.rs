//! The `mix` workload: users in overlapping chats and groups, who send, mark messages as read, react, and fetch lists
//! and history. Start at [`connect`].
//!
//! It is an open loop. Each user sends at random times, whatever has become of their earlier messages.

mod user;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};

pub use user::MixUser;

use super::{
    progress::progress,
    tidings::{REQUESTS_AT_ONCE, Tidings},
    workload::Population,
};
use crate::model::{Kind, random_token};

/// Creates the population on the server, and connects each of its users.
pub async fn connect(server: &Tidings, population: &Population) -> Result<Vec<MixUser>> {
    let prefix = &format!("bench-{}-", random_token(8));
    let bar = &progress("creating", population.chats.len());
    let create = |(number, members): (usize, &Vec<usize>)| {
        let users = Vec::from_iter(members.iter().map(|user| format!("{prefix}u{user}")));
        let kind =
            if users.len() == 2 && number < population.direct_chats { Kind::Direct } else { Kind::Group };
        async move { server.create(kind, &format!("{prefix}{number}"), &users).await.map(|()| bar.inc(1)) }
    };
    let chats = stream::iter(population.chats.iter().enumerate());
    chats.map(create).buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
    bar.finish_and_clear();

    let bar = &progress("connecting", population.users);
    let connect = async |user| {
        let token = server.token(&format!("{prefix}u{user}")).await?;
        MixUser::connect(server.replica(user), token, prefix, user, population).await.inspect(|_| bar.inc(1))
    };
    let users = stream::iter(0..population.users).map(connect).buffered(REQUESTS_AT_ONCE).try_collect().await;
    bar.finish_and_clear();
    users
}
