//! What admins keep order with: reports, bans, the purge of a banned user's messages, and removing a reaction. Start at
//! [`Reporter::report`] and [`Bans::ban`].
//!
//! Every change here is made under the conversation's lock. The rules that bind a write are where that write is decided:
//! a ban in `membership`, and slow mode in the writer of `messages`.

mod bans;
mod purge;
mod reactions;
mod reports;

pub use bans::{Ban, Bans, NewBan, prune_bans};
pub use purge::MemberPurger;
pub use reactions::ReactionRemover;
pub use reports::{
    NewReport, Report, ReportQuery, ReportQueue, ReportUpdate, Reporter, delete_reports_on, erase_reports,
    prune_reports, read_reports,
};
