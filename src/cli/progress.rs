//! Shows a long command's progress on standard error.

use std::io::IsTerminal;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use crate::transfer::ProgressFn;

/// Runs `work` with a progress bar. Without a terminal, it prints one line for each stage instead.
pub async fn with_bar<T>(work: impl AsyncFnOnce(ProgressFn<'_>) -> Result<T>) -> Result<T> {
    let counting = ProgressStyle::with_template("{msg:22} {bar:30} {human_pos}/{human_len}, {eta} left")?;
    let waiting = ProgressStyle::with_template("{msg:22} {elapsed}")?;
    let bar = ProgressBar::no_length().with_style(waiting.clone());
    bar.enable_steady_tick(std::time::Duration::from_millis(200));
    let outcome = work(&|stage, done, total| {
        if bar.message() != stage {
            bar.set_style(if total > 0 { counting.clone() } else { waiting.clone() });
            bar.set_message(stage);
            bar.reset();
            if !std::io::stderr().is_terminal() {
                eprintln!("{stage}");
            }
        }
        bar.set_length(total);
        bar.set_position(done);
    })
    .await;
    bar.finish_and_clear();
    outcome
}
