//! What the operator's commands share: their options, paging, and tables.

use anyhow::Result;
use comfy_table::{Table, presets::NOTHING};
use serde_json::Value;
use url::Url;

use super::output::print;
use crate::{
    client::{Api, ServerAddress},
    config::Settings,
};

#[derive(clap::Args)]
pub struct Operator {
    /// Print JSON, as the API gives it
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(flatten)]
    target: ServerAddress,
}

#[derive(clap::Args)]
pub struct PagingFlags {
    /// Show at most this many
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
}

impl Operator {
    pub fn api(&self, settings: &Settings) -> Result<Api> {
        Api::new(self.target.url(settings.admin_listen.unwrap_or(settings.listen))?, settings)
    }

    /// Prints the answer as JSON with `--json`, and otherwise as the paragraphs that `describe` returns.
    pub fn show(&self, answer: &Value, describe: impl FnOnce(&Value) -> Vec<String>) -> Result<()> {
        if self.json {
            return print(answer);
        }
        let mut paragraphs = describe(answer);
        paragraphs
            .extend(answer["next"].as_str().map(|_| "There are more; raise --limit to see them.".to_owned()));
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        print(paragraphs.join("\n\n"))
    }
}

impl PagingFlags {
    /// Fetches pages up to `--limit` items. Returns the last page, with the items of all pages in its `list` field.
    pub async fn fetch(
        &self,
        api: &Api,
        route: Url,
        query: &[(&str, Option<String>)],
        list: &str,
    ) -> Result<Value> {
        let mut items = Vec::new();
        let mut cursor = None;
        loop {
            let paging =
                [("limit", Some((self.limit as usize - items.len()).to_string())), ("cursor", cursor)];
            let mut url = route.clone();
            let given = query.iter().chain(&paging).filter_map(|(name, value)| Some((name, value.as_ref()?)));
            url.query_pairs_mut().extend_pairs(given);
            let mut page = api.get(url).await?;
            items.extend(rows(&page[list]).cloned());
            cursor = page["next"].as_str().map(str::to_owned);
            if cursor.is_none() || items.len() >= self.limit as usize {
                page[list] = items.into();
                return Ok(page);
            }
        }
    }
}

pub fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Formats a table, or returns `if_empty` if there are no rows.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    if_empty: &str,
) -> String {
    let mut table = Table::new();
    table.load_preset(NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    if table.is_empty() { if_empty.to_owned() } else { table.trim_fmt() }
}

/// Formats a value on one line, replacing control characters so that a terminal cannot act on them.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::String(text) => text.replace(char::is_control, " "),
        other => other.to_string(),
    }
}

pub fn age(seconds: &Value) -> String {
    match seconds.as_f64() {
        None | Some(0.0) => "-".to_owned(),
        Some(seconds @ ..120.0) => format!("{seconds:.1} s"),
        Some(seconds @ ..7200.0) => format!("{:.0} min", seconds / 60.0),
        Some(seconds) => format!("{:.0} h", seconds / 3600.0),
    }
}

/// Formats a count with its noun, as in `1 job` or `2 jobs`.
pub fn counted(count: &Value, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
