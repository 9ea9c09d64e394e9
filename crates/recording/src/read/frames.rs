//! Finds the sound frames in a stream of any length, holding little more than one frame in memory.

use std::io::{self, Read};

use crate::{CLOSEUP_TAG, JSON_TAG, LESSER_TAG, READINGS_TAG, TICKS_TAG};

/// Tag, payload length and checksum.
const FRAME_HEADER: usize = 9;
const TAGS: [u8; 5] = [TICKS_TAG, READINGS_TAG, CLOSEUP_TAG, LESSER_TAG, JSON_TAG];
const CHUNK: usize = 64 << 10;
/// Far above any real record. Four bytes of text, taken for a length, would say 512 MiB or more.
const LARGEST_PAYLOAD: usize = 64 << 20;

pub(crate) struct Frames<R> {
    source: R,
    buffer: Vec<u8>,
    /// Where the bytes that have not been looked at begin in `buffer`.
    position: usize,
    /// Each tag in damaged bytes may sum a long payload in vain, so only this many more bytes are summed in vain.
    ration: usize,
    /// How many bytes belonged to no sound frame.
    pub(crate) skipped: usize,
    /// A stream that is still being written would otherwise go on in the middle of a frame that was taken for damage.
    has_ended: bool,
}

impl<R: Read> Frames<R> {
    /// `source` starts at a frame, and is about `length` bytes long.
    pub(crate) fn new(source: R, length: usize) -> Self {
        Self {
            source,
            buffer: Vec::new(),
            position: 0,
            ration: length.saturating_mul(4).saturating_add(1 << 20),
            skipped: 0,
            has_ended: false,
        }
    }

    /// Gives the frame that starts here to `take`, which says whether it is sound, or else skips to the next tag.
    /// Returns false at the end.
    pub(crate) fn advance(&mut self, take: impl FnOnce(u8, &[u8]) -> bool) -> io::Result<bool> {
        if self.ahead(FRAME_HEADER)?.is_empty() {
            return Ok(false);
        }
        if let Some(Header { tag, length, sum }) = header(&self.buffer[self.position..]).filter(|_| self.ration > 0)
            && let Some(payload) = self.ahead(FRAME_HEADER + length)?.get(FRAME_HEADER..FRAME_HEADER + length)
        {
            if crc32fast::hash(payload) == sum && take(tag, payload) {
                self.position += FRAME_HEADER + length;
                return Ok(true);
            }
            self.ration = self.ration.saturating_sub(length);
        }
        let damage = 1 + until_tag(&self.buffer[self.position + 1..]);
        self.position += damage;
        self.skipped += damage;
        Ok(true)
    }

    /// At least `length` bytes from here on, unless the stream ends sooner.
    fn ahead(&mut self, length: usize) -> io::Result<&[u8]> {
        let missing = length.saturating_sub(self.buffer.len() - self.position);
        if missing > 0 && !self.has_ended {
            // Moving a long buffer at each of many false tags would take quadratic time.
            if self.position >= self.buffer.len() / 2 {
                self.buffer.drain(..std::mem::take(&mut self.position));
            }
            let wanted = missing.max(CHUNK);
            self.has_ended = self.source.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        }
        Ok(&self.buffer[self.position..])
    }
}

struct Header {
    tag: u8,
    /// Of the payload, as is the checksum.
    length: usize,
    sum: u32,
}

/// The start of `bytes`, if it has the shape of a header.
fn header(bytes: &[u8]) -> Option<Header> {
    let (&tag, rest) = bytes.split_first().filter(|(tag, _)| TAGS.contains(tag))?;
    let (length, rest) = rest.split_first_chunk()?;
    let length = u32::from_le_bytes(*length) as usize;
    (length <= LARGEST_PAYLOAD).then_some(Header { tag, length, sum: u32::from_le_bytes(*rest.first_chunk()?) })
}

fn until_tag(bytes: &[u8]) -> usize {
    // A crash can leave gigabytes of zeros, which one comparison passes over faster than a search.
    static ZEROS: [u8; CHUNK / 2] = [0; CHUNK / 2];
    let block = bytes.len().min(ZEROS.len());
    if bytes[..block] == ZEROS[..block] {
        return block;
    }
    bytes.iter().position(|byte| TAGS.contains(byte)).unwrap_or(bytes.len())
}
