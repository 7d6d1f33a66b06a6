//! Moves strings between Rust's UTF-8 and V8's Latin-1 or UTF-16.
//!
//! V8 converts a byte at a time once a text has one character beyond ASCII, which for a long text
//! costs several times what the rest of a call does.

use encoding_rs::mem;
use v8::{Local, NewStringType, ValueViewData};

/// For shorter strings, V8's own conversion is as fast.
const MIN_VECTORIZED_BYTES: usize = 256;

/// Returns `None` if `text` exceeds V8's maximum string length, about 512 MiB.
pub fn to_v8<'s>(scope: &v8::PinScope<'s, '_>, text: &str) -> Option<Local<'s, v8::String>> {
    if text.is_ascii() {
        return v8::String::new_from_one_byte(scope, text.as_bytes(), NewStringType::Normal);
    } else if text.len() < MIN_VECTORIZED_BYTES {
        return v8::String::new(scope, text);
    }
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it runs only where the CPU has the features.
    if let Some(latin1) = avx512::is_available().then(|| unsafe { avx512::encode_latin1(text) }).flatten() {
        return v8::String::new_from_one_byte(scope, &latin1, NewStringType::Normal);
    }
    v8::String::new_from_two_byte(scope, &to_utf16(text), NewStringType::Normal)
}

/// Code and prose are mostly ASCII, and a block of that is widened with vector instructions.
fn to_utf16(mut text: &str) -> Vec<u16> {
    const BLOCK_BYTES: usize = 128;
    let (mut units, mut converted) = (Vec::with_capacity(text.len()), [0; BLOCK_BYTES]);
    while !text.is_empty() {
        let block;
        (block, text) = text.split_at(text.floor_char_boundary(BLOCK_BYTES));
        if block.is_ascii() {
            units.extend(block.as_bytes().iter().map(|&byte| u16::from(byte)));
        } else {
            let length = mem::convert_str_to_utf16(block, &mut converted);
            units.extend_from_slice(&converted[..length]);
        }
    }
    units
}

/// A lone surrogate becomes U+FFFD.
pub fn from_v8(scope: &mut v8::PinScope, string: Local<v8::String>) -> String {
    let converted = match v8::ValueView::new(scope, string).data() {
        #[cfg(target_arch = "x86_64")]
        ValueViewData::OneByte(latin1) if latin1.len() >= MIN_VECTORIZED_BYTES && avx512::is_available() => {
            // SAFETY: the CPU has the features.
            unsafe { avx512::decode_latin1_blocks(latin1) }
        }
        ValueViewData::OneByte(latin1) => Some(mem::decode_latin1(latin1).into_owned()),
        ValueViewData::TwoByte(_) => None,
    };
    converted.unwrap_or_else(|| string.to_rust_string_lossy(scope))
}

/// Latin-1, 64 bytes at a time. The one library that does this is C++, and V8 has its own copy of
/// it, with which a second would clash.
#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;

    pub fn is_available() -> bool {
        is_x86_feature_detected!("avx512vbmi2") && is_x86_feature_detected!("avx512bw")
    }

    /// Calls `visit` for each block of `N` bytes of `text`, the last one padded with zeroes, and returns
    /// the number of padding bytes. A fixed block size keeps the loop free of masks.
    #[inline(always)]
    fn for_each_block<const N: usize>(
        text: &[u8],
        mut visit: impl FnMut(&[u8; N]) -> Option<()>,
    ) -> Option<usize> {
        let (blocks, rest) = text.as_chunks();
        let mut last = [0; N];
        last[..rest.len()].copy_from_slice(rest);
        for block in blocks {
            visit(block)?;
        }
        visit(&last).map(|()| N - rest.len())
    }

    /// Appends those of the 64 `bytes` that `keep` has a bit for.
    #[target_feature(enable = "avx512vbmi2,popcnt")]
    fn append_selected(output: &mut Vec<u8>, bytes: __m512i, keep: u64) {
        let spare_capacity: &mut [_; 64] =
            output.spare_capacity_mut().first_chunk_mut().expect("the caller reserves 64 spare bytes");
        // SAFETY: the store fills `spare_capacity`, and the new length does not exceed it.
        unsafe {
            _mm512_storeu_si512(spare_capacity.as_mut_ptr().cast(), _mm512_maskz_compress_epi8(keep, bytes));
            output.set_len(output.len() + keep.count_ones() as usize);
        }
    }

    /// U+0080 to U+00BF are `C2 xx` in UTF-8, and U+00C0 to U+00FF are `C3` and 0x40 less.
    #[target_feature(enable = "avx512bw,avx512vbmi2,popcnt")]
    pub fn encode_latin1(text: &str) -> Option<Vec<u8>> {
        let mut latin1 = Vec::with_capacity(text.len() + 64);
        let mut ended_in_c3 = 0;
        let padding = for_each_block(text.as_bytes(), |block: &[u8; 64]| {
            // SAFETY: the block has the size of the vector.
            let bytes = unsafe { _mm512_loadu_si512(block.as_ptr().cast()) };
            let at_least = |byte: u8| _mm512_cmpge_epu8_mask(bytes, _mm512_set1_epi8(byte as i8));
            let (leads, c3) = (at_least(0xC2), at_least(0xC3));
            let raised = _mm512_mask_add_epi8(bytes, c3 << 1 | ended_in_c3, bytes, _mm512_set1_epi8(0x40));
            append_selected(&mut latin1, raised, !leads);
            ended_in_c3 = c3 >> 63;
            (at_least(0xC4) == 0).then_some(())
        })?;
        latin1.truncate(latin1.len() - padding);
        Some(latin1)
    }

    #[target_feature(enable = "avx512bw,avx512vbmi2,popcnt")]
    pub fn decode_latin1_blocks(latin1: &[u8]) -> Option<String> {
        let mut utf8 = Vec::with_capacity(2 * latin1.len() + 64);
        let padding = for_each_block(latin1, |block: &[u8; 32]| {
            // SAFETY: the block has the size of the vector.
            let wide = _mm512_cvtepu8_epi16(unsafe { _mm256_loadu_si256(block.as_ptr().cast()) });
            // Each character gets two bytes, of which ASCII keeps only the second.
            let lead = _mm512_or_si512(_mm512_srli_epi16(wide, 6), _mm512_set1_epi16(0xC0));
            let unchanged = _mm512_slli_epi16(wide, 8);
            let accented = _mm512_movepi8_mask(unchanged);
            let lowered = _mm512_and_si512(unchanged, _mm512_set1_epi8(!0x40));
            let last = _mm512_mask_mov_epi8(unchanged, accented, lowered);
            append_selected(&mut utf8, _mm512_or_si512(lead, last), 0xAAAA_AAAA_AAAA_AAAA | accented >> 1);
            Some(())
        })?;
        utf8.truncate(utf8.len() - padding);
        // SAFETY: every character was written as ASCII or as a two-byte sequence.
        Some(unsafe { String::from_utf8_unchecked(utf8) })
    }
}
