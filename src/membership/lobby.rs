//! The group that a demo puts every newcomer in.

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
    /// Does nothing outside a demo. A lobby that is full or dissolved is no reason to turn a newcomer away.
    pub async fn welcome(&self, newcomer: &UserId) {
        if self.is_demo
            && let Err(error) = self.join_lobby(newcomer).await
        {
            tracing::warn!(cause = error.cause(), "cannot put a newcomer in the lobby");
        }
    }

    /// The first to come owns it.
    async fn join_lobby(&self, newcomer: &UserId) -> Result<()> {
        let lobby = NewConversation::group(ID.parse::<ConversationId>()?, "Lobby", newcomer.clone());
        let (id, _) = self.creator.create(&Caller::System, lobby).await?;
        self.members.add(&Caller::System, &id, NewMembers { users: vec![newcomer.clone()] }).await
    }
}
