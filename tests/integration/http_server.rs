//! A loopback HTTP server for plugins to fetch from.

use std::convert::Infallible;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Map, json};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

type Body = UnsyncBoxBody<Bytes, hyper::Error>;

#[derive(Default)]
pub struct Server {
    pub port: u16,
    pub connections: AtomicUsize,
    /// The number of bytes sent for infinite bodies.
    pub sent: AtomicUsize,
    /// The headers of the latest request.
    pub last_headers: parking_lot::Mutex<hyper::HeaderMap>,
    /// Notified when a connection closes.
    pub connection_closed: Notify,
}

impl Server {
    pub async fn start() -> Arc<Self> {
        Self::start_with(None).await
    }

    pub async fn start_with(tls: Option<TlsAcceptor>) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Arc::new(Self { port: listener.local_addr().unwrap().port(), ..Self::default() });
        let handle = server.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (server, tls) = (server.clone(), tls.clone());
                server.connections.fetch_add(1, SeqCst);
                tokio::spawn(async move {
                    let socket = match tls {
                        Some(tls) => Either::Left(tls.accept(socket).await.ok()?),
                        None => Either::Right(socket),
                    };
                    let service = service_fn(|request| server.clone().handle_request(request));
                    let served = http1::Builder::new().serve_connection(TokioIo::new(socket), service).await;
                    server.connection_closed.notify_one();
                    served.ok()
                });
            }
        });
        handle
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.host())
    }

    async fn handle_request(self: Arc<Self>, request: Request<Incoming>) -> hyper::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        self.last_headers.lock().clone_from(&head.headers);
        let reply = Response::builder();
        let create_encoded_response = |encoding| Response::builder().header("content-encoding", encoding);
        let reply = match head.uri.path().split('/').skip(1).collect::<Vec<_>>()[..] {
            ["redirect", status] => reply
                .status(status)
                .header("location", head.uri.query().unwrap_or_default())
                .body(create_full_body("")),
            ["status", status] => reply.status(status).header("set-cookie", "a=1").body(create_full_body("")),
            ["mirror"] => reply.body(body.boxed_unsync()),
            // The request's body, with a `Content-Encoding` header for each further segment.
            ["encoded", ref codings @ ..] => {
                let reply =
                    codings.iter().fold(reply, |reply, coding| reply.header("content-encoding", *coding));
                reply.body(create_full_body(body.collect().await?.to_bytes()))
            }
            ["silent"] => std::future::pending().await,
            ["endless"] => reply.body(self.create_infinite_body(vec![0; 1 << 16])),
            ["bomb"] => {
                create_encoded_response("gzip").body(self.create_infinite_body(compress_gzip(&[0; 1 << 20])))
            }
            ["gzip"] => create_encoded_response("gzip").body(create_full_body(compress_gzip(b"hello"))),
            ["corrupt"] => create_encoded_response("gzip").body(create_full_body("this is not gzip")),
            ["deflate"] => {
                let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(b"hello").unwrap();
                create_encoded_response("deflate").body(create_full_body(encoder.finish().unwrap()))
            }
            // One uncompressed Brotli block.
            ["br"] => create_encoded_response("br").body(create_full_body(&b"\x0b\x02\x80hello\x03"[..])),
            _ => {
                let decode = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
                let headers = head
                    .headers
                    .iter()
                    .map(|(name, value)| (name.to_string(), decode(value.as_bytes()).into()));
                let headers: Map<_, _> = headers.collect();
                let body = decode(&body.collect().await?.to_bytes());
                reply.body(create_full_body(
                    json!({"method": head.method.as_str(), "headers": headers, "body": body}).to_string(),
                ))
            }
        };
        Ok(reply.unwrap())
    }

    fn create_infinite_body(self: Arc<Self>, chunk: Vec<u8>) -> Body {
        let frames = stream::repeat(Bytes::from(chunk)).map(move |chunk| {
            self.sent.fetch_add(chunk.len(), SeqCst);
            Ok(Frame::data(chunk))
        });
        StreamBody::new(frames).boxed_unsync()
    }
}

fn create_full_body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never: Infallible| match never {}).boxed_unsync()
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
