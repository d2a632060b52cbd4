//! Shows the progress of a run.

use indicatif::{ProgressBar, ProgressStyle};

/// Creates a progress bar. Without a terminal, it prints one line for the step instead.
pub fn progress(step: &'static str, length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:10} {bar:30} {pos}/{len} {msg}")
        .expect("the template is valid");
    let bar = ProgressBar::new(length as u64).with_style(style).with_prefix(step);
    if bar.is_hidden() {
        eprintln!("{step}...");
    }
    bar
}
