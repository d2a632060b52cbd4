//! Push notifications through APNs, FCM, Expo and Web Push. Start at [`NotificationWorker`].
//!
//! A message commits with one delayed job for each provider. The job holds only a reference, so each try decides afresh
//! who is to be told, and what they may see. Each device's outcome is stored, so that a retry repeats nothing for the
//! devices that are settled, and so that a trace can show it.

mod address;
mod audience;
mod content;
mod outcomes;
mod preferences;
mod providers;
mod receipts;
mod tester;
mod tokens;
mod trace;
mod worker;

pub use address::Registration;
pub use outcomes::{Outcome, delete_old_outcomes};
pub use preferences::{PreferenceStore, Preferences, PreferencesUpdate};
pub use providers::Providers;
pub use receipts::read_expo_receipts;
pub use tester::{TestResult, Tester};
pub use tokens::{Registrar, exported_tokens};
pub use trace::{TracedMessage, trace_notifications};
pub use worker::NotificationWorker;
