//! An entry is what the broker stores, delivers and has acknowledged: one message, or a producer's batch of them.

use binder_core::{BoxError, Error, ErrorKind, Message};
use bytes::Bytes;
use prost::Message as _;
use pulsar::proto::{CommandMessage, KeyValue, MessageIdData, MessageMetadata, SingleMessageMetadata};

use super::{compression, key, properties};
use crate::client::{Envelope, take_sized};

/// The most messages in a batch.
pub(crate) const MAX_BATCH: u32 = 100_000;
const MAX_PROPERTIES: usize = 4096;

/// On a message that could not be unpacked: its entry's `MessageMetadata` in protobuf, which holds what is needed to
/// decrypt, expand or reassemble the payload.
const RAW_METADATA: &str = "multibinder-pulsar-metadata";

/// An entry's place in its partition. Later entries compare as greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EntryId {
    // Signed, because the broker writes "before the first" as -1.
    pub(crate) ledger: i64,
    pub(crate) entry: i64,
}

impl From<&MessageIdData> for EntryId {
    fn from(id: &MessageIdData) -> Self {
        Self { ledger: id.ledger_id.cast_signed(), entry: id.entry_id.cast_signed() }
    }
}

impl From<EntryId> for MessageIdData {
    fn from(id: EntryId) -> Self {
        Self { ledger_id: id.ledger.cast_unsigned(), entry_id: id.entry.cast_unsigned(), ..Self::default() }
    }
}

/// One message of an entry.
pub(crate) struct Member {
    pub(crate) message: Message,
    /// Its place in the batch, if the entry is one.
    pub(crate) index: Option<u32>,
    pub(crate) defect: Option<Error>,
}

/// An entry as it arrived. It stays packed until there is room for its messages.
pub(crate) struct Entry {
    pub(crate) id: EntryId,
    /// A bit for each member of a batch that is not acknowledged yet. It is empty if none is.
    unacknowledged: Vec<i64>,
    metadata: MessageMetadata,
    envelope: Envelope,
    unreadable: Option<prost::DecodeError>,
}

/// The one field that is needed even if the rest of the metadata cannot be read, to keep count of permits.
#[derive(prost::Message)]
struct BatchSize {
    #[prost(int32, optional, tag = "11")]
    num_messages_in_batch: Option<i32>,
}

impl Entry {
    pub(crate) fn new(command: CommandMessage, envelope: Bytes) -> Self {
        let envelope = Envelope::open(envelope);
        let (metadata, unreadable) = match MessageMetadata::decode(&envelope.metadata[..]) {
            Ok(metadata) => (metadata, None),
            Err(error) => {
                let BatchSize { num_messages_in_batch } = BatchSize::decode(&envelope.metadata[..]).unwrap_or_default();
                (MessageMetadata { num_messages_in_batch, ..Default::default() }, Some(error))
            }
        };
        Self { id: (&command.message_id).into(), unacknowledged: command.ack_set, metadata, envelope, unreadable }
    }

    /// How many permits the broker took for it.
    pub(crate) fn permits(&self) -> u32 {
        match &self.unacknowledged[..] {
            [] => self.metadata.num_messages_in_batch().max(0).cast_unsigned(),
            words => words.iter().map(|word| word.count_ones()).sum(),
        }
    }

    pub(crate) fn may_have_keys(&self) -> bool {
        let MessageMetadata { partition_key, ordering_key, num_messages_in_batch, .. } = &self.metadata;
        partition_key.is_some() || ordering_key.is_some() || num_messages_in_batch.is_some()
    }

    /// In milliseconds since 1970.
    pub(crate) fn publish_time(&self) -> Option<i64> {
        self.metadata.publish_time.try_into().ok().filter(|time| *time > 0)
    }

    /// Appends the messages that are still to be handled, or else the entry as it is, with its defect.
    pub(crate) fn unpack(mut self, into: &mut Vec<Member>) {
        let before = into.len();
        if let Err(cause) = self.try_unpack(into) {
            into.truncate(before);
            let defect = Error::new(ErrorKind::InvalidMessage, "cannot unpack the message").with_source(cause);
            self.metadata.properties.truncate(MAX_PROPERTIES / 2);
            let message =
                self.take_message(self.envelope.payload.clone()).with_header(RAW_METADATA, self.envelope.metadata);
            into.push(Member { message, index: None, defect: Some(defect) });
        }
    }

    fn try_unpack(&mut self, into: &mut Vec<Member>) -> Result<(), BoxError> {
        let metadata = &self.metadata;
        if !self.envelope.is_intact {
            return Err("its checksum is wrong".into());
        } else if let Some(error) = self.unreadable.take() {
            return Err(error.into());
        } else if !metadata.encryption_keys.is_empty() {
            return Err("it is encrypted, which is not supported".into());
        } else if metadata.num_chunks_from_msg() > 1 {
            return Err("it is one chunk of a larger message, which is not supported".into());
        }
        check_count(&metadata.properties)?;
        let codec = metadata.compression.unwrap_or_default().try_into()?;
        let payload = compression::expand(codec, &self.envelope.payload, metadata.uncompressed_size() as usize)?;
        match metadata.num_messages_in_batch.map(i32::cast_unsigned) {
            None => into.push(Member { message: self.take_message(payload), index: None, defect: None }),
            Some(count @ 1..=MAX_BATCH) => self.split(payload, count, into)?,
            Some(count) => {
                return Err(format!("it is a batch of {count} messages, and the limit is {MAX_BATCH}").into());
            }
        }
        Ok(())
    }

    fn split(&self, mut batch: Bytes, count: u32, into: &mut Vec<Member>) -> Result<(), BoxError> {
        const TRUNCATED: &str = "its batch is truncated";
        for index in 0..count {
            let single = SingleMessageMetadata::decode(take_sized(&mut batch).ok_or(TRUNCATED)?)?;
            let size =
                usize::try_from(single.payload_size).ok().filter(|size| *size <= batch.len()).ok_or(TRUNCATED)?;
            let payload = batch.split_to(size);
            check_count(&single.properties)?;
            if self.awaits(index) && !single.compacted_out() {
                let key = key::decode(single.partition_key, single.partition_key_b64_encoded);
                let message = assemble(payload, key, single.ordering_key, single.properties);
                into.push(Member { message, index: Some(index), defect: None });
            }
        }
        Ok(())
    }

    fn awaits(&self, index: u32) -> bool {
        let word = self.unacknowledged.get(index as usize / 64);
        self.unacknowledged.is_empty() || word.is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    fn take_message(&mut self, payload: Bytes) -> Message {
        let metadata = &mut self.metadata;
        let key = key::decode(metadata.partition_key.take(), metadata.partition_key_b64_encoded);
        assemble(payload, key, metadata.ordering_key.take(), std::mem::take(&mut metadata.properties))
    }
}

fn assemble(payload: Bytes, key: Option<Bytes>, ordering_key: Option<Vec<u8>>, properties: Vec<KeyValue>) -> Message {
    let message = properties::decode(properties, Message::new(payload));
    match key.or(ordering_key.map(Bytes::from)) {
        Some(key) => message.with_key(key),
        None => message,
    }
}

fn check_count(properties: &[KeyValue]) -> Result<(), String> {
    match properties.len() {
        0..=MAX_PROPERTIES => Ok(()),
        count => Err(format!("it has {count} properties, and the limit is {MAX_PROPERTIES}")),
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use pulsar::proto::{CompressionType, EncryptionKeys};

    use super::*;

    fn sized(part: &[u8], rest: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_u32(part.len() as u32);
        [&bytes, part, rest].concat()
    }

    fn entry(metadata: &[u8], payload: &[u8], ack_set: &[i64]) -> Entry {
        Entry::new(CommandMessage { ack_set: ack_set.into(), ..Default::default() }, sized(metadata, payload).into())
    }

    fn unpacked(entry: Entry) -> Vec<Member> {
        let mut members = Vec::new();
        entry.unpack(&mut members);
        members
    }

    fn batch_of(count: i32) -> MessageMetadata {
        MessageMetadata { num_messages_in_batch: Some(count), ..Default::default() }
    }

    #[test]
    fn members_that_another_consumer_acknowledged_are_left_out() {
        let single = SingleMessageMetadata { payload_size: 1, ..Default::default() }.encode_to_vec();
        let payload: Vec<u8> = (0..70).flat_map(|index| sized(&single, &[index])).collect();
        let entry = entry(&batch_of(70).encode_to_vec(), &payload, &[0b10, 0b100]);
        assert_eq!(entry.permits(), 2);
        let members: Vec<_> = unpacked(entry).iter().map(|it| (it.index, it.message.payload()[0])).collect();
        assert_eq!(members, [(Some(1), 1), (Some(66), 66)]);
    }

    #[test]
    fn what_cannot_be_unpacked_is_kept_whole_with_its_metadata() {
        let plain = MessageMetadata::default;
        let zstd = Some(CompressionType::Zstd.into());
        let cases = [
            (MessageMetadata { encryption_keys: vec![EncryptionKeys::default()], ..batch_of(3) }, "encrypted"),
            (MessageMetadata { num_chunks_from_msg: Some(2), ..plain() }, "chunk"),
            (MessageMetadata { compression: zstd, uncompressed_size: Some(u32::MAX), ..plain() }, "limit"),
            (MessageMetadata { compression: Some(99), ..plain() }, "99"),
            (MessageMetadata { properties: vec![KeyValue::default(); MAX_PROPERTIES + 1], ..plain() }, "properties"),
            (batch_of(2), "truncated"),
            (batch_of(i32::MAX), "limit"),
        ];
        for (metadata, reason) in cases {
            let metadata = metadata.encode_to_vec();
            let [member] = &unpacked(entry(&metadata, b"payload", &[]))[..] else { panic!("{reason}") };
            assert!(member.defect.as_ref().unwrap().to_string().contains(reason), "{:?}", member.defect);
            assert_eq!(member.message.payload(), "payload");
            assert_eq!(member.message.headers().get(RAW_METADATA), Some(&metadata.into()));
        }
    }

    #[test]
    fn a_batch_whose_key_is_not_text_still_counts_its_permits() {
        let key_field = [6 << 3 | 2, 1, 0xff];
        let entry = entry(&[&key_field, &batch_of(5).encode_to_vec()[..]].concat(), b"", &[]);
        assert_eq!(entry.permits(), 5);
        assert!(unpacked(entry)[0].defect.is_some());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_payload_gives_its_members_or_one_defect(
            payload in prop::collection::vec(0..6u8, 0..40),
            count in prop::option::of(-1..4),
            codec in 0..5,
            size in 0..64u32,
        ) {
            let mut metadata = MessageMetadata { num_messages_in_batch: count, ..Default::default() };
            (metadata.compression, metadata.uncompressed_size) = (Some(codec), Some(size));
            let members = unpacked(entry(&metadata.encode_to_vec(), &payload, &[]));
            match &members[..] {
                [Member { defect: Some(_), message, .. }] => prop_assert_eq!(message.payload(), &payload),
                _ => prop_assert_eq!(members.len() as i32, count.unwrap_or(1)),
            }
        }
    }
}
