//! Downloads one file.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use deno_core::url::Url;
use isoplug_ops::grants::Network;
use isoplug_ops::http::{Client, HttpError, RedirectMode, Request, Resolver};
use tokio::time::timeout;

use super::{FetchJob, strip_credentials};
use crate::packages::is_script;
use crate::util::error::{Result, bail, describe_io_error, error};

/// The longest time for which a server may send no data.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Downloads `source_url` into the scratch directory, and returns the file's path. The file is named
/// after the URL's last path segment, whose extension determines its type.
pub fn download_file(source_url: &str, job: &FetchJob) -> Result<PathBuf> {
    let url =
        Url::parse(source_url).map_err(|error| error!(InvalidInput, "the URL is not valid: {error}"))?;
    let display_url = strip_credentials(source_url);
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
    let name = url.path().rsplit('/').next().unwrap_or_default().replace(|c| !is_allowed(c), "_");
    if !name.contains('.') {
        bail!(
            InvalidInput,
            "{display_url} names no archive, bundle or script; for a repository, write git+{display_url}"
        );
    }
    let path = job.create_directory("download")?.join(name);
    let mut file = File::create_new(&path).map_err(describe_io_error("write", &path))?;

    // A redirect may lead to any public host, but to no other private one.
    let hosts = [url.host_str().unwrap_or_default().to_owned(), "*".to_owned()];
    let client = Client::new(Network::new("the store", &hosts), create_dns_resolver(job));
    let create_io_error =
        |error: &dyn std::fmt::Display| error!(Io, "cannot download {display_url}: {error}");
    let create_timeout_error =
        |_| error!(Timeout, "cannot download {display_url}: the server sent nothing for {IDLE_TIMEOUT:?}");
    job.report_progress(&display_url, 0, None);
    job.block_on_cancellable(async {
        let is_secure = url.scheme() == "https";
        let request = Request::new(Default::default(), url);
        let fetched = timeout(IDLE_TIMEOUT, client.send(request, RedirectMode::Follow))
            .await
            .map_err(create_timeout_error)?;
        let mut fetched = fetched.map_err(|error| match error {
            HttpError::Denied(denial) => {
                create_io_error(&format_args!("{} is a private address", denial.resource))
            }
            other => create_io_error(&other),
        })?;
        if is_secure && fetched.url.scheme() != "https" {
            return Err(create_io_error(&"the server redirects to an address without https"));
        } else if fetched.response.status() != 200 {
            return Err(create_io_error(&format_args!("the server answered {}", fetched.response.status())));
        }
        // Without framing, a dropped connection cannot be told from the end of the body. An archive or a
        // bundle has its own end marker, but a script does not.
        let is_framed = fetched.response.content_length().is_some()
            || fetched.response.headers().contains_key("transfer-encoding");
        if !is_framed && fetched.url.scheme() != "https" && is_script(&path) {
            return Err(create_io_error(
                &"the response has no Content-Length, so a truncated script cannot be detected",
            ));
        }
        let total_bytes = fetched.response.content_length();
        let max_bytes = job.fetch.limits.total;
        let mut received_bytes = 0;
        while let Some(chunk) =
            timeout(IDLE_TIMEOUT, fetched.response.chunk()).await.map_err(create_timeout_error)?.transpose()
        {
            let chunk = chunk.map_err(|error| create_io_error(&error.without_url()))?;
            received_bytes += chunk.len() as u64;
            if received_bytes.max(total_bytes.unwrap_or(0)) > max_bytes {
                bail!(LimitExceeded, "{display_url} is larger than the limit of {max_bytes} bytes");
            }
            file.write_all(&chunk).map_err(describe_io_error("write", &path))?;
            job.report_progress(&display_url, received_bytes, total_bytes);
        }
        Ok(())
    })?;
    Ok(path)
}

fn create_dns_resolver(job: &FetchJob) -> Resolver {
    let config = job.config.clone();
    Arc::new(move |name| {
        let config = config.clone();
        let name = name.to_owned();
        let lookup = crate::util::executor::run_blocking(move || {
            (config.resolver)(&name).map_err(|error| error!(Io, "{error}"))
        });
        Box::pin(async { lookup.await.map_err(|error| error.to_string()) })
    })
}
