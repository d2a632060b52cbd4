//! Crashes, outages and power cuts.

mod chaos;
mod crashes;
mod matrices;
mod outages;
mod power_cut;
