//! The states of jobs, files, reports and contacts, as stored in their rows.

use super::column::stored_enum;

stored_enum! {
    pub enum JobState {
        Pending = 1,
        /// A broker has confirmed it. The in-process bus does not use this state.
        Published = 2,
        Done = 3,
        Dead = 4,
    }
}

stored_enum! {
    pub enum FileState {
        /// Its upload is under way.
        Uploading = 1,
        Stored = 2,
        /// It is no longer served, and the collector will delete it.
        PendingDeletion = 3,
    }
}

stored_enum! {
    pub enum ReportState {
        Open = 1,
        Dismissed = 2,
        Actioned = 3,
    }
}

stored_enum! {
    pub enum ContactState {
        /// The caller has asked.
        Outgoing = 1,
        /// The other user has asked.
        Incoming = 2,
        Accepted = 3,
    }
}
