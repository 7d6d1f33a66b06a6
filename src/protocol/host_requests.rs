//! The requests that a plugin sends to the host, and the host's responses.

use std::net::IpAddr;

use isoplug_ops::http::{HttpRequest, HttpResponse};
use serde::{Deserialize, Serialize};

/// Identifies a registration of one isolate. Ids ascend in registration order.
pub type RegistrationId = u32;

#[derive(Serialize, Deserialize)]
pub enum HostRequest {
    /// Adds the contribution that this JSON describes. The response is [`HostResponse::Registered`].
    Register(String),
    /// Resolves this host name. The response is [`HostResponse::Addresses`].
    Resolve(String),
    /// Reads the secret with this id. The response is [`HostResponse::Secret`].
    Secret(String),
    /// Searches these texts for issued secrets. The response is [`HostResponse::SecretMatches`].
    FindSecrets(Vec<String>),
    /// Sends this request to the HTTP mock. The response is [`HostResponse::Http`].
    Http(Box<HttpRequest>),
    /// Adds `json` to the mailbox of `channel`. The response is [`HostResponse::Delivered`].
    Deliver { channel: String, json: String },
}

/// The response to a [`HostRequest`]. It does not implement `Debug`, because it can hold a secret.
#[derive(Serialize, Deserialize)]
pub enum HostResponse {
    Registered(RegistrationId),
    Addresses(Vec<IpAddr>),
    Secret(String),
    /// For each text of the request, whether it contains a secret.
    SecretMatches(Vec<bool>),
    Http(Box<HttpResponse>),
    /// Whether the message was accepted. It is false if the mailbox is full.
    Delivered(bool),
    /// The message of the error to throw in the plugin.
    Failed(String),
}

/// Defines a method for each variant, which returns its payload or the message of a failure.
macro_rules! define_conversions {
    ($($method:ident: $variant:ident -> $payload:ty,)*) => {$(
        pub fn $method(self) -> Result<$payload, String> {
            match self {
                Self::$variant(payload) => Ok(payload),
                Self::Failed(message) => Err(message),
                _ => Err(concat!("expected a host response of type ", stringify!($variant)).into()),
            }
        }
    )*};
}

impl HostResponse {
    define_conversions! {
        into_registration_id: Registered -> RegistrationId,
        into_addresses: Addresses -> Vec<IpAddr>,
        into_secret: Secret -> String,
        into_secret_matches: SecretMatches -> Vec<bool>,
        into_http_response: Http -> Box<HttpResponse>,
        into_is_delivered: Delivered -> bool,
    }

    /// The response to a request that the host dropped, because it is stopping the plugin.
    pub fn create_stopping_error() -> Self {
        Self::Failed("the plugin is being stopped".into())
    }
}

impl<E: ToString> From<Result<Self, E>> for HostResponse {
    fn from(result: Result<Self, E>) -> Self {
        result.unwrap_or_else(|error| Self::Failed(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversion_returns_the_payload_or_an_error_message() {
        assert_eq!(HostResponse::Registered(7).into_registration_id(), Ok(7));
        assert_eq!(HostResponse::Failed("denied".into()).into_secret(), Err("denied".into()));
        assert_eq!(
            HostResponse::Secret("value".into()).into_addresses(),
            Err("expected a host response of type Addresses".into())
        );
    }
}
