//! Brotli, without its large-window extension.

use brotli::enc::StandardAlloc;
use brotli::enc::encode::{BrotliEncoderOperation, BrotliEncoderParameter, BrotliEncoderStateStruct};
use brotli::{BrotliDecompressStream, BrotliResult, BrotliState};
use serde::Deserialize;

use super::{Flush, Status, Step, Transform};
use crate::{OpError, OpResult};

/// The size of the largest window that a stream can request, and of its Huffman tables.
pub const DECODER_MEMORY_BYTES: usize = 20 << 20;

/// Without a flush, the encoder defers its work on up to 16 MiB of input to a single step.
const FLUSH_INTERVAL_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TransformOptions {
    mode: u32,
    quality: u32,
    window_bits: u32,
    size_hint: u32,
}

impl TransformOptions {
    fn window_bits(&self) -> u32 {
        self.window_bits.clamp(10, 24)
    }

    /// Estimates the size in bytes of the ring buffer and the match tables.
    pub(super) fn estimate_memory_bytes(&self) -> usize {
        let window = 1 << self.window_bits();
        match self.quality {
            ..=6 => 2 * window + (12 << 20),
            7..=9 => 2 * window + (40 << 20),
            10.. => 10 * window + (24 << 20),
        }
    }

    pub(super) fn create_transform(self) -> Box<dyn Transform> {
        let mut state = BrotliEncoderStateStruct::new(StandardAlloc::default());
        state.set_parameter(BrotliEncoderParameter::BROTLI_PARAM_MODE, self.mode.min(2));
        state.set_parameter(BrotliEncoderParameter::BROTLI_PARAM_QUALITY, self.quality.min(11));
        state.set_parameter(BrotliEncoderParameter::BROTLI_PARAM_LGWIN, self.window_bits());
        state.set_parameter(BrotliEncoderParameter::BROTLI_PARAM_SIZE_HINT, self.size_hint);
        Box::new(Encoder { state, unflushed_bytes: 0 })
    }
}

struct Encoder {
    state: BrotliEncoderStateStruct<StandardAlloc>,
    unflushed_bytes: usize,
}

impl Transform for Encoder {
    fn run_step(&mut self, input: &[u8], output: &mut [u8], flush: Flush) -> OpResult<Step> {
        // After `FINISH`, the encoder accepts no other operation.
        let is_flush_due = self.unflushed_bytes >= FLUSH_INTERVAL_BYTES && flush == Flush::NONE;
        let (input, operation) = match flush {
            _ if is_flush_due => (&[][..], BrotliEncoderOperation::BROTLI_OPERATION_FLUSH),
            Flush::NONE => (input, BrotliEncoderOperation::BROTLI_OPERATION_PROCESS),
            Flush::FINISH => (input, BrotliEncoderOperation::BROTLI_OPERATION_FINISH),
            _ => (input, BrotliEncoderOperation::BROTLI_OPERATION_FLUSH),
        };
        let (mut available_in, mut read, mut available_out, mut written) = (input.len(), 0, output.len(), 0);
        let is_ok = self.state.compress_stream(
            operation,
            &mut available_in,
            input,
            &mut read,
            &mut available_out,
            output,
            &mut written,
            &mut None,
            &mut |_, _, _, _| (),
        );
        if !is_ok {
            return Err(OpError::new("ERR_BROTLI_COMPRESSION_FAILED", "Compression failed"));
        }
        let is_busy = available_in > 0 || self.state.has_more_output();
        let has_flushed = !is_busy && (is_flush_due || flush != Flush::NONE);
        self.unflushed_bytes = if has_flushed { 0 } else { self.unflushed_bytes + read };
        let status = if self.state.is_finished() {
            Status::Finished
        } else if is_busy || is_flush_due {
            Status::NeedsStep
        } else {
            Status::NeedsInput
        };
        Ok(Step { read, written, status })
    }
}

type Decoder = BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>;

pub(super) fn create_decoder() -> Box<dyn Transform> {
    Box::new(Decoder::new_strict(Default::default(), Default::default(), Default::default()))
}

impl Transform for Decoder {
    fn run_step(&mut self, input: &[u8], output: &mut [u8], _: Flush) -> OpResult<Step> {
        let (mut available_in, mut read, mut available_out, mut written) = (input.len(), 0, output.len(), 0);
        let result = BrotliDecompressStream(
            &mut available_in,
            &mut read,
            input,
            &mut available_out,
            &mut written,
            output,
            &mut 0,
            self,
        );
        let status = match result {
            BrotliResult::ResultSuccess => Status::Finished,
            BrotliResult::NeedsMoreInput if available_out > 0 => Status::NeedsInput,
            BrotliResult::NeedsMoreInput | BrotliResult::NeedsMoreOutput => Status::NeedsStep,
            BrotliResult::ResultFailure => return Err(OpError::new("Z_DATA_ERROR", "Decompression failed")),
        };
        Ok(Step { read, written, status })
    }
}
