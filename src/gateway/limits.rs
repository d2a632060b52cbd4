//! What one client may hold of this replica: connections, memory, and its share of the reads.

mod budget;
mod capacity;
mod rates;
mod reads;

pub use budget::{Claim, Holder};
pub use capacity::Capacity;
pub use rates::RateLimits;
pub use reads::{Abandonable, ReadQueue};
