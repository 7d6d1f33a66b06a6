//! `isoplug call`

use std::io::{Cursor, Read, Write};
use std::path::PathBuf;

use isoplug::tools::{Data, ToolOutput};
use isoplug::{Error, ErrorKind, Worker};
use serde_json::{Value, json};

use crate::errors::UsageError;
use crate::flags::LoadArgs;
use crate::protocol::input::{MAX_INPUT_BYTES, check_parsed_size};
use crate::protocol::json::parse_json;
use crate::protocol::reply::Reply;
use crate::session::Session;
use crate::{output, stderr};

#[derive(clap::Args)]
pub struct CallArgs {
    /// The plugin's directory, single file or installed id
    plugin: PathBuf,
    /// The tool's listed name, or the one that it was registered with
    tool: String,
    /// The arguments as a JSON object, or - to read them from stdin
    #[arg(value_name = "JSON")]
    input: Option<String>,
    #[command(flatten)]
    load_args: LoadArgs,
}

pub async fn run_command(args: CallArgs, worker: Worker, json: bool) -> anyhow::Result<bool> {
    let CallArgs { plugin, tool, input, load_args } = args;
    let input = match read_input(input.as_deref())? {
        Ok(input) => input,
        Err(error) => return print_outcome(Err(error), json),
    };
    Session::run(load_args, worker, async |session| call_tool(session, plugin, &tool, input, json).await)
        .await
}

/// Parses the tool's arguments from `argument`, or from stdin if that is `-`. The inner error is for
/// arguments that exceed a size limit, and is reported as the call's failure.
fn read_input(argument: Option<&str>) -> Result<isoplug::Result<Value>, UsageError> {
    let mut bytes = Vec::new();
    match argument {
        None => return Ok(Ok(json!({}))),
        Some("-") => {
            let result = std::io::stdin().take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes);
            result.map_err(|error| UsageError(format!("cannot read the arguments from stdin: {error}")))?;
        }
        Some(text) => bytes.extend_from_slice(text.as_bytes()),
    }
    if bytes.len() > MAX_INPUT_BYTES {
        let message = format!("the arguments are longer than the limit of {MAX_INPUT_BYTES} bytes");
        return Ok(Err(Error::new(ErrorKind::LimitExceeded, message)));
    }
    if str::from_utf8(&bytes).is_err() {
        return Err(UsageError("the arguments are not UTF-8 text; send them in the UTF-8 encoding".into()));
    }
    if let Err(error) = check_parsed_size(&bytes) {
        return Ok(Err(error));
    }
    parse_json(&bytes).map(Ok).map_err(|error| {
        UsageError(format!(
            r#"the arguments are not valid JSON: {error}; write them like '{{"name": "value"}}'"#
        ))
    })
}

async fn call_tool(
    session: &Session,
    plugin: PathBuf,
    tool: &str,
    input: Value,
    json: bool,
) -> anyhow::Result<bool> {
    session.load(&[plugin]).await?;
    let outcome = match session.engine.call_tool(tool, input).await {
        // If the plugin failed to load, its error explains why the tool was not found.
        Err(not_found_error) if not_found_error.kind() == ErrorKind::NotFound => Err(session
            .engine
            .plugins()
            .into_iter()
            .find_map(|plugin| plugin.error)
            .unwrap_or(not_found_error)),
        outcome => outcome,
    };
    isoplug::flush_logs(stderr::ORDERING_TIMEOUT);
    print_outcome(outcome, json)
}

/// Returns whether the call succeeded.
fn print_outcome(outcome: isoplug::Result<ToolOutput>, json: bool) -> anyhow::Result<bool> {
    let succeeded = outcome.is_ok();
    match outcome {
        outcome if json => output::print_json(&Reply::new(None, outcome.map(Into::into)))?,
        Ok(result) => match &result.data {
            Some(data) if result.text.is_empty() => output::print_result(&format_data(data))?,
            _ => output::print_result(&result.text)?,
        },
        Err(error) => output::log_engine_error(&error),
    }
    Ok(succeeded)
}

/// Indents `data`, unless that takes more than `MAX_INDENTED_BYTES`: deep nesting multiplies the length by up
/// to 100.
fn format_data(data: &Data) -> String {
    const MAX_INDENTED_BYTES: usize = 64 << 20;
    let mut buffer = Cursor::new(vec![0; MAX_INDENTED_BYTES].into_boxed_slice());
    match write!(buffer, "{data:#}") {
        Ok(()) => String::from_utf8_lossy(&buffer.get_ref()[..buffer.position() as usize]).into_owned(),
        Err(_) => data.to_string(),
    }
}
