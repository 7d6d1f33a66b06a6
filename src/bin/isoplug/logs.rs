//! Shows plugins' output on stderr, as `[plugin] level: text`.

use std::fmt::{self, Write};

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::output::{DIM, RED, Styled, YELLOW, join_lines};

/// Installs the global `tracing` subscriber. It shows plugin output at `level` and above.
pub fn install_subscriber(level: LevelFilter) {
    let targets = Targets::new()
        .with_target("isoplug::plugin", level)
        // The relevant rmcp errors already reach the plugin's log or the client.
        .with_target("rmcp", LevelFilter::OFF)
        .with_default(level.min(LevelFilter::WARN));
    tracing_subscriber::registry().with(StderrLayer.with_filter(targets)).init();
}

struct StderrLayer;

impl<S: Subscriber> Layer<S> for StderrLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut record = Record { plugin: "isoplug".into(), message: String::new() };
        event.record(&mut record);
        let (style, label) = match *event.metadata().level() {
            Level::ERROR => (RED, "error: "),
            Level::WARN => (YELLOW, "warning: "),
            _ => Default::default(),
        };
        // Each line is tagged, so that a plugin cannot forge another plugin's line.
        let tag = format!("[{}] ", join_lines(&record.plugin));
        let mut lines = record.message.split('\n');
        let first_line =
            Styled::new(DIM, &tag).append(style, label).append_plain(lines.next().unwrap_or_default());
        // The engine calls this on a thread of its own, behind a bounded queue.
        lines
            .fold(first_line, |text, line| text.append_plain("\n").append(DIM, &tag).append_plain(line))
            .log_blocking();
    }
}

struct Record {
    plugin: String,
    message: String,
}

impl Visit for Record {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "plugin" {
            value.clone_into(&mut self.plugin);
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == "message" {
            let _ = write!(self.message, "{value:?}");
        }
    }
}
