//! The stdio transport, with one message per line. rmcp's own transport sends no response to a request that
//! it cannot parse.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleServer};
use tokio::io::{AsyncRead, AsyncWrite};

use super::line_writer::LineWriter;
use super::message_size::{MAX_REQUEST_BYTES, check_message_size};
use crate::protocol::json_rpc::Envelope;
use crate::util::json::escaping::escape_reserved_keys;
use crate::util::lines::read_lines;
use crate::util::text::replace_lone_surrogates;

/// Reading pauses while the client has this many bytes of messages to read.
const MAX_BACKLOG_BYTES: usize = 32 << 20;
/// How long the client has to read the backlog after the server's input ends.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Stdio {
    chunks: BoxStream<'static, Vec<u8>>,
    /// `false` if the next chunk continues a line that is too long.
    is_at_line_start: bool,
    writer: LineWriter,
    max_parsed_size: usize,
}

impl Stdio {
    pub fn new(
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
        max_parsed_size: usize,
    ) -> Self {
        let chunks = read_lines(input, MAX_REQUEST_BYTES + 1).fuse().boxed();
        Self { chunks, is_at_line_start: true, writer: LineWriter::new(output), max_parsed_size }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.writer.send(&message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        while self.writer.wait_for_backlog(MAX_BACKLOG_BYTES).await
            && let Some(chunk) = self.chunks.next().await
        {
            if !std::mem::replace(&mut self.is_at_line_start, chunk.ends_with(b"\n")) {
                continue;
            }
            match parse_line(&chunk, self.max_parsed_size) {
                Line::Message(message) => return Some(message),
                Line::Rejected(response) => drop(self.writer.send(&response)),
                Line::Ignored => {}
            }
        }
        // rmcp waits for its own messages, but not for the error responses that are sent above.
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.writer.wait_for_backlog(0)).await;
        None
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

enum Line {
    Message(ClientJsonRpcMessage),
    Rejected(ServerJsonRpcMessage),
    /// An invalid line that needs no response, such as a notification.
    Ignored,
}

fn parse_line(line: &[u8], max_parsed_size: usize) -> Line {
    let text = String::from_utf8_lossy(line);
    let text = replace_lone_surrogates(text.trim_start_matches('\u{feff}'));
    let reason = if let Err(message) = check_message_size(line, max_parsed_size) {
        message
    } else {
        match serde_json::from_str(&escape_reserved_keys(&text)) {
            Ok(message) => return Line::Message(message),
            Err(error) if error.is_data() => "the line is not a JSON-RPC 2.0 message of MCP".to_owned(),
            Err(error) => format!("{error}; send JSON with finite numbers, nested less than 128 deep"),
        }
    };
    let error = ErrorData::invalid_request(format!("the message cannot be read: {reason}"), None);
    let (envelope, syntax) = Envelope::parse(&text);
    match envelope.id() {
        // An invalid response to a request of the server's. The error fails that request.
        Some(id) if envelope.has_member("result") || envelope.has_member("error") => {
            Line::Message(ClientJsonRpcMessage::error(error, Some(id)))
        }
        Some(id) => Line::Rejected(ServerJsonRpcMessage::error(error, Some(id))),
        None if envelope.has_member("method") && !envelope.has_member("id") => Line::Ignored,
        None if syntax.is_err_and(|error| !error.is_data()) => Line::Ignored,
        None => Line::Rejected(ServerJsonRpcMessage::error(error, None)),
    }
}
