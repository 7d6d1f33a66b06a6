//! The ops behind `fetch`. An exchange runs on the I/O thread, and JavaScript holds it as a
//! resource: it writes the request's body to that, reads the response's, and closes it to abort.

mod body;
mod decoding;
mod exchange;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use deno_core::{OpState, ResourceId, op2};
use reqwest::header::{ACCEPT_ENCODING, HeaderMap, HeaderName, HeaderValue, RANGE};

use crate::grants::Network;
use crate::http::{Client, RedirectMode, Request};
use crate::{OpError, OpResult, Sandbox, run_async_op, run_op};
use exchange::Exchange;

/// The limit on a request's method, URL and headers together.
const MAX_HEAD_BYTES: usize = 256 << 10;
const MAX_HEADER_COUNT: usize = 1024;

/// The plugin's HTTP client, and the plugin id and network grants that it was created for.
struct CachedClient {
    network: (String, Vec<String>),
    client: Client,
}

/// Starts an exchange. `headers` holds a `name:value` line for each. If `streamed`, the body is
/// what is written to the resource.
#[op2(fast)]
#[smi]
pub fn op_fetch_start(
    state: &mut OpState,
    #[string] method: &str,
    #[string] url: &str,
    #[string] headers: &str,
    #[string] redirects: &str,
    #[buffer] body: &[u8],
    streamed: bool,
) -> Result<ResourceId, OpError> {
    run_op(|| {
        let sandbox = Sandbox::from_op_state(state);
        let mut request = parse_head(method, url, headers)?;
        let redirects = match redirects {
            "follow" => RedirectMode::Follow,
            "manual" => RedirectMode::Manual,
            _ => RedirectMode::Error,
        };
        let (upload, stream) = streamed.then(body::create_upload_stream).unzip();
        let buffered_body =
            (!body.is_empty()).then(|| body::copy_with_reservation(&sandbox, body)).transpose()?;
        *request.body_mut() = stream.or(buffered_body.map(Into::into));
        let client = get_client(state, &sandbox);
        let exchange =
            Exchange::start(sandbox, upload, async move { client.send(request, redirects).await })?;
        Ok(state.resource_table.add(exchange))
    })
}

/// Waits for the head of the response, as JSON.
#[op2]
#[string]
pub async fn op_fetch_head(state: Rc<RefCell<OpState>>, #[smi] id: ResourceId) -> Result<String, OpError> {
    run_async_op(async {
        let exchange = state.borrow().resource_table.get::<Exchange>(id);
        exchange.map_err(|_| exchange::create_closed_error())?.wait_for_head().await
    })
    .await
}

/// Returns the cached client. Changed grants get a new client, so that no pooled connection outlives the
/// grant that allowed it.
fn get_client(state: &mut OpState, sandbox: &Sandbox) -> Client {
    let policy = sandbox.policy();
    let (plugin, hosts) = (&policy.plugin, &policy.grants.network);
    let is_valid = |cached: &&CachedClient| cached.network.0 == *plugin && cached.network.1 == *hosts;
    if let Some(cached) = state.try_borrow().filter(is_valid) {
        return cached.client.clone();
    }
    let embedder = sandbox.embedder().clone();
    let client = match embedder.create_mock_transport() {
        Some(transport) => Client::with_transport(Network::new(plugin, hosts), transport),
        None => Client::new(Network::new(plugin, hosts), Arc::new(move |name| embedder.resolve_host(name))),
    };
    let embedder = sandbox.embedder().clone();
    let client = client.with_secret_detector(Arc::new(move |texts| embedder.find_secrets(texts)));
    state.put(CachedClient { network: (plugin.clone(), hosts.clone()), client: client.clone() });
    client
}

fn parse_head(method: &str, url: &str, lines: &str) -> OpResult<Request> {
    fn create_argument_error(message: impl ToString) -> OpError {
        OpError::new("UND_ERR_INVALID_ARG", message)
    }
    if method.len() + url.len() + lines.len() > MAX_HEAD_BYTES || lines.lines().count() > MAX_HEADER_COUNT {
        let limits = format!("{MAX_HEADER_COUNT} headers, and {MAX_HEAD_BYTES} bytes in those and its URL");
        return Err(create_argument_error(format!("a request may have {limits}")));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in lines.lines().filter_map(|line| line.split_once(':')) {
        // JavaScript holds a header's bytes as Latin-1.
        let value: Vec<u8> = value.chars().map(|character| character as u8).collect();
        let value = HeaderValue::try_from(value)
            .map_err(|_| create_argument_error(format!("invalid {name} header")))?;
        headers.append(HeaderName::try_from(name).map_err(create_argument_error)?, value);
    }
    // A range of a compressed body could not be decompressed.
    let encodings = if headers.contains_key(RANGE) { "identity" } else { "gzip, deflate" };
    headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static(encodings));

    let mut request = Request::new(
        method.parse().map_err(create_argument_error)?,
        url.parse().map_err(create_argument_error)?,
    );
    *request.headers_mut() = headers;
    Ok(request)
}
