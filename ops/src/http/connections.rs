//! The real transport: pooled connections to checked addresses.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Response, Url};
use rustls::crypto::{CryptoProvider, ring};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::Verifier;
use tokio::sync::OnceCell;
use url::Origin;

use super::{CheckedRequest, HttpError, Transport};
use crate::grants::Network;
use crate::grants::network::{LOCALHOST, strip_trailing_dot};

/// These two limits bound the sockets that one plugin keeps open between requests.
const MAX_POOL_COUNT: usize = 8;
const MAX_IDLE_CONNECTION_COUNT: usize = 8;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(300);
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

/// The HTTP/2 flow-control window of one stream.
const STREAM_WINDOW_BYTES: u32 = 512 << 10;

/// Resolves a host name to addresses, or returns an error message.
pub type Resolver = Arc<dyn Fn(&str) -> BoxFuture<'static, Result<Vec<IpAddr>, String>> + Send + Sync>;

/// Connection pools for one [`Network`], so that no connection is reused under other grants.
pub struct Connections {
    network: Arc<Network>,
    resolver: Resolver,
    /// One pool for each origin, as the address check needs the port. The most recently used is last.
    pools: Mutex<Vec<(Origin, reqwest::Client)>>,
}

impl Connections {
    /// No connection is made until a request needs one.
    pub fn new(network: Network, resolver: Resolver) -> Self {
        Self { network: Arc::new(network), resolver, pools: Mutex::default() }
    }

    async fn get_pool(&self, url: &Url) -> Result<reqwest::Client, HttpError> {
        let verifier = if url.scheme() == "https" { Some(load_platform_verifier().await?) } else { None };
        let (origin, mut pools) = (url.origin(), self.pools.lock());
        let pool = match pools.iter().position(|(pool_origin, _)| *pool_origin == origin) {
            Some(index) => pools.remove(index).1,
            None => self.create_pool(url.port_or_known_default().unwrap_or_default(), verifier)?,
        };
        if pools.len() == MAX_POOL_COUNT {
            pools.remove(0);
        }
        pools.push((origin, pool.clone()));
        Ok(pool)
    }

    fn create_pool(&self, port: u16, verifier: Option<Arc<Verifier>>) -> Result<reqwest::Client, HttpError> {
        let resolver =
            CheckedResolver { network: self.network.clone(), resolver: self.resolver.clone(), port };
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(
                create_tls_config(verifier).map_err(|error| HttpError::from_source_chain(&error))?,
            )
            .dns_resolver(resolver)
            // A proxy would choose the address, unchecked.
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE_CONNECTION_COUNT)
            .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
            .user_agent(concat!("isoplug/", env!("CARGO_PKG_VERSION")));
        Ok(builder.build()?)
    }
}

impl Transport for Connections {
    fn send(&self, CheckedRequest(request): CheckedRequest) -> BoxFuture<'_, Result<Response, HttpError>> {
        Box::pin(async { Ok(self.get_pool(request.url()).await?.execute(request).await?) })
    }
}

/// Returns only addresses that pass [`Network::check_address`]. The connector does no lookup of its own,
/// which prevents DNS rebinding.
struct CheckedResolver {
    network: Arc<Network>,
    resolver: Resolver,
    port: u16,
}

impl Resolve for CheckedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let (network, port) = (self.network.clone(), self.port);
        let lookup =
            (strip_trailing_dot(name.as_str()) != "localhost").then(|| (self.resolver)(name.as_str()));
        Box::pin(async move {
            let name = name.as_str();
            let not_found =
                |message| HttpError::new("ENOTFOUND", format!("cannot resolve {name}: {message}"));
            let mut addresses = match lookup {
                Some(lookup) => lookup.await.map_err(not_found)?,
                None => LOCALHOST.into(),
            };
            let first_address =
                *addresses.first().ok_or_else(|| not_found("the name has no address".into()))?;
            addresses.retain(|&address| network.check_address(name, address, port).is_ok());
            if addresses.is_empty() {
                network.check_address(name, first_address, port).map_err(HttpError::Denied)?;
            }
            Ok(Box::new(addresses.into_iter().map(move |address| SocketAddr::new(address, port))) as Addrs)
        })
    }
}

/// Loads the system's root certificates. That is slow, so it happens once, and only for `https:`.
async fn load_platform_verifier() -> Result<Arc<Verifier>, HttpError> {
    static VERIFIER: OnceCell<Arc<Verifier>> = OnceCell::const_new();
    let load_verifier = async || {
        let task = tokio::task::spawn_blocking(|| Verifier::new(create_crypto_provider()));
        let verifier = task.await.map_err(|error| HttpError::from_source_chain(&error))?;
        verifier.map(Arc::new).map_err(|error| HttpError::from_source_chain(&error))
    };
    VERIFIER.get_or_try_init(load_verifier).await.cloned()
}

/// The provider is always passed explicitly, as the process-wide default belongs to the embedder.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
fn create_crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// Without a `verifier`, the configuration trusts no certificate.
fn create_tls_config(verifier: Option<Arc<Verifier>>) -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(create_crypto_provider())
        .with_safe_default_protocol_versions()?;
    let builder = match verifier {
        Some(verifier) => builder.dangerous().with_custom_certificate_verifier(verifier),
        None => builder.with_root_certificates(RootCertStore::empty()),
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}
