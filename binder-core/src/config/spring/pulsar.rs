//! The keys of Pulsar that are read together.

use super::binders::{Binder, file_path};
use super::binding::Binding;
use super::convert::Convert;
use super::keys::{Draft, Keys};
use super::table::Table;
use super::table::pulsar::{CONNECTION, CONSUMER, PRODUCER};
use crate::Result;
use crate::config::tree::fold;

pub(super) fn binder(spring: &Keys, draft: &mut Draft) -> Result<()> {
    const TOKEN: &str = "client.authentication.param.token";
    let keys = spring.under("pulsar");
    draft.follow(&keys, &[(&CONNECTION, "")])?;
    draft.copy("admin-url", keys.get("admin.service-url"))?;
    let stream = spring.under("cloud.stream.pulsar");
    if stream.0.leaves().iter().any(|(_, leaf)| fold(&leaf.name) == "partitioncount") {
        draft.set_default("admin-url", "http://localhost:8080");
    }
    match keys.get(TOKEN).and_then(|token| token.text()).map(|token| (token, token.strip_prefix("token:"))) {
        Some((file, _)) if file.starts_with("file:") => {
            draft.set("token-file", file_path(file).unwrap_or(file), keys.get(TOKEN));
        }
        Some((_, Some(token))) => draft.set("token", token, keys.get(TOKEN)),
        _ => draft.copy("token", keys.get(TOKEN))?,
    }
    Ok(())
}

pub(super) fn consumer(binding: &Binding<'_>, binder: &Binder, draft: &mut Draft) -> Result<()> {
    let keys = follow(binding, binder, "consumer", &CONSUMER, draft)?;
    if keys.get("subscription.name").or(keys.get("subscription-name")).is_some() {
        draft.set_default("consumer.pulsar.subscription-type", "exclusive");
    }
    draft.set_default("consumer.start-from", "latest");
    if binding.native.get("consumer.consumer-priority").is_none() {
        draft.set_default("consumer.pulsar.priority-level", 0);
    }
    Ok(())
}

pub(super) fn producer(binding: &Binding<'_>, binder: &Binder, draft: &mut Draft) -> Result<()> {
    follow(binding, binder, "producer", &PRODUCER, draft)?;
    // To the Java client, zero is no limit.
    if draft.text("producer.send-timeout") == Some("0s") {
        draft.set("producer.send-timeout", "365d", None);
    }
    for (key, native) in [("partition-key-expression", "key"), ("required-groups", "required-groups")] {
        if let Some(unused) = binding.keys.get(&format!("producer.{key}")) {
            draft.warn(unused, format_args!("ignored, as by Spring on Pulsar; the native `producer.{native}` applies"));
        }
    }
    Ok(())
}

/// Follows the table for one side: Boot's keys, then the binder's, then the binding's.
fn follow(binding: &Binding<'_>, binder: &Binder, side: &str, table: &Table, draft: &mut Draft) -> Result<Keys> {
    let of_binder = binder.spring.under("cloud.stream.pulsar.binder");
    if let Some(count) = of_binder.get("partition-count") {
        draft.convert("partition-count", count, Convert::Positive)?;
    }
    let mut boot = binder.spring.under("pulsar").under(side);
    // These are for Boot's own listeners; the binder always replaces them with the destination.
    boot.0.children.retain(|name, _| !name.starts_with("topics"));
    let own = binder.extended(&binding.named.name, side)?;
    let keys = Keys::layered([Some(&boot.0), of_binder.0.child(side), Some(&own.0)])?;
    draft.follow(&keys, &[(table, "")])?;
    Ok(keys)
}
