//! Passes a child's stderr to the plugin's log, line by line.

use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use tokio::process::ChildStderr;

use super::host::Host;
use super::messages::FromPlugin;
use crate::util::lines::read_lines;
use crate::util::log::Level;
use crate::util::text::truncate_with_ellipsis;

const MAX_LINE_BYTES: usize = 16 << 10;

/// Truncates each line to [`MAX_LINE_BYTES`]. The remainder is dropped, because as a separate line it
/// could contain part of a secret that redaction does not detect.
pub async fn forward_to_log(pipe: ChildStderr, level: Level, host: Arc<dyn Host>) {
    // The 4 extra bytes hold a UTF-8 character that spans the limit.
    let mut chunks = pin!(read_lines(pipe, MAX_LINE_BYTES + 4));
    let mut is_line_start = true;
    while let Some(chunk) = chunks.next().await {
        if is_line_start && !chunk.trim_ascii().is_empty() {
            let text = truncate_with_ellipsis(&String::from_utf8_lossy(&chunk), MAX_LINE_BYTES);
            host.receive(FromPlugin::Log(level, text.trim_end().to_owned()));
        }
        is_line_start = chunk.ends_with(b"\n");
    }
}
