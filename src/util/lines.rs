//! Reads lines of bounded length from a pipe.

use futures_util::{Stream, stream};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// Each read of Tokio's stdin runs on another thread, so a large buffer saves thread switches.
const READ_BUFFER_BYTES: usize = 64 << 10;

/// Streams the lines of `pipe`. A line longer than `max_line_bytes` is split.
pub fn read_lines(pipe: impl AsyncRead + Unpin, max_line_bytes: usize) -> impl Stream<Item = Vec<u8>> {
    stream::unfold(BufReader::with_capacity(READ_BUFFER_BYTES, pipe), move |mut pipe| async move {
        // This thread serves every plugin, and a buffer can hold many lines.
        tokio::task::coop::consume_budget().await;
        let mut line = Vec::new();
        let read = (&mut pipe).take(max_line_bytes as u64).read_until(b'\n', &mut line).await;
        read.is_ok_and(|bytes| bytes > 0).then_some((line, pipe))
    })
}
