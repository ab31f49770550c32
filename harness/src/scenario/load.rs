//! Finds scenario files, and reads and checks them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Requirements, Scenario, lint};
use crate::yaml::{self, Located, MAX_BYTES, Problem};

/// A scenario that has passed every check that needs no cluster.
#[derive(Debug)]
pub struct Checked {
    pub path: PathBuf,
    pub scenario: Scenario,
    pub requirements: Requirements,
    text: String,
}

impl Checked {
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, Vec<Problem>> {
        let whole_file = |message: String| vec![Problem { line: 1, message }];
        if bytes.len() > MAX_BYTES {
            return Err(whole_file(format!(
                "the file is larger than {} KiB",
                MAX_BYTES >> 10
            )));
        }
        let text = decode(bytes)
            .ok_or_else(|| whole_file("the file is not text: save it as UTF-8".into()))?;
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        let scenario = yaml::parse(&text).map_err(|problem| vec![problem])?;
        let blanks = blank_fields(&text).map_err(|problem| vec![problem])?;
        if !blanks.is_empty() {
            return Err(blanks);
        }
        Ok(Self {
            path: path.into(),
            requirements: lint::check(&scenario)?,
            scenario,
            text,
        })
    }

    /// The path without its ending, and without what leads to the `scenarios` folder.
    pub fn name(&self) -> String {
        let path = self.path.with_extension("").display().to_string();
        path.rsplit_once("scenarios/")
            .map_or(&*path, |(_, name)| name)
            .trim_start_matches("./")
            .to_owned()
    }

    /// A step as it was written.
    pub fn source(&self, step: usize) -> String {
        let lines: Vec<_> = self.text.lines().skip(self.first_line(step)).collect();
        let indent = |line: &str| line.len() - line.trim_start().len();
        let Some(margin) = lines.first().map(|first| indent(first)) else {
            return String::new();
        };
        let body = lines[1..]
            .iter()
            .take_while(|line| line.trim().is_empty() || indent(line) > margin);
        let lines: Vec<_> = lines[..1]
            .iter()
            .chain(body)
            .map(|line| line.get(margin..).unwrap_or_default())
            .collect();
        lines.join("\n").trim_end().to_owned()
    }

    /// The comment above a step.
    pub fn comment(&self, step: usize) -> String {
        let above: Vec<_> = self.text.lines().take(self.first_line(step)).collect();
        let mut comment: Vec<_> = above
            .iter()
            .rev()
            .map_while(|line| line.trim().strip_prefix('#'))
            .collect();
        comment.reverse();
        comment.concat().trim().to_owned()
    }

    fn first_line(&self, step: usize) -> usize {
        usize::try_from(self.scenario.steps[step].line)
            .unwrap_or(1)
            .saturating_sub(1)
    }
}

/// A field left blank reads as if it were not there, and its check would silently not be made.
fn blank_fields(text: &str) -> Result<Vec<Problem>, Problem> {
    type Fields = BTreeMap<String, Located<Option<IgnoredAny>>>;
    #[derive(Deserialize)]
    struct Outline {
        steps: Vec<BTreeMap<String, Option<Fields>>>,
    }
    let steps = yaml::parse::<Outline>(text)?
        .steps
        .into_iter()
        .flatten()
        .filter(|(verb, _)| verb != "apply");
    let blank = steps
        .flat_map(|(_, fields)| fields.unwrap_or_default())
        .filter(|(_, field)| field.is_none());
    Ok(blank
        .map(|(name, field)| Problem {
            line: field.line,
            message: format!("`{name}` has no value"),
        })
        .collect())
}

/// UTF-8, or the UTF-16 with a byte order mark that Windows tools write.
fn decode(bytes: &[u8]) -> Option<String> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes.to_vec()).ok(),
    };
    let (pairs, []) = bytes.as_chunks() else {
        return None;
    };
    String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok()
}

/// Loads the files named, and those in the folders named. The error lists every problem of every file.
pub fn all(paths: &[PathBuf]) -> Result<Vec<Checked>> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        collect(path, &mut files).with_context(|| format!("reading {}", path.display()))?;
        ensure!(files.len() > before, "{} holds no scenario", path.display());
    }
    files.sort();
    files.dedup();
    let (mut checked, mut problems) = (Vec::new(), Vec::new());
    for path in files {
        let mut bytes = Vec::new();
        let read = File::open(&path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.with_context(|| format!("reading {}", path.display()))?;
        match Checked::parse(&path, &bytes) {
            Ok(scenario) => checked.push(scenario),
            Err(found) => problems.extend(
                found
                    .iter()
                    .map(|at| format!("{}:{}: {}", path.display(), at.line, at.message)),
            ),
        }
    }
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(checked)
}

fn collect(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    if !fs::metadata(path)?.is_dir() {
        files.push(path.into());
        return Ok(());
    }
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let is_yaml = entry
            .path()
            .extension()
            .is_some_and(|ending| ending == "yaml" || ending == "yml");
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !hidden && (is_yaml || entry.file_type()?.is_dir()) {
            collect(&entry.path(), files)?;
        }
    }
    Ok(())
}
