//! The wire format between the engine and a worker process: length-prefixed messages on its stdio.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::host_requests::{HostRequest, HostResponse};
use super::messages::{BootstrapOptions, FromPlugin, ToPlugin};

/// The first line that a worker prints. Frames carry no version, because both ends must be the same release.
pub const VERSION_BANNER: &str = concat!("isoplug worker ", env!("CARGO_PKG_VERSION"), "\n");

#[derive(Serialize, Deserialize)]
pub enum ToWorker {
    BootstrapOptions(Box<BootstrapOptions>),
    Message(ToPlugin),
    HostResponse(u64, HostResponse),
    Ping,
}

#[derive(Serialize, Deserialize)]
pub enum FromWorker {
    Message(FromPlugin),
    HostRequest(u64, HostRequest),
    Pong,
}

pub fn encode_frame(frame: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 4];
    postcard::to_extend(frame, &mut bytes).map_err(io::Error::other)?;
    let length = u32::try_from(bytes.len() - 4).map_err(io::Error::other)?;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    Ok(bytes)
}

/// Reads the next frame, and rejects one of more than `limit` bytes.
pub async fn read_frame<T: DeserializeOwned>(
    pipe: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> io::Result<T> {
    let length = pipe.read_u32().await? as usize;
    if length > limit {
        return Err(io::Error::other(format!(
            "a message of {length} bytes is past the limit of {limit} bytes"
        )));
    }
    let mut bytes = vec![0; length];
    pipe.read_exact(&mut bytes).await?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_frame_round_trips_unless_it_is_truncated_or_too_large() {
        let address: std::net::IpAddr = std::net::Ipv6Addr::LOCALHOST.into();
        let bytes = encode_frame(&ToWorker::HostResponse(7, HostResponse::Addresses(vec![address]))).unwrap();
        let parse_frame =
            |mut bytes: &[u8], limit| read_frame::<ToWorker>(&mut bytes, limit).now_or_never().unwrap();
        let payload_length = bytes.len() - 4;
        assert!(matches!(
            parse_frame(&bytes, payload_length),
            Ok(ToWorker::HostResponse(7, HostResponse::Addresses(addresses))) if addresses == [address]
        ));
        assert!(parse_frame(&bytes, payload_length - 1).is_err());
        for length in 0..bytes.len() {
            assert!(parse_frame(&bytes[..length], usize::MAX).is_err());
        }
    }
}
