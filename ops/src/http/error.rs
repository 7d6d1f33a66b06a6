//! HTTP client errors, with Node's error codes.

use std::error::Error;
use std::io;

use rustls::CertificateError;

use crate::errno;
use crate::grants::Denial;

/// Why an exchange failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum HttpError {
    /// The grants do not cover a URL or an address.
    #[error("{0}")]
    Denied(#[from] Denial),
    /// Any other failure.
    #[error("{message}")]
    Failed {
        /// Node's error code, such as `ECONNREFUSED`.
        code: &'static str,
        /// The error message. It never contains the URL's path or query.
        message: String,
    },
}

impl HttpError {
    /// A failure other than a denial.
    pub fn new(code: &'static str, message: impl ToString) -> Self {
        Self::Failed { code, message: message.to_string() }
    }

    pub(super) fn from_redirect_failure(message: impl ToString) -> Self {
        Self::new("ERR_HTTP_REDIRECT", message)
    }

    /// Converts a library's `error`, with the message of its innermost source.
    pub(crate) fn from_source_chain(error: &(dyn Error + 'static)) -> Self {
        let (mut current, mut code) = (error, "UND_ERR_SOCKET");
        loop {
            if let Some(http_error) = current.downcast_ref::<Self>() {
                return http_error.clone();
            }
            let io = current.downcast_ref::<io::Error>();
            let tls_code = current.downcast_ref().map(get_tls_code);
            let timeout_code =
                current.downcast_ref().is_some_and(reqwest::Error::is_timeout).then_some("ETIMEDOUT");
            code = io.and_then(errno::find_code).or(tls_code).or(timeout_code).unwrap_or(code);
            // The `source` of an `io::Error` skips the error that it wraps.
            match io.and_then(io::Error::get_ref).map(|inner| inner as _).or_else(|| current.source()) {
                Some(inner) => current = inner,
                None => return Self::new(code, current),
            }
        }
    }
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        Self::from_source_chain(&error.without_url())
    }
}

fn get_tls_code(error: &rustls::Error) -> &'static str {
    let rustls::Error::InvalidCertificate(certificate_error) = error else { return "EPROTO" };
    match certificate_error {
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => "CERT_HAS_EXPIRED",
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "ERR_TLS_CERT_ALTNAME_INVALID"
        }
        _ => "UNABLE_TO_VERIFY_LEAF_SIGNATURE",
    }
}
