//! Reads the CSV file that gives the source's users the ids that the app has for them.

use std::{collections::HashMap, fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;

use super::{
    report::{Problem, Report},
    stage::StagedUser,
};
use crate::{model::UserId, text::caseless};

const FILE_BYTES_MAX: u64 = 256 << 20;
const SOURCE_HEADINGS: [&str; 9] =
    ["from", "source", "sourceid", "old", "oldid", "slack", "slackid", "stream", "streamid"];
const TARGET_HEADINGS: [&str; 8] =
    ["to", "target", "targetid", "new", "newid", "tidings", "tidingsid", "appid"];

/// A row that is not blank, with its line.
type Row = (u64, Vec<String>);

pub struct UserMap {
    name: String,
    rows: Vec<Row>,
}

impl UserMap {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let size = fs::metadata(path).with_context(|| format!("cannot read {name}"))?.len();
        ensure!(size <= FILE_BYTES_MAX, "{name} is larger than 256 MiB");
        let bytes = fs::read(path).with_context(|| format!("cannot read {name}"))?;
        ensure!(!bytes.starts_with(b"PK\x03\x04"), "{name} is a workbook; save it as CSV");
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_malformed && !text.contains('\0'), "{name} is not UTF-8; save it as \"CSV UTF-8\"");
        let readings = [b'|', b'\t', b';', b','].map(|delimiter| rows_of(&text, delimiter));
        let score = |rows: &Vec<Row>| rows.iter().filter(|(_, cells)| cells.len() > 1).count();
        let best = readings.iter().map(score).max().unwrap_or(0);
        ensure!(best > 0, "{name} has no row with two columns: the source's user, and their id here");
        // An id may hold a comma or a bar, but one that holds a tab or a semicolon is unheard of.
        let rows = [1, 2, 3, 0].into_iter().map(|index| &readings[index]).find(|rows| score(rows) == best);
        Ok(Self { name, rows: rows.cloned().unwrap_or_default() })
    }

    /// Returns the new id for each source id that the map names.
    pub fn apply(
        &self,
        users: &IndexMap<String, StagedUser>,
        report: &mut Report,
    ) -> Result<HashMap<String, UserId>> {
        let names = Names::of(users);
        let (rows, from, to) = self.columns(&names)?;
        let (mut map, mut sources) = (HashMap::<String, UserId>::new(), HashMap::new());
        for (line, cells) in rows {
            let place = format!("{}, line {line}", self.name);
            let [source, target] = [from, to].map(|column| cells.get(column).map_or("", String::as_str));
            if let Some(cell) = [source, target].into_iter().find(|cell| is_rounded(cell)) {
                bail!(
                    "{place}: {cell} is a number that a spreadsheet has rounded; format the column as text"
                );
            }
            let id = match names.find(source) {
                [] => {
                    report.note(Problem::UnusedMapping, &place, source);
                    continue;
                }
                [id] => *id,
                ids => bail!("{place}: {source:?} could mean several users; give one of {}", ids.join(", ")),
            };
            // A blank cell leaves the user's id as it is.
            if !target.is_empty() {
                let target: UserId = target.parse().with_context(|| place.clone())?;
                if sources.insert(target.clone(), id).is_some_and(|other| other != id) {
                    report.note(Problem::MergedUsers, &place, &target);
                }
                if let Some(earlier) =
                    map.insert(id.to_owned(), target.clone()).filter(|earlier| *earlier != target)
                {
                    bail!("{place}: an earlier row gives {source:?} the id \"{earlier}\"");
                }
            }
        }
        Ok(map)
    }

    /// Returns the rows after any title and header, and the columns of the source's user and of the new id.
    fn columns(&self, names: &Names<'_>) -> Result<(&[Row], usize, usize)> {
        let column = |cells: &[String], headings: &[&str]| {
            let plain =
                |cell: &str| String::from_iter(cell.to_lowercase().chars().filter(char::is_ascii_alphabetic));
            cells.iter().position(|cell| headings.contains(&&*plain(cell).replace("user", "")))
        };
        let is_data = |(_, cells): &Row| cells.iter().any(|cell| !names.find(cell).is_empty());
        let first_data = self.rows.iter().position(is_data);
        let first_data =
            first_data.with_context(|| format!("no row of {} names a user of the archive", self.name))?;
        for (index, (_, cells)) in self.rows[..first_data].iter().enumerate() {
            if let (Some(from), Some(to)) = (column(cells, &SOURCE_HEADINGS), column(cells, &TARGET_HEADINGS))
            {
                return Ok((&self.rows[index + 1..], from, to));
            }
        }
        let rows = &self.rows[first_data..];
        let width = rows.iter().map(|(_, cells)| cells.len()).max().unwrap_or(0);
        let is_used = |column: &usize| {
            rows.iter().any(|(_, cells)| cells.get(*column).is_some_and(|cell| !cell.is_empty()))
        };
        let [from, to] = Vec::from_iter((0..width).filter(is_used))[..] else {
            bail!("{} does not have two columns; head the two that count with `from` and `to`", self.name);
        };
        let names_user = |(_, cells): &Row| cells.get(from).is_some_and(|cell| !names.find(cell).is_empty());
        ensure!(
            rows.iter().any(names_user),
            "the first column of {} names no user of the archive; swap the columns, or head them with `from` and `to`",
            self.name
        );
        // Only the first row of two columns can be a header. Any other is reported if it names nobody.
        let header = self.rows[..first_data]
            .iter()
            .position(|(_, cells)| cells.iter().filter(|cell| !cell.is_empty()).count() > 1);
        Ok((&self.rows[header.map_or(first_data, |header| header + 1)..], from, to))
    }
}

fn rows_of(text: &str, delimiter: u8) -> Vec<Row> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    let row = |record: csv::StringRecord| {
        // A space after the delimiter keeps the parser from seeing the quotes.
        let unquoted = |cell: &str| {
            cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).unwrap_or(cell).to_owned()
        };
        let mut cells = Vec::from_iter(record.iter().map(str::trim).map(unquoted));
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        (record.position().map_or(0, csv::Position::line), cells)
    };
    reader.into_records().flatten().map(row).filter(|(_, cells)| !cells.is_empty()).collect()
}

/// Whether it looks like `1.23457E+11`.
fn is_rounded(cell: &str) -> bool {
    cell.contains("E+") && cell.replace(',', ".").parse::<f64>().is_ok()
}

/// The source's user ids, by everything that a row may call them.
struct Names<'a> {
    exact: HashMap<&'a str, [&'a str; 1]>,
    in_any_case: HashMap<String, Vec<&'a str>>,
}

impl<'a> Names<'a> {
    fn of(users: &'a IndexMap<String, StagedUser>) -> Self {
        let mut in_any_case = HashMap::<_, Vec<_>>::new();
        for (id, user) in users {
            for alias in &user.aliases {
                in_any_case.entry(caseless(alias)).or_default().push(id.as_str());
            }
        }
        in_any_case.values_mut().for_each(Vec::dedup);
        Self { exact: users.keys().map(|id| (id.as_str(), [id.as_str()])).collect(), in_any_case }
    }

    fn find(&self, name: &str) -> &[&'a str] {
        let alias = || self.in_any_case.get(caseless(name).trim_start_matches('@')).map(Vec::as_slice);
        self.exact.get(name).map(|id| &id[..]).or_else(alias).unwrap_or_default()
    }
}
