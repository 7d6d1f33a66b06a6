//! A mock transport, which opens no connection and calls a function for each response.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{CheckedRequest, HttpError, Response, Transport};

/// A request that a plugin was allowed to make, with its whole body.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HttpRequest {
    /// The HTTP method, such as `GET`.
    pub method: String,
    /// The URL, with its query and without its fragment.
    pub url: String,
    /// The headers, keyed by lower-case name. Repeated headers are joined with `, `.
    pub headers: BTreeMap<String, String>,
    /// The request body, which is empty if the request has none.
    pub body: Vec<u8>,
}

/// A mock response, which the plugin receives instead of a server's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HttpResponse {
    /// The HTTP status code, such as 200.
    pub status: u16,
    /// The headers, as pairs of name and value.
    pub headers: Vec<(String, String)>,
    /// The response body, encoded as the `content-encoding` header declares.
    pub body: Vec<u8>,
}

/// Responds to each request with the result of its function. An error is reported as `ECONNREFUSED`.
pub struct MockTransport<F>(pub F);

impl<F, ResponseFuture> Transport for MockTransport<F>
where
    F: Fn(HttpRequest) -> ResponseFuture + Send + Sync,
    ResponseFuture: Future<Output = Result<HttpResponse, String>> + Send,
{
    fn send(&self, request: CheckedRequest) -> BoxFuture<'_, Result<Response, HttpError>> {
        Box::pin(async {
            let response = self.0(collect_request(request).await?).await;
            let HttpResponse { status, headers, body } =
                response.map_err(|message| HttpError::new("ECONNREFUSED", message))?;
            let head = hyper::Response::builder().status(status);
            let head = headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
            let create_error =
                |error| HttpError::new("UND_ERR_SOCKET", format!("the mock response is invalid: {error}"));
            head.body(body).map(Into::into).map_err(create_error)
        })
    }
}

async fn collect_request(request: CheckedRequest) -> Result<HttpRequest, HttpError> {
    let mut request = request.into_inner();
    // Only a response can collect a streamed body.
    let body = Response::from(hyper::Response::new(request.body_mut().take().unwrap_or_default()));
    let join_values = |name| {
        let values =
            request.headers().get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.collect::<Vec<_>>().join(", ")
    };
    let headers = request.headers().keys().map(|name| (name.to_string(), join_values(name))).collect();
    let (method, url) = (request.method().to_string(), request.url()[..url::Position::AfterQuery].to_owned());
    Ok(HttpRequest { method, url, headers, body: body.bytes().await?.into() })
}
