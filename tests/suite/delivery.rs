//! How events get from the outbox to each device.

mod channels;
mod convergence;
mod outbox;
mod resume;
