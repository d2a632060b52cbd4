//! The stored state of each device: its cursor, and the ranges of events that a reset made it skip. Start at
//! [`CursorWriter`].

mod acks;
mod audit;
mod cursors;
mod receipts;
mod removal;
mod report;
mod store;

pub use acks::{Acknowledgements, prune_skips};
pub use audit::DeviceAudit;
pub use cursors::CursorWriter;
pub use receipts::{Receipt, Receipts};
pub use removal::DeviceRemover;
pub use report::{DeviceProgress, DeviceReport, DeviceReports, OwnDevice};
pub use store::{
    connection_numbers, devices_of, insert_device, last_seen_times, lock_device, note_reconnect, note_skip,
};
