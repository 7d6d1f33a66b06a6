//! Deflate with its zlib and gzip wrappers, and CRC-32.

use deno_core::JsBuffer;
use serde::Deserialize;
use zlib_rs::{Deflate, DeflateConfig, Inflate, InflateError, InflateFlush, Method};

use super::{Flush, Status, Step, Transform, create_argument_error};
use crate::{OpError, OpResult};

pub const DEFLATE_MEMORY_BYTES: usize = 512 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TransformOptions {
    wrapper: Wrapper,
    window_bits: u8,
    level: i32,
    mem_level: i32,
    strategy: i32,
    dictionary: Option<JsBuffer>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Wrapper {
    Raw,
    Zlib,
    Gzip,
}

impl TransformOptions {
    pub(super) fn estimate_inflate_bytes(&self) -> usize {
        (64 << 10) + self.dictionary.as_ref().map_or(0, |dictionary| dictionary.len())
    }

    /// zlib's `windowBits`, whose sign and range select the wrapper. zlib-rs panics on an invalid value.
    fn window_bits(&self) -> i32 {
        let bits = i32::from(self.window_bits.clamp(9, 15));
        match self.wrapper {
            Wrapper::Raw => -bits,
            Wrapper::Zlib => bits,
            Wrapper::Gzip => bits + 16,
        }
    }

    pub(super) fn create_deflater(self) -> OpResult<Box<dyn Transform>> {
        let mut deflate = Deflate::new_with_config(DeflateConfig {
            level: self.level.clamp(-1, 9),
            method: Method::Deflated,
            window_bits: self.window_bits(),
            mem_level: self.mem_level.clamp(1, 9),
            strategy: self
                .strategy
                .try_into()
                .map_err(|()| create_argument_error(format!("{} is not a zlib strategy", self.strategy)))?,
        });
        if let Some(dictionary) = self.dictionary.filter(|_| self.wrapper != Wrapper::Gzip) {
            deflate.set_dictionary(&dictionary).map_err(|error| create_argument_error(error.as_str()))?;
        }
        Ok(Box::new(deflate))
    }

    pub(super) fn create_inflater(self) -> OpResult<Box<dyn Transform>> {
        let stream = Inflate::new(self.wrapper != Wrapper::Raw, self.window_bits().unsigned_abs() as u8);
        let mut inflater = Inflater { stream, dictionary: self.dictionary.map(|bytes| bytes.to_vec()) };
        // A raw stream has no header that could request the dictionary.
        if self.wrapper == Wrapper::Raw && inflater.dictionary.is_some() {
            inflater.apply_dictionary()?;
        }
        Ok(Box::new(inflater))
    }
}

fn create_step(status: zlib_rs::Status, [read, written]: [u64; 2], input: &[u8], output: &[u8]) -> Step {
    let (read, written) = (read as usize, written as usize);
    let status = match status {
        zlib_rs::Status::StreamEnd => Status::Finished,
        _ if read < input.len() || written == output.len() => Status::NeedsStep,
        _ => Status::NeedsInput,
    };
    Step { read, written, status }
}

impl Transform for Deflate {
    fn run_step(&mut self, input: &[u8], output: &mut [u8], flush: Flush) -> OpResult<Step> {
        let flush = flush
            .0
            .try_into()
            .map_err(|()| create_argument_error(format!("{} is not a zlib flush mode", flush.0)))?;
        let (read, written) = (self.total_in(), self.total_out());
        let status = self.compress(input, output, flush);
        let status = status.map_err(|error| OpError::new("Z_STREAM_ERROR", error.as_str()))?;
        Ok(create_step(status, [self.total_in() - read, self.total_out() - written], input, output))
    }
}

struct Inflater {
    stream: Inflate,
    dictionary: Option<Vec<u8>>,
}

impl Inflater {
    fn apply_dictionary(&mut self) -> OpResult<()> {
        let create_error = |message| OpError::new("Z_NEED_DICT", message);
        let dictionary = self.dictionary.take().ok_or_else(|| create_error("Missing dictionary"))?;
        self.stream.set_dictionary(&dictionary).map(drop).map_err(|_| create_error("Bad dictionary"))
    }
}

impl Transform for Inflater {
    fn run_step(&mut self, input: &[u8], output: &mut [u8], _: Flush) -> OpResult<Step> {
        let (read, written) = (self.stream.total_in(), self.stream.total_out());
        let status = match self.stream.decompress(input, output, InflateFlush::NoFlush) {
            Ok(status) => status,
            Err(InflateError::NeedDict { .. }) => self.apply_dictionary().map(|()| zlib_rs::Status::Ok)?,
            Err(error) => {
                return Err(OpError::new(
                    "Z_DATA_ERROR",
                    self.stream.error_message().unwrap_or(error.as_str()),
                ));
            }
        };
        Ok(create_step(
            status,
            [self.stream.total_in() - read, self.stream.total_out() - written],
            input,
            output,
        ))
    }
}

pub struct Crc32(pub u32);

impl Transform for Crc32 {
    fn run_step(&mut self, input: &[u8], output: &mut [u8], flush: Flush) -> OpResult<Step> {
        self.0 = zlib_rs::crc32::crc32(self.0, input);
        Ok(match flush {
            Flush::FINISH => Step::with_result(input.len(), &self.0.to_be_bytes(), output),
            _ => Step::without_output(input.len()),
        })
    }
}
