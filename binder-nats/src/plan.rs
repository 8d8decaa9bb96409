//! What a binding becomes on NATS, and the warnings about what it cannot have there.

use binder_core::Result;
use binder_core::spi::{ConsumerSpec, Effect, Partitioner, Plan, ProducerSpec};

use crate::names::{DeadLetterPlace, Destination, Group};
use crate::options::ConsumerOptions;
use crate::priority;

const NO_PARTITIONS: &str = "`partition-count` has no effect on NATS, whose streams have no partitions; \
    to keep each key in order across servers use `key-order: group`";

pub(crate) fn consumer(spec: &ConsumerSpec) -> Result<Plan> {
    let destination = Destination::parse(&spec.destination)?;
    let mut plan = of_destination(&destination, spec.max_delay.is_some(), spec.partition_count);
    if spec.max_delay.is_some() {
        Destination::parse_literal(&spec.destination)?;
    }
    plan.names.extend(consumer_name(spec)?);
    if spec.dead_letter {
        let place = DeadLetterPlace::of(spec)?;
        let Destination { subject, stream } = place.destination().clone();
        if destination.covers(&subject) {
            return Err(spec.source.invalid("dead-letter.destination", "is a subject that the binding consumes"));
        }
        plan.names.extend([("dead-letter subject", subject), ("dead-letter stream", stream)]);
        if let DeadLetterPlace::Named(holder) = place {
            plan.names.push(("dead-letter consumer", holder.name));
        }
    }
    if let Some(group) = Group::of(spec)?.filter(|_| !spec.retry_later.is_empty()) {
        plan.names.push(("retry stream", group.retries().name));
    }
    plan.consumer_priority = priority::effect(spec, None);
    plan.queue_max_priority = spec.queue_max_priority.map_or(Effect::Unset, |_| {
        Effect::Ignored("NATS does not order messages by priority; give urgent ones a destination of their own".into())
    });
    plan.counts_deliveries = true;
    plan.warnings.extend(priority::warnings(spec).map(str::to_owned));
    if spec.instance_index.is_some() || spec.instance_count.is_some() {
        let warning = "`instance-index` and `instance-count` have no effect on NATS, which deals out messages itself; \
                       to keep each key in order across servers use `key-order: group`";
        plan.warnings.push(warning.to_owned());
    }
    Ok(plan)
}

pub(crate) fn producer(spec: &ProducerSpec) -> Result<Plan> {
    let destination = Destination::parse_literal(&spec.destination)?;
    let mut plan = of_destination(&destination, spec.max_delay.is_some(), spec.partition_count);
    for group in &spec.required_groups {
        plan.names.extend(consumer_name(&group.consumer)?);
    }
    if spec.partition_key.is_some() || spec.partitioner != Partitioner::Native {
        let warning = "`partition-key` and `partitioner` have no effect on NATS, whose streams have no partitions; \
                       to keep messages in order give them a `key`";
        plan.warnings.push(warning.to_owned());
    }
    Ok(plan)
}

fn of_destination(destination: &Destination, has_delays: bool, partition_count: Option<u32>) -> Plan {
    let mut plan = Plan::default();
    plan.names.extend([("subject", destination.subject.clone()), ("stream", destination.stream.clone())]);
    plan.names.extend(has_delays.then(|| ("delay stream", destination.delays().name)));
    plan.warnings.extend(partition_count.filter(|count| *count > 1).map(|_| NO_PARTITIONS.to_owned()));
    plan
}

fn consumer_name(spec: &ConsumerSpec) -> Result<Option<(&'static str, String)>> {
    let chosen = ConsumerOptions::of(spec)?.durable_name;
    Ok(Group::of(spec)?.map(|group| ("durable consumer", chosen.unwrap_or(group.name))))
}
