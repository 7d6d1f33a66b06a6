//! Decodes the content codings of a response.
//!
//! The streams here do their work when they are polled, which happens on the plugin's thread. A
//! body that is costly to decode thus delays no other plugin.

use std::io;
use std::sync::Arc;

use async_compression::tokio::bufread::{
    BrotliDecoder, DeflateDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder,
};
use async_compression::zstd::DParameter;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{CONTENT_ENCODING, HeaderMap};
use tokio::io::{AsyncBufReadExt, AsyncRead};
use tokio_util::io::{ReaderStream, StreamReader};

use super::body::{MAX_CHUNK_BYTES, reserve_memory};
use crate::Budget;
use crate::http::HttpError;

/// The same limit as Node's.
const MAX_CODING_COUNT: usize = 5;

const FLATE_MEMORY_BYTES: usize = 128 << 10;
const BROTLI_MEMORY_BYTES: usize = 17 << 20;
const ZSTD_MEMORY_BYTES: usize = 9 << 20;

/// The window of 8 MiB that RFC 9659 allows in HTTP.
const ZSTD_MAX_WINDOW_BITS: u32 = 23;

/// The first seven bits of Brotli's non-standard variant, whose window can take a gibibyte.
const BROTLI_LARGE_WINDOW: u8 = 0x11;

/// The low four bits of a zlib header. A `deflate` body that starts otherwise has no header.
const ZLIB_METHOD: u8 = 8;

pub type Chunks = BoxStream<'static, Result<Bytes, HttpError>>;

#[derive(Clone, Copy)]
pub enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

/// The codings in `headers`, in the order in which they were applied. As in Node, a body with any
/// unknown coding is passed on as it is.
pub fn parse_codings(headers: &HeaderMap) -> Result<Vec<Coding>, HttpError> {
    let values = headers.get_all(CONTENT_ENCODING);
    let names: Vec<_> =
        values.iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).collect();
    if names.len() > MAX_CODING_COUNT {
        let message =
            format!("the response has {} content codings; the limit is {MAX_CODING_COUNT}", names.len());
        return Err(HttpError::new("Z_DATA_ERROR", message));
    }
    let codings = names.iter().map(|name| match &*name.trim_ascii().to_ascii_lowercase() {
        b"gzip" | b"x-gzip" => Some(Coding::Gzip),
        b"deflate" => Some(Coding::Deflate),
        b"br" => Some(Coding::Brotli),
        b"zstd" => Some(Coding::Zstd),
        _ => None,
    });
    Ok(codings.collect::<Option<_>>().unwrap_or_default())
}

/// Decodes `encoded` lazily, in the reverse order of `codings`, with no limit on the decoded size.
pub fn decode_body(encoded: Chunks, codings: &[Coding], memory: &Arc<Budget>) -> Chunks {
    codings.iter().rfold(encoded, |encoded, &coding| {
        stream::once(start_decoder(encoded, coding, memory.clone())).try_flatten().boxed()
    })
}

async fn start_decoder(encoded: Chunks, coding: Coding, memory: Arc<Budget>) -> Result<Chunks, HttpError> {
    // Yield for each chunk: an outer coding can expand to unbounded input for which this decoder produces
    // no output.
    let encoded = encoded.then(|chunk| async {
        tokio::task::yield_now().await;
        chunk.map_err(io::Error::other)
    });
    let mut reader = StreamReader::new(encoded.boxed().fuse());
    let Some(&first_byte) = reader.fill_buf().await.map_err(convert_error)?.first() else {
        return Ok(stream::empty().boxed());
    };
    let (decoder, decoder_bytes): (Box<dyn AsyncRead + Send + Unpin>, _) = match coding {
        Coding::Gzip => {
            let mut decoder = GzipDecoder::new(reader);
            decoder.multiple_members(true);
            (Box::new(decoder), FLATE_MEMORY_BYTES)
        }
        Coding::Deflate if first_byte & 0x0f == ZLIB_METHOD => {
            (Box::new(ZlibDecoder::new(reader)), FLATE_MEMORY_BYTES)
        }
        Coding::Deflate => (Box::new(DeflateDecoder::new(reader)), FLATE_MEMORY_BYTES),
        Coding::Brotli if first_byte & 0x7f == BROTLI_LARGE_WINDOW => {
            return Err(HttpError::new("Z_DATA_ERROR", "the Brotli window is too large"));
        }
        Coding::Brotli => (Box::new(BrotliDecoder::new(reader)), BROTLI_MEMORY_BYTES),
        Coding::Zstd => {
            let mut decoder =
                ZstdDecoder::with_params(reader, &[DParameter::window_log_max(ZSTD_MAX_WINDOW_BITS)]);
            decoder.multiple_members(true);
            (Box::new(decoder), ZSTD_MEMORY_BYTES)
        }
    };
    let reservation = reserve_memory(&memory, decoder_bytes + MAX_CHUNK_BYTES)?;
    let chunks = ReaderStream::with_capacity(decoder, MAX_CHUNK_BYTES).map_err(move |error| {
        let _held_by_the_stream = &reservation;
        convert_error(error)
    });
    Ok(chunks.boxed())
}

/// The connection's own error, or else the decoder's.
fn convert_error(error: io::Error) -> HttpError {
    error.downcast().unwrap_or_else(|error| HttpError::new("Z_DATA_ERROR", error))
}
