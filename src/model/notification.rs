//! The terms of push notifications that several modules share.

use super::column::stored_enum;

stored_enum! {
    /// A service that carries notifications to devices.
    #[derive(PartialOrd, Ord)]
    pub enum Provider {
        Apns = 1,
        Fcm = 2,
        Expo = 3,
        Web = 4,
    }
}

impl Provider {
    pub const ALL: [Self; 4] = [Self::Apns, Self::Fcm, Self::Expo, Self::Web];

    /// The name of its outbox destination.
    pub fn destination(self) -> &'static str {
        match self {
            Self::Apns => "notify:apns",
            Self::Fcm => "notify:fcm",
            Self::Expo => "notify:expo",
            Self::Web => "notify:web",
        }
    }

    pub fn name(self) -> &'static str {
        &self.destination()["notify:".len()..]
    }
}

stored_enum! {
    /// Which messages cause a notification.
    pub enum NotifyLevel {
        All = 1,
        Mentions = 2,
        None = 3,
    }
}
