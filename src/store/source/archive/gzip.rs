//! Decompresses every member of a gzip file, and verifies the checksum of each.

use std::io::{self, BufRead, Read};

use flate2::bufread::GzDecoder;

/// Unlike `MultiGzDecoder`, it accepts the zero padding that `bsdtar` writes after a member.
pub struct GzipReader<R> {
    /// `None` after the last member.
    decoder: Option<GzDecoder<R>>,
}

impl<R: BufRead> GzipReader<R> {
    pub fn new(compressed: R) -> Self {
        Self { decoder: Some(GzDecoder::new(compressed)) }
    }
}

impl<R: BufRead> Read for GzipReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let byte_count = decoder.read(buffer)?;
            if byte_count > 0 || buffer.is_empty() {
                return Ok(byte_count);
            }
            let has_next_member = skip_zeros(decoder.get_mut())?;
            let finished = self.decoder.take().filter(|_| has_next_member);
            self.decoder = finished.map(|decoder| GzDecoder::new(decoder.into_inner()));
        }
        Ok(0)
    }
}

/// Consumes leading zero bytes, and returns whether any other byte follows.
pub fn skip_zeros(reader: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let buffer = reader.fill_buf()?;
        if buffer.is_empty() {
            return Ok(false);
        }
        match buffer.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(true),
            zero_count => reader.consume(zero_count),
        }
    }
}
