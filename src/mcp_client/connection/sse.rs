//! The legacy transport: one event stream from the server, which names the URL to post to.

use std::future::ready;

use axum::http::{HeaderMap, Method};
use futures_util::{FutureExt, StreamExt};

use super::endpoint::{Endpoint, is_message};
use super::state::Duplex;
use crate::util::error::{Result, bail, error};

pub async fn open_transport(mut endpoint: Endpoint) -> Result<Duplex> {
    let response = endpoint.send_request(Method::GET, HeaderMap::new(), None).await?;
    let base = response.url().clone();
    let mut events = endpoint.read_events(response)?.scan((), |(), event| ready(event.ok())).boxed();

    let endpoint_event =
        events.by_ref().filter(|event| ready(event.event.as_deref() == Some("endpoint"))).next().await;
    let target = endpoint_event.and_then(|event| base.join(event.data?.trim()).ok());
    let target =
        target.ok_or_else(|| error!(InvalidOutput, "the server named no endpoint; check its transport"))?;
    // The definition's headers, which may contain credentials, are also sent to `target`.
    if target.origin() != endpoint.url.origin() {
        bail!(
            InvalidOutput,
            "the server named an endpoint on another origin, {}",
            target.origin().ascii_serialization()
        );
    }
    endpoint.url = target;

    let state = endpoint.state.clone();
    let messages = events.filter(|event| ready(is_message(event)));
    let incoming = messages
        .filter_map(move |event| ready(event.data.and_then(|data| state.parse_message(data.as_bytes()))));
    let outgoing = move |json| post_message(endpoint.clone(), json).boxed();
    Ok(Duplex { incoming: incoming.boxed(), outgoing: Box::new(outgoing) })
}

async fn post_message(endpoint: Endpoint, json: Vec<u8>) -> Result<()> {
    let response = endpoint.send_request(Method::POST, HeaderMap::new(), Some(json)).await?;
    if !response.status().is_success() {
        return Err(endpoint.create_unexpected_response_error(&response));
    }
    // Reading the body to its end frees the connection for the next message.
    endpoint.read_body(response).await.map(drop)
}
