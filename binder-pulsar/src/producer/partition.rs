//! The producer of one partition, which turns messages into entries.

use std::sync::Arc;
use std::time::SystemTime;

use binder_core::spi::Receipt;
use binder_core::{Error, ErrorKind, Message, Result};
use bytes::Bytes;
use prost::Message as _;
use pulsar::proto::{CommandProducerSuccess, CommandSend, MessageMetadata};

use super::batch;
use super::in_flight::InFlight;
use crate::client::{Attachment, Frames, command};
use crate::format::compression::{MAX_EXPANDED_SIZE, compress};
use crate::format::{key, properties};
use crate::options::{Batching, Compression};

/// How far every entry stays below the broker's limit. A bookie adds a header, and if its own limit is the same as the
/// broker's, the broker tries to store the entry for ever.
const STORAGE_MARGIN: usize = 256;
/// How far a new message stays below the limit, so that it still fits with the headers of a dead letter.
const DEAD_LETTER_MARGIN: usize = 8 * 1024;

#[derive(Clone, Copy)]
pub(super) struct Packing {
    pub(super) compression: Compression,
    /// The message came from the broker, and has grown by its headers or by being expanded. It is
    /// compressed if it has outgrown the limit.
    pub(super) must_fit: bool,
}

pub(super) struct Partition {
    producer: Attachment,
    writer: EntryWriter,
}

impl Partition {
    pub(super) fn new(
        producer: Attachment,
        accepted: CommandProducerSuccess,
        in_flight: Arc<InFlight>,
        packing: Packing,
    ) -> Self {
        let metadata = MessageMetadata {
            // A broker that removes duplicates would drop anything at or below the last id of a producer of this name.
            sequence_id: accepted.last_sequence_id().saturating_add(1).try_into().unwrap_or(0),
            producer_name: accepted.producer_name,
            ..Default::default()
        };
        let limit = producer.max_message_size();
        let max_size = limit - if packing.must_fit { STORAGE_MARGIN } else { DEAD_LETTER_MARGIN }.min(limit / 2);
        Self { writer: EntryWriter { producer_id: producer.id(), metadata, in_flight, packing, max_size }, producer }
    }

    pub(super) fn send(&mut self, sends: impl Iterator<Item = (Message, Receipt)>, batching: Batching) {
        let writer = &mut self.writer;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        writer.metadata.publish_time = now.as_millis().try_into().unwrap_or(u64::MAX);
        // Packed apart from the connection's queue, so that its thread never waits for compression.
        let mut frames = Frames::default();
        if batching.enabled && !writer.in_flight.refuses_batches() {
            // Half, to leave room for the entry's own metadata and for compression that makes it larger.
            for batch in batch::group(sends, batching, writer.max_size.min(MAX_EXPANDED_SIZE) / 2) {
                writer.write_batch(batch, &mut frames);
            }
        } else {
            sends.for_each(|(message, receipt)| writer.write_message(&message, receipt, &mut frames));
        }
        self.producer.write(|queue| queue.append(frames));
    }

    pub(super) async fn close(self) {
        // If this fails, the producer ends with its connection.
        let _ = self.producer.close().await;
    }
}

struct EntryWriter {
    producer_id: u64,
    /// Of the next entry.
    metadata: MessageMetadata,
    in_flight: Arc<InFlight>,
    packing: Packing,
    max_size: usize,
}

impl EntryWriter {
    fn write_message(&mut self, message: &Message, receipt: Receipt, frames: &mut Frames) {
        (self.metadata.partition_key, self.metadata.partition_key_b64_encoded) = key::encode(message.key());
        self.metadata.properties = properties::encode(message);
        self.metadata.num_messages_in_batch = None;
        self.write(message.payload(), [receipt], frames);
    }

    fn write_batch(&mut self, batch: batch::Batch<Receipt>, frames: &mut Frames) {
        let [(first, _), _, ..] = &batch.members[..] else {
            return batch
                .members
                .into_iter()
                .for_each(|(message, receipt)| self.write_message(&message, receipt, frames));
        };
        (self.metadata.partition_key, self.metadata.partition_key_b64_encoded) = key::encode(first.key());
        self.metadata.properties.clear();
        self.metadata.num_messages_in_batch = batch.members.len().try_into().ok();
        self.write(&batch.payload(), batch.members.into_iter().map(|(_, receipt)| receipt), frames);
    }

    fn write(&mut self, payload: &Bytes, receipts: impl IntoIterator<Item = Receipt>, frames: &mut Frames) {
        let packed = match self.pack(payload, self.packing.compression) {
            Err(_) if self.packing.must_fit => self.pack(payload, Compression::Zstd),
            packed => packed,
        };
        match packed {
            Ok(packed) => {
                let MessageMetadata { sequence_id, num_messages_in_batch: num_messages, .. } = self.metadata;
                let send =
                    CommandSend { producer_id: self.producer_id, sequence_id, num_messages, ..Default::default() };
                frames.push_message(&command!(Send, send: send), &self.metadata, &packed);
                self.in_flight.add(sequence_id, receipts);
                self.metadata.sequence_id += 1;
            }
            Err(error) => receipts.into_iter().for_each(|receipt| receipt.complete(Err(error.clone()))),
        }
    }

    /// The size is checked here, because the broker answers an oversize frame by closing the connection.
    fn pack(&mut self, payload: &Bytes, codec: Compression) -> Result<Bytes> {
        let check = |size: usize, limit: usize, whose: &str| match size <= limit {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::InvalidMessage,
                format!("the message is too large: it takes {size} bytes, and {whose} is {limit}"),
            )),
        };
        let is_compressed = codec != Compression::None;
        if is_compressed {
            check(payload.len(), MAX_EXPANDED_SIZE, "the limit before compression")?;
        }
        let (kind, packed) = compress(codec, payload).map_err(|source| {
            Error::new(ErrorKind::InvalidMessage, "cannot compress the message").with_source(source)
        })?;
        self.metadata.compression = is_compressed.then_some(kind.into());
        self.metadata.uncompressed_size = payload.len().try_into().ok();
        check(
            self.metadata.encoded_len() + packed.len(),
            self.max_size,
            "the room within the broker's `maxMessageSize`",
        )?;
        Ok(packed)
    }
}
