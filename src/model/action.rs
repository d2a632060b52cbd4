//! The kinds of entry in the action log.

use super::column::stored_enum;

stored_enum! {
    pub enum ActionKind {
        #[serde(rename = "token.mint")]
        MintToken = 1,
        #[serde(rename = "user.act_as")]
        ActAsUser = 2,
        #[serde(rename = "user.export")]
        Export = 3,
        #[serde(rename = "user.erase")]
        Erase = 4,
        #[serde(rename = "user.ban")]
        Ban = 5,
        #[serde(rename = "user.unban")]
        Unban = 6,
        #[serde(rename = "user.revoke")]
        Revoke = 7,
        #[serde(rename = "user.register")]
        Register = 8,
        #[serde(rename = "password.reset")]
        ResetPassword = 9,
        #[serde(rename = "conversation.purge")]
        Purge = 10,
        #[serde(rename = "outbox.replay")]
        Replay = 11,
        #[serde(rename = "outbox.discard")]
        Discard = 12,
        #[serde(rename = "conversation.import")]
        Import = 13,
        #[serde(rename = "installation.export")]
        ExportAll = 14,
        #[serde(rename = "member.ban")]
        BanMember = 15,
        #[serde(rename = "member.unban")]
        UnbanMember = 16,
        /// A kind that a later version wrote.
        Unknown = 0,
    } else Unknown
}
