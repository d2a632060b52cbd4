//! Members' reports of messages. A report has its own copy of the message and of its files, so an edit, a recall or a
//! purge leaves the evidence as it was. No path shows a report to the user whose message it is about.

mod create;
mod delete;
mod queue;
mod read;

pub use create::{NewReport, Reporter};
pub use delete::{delete_reports_on, erase_reports, prune_reports};
pub use queue::{ReportQuery, ReportQueue, ReportUpdate};
pub use read::{Report, read_reports};
