//! What AWS's API reference says that it refuses. It shares no code with the binder.

use std::collections::HashSet;

use serde_json::Value;

use super::call::{Call, text};

macro_rules! require {
    ($holds:expr, $($what:tt)*) => {
        if !$holds {
            return Err(format!($($what)*));
        }
    };
}

pub(super) fn check(call: &Call) -> Result<(), String> {
    let (fields, name) = (&call.fields, call.subject());
    let within =
        |value: &Value, least, most| value.is_null() || value.as_i64().is_some_and(|it| (least..=most).contains(&it));
    match &*call.action {
        "CreateQueue" | "CreateTopic" => {
            let (longest, flag) = if call.action == "CreateQueue" { (80, "FifoQueue") } else { (256, "FifoTopic") };
            let base = name.strip_suffix(".fifo").unwrap_or(name);
            require!(name.len() <= longest && is_made_of(base, "-_"), "the name {name:?}");
            require!((fields["Attributes"][flag] == "true") == (base != name), "{flag} and the name's ending");
            let retention = fields["Attributes"]["MessageRetentionPeriod"].as_str().unwrap_or("60");
            require!((60..=1_209_600).contains(&retention.parse().unwrap_or(0)), "the retention");
        }
        "ReceiveMessage" => {
            require!(within(&fields["MaxNumberOfMessages"], 1, 10), "the number of messages");
            require!(within(&fields["WaitTimeSeconds"], 0, 20), "the wait");
            require!(within(&fields["VisibilityTimeout"], 0, 43_200), "the visibility timeout");
            let attempt = &fields["ReceiveRequestAttemptId"];
            require!(attempt.is_null() || (name.ends_with(".fifo") && is_fifo_id(attempt)), "the attempt's id");
        }
        action if action.ends_with("Batch") => {
            let entries = call.entries();
            let ids: HashSet<_> = entries.iter().map(|entry| text(&entry["Id"])).collect();
            require!((1..=10).contains(&entries.len()), "a batch of {}", entries.len());
            require!(
                ids.len() == entries.len() && ids.iter().all(|id| id.len() <= 80 && is_made_of(id, "-_")),
                "the ids"
            );
            for entry in entries {
                require!(within(&entry["VisibilityTimeout"], 0, 43_200), "the visibility timeout");
                require!(within(&entry["DelaySeconds"], 0, 900), "the delay");
                if call.is_send() {
                    check_message(entry, name.ends_with(".fifo"), action == "PublishBatch")?;
                }
            }
            require!(size(call) <= 1 << 20, "a batch of {} bytes", size(call));
        }
        _ => {}
    }
    Ok(())
}

/// The bodies, and the attributes' names, types and values.
pub(super) fn size(call: &Call) -> usize {
    let attribute = |(name, it): (&String, &Value)| {
        let binary = text(&it["BinaryValue"]).trim_end_matches('=').len() * 3 / 4;
        name.len() + text(&it["DataType"]).len() + text(&it["StringValue"]).len() + binary
    };
    let message = |entry: &Value| text(&entry["MessageBody"]).len() + attributes(entry).map(attribute).sum::<usize>();
    call.entries().iter().map(message).sum()
}

fn check_message(entry: &Value, is_fifo: bool, is_sns: bool) -> Result<(), String> {
    require!(is_xml(text(&entry["MessageBody"])), "the body's characters");
    if is_fifo {
        require!(is_fifo_id(&entry["MessageGroupId"]), "the message group");
        require!(is_fifo_id(&entry["MessageDeduplicationId"]), "the deduplication id");
        require!(entry["DelaySeconds"].is_null(), "a delay on a FIFO queue");
    } else {
        require!(entry["MessageDeduplicationId"].is_null(), "a deduplication id outside FIFO");
    }
    require!(attributes(entry).count() <= 10, "more than 10 attributes");
    for (name, attribute) in attributes(entry) {
        let (lower, data_type) = (name.to_lowercase(), text(&attribute["DataType"]));
        let is_reserved = lower.starts_with("aws.") || lower.starts_with("amazon.");
        let has_stray_dot = name.starts_with('.') || name.ends_with('.') || name.contains("..");
        require!(name.len() <= 256 && is_made_of(name, "-_.") && !is_reserved && !has_stray_dot, "the name {name:?}");
        require!(!is_sns || !data_type.contains('.') || data_type == "String.Array", "the type {data_type} on SNS");
        let is_valid = match data_type.split('.').next() {
            Some("String") => is_xml(text(&attribute["StringValue"])),
            Some("Number") => text(&attribute["StringValue"]).parse().is_ok_and(f64::is_finite),
            Some("Binary") => !text(&attribute["BinaryValue"]).is_empty(),
            _ => false,
        };
        require!(is_valid, "the value or the type of {name:?}");
    }
    Ok(())
}

fn attributes(entry: &Value) -> impl Iterator<Item = (&String, &Value)> {
    entry["MessageAttributes"].as_object().into_iter().flatten()
}

fn is_made_of(name: &str, marks: &str) -> bool {
    !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(letter))
}

fn is_fifo_id(id: &Value) -> bool {
    text(id).len() <= 128 && is_made_of(text(id), r##"!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~"##)
}

fn is_xml(text: &str) -> bool {
    let is_allowed = |code| matches!(code, 0x9 | 0xA | 0xD | 0x20..=0xD7FF | 0xE000..=0xFFFD | 0x10000..=0x10FFFF);
    !text.is_empty() && text.chars().map(u32::from).all(is_allowed)
}
