//! An HTTP client that reaches only what a [`Network`] grants.
//!
//! The [`Client`] follows redirects itself and checks each URL. Its [`Transport`] makes single
//! exchanges; the real one, [`Connections`], checks each address before it connects.

mod connections;
mod error;
mod mock;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Method, StatusCode, Url};

pub use connections::{Connections, Resolver};
pub use error::HttpError;
pub use mock::{HttpRequest, HttpResponse, MockTransport};
pub use reqwest::{Request, Response};

use crate::grants::Network;

const MAX_REDIRECT_COUNT: usize = 20;

/// These could route a request to another site behind the same address, or change its framing.
const RESERVED_HEADERS: [&str; 7] =
    ["host", "connection", "keep-alive", "transfer-encoding", "upgrade", "expect", "proxy-connection"];

/// Removed on a cross-origin redirect: the three of the Fetch standard, and common API key headers.
const CREDENTIAL_HEADERS: [&str; 8] = [
    "authorization",
    "cookie",
    "proxy-authorization",
    "api-key",
    "private-token",
    "x-api-key",
    "x-auth-token",
    "x-goog-api-key",
];

/// Dropped along with the body when a redirect turns a request into a `GET`.
const BODY_HEADERS: [&str; 5] =
    ["content-encoding", "content-language", "content-length", "content-location", "content-type"];

/// Makes one exchange, without following redirects.
pub trait Transport: Send + Sync {
    /// Sends `request`, and resolves when the response head has arrived.
    fn send(&self, request: CheckedRequest) -> BoxFuture<'_, Result<Response, HttpError>>;
}

/// A request whose URL is granted. Only a [`Client`] can make one.
pub struct CheckedRequest(Request);

impl CheckedRequest {
    /// Returns the inner request.
    pub fn into_inner(self) -> Request {
        self.0
    }
}

/// What to do with a redirect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedirectMode {
    /// Follow the redirect, if its target is granted.
    Follow,
    /// Return the redirect response.
    Manual,
    /// Fail with `ERR_HTTP_REDIRECT`.
    Error,
}

/// The final response, after any redirects.
pub struct FetchResult {
    /// The response, whose body still has its content coding.
    pub response: Response,
    /// The URL of the final request.
    pub url: Url,
    /// Whether a redirect was followed.
    pub redirected: bool,
}

/// Returns for each text whether it contains a secret. A missing result counts as `true`.
pub type SecretDetector = Arc<dyn Fn(Vec<String>) -> BoxFuture<'static, Vec<bool>> + Send + Sync>;

/// One plugin's HTTP client. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    network: Arc<Network>,
    transport: Arc<dyn Transport>,
    secret_detector: Option<SecretDetector>,
}

impl Client {
    /// A client with connections of its own. Use it on a runtime that has an I/O driver.
    pub fn new(network: Network, resolver: Resolver) -> Self {
        Self::with_transport(network.clone(), Arc::new(Connections::new(network, resolver)))
    }

    /// A client that checks URLs as any other does, and then hands each request to `transport`.
    pub fn with_transport(network: Network, transport: Arc<dyn Transport>) -> Self {
        Self { network: Arc::new(network), transport, secret_detector: None }
    }

    /// Makes a redirect to another origin drop each header in which `detector` finds a secret.
    #[must_use]
    pub fn with_secret_detector(self, detector: SecretDetector) -> Self {
        Self { secret_detector: Some(detector), ..self }
    }

    /// Sends `request`. Dropping the future, or the response, abandons the exchange.
    pub async fn send(
        &self,
        mut request: Request,
        redirects: RedirectMode,
    ) -> Result<FetchResult, HttpError> {
        for redirect_count in 0..=MAX_REDIRECT_COUNT {
            let url = request.url().clone();
            // A streamed body cannot be sent twice, so it stays out of the copy.
            let stream = request.body_mut().take_if(|body| body.as_bytes().is_none());
            let next = request.try_clone().expect("the streamed body was removed");
            let was_streamed = stream.is_some();
            if was_streamed {
                *request.body_mut() = stream;
            }
            let response = self.transport.send(self.check_request(request)?).await?;

            let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
            request = match (redirects, response.headers().get(LOCATION)) {
                (RedirectMode::Error, _) if is_redirect => {
                    return Err(HttpError::from_redirect_failure("unexpected redirect"));
                }
                (RedirectMode::Follow, Some(location)) if is_redirect => {
                    let mut next = create_redirect_request(next, was_streamed, response.status(), location)?;
                    if next.url().origin() != url.origin() {
                        self.remove_credentials(next.headers_mut()).await;
                    }
                    next
                }
                _ => return Ok(FetchResult { response, url, redirected: redirect_count > 0 }),
            };
        }
        Err(HttpError::from_redirect_failure("redirect count exceeded"))
    }

    /// Removes [`CREDENTIAL_HEADERS`], and the headers that contain a secret.
    async fn remove_credentials(&self, headers: &mut HeaderMap) {
        for name in CREDENTIAL_HEADERS {
            headers.remove(name);
        }
        let Some(detect_secrets) = &self.secret_detector else { return };
        let (names, texts): (Vec<_>, Vec<_>) =
            headers.iter().map(|(name, value)| (name.clone(), format_header(name, value))).unzip();
        let mut detections = detect_secrets(texts).await.into_iter();
        for name in names {
            if detections.next().unwrap_or(true) {
                headers.remove(name);
            }
        }
    }

    fn check_request(&self, mut request: Request) -> Result<CheckedRequest, HttpError> {
        let url = request.url();
        if !matches!(url.scheme(), "http" | "https") {
            let message = format!("only http: and https: URLs can be fetched, not {}:", url.scheme());
            return Err(HttpError::new("ERR_INVALID_URL_SCHEME", message));
        }
        self.network.check_url(url)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(HttpError::new(
                "ERR_INVALID_URL",
                "the URL holds credentials; send them in a header",
            ));
        } else if request.method().as_str().eq_ignore_ascii_case("CONNECT") {
            return Err(HttpError::new("ERR_INVALID_ARG_VALUE", "the method CONNECT is not supported"));
        }
        remove_headers(&mut request, &RESERVED_HEADERS);
        if request.body().is_none_or(|body| body.as_bytes().is_some()) {
            remove_headers(&mut request, &["content-length"]);
        }
        if request.body().is_none() && matches!(request.method().as_str(), "POST" | "PUT" | "PATCH") {
            request.headers_mut().insert("content-length", 0.into());
        }
        Ok(CheckedRequest(request))
    }
}

/// Converts `request` to the request that follows a redirect with `status` to `location`.
fn create_redirect_request(
    mut request: Request,
    was_streamed: bool,
    status: StatusCode,
    location: &HeaderValue,
) -> Result<Request, HttpError> {
    let target = request.url().join(&String::from_utf8_lossy(location.as_bytes()));
    let target = target
        .map_err(|error| HttpError::from_redirect_failure(format!("invalid redirect location: {error}")))?;
    let becomes_get = match status.as_u16() {
        301 | 302 => request.method() == Method::POST,
        303 => request.method() != Method::HEAD,
        _ => false,
    };
    if becomes_get {
        *request.method_mut() = Method::GET;
        *request.body_mut() = None;
        remove_headers(&mut request, &BODY_HEADERS);
    } else if was_streamed {
        return Err(HttpError::from_redirect_failure(
            "a streamed body cannot be sent again after a redirect",
        ));
    }
    *request.url_mut() = target;
    Ok(request)
}

/// A line for the `name`, and one each for the `value` read as Latin-1 and as UTF-8.
fn format_header(name: &HeaderName, value: &HeaderValue) -> String {
    let latin1: String = value.as_bytes().iter().copied().map(char::from).collect();
    format!("{name}\n{latin1}\n{}", String::from_utf8_lossy(value.as_bytes()))
}

fn remove_headers(request: &mut Request, names: &[&str]) {
    for name in names {
        request.headers_mut().remove(*name);
    }
}
