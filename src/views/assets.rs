//! Serves a view's files, with the headers that sandbox them.

use std::io::{self, Read, Take};
use std::sync::Arc;

use axum::body::Body;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use cap_std::fs::{Dir, File};
use deno_core::url::Url;
use futures_util::stream;

use super::session::SessionState;
use crate::packages::{Package, View};
use crate::util::error::{ErrorKind, Result, error};
use crate::util::executor::run_blocking;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_ICON_BYTES: u64 = 2 << 20;
/// The number of bytes that one response buffers.
const CHUNK_BYTES: u64 = 256 << 10;

/// Covers what CSP does not: WebRTC, and the connection that a browser opens for a navigation or a
/// frame before CSP refuses it.
const CONNECTION_ALLOWLIST: &str = "(response-origin);webrtc=block";

const COMMON_HEADERS: [(HeaderName, &str); 2] =
    [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::REFERRER_POLICY, "no-referrer")];

/// Splits `path` into its public directory and the path inside that directory.
fn split_public_path(path: &str) -> Result<(&str, &str)> {
    View::split_public_path(path).ok_or_else(|| {
        error!(InvalidPlugin, "{path:.256} is not served: a view's files belong in ui/ or assets/")
    })
}

/// Returns the `path` of a public file as a percent-encoded URL path.
pub fn to_url_path(path: &str) -> Result<String> {
    split_public_path(path)?;
    let mut url = Url::parse("http://localhost").expect("the base URL is valid");
    url.path_segments_mut().expect("an HTTP URL has a path").extend(path.split('/'));
    Ok(url.path().to_owned())
}

pub async fn serve_file(state: Arc<SessionState>, path: String, request_headers: &HeaderMap) -> Response {
    let Some(host) = parse_host_header(request_headers) else {
        return (StatusCode::BAD_REQUEST, "the Host header is not a host and a port\n").into_response();
    };
    let package = state.package.clone();
    let content_type = guess_media_type(&path);
    let permit = state.file_permits.clone().acquire_owned().await;
    let file = run_blocking(move || {
        let (directory, relative_path) = split_public_path(&path)?;
        // `directory` gets its own handle, so that neither `..` nor a link reaches the rest of the
        // package.
        let file = open_package_root(&package)
            .and_then(|root| open_file(&root.open_dir(directory)?, relative_path, MAX_FILE_BYTES));
        Ok((file.map_err(describe_read_error(&path))?, permit))
    });
    let (file, permit) = match file.await {
        Ok(opened) => opened,
        Err(error) if error.kind() == ErrorKind::LimitExceeded => {
            return (StatusCode::FORBIDDEN, COMMON_HEADERS, error.to_string()).into_response();
        }
        Err(error) => return (StatusCode::NOT_FOUND, COMMON_HEADERS, error.to_string()).into_response(),
    };
    let features = "camera=(), geolocation=(), microphone=(), payment=(), usb=()";
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_LENGTH, file.limit().to_string()),
        (HeaderName::from_static("connection-allowlist"), CONNECTION_ALLOWLIST.into()),
        (
            header::CONTENT_SECURITY_POLICY,
            build_content_security_policy(&format!("{host}/plugin-ui/{}/", state.token)),
        ),
        (HeaderName::from_static("permissions-policy"), features.into()),
        (header::X_DNS_PREFETCH_CONTROL, "off".into()),
        // A sandboxed frame has an opaque origin, so its requests for its own modules and fonts are
        // cross-origin.
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*".into()),
        (header::CACHE_CONTROL, "private, max-age=1800".into()),
        (header::ETAG, format!("\"{}\"", state.digest)),
    ];
    let chunks = stream::try_unfold((file, permit), |(mut file, permit)| {
        run_blocking(move || {
            let mut chunk = Vec::with_capacity(file.limit().min(CHUNK_BYTES) as usize);
            let length = file.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk);
            let length = length.map_err(|error| error!(Io, "cannot read a view's file: {error}"))?;
            Ok((length > 0).then_some((chunk, (file, permit))))
        })
    });
    (COMMON_HEADERS, headers, Body::from_stream(chunks)).into_response()
}

/// Returns a Content Security Policy that allows only the URLs below `base_url`, which has no scheme.
fn build_content_security_policy(base_url: &str) -> String {
    let base_url = format!("http://{base_url} https://{base_url}");
    format!(
        "sandbox allow-scripts; default-src 'none'; script-src {base_url}; style-src {base_url} 'unsafe-inline'; \
         img-src {base_url} data:; font-src {base_url} data:; media-src {base_url} data: blob:; connect-src 'none'; \
         worker-src 'none'; child-src 'none'; frame-src 'none'; object-src 'none'; manifest-src 'none'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    )
}

/// Returns the `Host` header, unless it has characters that could inject directives into a Content
/// Security Policy.
pub fn parse_host_header(request_headers: &HeaderMap) -> Option<Authority> {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(byte);
    let host = request_headers.get(header::HOST)?.as_bytes();
    Authority::try_from(host).ok().filter(|_| host.iter().all(is_allowed))
}

/// Responds with `content`, which is compiled into the engine, as the file `name`.
pub fn serve_embedded_file(name: &str, content: &'static str) -> Response {
    let headers =
        [(header::CONTENT_TYPE, guess_media_type(name)), (header::CACHE_CONTROL, "no-cache".into())];
    (COMMON_HEADERS, headers, content).into_response()
}

/// Returns the icon at `path` in `package` as a `data:` URL. It blocks.
pub fn read_data_url(package: &Package, path: &str) -> Result<String> {
    let mut content = Vec::new();
    let file = open_package_root(package).and_then(|root| open_file(&root, path, MAX_ICON_BYTES));
    file.and_then(|mut file| file.read_to_end(&mut content)).map_err(describe_read_error(path))?;
    Ok(format!("data:{};base64,{}", guess_media_type(path), STANDARD.encode(content)))
}

fn guess_media_type(path: &str) -> String {
    let mime = mime_guess::from_path(path).first_or_octet_stream();
    if mime.type_() == "text" { format!("{mime}; charset=utf-8") } else { mime.to_string() }
}

fn open_package_root(package: &Package) -> io::Result<Dir> {
    Dir::open_ambient_dir(&package.root.0, cap_std::ambient_authority())
}

/// The reader's limit is the length of the file.
fn open_file(directory: &Dir, path: &str, max_bytes: u64) -> io::Result<Take<File>> {
    let metadata = directory.metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("the path is not a file"));
    } else if metadata.len() > max_bytes {
        let message = format!("the file is larger than the limit of {} MiB", max_bytes >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(directory.open(path)?.take(metadata.len()))
}

fn describe_read_error(path: &str) -> impl FnOnce(io::Error) -> crate::util::error::Error {
    move |error| match error.kind() {
        io::ErrorKind::FileTooLarge => error!(LimitExceeded, "cannot serve {path:.256}: {error}"),
        _ => error!(NotFound, "cannot serve {path:.256}: {error}"),
    }
}
