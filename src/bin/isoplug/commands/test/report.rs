//! Reports the result of each scenario, as text or as JSON.

use std::io;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::expectation::Mismatch;
use crate::output::{self, BOLD, DIM, GREEN, RED, Styled, join_lines};

/// Unchanged lines that a diff shows around each change.
const DIFF_CONTEXT_LINE_COUNT: usize = 3;
/// A quoted request or reply is truncated to this many characters.
const MAX_QUOTE_LENGTH: usize = 400;

#[derive(Default, Serialize)]
pub struct ScenarioReport {
    file: String,
    pub description: String,
    pub passed: bool,
    #[serde(rename = "problems")]
    pub failures: Vec<Failure>,
    pub log: String,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
pub struct Failure {
    pub message: String,
    pub mismatches: Vec<Mismatch>,
    pub reply: Option<Value>,
}

impl Failure {
    pub fn new(message: String) -> Self {
        Self { message, mismatches: Vec::new(), reply: None }
    }
}

impl ScenarioReport {
    pub fn new(file: &Path) -> Self {
        Self { file: file.strip_prefix(".").unwrap_or(file).display().to_string(), ..Self::default() }
    }

    pub fn print(&self, show_log: bool) -> io::Result<()> {
        let status = if self.passed { Styled::new(GREEN, "ok  ") } else { Styled::new(RED.bold(), "FAIL") };
        let description = format!("  {}", join_lines(&self.description));
        status
            .append_plain(&format!(" {}", join_lines(&self.file)))
            .append(DIM, description.trim_end())
            .print()?;
        for Failure { message, mismatches, reply } in &self.failures {
            Styled::new(BOLD, &format!("  {}", truncate_quote(&join_lines(message)))).print()?;
            mismatches.iter().try_for_each(print_diff)?;
            if let Some(reply) = reply {
                Styled::new(DIM, &format!("    the whole reply: {}", truncate_quote(&reply.to_string())))
                    .print()?;
            }
        }
        let mut log = self.log.lines().filter(|_| show_log || !self.passed);
        log.try_for_each(|line| Styled::new(DIM, "  | ").append_plain(line).print())
    }
}

pub fn print_summary(reports: &[ScenarioReport], json: bool) -> io::Result<()> {
    let passed = reports.iter().filter(|report| report.passed).count();
    let failed = reports.len() - passed;
    if json {
        return output::print_json(&json!({"passed": passed, "failed": failed, "scenarios": reports}));
    }
    Styled::new(if failed == 0 { GREEN } else { RED }, &format!("\n{passed} passed, {failed} failed")).print()
}

fn print_diff(Mismatch { path, expected, found }: &Mismatch) -> io::Result<()> {
    Styled::default()
        .append_plain(&format!("    {}", join_lines(path)))
        .append(DIM, " (- expected, + found)")
        .print()?;
    let (old, new) = match (expected, found) {
        (Value::String(old), Some(Value::String(new))) if old.contains('\n') || new.contains('\n') => {
            (quote_lines(old), quote_lines(new))
        }
        (_, Some(found)) => (format!("{expected:#}\n"), format!("{found:#}\n")),
        (_, None) => (format!("{expected:#}\n"), "(no such field)\n".into()),
    };
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, &new);
    for (index, hunk) in diff.grouped_ops(DIFF_CONTEXT_LINE_COUNT).iter().enumerate() {
        if index > 0 {
            Styled::new(DIM, "        ...").print()?;
        }
        for change in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let style = match change.tag() {
                ChangeTag::Delete => RED,
                ChangeTag::Insert => GREEN,
                ChangeTag::Equal => DIM,
            };
            Styled::new(style, &format!("      {} {}", change.tag(), change.value().trim_end())).print()?;
        }
    }
    Ok(())
}

/// Formats each line of `text` as a JSON string, so that differences in whitespace are visible.
fn quote_lines(text: &str) -> String {
    text.split_inclusive('\n').map(|line| format!("{}\n", json!(line))).collect()
}

fn truncate_quote(text: &str) -> String {
    text.char_indices()
        .nth(MAX_QUOTE_LENGTH)
        .map_or_else(|| text.into(), |(end, _)| format!("{}...", &text[..end]))
}
