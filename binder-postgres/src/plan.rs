//! What a binding becomes on PostgreSQL, worked out offline.

use binder_core::spi::{ConsumerSpec, Distribution, Effect, Plan, ProducerSpec};
use binder_core::{Error, ErrorKind, Result};

use crate::groups::dead_letter_destination;

/// A dead-letter destination, which is made of two names, must fit an index entry together with its group's.
const MAX_NAME: usize = 1000;

pub(crate) fn consumer(spec: &ConsumerSpec) -> Result<Plan> {
    let mut names = vec![("destination", spec.destination.clone())];
    names.extend(spec.group.clone().map(|group| ("group", group)));
    names.iter().try_for_each(|(key, name)| check_name(&spec.name, key, name))?;
    if let Some(name) = &spec.dead_letter_destination {
        check_name(&spec.name, "dead-letter.destination", name)?;
    }
    names.extend(spec.dead_letter.then(|| ("dead-letter destination", dead_letter_destination(spec))));

    let mut plan = Plan::default();
    plan.names = names;
    plan.consumer_priority = consumer_priority(spec);
    plan.queue_max_priority = queue_max_priority(spec);
    plan.counts_deliveries = true;
    plan.warnings.extend(spec.partition_count.map(|_| unpartitioned("partition-count")));
    plan.warnings.extend(spec.instance_index.map(|_| unpartitioned("instance-index")));
    Ok(plan)
}

pub(crate) fn producer(spec: &ProducerSpec) -> Result<Plan> {
    check_name(&spec.name, "destination", &spec.destination)?;
    let mut plan = Plan::default();
    plan.names.push(("destination", spec.destination.clone()));
    for group in spec.required_groups.iter().filter_map(|required| required.consumer.group.clone()) {
        check_name(&spec.name, "required-groups", &group)?;
        plan.names.push(("group", group));
    }
    plan.warnings.extend(spec.partition_count.map(|_| unpartitioned("partition-count")));
    plan.warnings.extend(spec.partition_key.as_ref().map(|_| unpartitioned("partition-key")));
    Ok(plan)
}

pub(crate) fn consumer_priority(spec: &ConsumerSpec) -> Effect {
    let top = i64::from(spec.consumer_priority.unwrap_or(0));
    match spec.distribution {
        Distribution::Spread => {
            Effect::Applied(format!("priority {top} down to {}", top + 1 - spec.max_concurrency as i64))
        }
        _ if spec.consumer_priority.is_some() => Effect::Applied(format!("priority {top}")),
        _ => Effect::Unset,
    }
}

pub(crate) fn queue_max_priority(spec: &ConsumerSpec) -> Effect {
    spec.queue_max_priority.map_or(Effect::Unset, |most| Effect::Applied(format!("priorities 0 to {most}")))
}

fn unpartitioned(key: &str) -> String {
    format!("`{key}` has no effect: PostgreSQL has no partitions; `key-order: group` keeps a key's messages in order")
}

fn check_name(binding: &str, key: &str, name: &str) -> Result<()> {
    if name.len() <= MAX_NAME && !name.contains('\0') {
        return Ok(());
    }
    let problem = format!("binding `{binding}`: on PostgreSQL, `{key}` may have {MAX_NAME} bytes at most, and no NUL");
    Err(Error::new(ErrorKind::Config, problem))
}
