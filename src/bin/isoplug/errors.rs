//! The errors that the CLI itself creates.

use isoplug::{Error, ErrorKind};

/// A usage error that is detected after argument parsing. The process exits with code 2, as for clap's
/// errors.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// A signal aborted the command.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Creates the `InvalidInput` error for a malformed request.
pub fn create_input_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
