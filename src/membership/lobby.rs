//! The lobby: the group that every new user joins in demo mode.

use std::sync::Arc;

use super::{
    conversations::{ConversationCreator, NewConversation},
    members::{Members, NewMembers},
};
use crate::model::{Caller, ConversationId, Result, UserId};

const ID: &str = "lobby";

pub struct Lobby {
    pub is_demo: bool,
    pub creator: Arc<ConversationCreator>,
    pub members: Arc<Members>,
}

impl Lobby {
    /// Adds a new user to the lobby, in demo mode only. Errors are only logged, since a full or dissolved lobby is no
    /// reason to reject the user.
    pub async fn welcome(&self, newcomer: &UserId) {
        if self.is_demo
            && let Err(error) = self.join_lobby(newcomer).await
        {
            tracing::warn!(cause = error.cause(), "cannot put a newcomer in the lobby");
        }
    }

    /// Creates the lobby if necessary, so the first user becomes its owner.
    async fn join_lobby(&self, newcomer: &UserId) -> Result<()> {
        let lobby = NewConversation::group(ID.parse::<ConversationId>()?, "Lobby", newcomer.clone());
        let (id, _) = self.creator.create(&Caller::System, lobby).await?;
        self.members
            .add(&Caller::System, &id, NewMembers { users: vec![newcomer.clone()], first_seq: None })
            .await
    }
}
