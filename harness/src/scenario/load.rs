//! Finds scenario files, then parses and lints them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::lint::{self, Omissions};
use super::recovery::Recovery;
use super::step::Object;
use super::{Requirements, Scenario};
use crate::digest::Key;
use crate::driver::Driver;
use crate::yaml::{self, MAX_BYTES, Problem};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// A scenario file that has passed every check that needs no cluster.
#[derive(Debug)]
pub struct ScenarioFile {
    pub path: PathBuf,
    pub scenario: Scenario,
    pub requirements: Requirements,
    /// The file's content with Unix line endings, kept so that reports can quote steps.
    text: String,
}

impl ScenarioFile {
    /// Parses and lints `bytes`, the content of the file at `path`.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, Vec<Problem>> {
        let file_problem = |message: String| vec![Problem { line: 1, message }];

        if bytes.len() > MAX_BYTES {
            let message = format!("the file is larger than {} KiB", MAX_BYTES >> 10);
            return Err(file_problem(message));
        }
        let Some(text) = decode_text(bytes) else {
            let message = "the file is not text: save it as UTF-8";
            return Err(file_problem(message.into()));
        };
        let text = text
            .trim_start_matches(BYTE_ORDER_MARK)
            .replace("\r\n", "\n")
            .replace('\r', "\n");

        let (scenario, mut requirements) = parse_and_lint(&text).map_err(|mut problems| {
            for problem in &mut problems {
                problem.point_out_no_break_space(&text);
            }
            problems
        })?;

        // Scripts and objects are free text, so only a search shows that one is written for croft.
        if !Driver::current().is_croft() && names_croft(&text) {
            let reason = "its steps name croft's own files or objects".into();
            requirements.unserved.get_or_insert(reason);
        }

        Ok(Self {
            path: path.into(),
            scenario,
            requirements,
            text,
        })
    }

    /// Returns the scenario's name: its path without the extension, and relative to the
    /// `scenarios` directory if it is in one.
    pub fn name(&self) -> String {
        let path = self.path.with_extension("").display().to_string();
        let name = match path.rsplit_once("scenarios/") {
            Some((_, relative)) => relative,
            None => &path,
        };
        name.trim_start_matches("./").to_owned()
    }

    /// Returns a hash of the file's content.
    pub fn hash(&self) -> String {
        Key::of(&self.text).short_hex()
    }

    /// Returns the YAML of the step at `index` as it was written, without its indentation.
    pub fn source(&self, index: usize) -> String {
        let mut lines = self.text.lines().skip(self.lines_before_step(index));
        let Some(first_line) = lines.next() else {
            return String::new();
        };
        let margin = indentation(first_line);

        let mut step_lines = vec![&first_line[margin..]];
        for line in lines {
            let continues_step = line.trim().is_empty() || indentation(line) > margin;
            if !continues_step {
                break;
            }
            step_lines.push(line.get(margin..).unwrap_or_default());
        }
        step_lines.join("\n").trim_end().to_owned()
    }

    /// Returns the comment directly above the step at `index`, joined into one line.
    pub fn comment(&self, index: usize) -> String {
        let line_count = self.lines_before_step(index);
        let lines_above: Vec<_> = self.text.lines().take(line_count).collect();

        let mut comment_lines: Vec<_> = lines_above
            .iter()
            .rev()
            .map_while(|line| line.trim().strip_prefix('#'))
            .collect();
        comment_lines.reverse();
        comment_lines.concat().trim().to_owned()
    }

    fn lines_before_step(&self, index: usize) -> usize {
        let line_number = usize::try_from(self.scenario.steps[index].line).unwrap_or(1);
        line_number.saturating_sub(1)
    }
}

/// Returns true if a scenario mentions croft outside its comments and its `about`.
fn names_croft(text: &str) -> bool {
    let mut fields: Object = yaml::parse(text).unwrap_or_default();
    fields.remove("about");
    serde_json::Value::Object(fields)
        .to_string()
        .contains("croft")
}

/// Returns the length in bytes of the white space that `line` starts with.
fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// Returns a file's scenario and what it needs in order to run, or every problem in the file.
fn parse_and_lint(text: &str) -> Result<(Scenario, Requirements), Vec<Problem>> {
    // Nothing past an error of YAML's syntax can be read with any certainty.
    let recovery = match yaml::parse(text) {
        Ok(tree) => Recovery::new(tree),
        Err(syntax_problem) => {
            // The cause may be a mistake on an earlier line, which is valid as plain YAML.
            let earlier = yaml::parse::<Scenario>(text).err();
            let earlier = earlier.filter(|problem| problem.line < syntax_problem.line);
            return Err(earlier.into_iter().chain([syntax_problem]).collect());
        }
    };

    match yaml::parse(text) {
        Ok(_) if recovery.has_blank_fields() => Err(recovery.find_problems()),
        Ok(scenario) => {
            let requirements = lint::check(&scenario, &Omissions::default())?;
            Ok((scenario, requirements))
        }
        Err(first_problem) => {
            let problems = recovery.find_problems();
            Err(if problems.is_empty() {
                vec![first_problem]
            } else {
                problems
            })
        }
    }
}

/// Decodes UTF-8, or the UTF-16 with a byte order mark that Windows tools write.
fn decode_text(bytes: &[u8]) -> Option<String> {
    let to_code_unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes.to_vec()).ok(),
    };

    let (pairs, remainder) = bytes.as_chunks();
    if !remainder.is_empty() {
        return None;
    }
    let code_units: Vec<_> = pairs.iter().copied().map(to_code_unit).collect();
    String::from_utf16(&code_units).ok()
}

/// Loads the scenarios in `paths`, which may be files or directories. The error lists the problems
/// of every file, not just the first.
pub fn all(paths: &[PathBuf]) -> Result<Vec<ScenarioFile>> {
    let mut scenarios = Vec::new();
    let mut messages = Vec::new();

    for path in find_files(paths)? {
        let bytes = read_bounded(&path).with_context(|| format!("reading {}", path.display()))?;
        match ScenarioFile::parse(&path, &bytes) {
            Ok(scenario) => scenarios.push(scenario),
            Err(problems) => {
                for Problem { line, message } in problems {
                    messages.push(format!("{}:{line}: {message}", path.display()));
                }
            }
        }
    }

    ensure!(messages.is_empty(), "{}", messages.join("\n"));
    Ok(scenarios)
}

/// Reads at most one byte more than [`MAX_BYTES`], which is enough to tell that a file is too big.
fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Returns the scenario files in `paths`, sorted and without duplicates. Fails if a path has none.
fn find_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let count_before = files.len();
        collect_files(path, &mut files).with_context(|| format!("reading {}", path.display()))?;
        ensure!(
            files.len() > count_before,
            "{} holds no scenario",
            path.display()
        );
    }

    files.sort();
    files.dedup();
    Ok(files)
}

/// Adds `path` to `files`, or if it is a directory, every YAML file below it that is not hidden.
fn collect_files(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    if !fs::metadata(path)?.is_dir() {
        files.push(path.into());
        return Ok(());
    }

    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let entry_path = entry.path();
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_yaml = entry_path
            .extension()
            .is_some_and(|extension| extension == "yaml" || extension == "yml");

        if !is_hidden && (is_yaml || entry.file_type()?.is_dir()) {
            collect_files(&entry_path, files)?;
        }
    }
    Ok(())
}
