//! Pulsar's framing: `size, command size, command`, and for a message `magic, CRC-32C, metadata size, metadata, payload`.
//!
//! The `pulsar` crate's codec copies each payload, has no limit on a frame's size and verifies no checksum.

use std::io::{self, IoSlice};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message as _;
use pulsar::proto::{BaseCommand, MessageMetadata};
use tokio::io::{AsyncWrite, AsyncWriteExt};

const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];
/// A payload below this size is cheaper to copy than to write from where it is.
const COPY_BELOW: usize = 4096;
/// The smallest read buffer. Payloads are slices of it, so a message in hand keeps all of it allocated.
const READ_SIZE: usize = 64 * 1024;

/// A `BaseCommand` of this type, with this one field.
macro_rules! command {
    ($kind:ident, $field:ident: $value:expr) => {
        pulsar::proto::BaseCommand {
            r#type: pulsar::proto::base_command::Type::$kind.into(),
            $field: Some($value),
            ..Default::default()
        }
    };
}
pub(crate) use command;

/// Frames to be written together.
#[derive(Default)]
pub(crate) struct Frames {
    parts: Vec<Bytes>,
    tail: BytesMut,
}

impl Frames {
    pub(crate) fn push(&mut self, command: &BaseCommand) {
        self.push_command(command, 0);
    }

    pub(crate) fn push_message(&mut self, command: &BaseCommand, metadata: &MessageMetadata, payload: &Bytes) {
        let metadata_size = metadata.encoded_len();
        self.push_command(command, CHECKSUM_MAGIC.len() + 4 + 4 + metadata_size + payload.len());
        self.tail.put_slice(&CHECKSUM_MAGIC);
        let checksum_at = self.tail.len();
        self.tail.put_u32(0);
        self.tail.put_u32(metadata_size as u32);
        put_protobuf(&mut self.tail, metadata);
        let (checksum, covered) = self.tail[checksum_at..].split_at_mut(4);
        checksum.copy_from_slice(&crc32c::crc32c_append(crc32c::crc32c(covered), payload).to_be_bytes());
        if payload.len() < COPY_BELOW {
            self.tail.put_slice(payload);
        } else {
            self.parts.extend([self.tail.split().freeze(), payload.clone()]);
        }
    }

    pub(crate) fn append(&mut self, mut later: Self) {
        let parts = [self.tail.split().freeze()].into_iter().chain(later.parts.drain(..)).chain([later.tail.freeze()]);
        self.parts.extend(parts.filter(|part| !part.is_empty()));
    }

    /// Sizes fit 32 bits, because producers keep within the broker's limit, which does.
    fn push_command(&mut self, command: &BaseCommand, rest: usize) {
        let size = command.encoded_len();
        self.tail.put_u32((4 + size + rest) as u32);
        self.tail.put_u32(size as u32);
        put_protobuf(&mut self.tail, command);
    }

    pub(super) async fn write_to(&mut self, socket: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let parts = self.parts.iter().map(|part| &part[..]).chain([&self.tail[..]]);
        let mut slices: Vec<_> = parts.filter(|part| !part.is_empty()).map(IoSlice::new).collect();
        let mut unwritten = &mut slices[..];
        while !unwritten.is_empty() {
            match socket.write_vectored(unwritten).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut unwritten, written),
            }
        }
        self.parts.clear();
        self.tail.clear();
        socket.flush().await
    }
}

/// Takes the next whole frame out of what was read: its command, and what follows that. If there is none yet, it makes
/// room to read more.
pub(super) fn take_frame(buffer: &mut BytesMut, max_size: usize) -> io::Result<Option<(Bytes, Bytes)>> {
    let malformed = |problem: String| io::Error::new(io::ErrorKind::InvalidData, problem);
    let size = buffer.first_chunk().map_or(0, |size| u32::from_be_bytes(*size) as usize);
    if size > max_size {
        return Err(malformed(format!("it sent a frame of {size} bytes, so it may not be Pulsar's binary protocol")));
    }
    if let missing @ 1.. = (4 + size).saturating_sub(buffer.len()) {
        if buffer.capacity() - buffer.len() < missing.max(READ_SIZE / 16) {
            // Room for several more frames like this one, because the last is cut off, and copied when the buffer is full.
            buffer.reserve(missing + size.saturating_mul(16).clamp(READ_SIZE, 16 * READ_SIZE));
        }
        return Ok(None);
    }
    buffer.advance(4);
    let mut frame = buffer.split_to(size).freeze();
    let command = take_sized(&mut frame).ok_or_else(|| malformed("it sent a truncated command".to_owned()))?;
    Ok(Some((command, frame)))
}

pub(crate) fn put_protobuf(buffer: &mut BytesMut, message: &impl prost::Message) {
    // It fails only for want of room, and this buffer grows.
    let _ = message.encode(buffer);
}

/// Takes a 32-bit size and that many bytes.
pub(crate) fn take_sized(bytes: &mut Bytes) -> Option<Bytes> {
    let size = bytes.try_get_u32().ok()? as usize;
    (size <= bytes.len()).then(|| bytes.split_to(size))
}

/// What follows the command in a message's frame.
pub(crate) struct Envelope {
    pub(crate) metadata: Bytes,
    pub(crate) payload: Bytes,
    pub(crate) is_intact: bool,
}

impl Envelope {
    pub(crate) fn open(mut bytes: Bytes) -> Self {
        let mut is_intact = true;
        if bytes.starts_with(&CHECKSUM_MAGIC) {
            bytes.advance(CHECKSUM_MAGIC.len());
            is_intact = bytes.try_get_u32().is_ok_and(|checksum| checksum == crc32c::crc32c(&bytes));
        }
        let metadata = take_sized(&mut bytes);
        Self { is_intact: is_intact && metadata.is_some(), metadata: metadata.unwrap_or_default(), payload: bytes }
    }
}

#[cfg(test)]
mod tests {
    use pulsar::proto::CommandSend;

    use super::*;

    async fn written(payloads: &[Bytes]) -> Vec<u8> {
        let (mut frames, mut wire) = (Frames::default(), Vec::new());
        for payload in payloads {
            frames.push_message(&command!(Send, send: CommandSend::default()), &MessageMetadata::default(), payload);
        }
        frames.write_to(&mut wire).await.unwrap();
        wire
    }

    #[tokio::test]
    async fn frames_survive_any_split_into_reads() {
        let payloads = [0, 1, COPY_BELOW, 7, 3 * READ_SIZE].map(|size| Bytes::from(vec![size as u8; size]));
        let wire = written(&payloads).await;
        for read_size in [1, 3, 1000, wire.len()] {
            let (mut buffer, mut read) = (BytesMut::new(), Vec::new());
            for chunk in wire.chunks(read_size) {
                buffer.put_slice(chunk);
                while let Some((_, rest)) = take_frame(&mut buffer, 1 << 20).unwrap() {
                    let envelope = Envelope::open(rest);
                    assert!(envelope.is_intact);
                    read.push(envelope.payload);
                }
            }
            assert_eq!(read, payloads);
        }
    }

    #[tokio::test]
    async fn a_changed_payload_is_noticed() {
        let mut wire = written(&["payload".into()]).await;
        *wire.last_mut().unwrap() ^= 1;
        let (_, rest) = take_frame(&mut wire[..].into(), 1000).unwrap().unwrap();
        assert!(!Envelope::open(rest).is_intact);
    }

    #[test]
    fn another_protocol_is_refused_before_anything_is_allocated() {
        let mut buffer = BytesMut::from("HTTP/1.1 400 Bad Request");
        assert!(take_frame(&mut buffer, 1 << 20).is_err());
        assert!(buffer.capacity() < 100);
    }
}
