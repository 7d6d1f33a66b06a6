//! Streamable HTTP: rmcp's transport, over the plugin's permission-checked HTTP client.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use futures_util::{StreamExt, stream};
use isoplug_ops::http::Response;
use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse,
};
use sse_stream::Sse;

use super::endpoint::{EVENT_STREAM, Endpoint, Events, JSON, get_media_type, is_message};
use super::{lenient_parse, state};
use crate::util::error::{Error, error};

const SESSION_ID_HEADER: &str = "mcp-session-id";

type Headers = HashMap<HeaderName, HeaderValue>;
type HttpResult<T> = Result<T, StreamableHttpError<Error>>;

pub fn create_transport(endpoint: Endpoint) -> StreamableHttpClientTransport<Endpoint> {
    // Pass only the origin, as rmcp may log this URI and the full URL may contain a key.
    let config = StreamableHttpClientTransportConfig::with_uri(endpoint.url.origin().ascii_serialization())
        .max_concurrent_requests(endpoint.state.limits().open_resources);
    StreamableHttpClientTransport::with_client(endpoint, config)
}

impl Endpoint {
    async fn send_in_session(
        &self,
        method: Method,
        session: Option<&str>,
        headers: Headers,
        json: Option<Vec<u8>>,
    ) -> HttpResult<Response> {
        let mut headers = HeaderMap::from_iter(headers);
        headers.extend(create_header(SESSION_ID_HEADER, session));
        let response = self.send_request(method, headers, json).await.map_err(StreamableHttpError::Client)?;
        match response.status() {
            StatusCode::NOT_FOUND if session.is_some() => Err(StreamableHttpError::SessionExpired),
            _ => Ok(response),
        }
    }

    /// Parses and re-encodes the events of `response`, as rmcp silently skips those that it cannot parse.
    /// Also fails `request` if the stream ends without a response to it, which rmcp does not.
    fn read_messages(
        &self,
        response: Response,
        request: Option<RequestId>,
    ) -> crate::util::error::Result<Events> {
        let state = self.state.clone();
        let mut unanswered_id = request.clone();
        let serialize = |message: ServerJsonRpcMessage| serde_json::to_string(&message).ok();
        let to_event = move |message| Sse { data: serialize(message), ..Sse::default() };
        let events = self.read_events(response)?.map(Some).chain(stream::iter([None]));
        let events = events.filter_map(move |event| {
            ready(match event {
                Some(Ok(mut event)) => {
                    let mut is_response = false;
                    if is_message(&event) {
                        let mut message =
                            event.data.take().and_then(|data| state.parse_message(data.as_bytes()));
                        is_response = message
                            .as_mut()
                            .zip(request.as_ref())
                            .is_some_and(|(message, id)| lenient_parse::bind_to_request(message, id));
                        event.data = message.and_then(serialize);
                    }
                    // After an event with an id, rmcp resumes the stream by itself.
                    if is_response || event.id.is_some() {
                        unanswered_id = None;
                    }
                    Some(Ok(event))
                }
                // If the connection is closing, its close reason fails the call and is more specific.
                Some(Err(error)) => {
                    Some(match unanswered_id.take().filter(|_| state.close_reason().is_none()) {
                        Some(id) => Ok(to_event(lenient_parse::create_stream_error(id, error))),
                        None => Err(error),
                    })
                }
                None => unanswered_id
                    .take()
                    .map(|id| Ok(to_event(lenient_parse::create_missing_response_error(id)))),
            })
        });
        Ok(events.boxed())
    }

    async fn read_reply(
        &self,
        response: Response,
        request: Option<RequestId>,
        has_session: bool,
    ) -> crate::util::error::Result<StreamableHttpPostResponse> {
        let session =
            response.headers().get(SESSION_ID_HEADER).and_then(|id| id.to_str().ok()).map(String::from);
        if !response.status().is_success() {
            return Err(self.create_unexpected_response_error(&response));
        }
        let Some(request) = request else { return Ok(StreamableHttpPostResponse::Accepted) };
        match get_media_type(&response).as_str() {
            _ if response.status() == StatusCode::ACCEPTED => Ok(if has_session {
                // The response may still arrive on the session's own stream.
                StreamableHttpPostResponse::Accepted
            } else {
                StreamableHttpPostResponse::Json(
                    lenient_parse::create_missing_response_error(request),
                    session,
                )
            }),
            EVENT_STREAM => {
                Ok(StreamableHttpPostResponse::Sse(self.read_messages(response, Some(request))?, session))
            }
            JSON => match self.state.parse_message(&self.read_body(response).await?) {
                Some(mut message) => {
                    let is_response = lenient_parse::bind_to_request(&mut message, &request);
                    let reply = if is_response {
                        message
                    } else {
                        lenient_parse::create_missing_response_error(request)
                    };
                    Ok(StreamableHttpPostResponse::Json(reply, session))
                }
                None => Err(self
                    .state
                    .record_request_error(error!(InvalidOutput, "the server's answer is not MCP"))),
            },
            _ => Err(self.create_unexpected_response_error(&response)),
        }
    }
}

fn create_header(name: &'static str, value: Option<&str>) -> Option<(HeaderName, HeaderValue)> {
    Some((HeaderName::from_static(name), value?.try_into().ok()?))
}

impl StreamableHttpClient for Endpoint {
    type Error = Error;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<StreamableHttpPostResponse> {
        let response = self
            .send_in_session(Method::POST, session.as_deref(), headers, Some(state::encode_message(&message)))
            .await?;
        let request = message.into_request().map(|(_, id)| id);
        self.read_reply(response, request, session.is_some()).await.map_err(StreamableHttpError::Client)
    }

    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event_id: Option<String>,
        _: Option<String>,
        mut headers: Headers,
    ) -> HttpResult<Events> {
        headers.extend(create_header("last-event-id", last_event_id.as_deref()));
        let response = self.send_in_session(Method::GET, session.as_deref(), headers, None).await?;
        match response.status() {
            StatusCode::METHOD_NOT_ALLOWED => Err(StreamableHttpError::ServerDoesNotSupportSse),
            _ => self.read_messages(response, None).map_err(StreamableHttpError::Client),
        }
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<()> {
        self.send_in_session(Method::DELETE, Some(&session), headers, None).await.map(drop)
    }
}
