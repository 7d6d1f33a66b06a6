//! Prints to stdout and stderr, and escapes the terminal control characters in a plugin's text.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use clap::builder::styling::{AnsiColor, Style};
use isoplug::printable;

use crate::stderr;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();

/// Text whose only escape sequences are its styles. They are emitted only to a terminal, and not if
/// `NO_COLOR` is set.
#[derive(Default)]
pub struct Styled(String);

impl Styled {
    pub fn new(style: Style, text: &str) -> Self {
        Self::default().append(style, text)
    }

    pub fn append(mut self, style: Style, text: &str) -> Self {
        self.0 += &format!("{style}{}{style:#}", printable(text));
        self
    }

    pub fn append_plain(self, text: &str) -> Self {
        self.append(Style::new(), text)
    }

    /// Prints the text as a line of stdout.
    pub fn print(&self) -> io::Result<()> {
        anstream::stdout().write_all(format!("{}\n", self.0).as_bytes())
    }

    /// Prints the text as a line of stderr.
    pub fn log(&self) {
        stderr::write_line(format!("{}\n", self.0));
    }

    /// As [`Styled::log`], but blocks until the line is written.
    pub fn log_blocking(&self) {
        stderr::write_blocking(&format!("{}\n", self.0));
    }
}

/// Prints `text` as a line of stdout, with its control characters escaped.
pub fn print_text(text: &str) -> io::Result<()> {
    print_line(&printable(text))
}

/// Prints `result`, which is escaped only if stdout is a terminal.
pub fn print_result(result: &str) -> io::Result<()> {
    static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
    if *IS_TERMINAL { print_text(result) } else { print_line(result) }
}

/// Prints `value` as one line of JSON.
pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    print_line(&escape_in_json(json))
}

/// Writes `error` to stderr, with its code and its plugin id.
pub fn log_engine_error(error: &isoplug::Error) {
    let code = serde_json::to_value(error.kind()).unwrap_or_default();
    let plugin = error.plugin().map(|plugin| format!("{plugin}: ")).unwrap_or_default();
    log_labeled(RED, &format!("error[{}]", code.as_str().unwrap_or_default()), &format!("{plugin}{error}"));
}

pub fn log_error(message: &str) {
    log_labeled(RED, "error", message);
}

pub fn log_warning(message: &str) {
    log_labeled(YELLOW, "warning", message);
}

/// Joins the trimmed lines of `text` with spaces, so that a plugin cannot forge a row of the output.
pub fn join_lines(text: &str) -> String {
    text.lines().map(str::trim).collect::<Vec<_>>().join(" ")
}

/// Replaces the control characters that JSON allows unescaped with equivalent `\u` escapes.
fn escape_in_json(json: String) -> String {
    if printable(&json).len() == json.len() {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match printable(character.encode_utf8(&mut [0; 4])) {
            Cow::Borrowed(_) => escaped.push(character),
            Cow::Owned(_) => escaped += &format!("\\u{:04x}", u32::from(character)),
        }
    }
    escaped
}

/// Writes `label: text` to stderr. Continuation lines are indented, so that `text` cannot forge a log line.
pub fn log_labeled(style: Style, label: &str, text: &str) {
    Styled::new(style.bold(), &format!("{label}:"))
        .append_plain(&format!(" {}", text.replace('\n', "\n  ")))
        .log();
}

fn print_line(text: &str) -> io::Result<()> {
    let terminator = if text.ends_with('\n') { "" } else { "\n" };
    write!(io::stdout(), "{text}{terminator}")
}
