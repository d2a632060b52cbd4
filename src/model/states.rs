//! The states of jobs and of files, as stored in their rows.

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
