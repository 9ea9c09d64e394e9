//! Takes streams apart and changes them behind valid checksums, for the property tests and the fuzzer.

pub(crate) const HEADER: usize = 12;
pub(crate) const PREFIX: usize = 9;

/// The tag and the payload of each frame of a sound stream.
pub(crate) fn split(stream: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let (mut frames, mut rest) = (Vec::new(), &stream[HEADER..]);
    while let [tag, a, b, c, d, ..] = *rest {
        let (frame, after) = rest.split_at(PREFIX + u32::from_le_bytes([a, b, c, d]) as usize);
        frames.push((tag, frame[PREFIX..].to_vec()));
        rest = after;
    }
    frames
}

/// Each four bytes of `edits` drop, repeat or move a frame, or change a byte or a number in one.
pub(crate) fn edited(stream: &[u8], edits: &[u8]) -> Vec<u8> {
    let mut frames = split(stream);
    for &[action, frame, high, low] in edits.as_chunks().0 {
        let (frame, other) = (usize::from(frame) % frames.len(), usize::from(high) % frames.len());
        let (tag, payload) = &mut frames[frame];
        let at = usize::from(u16::from_be_bytes([high, low])) % payload.len();
        match action {
            0..8 if other != frame => drop(frames.remove(frame)),
            8..16 => frames.insert(other, frames[frame].clone()),
            16..24 => frames.swap(frame, other),
            _ if *tag != b'J' => payload[at] = action,
            _ => {
                let start = (at..payload.len()).find(|&at| payload[at].is_ascii_digit()).unwrap_or(at);
                let digits = payload[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                let number = u64::MAX.checked_shr(u32::from(action) % 65).unwrap_or(0);
                let sign = if action >= 195 { "-" } else { "" };
                payload.splice(start..start + digits, format!("{sign}{number}").bytes());
            }
        }
    }
    let with_prefix = |(tag, payload): (u8, Vec<u8>)| {
        [&[tag][..], &(payload.len() as u32).to_le_bytes(), &crc32fast::hash(&payload).to_le_bytes(), &payload].concat()
    };
    stream[..HEADER].iter().copied().chain(frames.into_iter().flat_map(with_prefix)).collect()
}
