//! Reads what Spring's producers compress and batch.

use std::io::Read;

use binder_core::spi::{Delivery, Native};
use binder_core::{Bytes, Headers, Message, Result};
use flate2::read::{MultiGzDecoder, ZlibDecoder};

use super::names::{BATCH_FORMAT, BATCH_SIZE, CONTENT_ENCODING};
use super::record::{Packing, Record};
use crate::errors::invalid_message;

/// The most messages in one batch. Its members' tags count up from its own.
pub(crate) const MAX_BATCH_SIZE: u64 = 1 << 16;
const LENGTH_PREFIXED: &str = "lengthHeader4";

/// Appends the messages that a delivery holds: at least one. What cannot be unpacked stays as it came, with a defect.
pub(crate) fn unpack(mut delivery: Delivery, max_expanded_size: usize, into: &mut Vec<Delivery>) {
    if delivery.message.headers().get_str(BATCH_FORMAT) != Some(LENGTH_PREFIXED) {
        delivery.defect = decompress(&mut delivery, max_expanded_size).err();
        return into.push(delivery);
    }
    let (body, mut headers) = (delivery.message.payload().clone(), delivery.message.headers().clone());
    match expand(&body, &mut headers, max_expanded_size).and_then(|expanded| split(expanded.unwrap_or(body.clone()))) {
        Ok(payloads) => {
            headers.retain(|name| name != BATCH_FORMAT && name != BATCH_SIZE);
            note_packing(&mut delivery, Packing::Batch(body.len()));
            let has_several = payloads.len() > 1;
            into.extend(payloads.into_iter().zip(0..).map(|(payload, index)| {
                let mut member = delivery.clone();
                member.message = like(&delivery.message, payload).with_headers(headers.clone());
                member.tag += index;
                member.position.id =
                    member.position.id.map(|id| if has_several { format!("{id}:{index}") } else { id });
                member
            }));
        }
        Err(defect) => {
            delivery.defect = Some(defect);
            into.push(delivery);
        }
    }
}

/// Expands the payload of a delivery, if it is compressed. An error leaves it as it was.
pub(crate) fn decompress(delivery: &mut Delivery, max_expanded_size: usize) -> Result<()> {
    if delivery.message.headers().get(CONTENT_ENCODING).is_none() {
        return Ok(());
    }
    let (body, mut headers) = (delivery.message.payload().clone(), delivery.message.headers().clone());
    if let Some(payload) = expand(&body, &mut headers, max_expanded_size)? {
        let expanded = like(&delivery.message, payload).with_headers(headers);
        // A batch's members get no id, since they would all have that of the first.
        delivery.message = delivery.message.id().into_iter().fold(expanded, Message::with_id);
        note_packing(delivery, Packing::Compressed(body));
    }
    Ok(())
}

fn note_packing(delivery: &mut Delivery, packing: Packing) {
    let record = delivery.native.as_ref().and_then(Native::get::<Record>);
    delivery.native = record.map(|record| Native::new(Record { properties: record.properties.clone(), packing }));
}

/// `None` if it is not compressed.
fn expand(payload: &Bytes, headers: &mut Headers, limit: usize) -> Result<Option<Bytes>> {
    let encodings = headers.get_str(CONTENT_ENCODING).unwrap_or_default().to_owned();
    // Spring puts the compression before any encoding that the message had, with either separator.
    let (compression, rest) = encodings.split_once([',', ':']).unwrap_or((&encodings, ""));
    let decoder: Box<dyn Read> = match compression {
        "gzip" => Box::new(MultiGzDecoder::new(payload.as_ref())),
        "deflate" => Box::new(ZlibDecoder::new(payload.as_ref())),
        _ => return Ok(None),
    };
    let mut expanded = Vec::new();
    let read = decoder.take(limit as u64 + 1).read_to_end(&mut expanded);
    read.map_err(|cause| invalid_message(format!("the payload is not valid {compression}")).with_source(cause))?;
    if expanded.len() > limit {
        return Err(invalid_message(format!("the payload expands past `max-expanded-size`, which is {limit} bytes")));
    }
    match rest.trim() {
        "" => drop(headers.remove(CONTENT_ENCODING)),
        earlier => headers.insert(CONTENT_ENCODING, earlier),
    }
    Ok(Some(expanded.into()))
}

fn split(mut batch: Bytes) -> Result<Vec<Bytes>> {
    let mut payloads = Vec::new();
    while payloads.is_empty() || !batch.is_empty() {
        let length = batch.split_first_chunk().and_then(|(length, rest)| {
            usize::try_from(u32::from_be_bytes(*length)).ok().filter(|length| *length <= rest.len())
        });
        let length = length.ok_or_else(|| invalid_message("the batch ends in the middle of a message"))?;
        if payloads.len() as u64 == MAX_BATCH_SIZE {
            return Err(invalid_message(format!("the batch holds more than {MAX_BATCH_SIZE} messages")));
        }
        payloads.push(batch.split_to(4 + length).split_off(4));
    }
    Ok(payloads)
}

fn like(original: &Message, payload: Bytes) -> Message {
    let mut message = Message::new(payload);
    if let Some(key) = original.key() {
        message = message.with_key(key.clone());
    }
    if let Some(content_type) = original.content_type() {
        message = message.with_content_type(content_type.to_owned());
    }
    match original.priority() {
        Some(priority) => message.with_priority(priority),
        None => message,
    }
}
