//! HTTP requests to a remote server, through the plugin's permission-checked HTTP client.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use deno_core::url::Url;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use isoplug_ops::http::{Client, HttpError, RedirectMode, Request, Response};
use sse_stream::{Sse, SseStream};

use super::state::ConnectionState;
use crate::util::error::{Error, Result, error};

pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";

pub type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;

#[derive(Clone)]
pub struct Endpoint {
    pub state: Arc<ConnectionState>,
    pub url: Url,
    client: Client,
    headers: HeaderMap,
}

impl Endpoint {
    pub fn new(state: &Arc<ConnectionState>, url: &str, headers: &BTreeMap<String, String>) -> Result<Self> {
        let parse_header = |(name, value): (&String, &String)| {
            let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            pair.ok_or_else(|| error!(InvalidPlugin, "headers: {name:?} or its value is not valid in HTTP"))
        };
        Ok(Self {
            state: state.clone(),
            url: url.parse().map_err(|error| error!(InvalidPlugin, "url: {error}"))?,
            client: state.host.create_http_client()?,
            headers: headers.iter().map(parse_header).collect::<Result<_>>()?,
        })
    }

    /// Sends a request with the body `json`. `headers` override the definition's headers.
    pub async fn send_request(
        &self,
        method: Method,
        headers: HeaderMap,
        json: Option<Vec<u8>>,
    ) -> Result<Response> {
        let accepted = if json.is_some() { "application/json, text/event-stream" } else { EVENT_STREAM };
        let mut request = Request::new(method, self.url.clone());
        let request_headers = request.headers_mut();
        request_headers.extend(self.headers.clone());
        request_headers.extend(headers);
        request_headers.insert(ACCEPT, HeaderValue::from_static(accepted));
        if json.is_some() {
            request_headers.insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
        }
        *request.body_mut() = json.map(Into::into);
        let fetched = self.client.send(request, RedirectMode::Follow).await;
        fetched.map(|fetched| fetched.response).map_err(|error| self.record_http_error(error))
    }

    fn record_http_error(&self, error: HttpError) -> Error {
        self.state.record_request_error(match error {
            HttpError::Denied(denial) => self.state.host.report_denial(denial),
            error => error!(Unavailable, "cannot reach {}: {error}", self.url.origin().ascii_serialization()),
        })
    }

    /// Creates and records the error for a `response` with an unexpected status or media type.
    pub fn create_unexpected_response_error(&self, response: &Response) -> Error {
        let status = response.status();
        let media_type = get_media_type(response);
        self.state.record_request_error(match status.as_u16() {
            200..300 => {
                error!(
                    InvalidOutput,
                    "the server answered with {media_type:?}, not MCP; check its url and transport"
                )
            }
            401 | 403 => {
                error!(Unavailable, "the server answered {status}; check the credentials in its headers")
            }
            _ => error!(Unavailable, "the server answered {status}; check its url and transport"),
        })
    }

    pub async fn read_body(&self, mut response: Response) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) =
            response.chunk().await.map_err(|error| self.record_http_error(error.into()))?
        {
            if body.len() + chunk.len() > self.state.max_message_bytes() {
                return Err(self.state.close_for_oversized_message());
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    /// The events of `response`, each of bounded size.
    pub fn read_events(&self, response: Response) -> Result<Events> {
        if !response.status().is_success() || get_media_type(&response) != EVENT_STREAM {
            return Err(self.create_unexpected_response_error(&response));
        }
        let endpoint = self.clone();
        let state = self.state.clone();
        let mut event_bytes = 0;
        let mut previous_byte = 0;
        let chunks = response.bytes_stream().map_err(move |error| endpoint.record_http_error(error.into()));
        let chunks = chunks.map(move |chunk| {
            let chunk = chunk?;
            for &byte in &chunk {
                let starts_blank_line =
                    matches!((previous_byte, byte), (b'\n', b'\n' | b'\r') | (b'\r', b'\r'));
                event_bytes = if starts_blank_line { 0 } else { event_bytes + 1 };
                previous_byte = byte;
            }
            if event_bytes > state.max_message_bytes() {
                Err(state.close_for_oversized_message())
            } else {
                Ok(chunk)
            }
        });
        Ok(SseStream::from_bytes_stream(chunks).boxed())
    }
}

pub fn is_message(event: &Sse) -> bool {
    event.event.as_deref().is_none_or(|kind| kind == "message")
}

pub fn get_media_type(response: &Response) -> String {
    let value = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.split(';').next()).unwrap_or_default().trim().to_ascii_lowercase()
}
