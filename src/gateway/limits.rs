//! Limits what one client can use of this replica. [`Capacity`] covers connections and memory, and [`RateLimits`]
//! covers request rates and the fair queueing of reads.

mod budget;
mod capacity;
mod rates;
mod reads;

pub use budget::{Claim, Holder};
pub use capacity::Capacity;
pub use rates::RateLimits;
pub use reads::{Abandonable, ReadQueue};
