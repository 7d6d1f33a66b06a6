//! A scenario's mock HTTP responses, which replace the network for its plugins.

use std::collections::BTreeMap;

use axum::http::{HeaderName, HeaderValue};
use deno_core::url::Url;
use isoplug::testing::{HttpRequest, HttpResponse};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::expectation::{Mismatch, find_mismatches};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exchange {
    request: RequestPattern,
    reply: MockReply,
}

/// The pattern that the output of [`serialize_request`] must match.
#[derive(Deserialize)]
#[serde(try_from = "Map<String, Value>")]
struct RequestPattern(Value);

impl TryFrom<Map<String, Value>> for RequestPattern {
    type Error = String;

    fn try_from(mut fields: Map<String, Value>) -> Result<Self, String> {
        for (name, field) in &mut fields {
            match (name.as_str(), field) {
                ("method", Value::String(method)) => method.make_ascii_uppercase(),
                ("url", Value::String(url)) => {
                    *url = Url::parse(url).map_err(|error| format!("url: {error}"))?.into();
                }
                ("headers", Value::Object(headers)) => {
                    *headers =
                        headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect();
                }
                ("method" | "url" | "query" | "headers" | "body" | "json", _) => {}
                _ => {
                    return Err(format!(
                        "unknown field `{name}`; use method, url, query, headers, body or json"
                    ));
                }
            }
        }
        Ok(Self(fields.into()))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "ReplyFields")]
struct MockReply(Result<HttpResponse, String>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReplyFields {
    status: Option<u16>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<String>,
    json: Option<Value>,
    /// Why the connection fails.
    error: Option<String>,
}

impl TryFrom<ReplyFields> for MockReply {
    type Error = String;

    fn try_from(ReplyFields { status, headers, body, json, error }: ReplyFields) -> Result<Self, String> {
        let status = status.unwrap_or(200);
        let mut headers = Vec::from_iter(headers);
        let is_invalid = |(name, value): &&(String, String)| {
            HeaderName::try_from(name).is_err() || HeaderValue::try_from(value).is_err()
        };
        if let Some((name, _)) = headers.iter().find(is_invalid) {
            return Err(format!("headers: {name:?} or its value is not valid in HTTP"));
        } else if !(200..600).contains(&status) {
            return Err(format!("status: {status} is out of range; the status must be from 200 to 599"));
        }
        if json.is_some() && !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            headers.push(("content-type".into(), "application/json".into()));
        }
        let body = match (body, json, error) {
            (None, None, Some(error)) => return Ok(Self(Err(error))),
            (None, Some(json), None) => json.to_string(),
            (body, None, None) => body.unwrap_or_default(),
            _ => return Err("give only one of body, json and error".into()),
        };
        Ok(Self(Ok(HttpResponse { status, headers, body: body.into() })))
    }
}

pub struct MockNetwork {
    exchanges: Vec<Exchange>,
    usage: Mutex<UsageState>,
}

struct UsageState {
    is_used: Vec<bool>,
    unmatched_count: usize,
}

impl MockNetwork {
    pub fn new(exchanges: Vec<Exchange>) -> Self {
        Self {
            usage: UsageState { is_used: vec![false; exchanges.len()], unmatched_count: 0 }.into(),
            exchanges,
        }
    }

    /// Responds with the first unused exchange that matches `request`, or else with the last one that
    /// matches.
    pub fn respond_to(&self, request: &HttpRequest) -> Result<HttpResponse, String> {
        let url_without_query = request.url.split('?').next().unwrap_or_default();
        let [with_query, without_query] =
            [&request.url, url_without_query].map(|url| serialize_request(request, url));
        let compare = |index: usize| {
            let expected = &self.exchanges[index].request.0;
            let ignores_query = expected["url"].as_str().is_some_and(|url| !url.contains('?'));
            find_mismatches(
                expected,
                Some(if ignores_query { &without_query } else { &with_query }),
                "request",
            )
        };
        let indexes = 0..self.exchanges.len();
        let mut usage = self.usage.lock();
        let unused = indexes.clone().filter(|&index| !usage.is_used[index]);
        let matching_index = unused.chain(indexes.clone().rev()).find(|&index| compare(index).is_empty());
        if let Some(index) = matching_index {
            usage.is_used[index] = true;
            return self.exchanges[index].reply.0.clone();
        }
        usage.unmatched_count += 1;
        let mut message = format!("no canned reply matches {} {}", request.method, request.url);
        if let Some((index, nearest)) =
            indexes.map(compare).enumerate().min_by_key(|(_, differences)| differences.len())
        {
            for Mismatch { path, expected, found } in nearest {
                let found = found.as_ref().map_or("nothing".into(), Value::to_string);
                message += &format!("\nhttp[{index}].{path}: expected {expected}, found {found}");
            }
        }
        Err(message)
    }

    /// Describes the unmatched requests and the unused exchanges. The messages quote no actual request, as it
    /// could contain a real secret. The log has each request, redacted.
    pub fn list_failures(&self) -> Vec<String> {
        let UsageState { is_used, unmatched_count } = &*self.usage.lock();
        let unused = (0..is_used.len()).filter(|&index| !is_used[index]);
        let unused = unused
            .map(|index| format!("http[{index}] was never requested: {}", self.exchanges[index].request.0));
        let unmatched = (*unmatched_count > 0)
            .then(|| format!("http: {unmatched_count} without a canned reply; see the log"));
        unmatched.into_iter().chain(unused).collect()
    }
}

fn serialize_request(
    HttpRequest { method, url, headers, body, .. }: &HttpRequest,
    compared_url: &str,
) -> Value {
    let pairs = Url::parse(url).map(|url| url.query_pairs().into_owned().collect::<BTreeMap<_, _>>());
    let mut serialized = json!({"method": method, "url": compared_url, "query": pairs.unwrap_or_default(), "headers": headers});
    serialized["body"] = String::from_utf8_lossy(body).into();
    if let Ok(json) = serde_json::from_slice(body) {
        serialized["json"] = json;
    }
    serialized
}
