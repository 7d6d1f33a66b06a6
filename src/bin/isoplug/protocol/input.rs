//! Reads requests from stdin, and rejects those that are too large before they are parsed.

use std::fmt;
use std::io::{self, BufRead, Read};

use isoplug::{Error, ErrorKind};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use super::json::parse_json;
use super::request::Request;
use crate::errors::create_input_error;

pub const MAX_INPUT_BYTES: usize = 32 << 20;
/// Memory that one request may take once parsed.
const MAX_PARSED_BYTES: usize = 128 << 20;
/// How many parsed requests may be queued, and the bytes that each may take. A larger one waits for an empty
/// queue.
const READ_AHEAD_COUNT: usize = 64;
const READ_AHEAD_PARSED_BYTES: usize = 1 << 20;
/// A longer `id` is not repeated in the error reply to a line that is too large.
const MAX_REJECTED_ID_BYTES: usize = 4096;

/// A request's id, and the request or its parse error.
pub type Line = (Option<Value>, isoplug::Result<Request>);

/// Returns the bytes that `json` would take once parsed. Fails if they exceed `MAX_PARSED_BYTES`.
pub fn check_parsed_size(json: &[u8]) -> isoplug::Result<usize> {
    let parsed_size = isoplug::estimate_parsed_size(json);
    if parsed_size > MAX_PARSED_BYTES {
        let message = format!(
            "parsing the input would take more than the limit of {MAX_PARSED_BYTES} bytes of memory; send fewer values"
        );
        return Err(Error::new(ErrorKind::LimitExceeded, message));
    }
    Ok(parsed_size)
}

/// Parses stdin on a detached thread, so that a blocked read does not delay the process's exit.
pub fn spawn_stdin_reader() -> io::Result<mpsc::Receiver<Line>> {
    let (sender, lines) = mpsc::channel(READ_AHEAD_COUNT);
    let runtime = tokio::runtime::Handle::current();
    std::thread::Builder::new().name("isoplug-stdin".into()).spawn(move || {
        let mut stdin = io::stdin().lock();
        let mut line = Vec::new();
        while let Ok(length @ 1..) = stdin.by_ref().take(MAX_INPUT_BYTES as u64).read_until(b'\n', &mut line)
        {
            let parsed_size = if length == MAX_INPUT_BYTES && !line.ends_with(b"\n") {
                let _ = stdin.skip_until(b'\n');
                Err(create_input_error(format!(
                    "the line is longer than the limit of {MAX_INPUT_BYTES} bytes"
                )))
            } else {
                check_parsed_size(&line)
            };
            let parsed_line = match parsed_size {
                Err(error) => Some((find_id(&line), Err(error))),
                Ok(_) if line.trim_ascii().is_empty() => None,
                Ok(parsed_size) => {
                    if parsed_size > READ_AHEAD_PARSED_BYTES {
                        drop(runtime.block_on(sender.reserve_many(READ_AHEAD_COUNT)));
                    }
                    let (id, mut request) = Request::parse(&line);
                    if let Ok(request) = &mut request {
                        request.parsed_size = parsed_size;
                    }
                    Some((id, request))
                }
            };
            if parsed_line.is_some_and(|parsed_line| sender.blocking_send(parsed_line).is_err()) {
                return;
            }
            line.clear();
            line.shrink_to(2 * READ_AHEAD_PARSED_BYTES);
        }
    })?;
    Ok(lines)
}

/// Finds the `id` of a `line` that may be truncated, without parsing its other fields.
fn find_id(line: &[u8]) -> Option<Value> {
    struct IdVisitor<'a>(&'a mut Option<Value>);

    impl<'de> Visitor<'de> for IdVisitor<'_> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
            while let Some(name) = fields.next_key::<String>()? {
                if name != "id" {
                    fields.next_value::<IgnoredAny>()?;
                    continue;
                }
                let json = fields.next_value::<&RawValue>()?.get();
                if json.len() <= MAX_REJECTED_ID_BYTES {
                    *self.0 = parse_json(json.as_bytes()).ok().filter(|id| !id.is_null());
                }
            }
            Ok(())
        }
    }

    let mut id = None;
    let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let _ = serde_json::Deserializer::from_slice(json).deserialize_map(IdVisitor(&mut id));
    id
}
