//! Reads another product's export, or our own, and drives a running server's API with it. Start at [`import`].
//!
//! It works in two passes. The first reads the archive into a temporary database, which sorts it in bounded memory and
//! changes nothing. The second asks the server what is already there, and adds the rest. The importer keeps no state of
//! its own, so carrying on after a kill, topping up and a dry run are all the same work.

mod archive;
mod conversations;
mod duplicates;
mod fit;
mod history;
mod ids;
mod members;
mod report;
mod run;
mod scanner;
mod server;
mod sources;
mod stage;
mod user_map;
mod users;

pub use report::Report;
pub use run::{ImportOptions, import};
