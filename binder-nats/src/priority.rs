//! `consumer-priority` and `spread`, as the ten priorities that a pull can have. NATS serves 0 first.

use binder_core::spi::{ConsumerSpec, Distribution, Effect, KeyOrder};

/// The priority group of the consumers that the binder creates.
pub(crate) const GROUP: &str = "multibinder";
const LAST: usize = 9;

/// The priority of a binding's pulls, or under `spread` of one worker's.
pub(crate) fn level(spec: &ConsumerSpec, rank: Option<u32>) -> usize {
    let own = LAST.saturating_sub(spec.consumer_priority.unwrap_or(0).into());
    // Workers of one level would not spread, so a binding near the last level starts higher.
    let first = own.min(LAST.saturating_sub(last_rank(spec)));
    first.saturating_add(rank.unwrap_or(0) as usize).min(LAST)
}

pub(crate) fn is_wanted(spec: &ConsumerSpec) -> bool {
    spec.consumer_priority.is_some() || spec.distribution == Distribution::Spread
}

/// What the priority becomes, for one rank or else for all.
pub(crate) fn effect(spec: &ConsumerSpec, rank: Option<u32>) -> Effect {
    if !is_wanted(spec) {
        return Effect::Unset;
    }
    if spec.key_order == KeyOrder::Group {
        let reason = "under `key-order: group` one member is active on NATS, whatever its priority; remove one of them";
        return Effect::Ignored(reason.to_owned());
    }
    let first = level(spec, rank);
    let last = if rank.is_some() { first } else { (first + last_rank(spec)).min(LAST) };
    let range = if last > first { format!(" to {last}") } else { String::new() };
    Effect::Applied(format!("priority = {first}{range}, where 0 is highest"))
}

pub(crate) fn warnings(spec: &ConsumerSpec) -> impl Iterator<Item = &'static str> {
    let priority = spec.consumer_priority.filter(|_| spec.key_order != KeyOrder::Group).map(usize::from);
    let is_too_high = priority.is_some_and(|priority| priority > LAST);
    let is_raised = priority.is_some_and(|priority| priority < last_rank(spec).min(LAST));
    let raised = "NATS has ten priorities and `spread` takes one for each worker, so this `consumer-priority` is raised \
                  to fit, and may pass a higher one; set it to at least the number of workers less one, or use fewer";
    let too_high = "NATS has ten priorities, so every `consumer-priority` from 9 up is the same; use 0 to 9";
    let too_wide = "NATS has ten priorities, so `distribution: spread` evens only the first ten jobs of each server; \
                    use more servers with fewer workers";
    let all = [(is_too_high, too_high), (is_raised, raised), (last_rank(spec) > LAST, too_wide)];
    all.into_iter().filter_map(|(applies, warning)| applies.then_some(warning))
}

fn last_rank(spec: &ConsumerSpec) -> usize {
    if spec.distribution == Distribution::Spread { spec.max_concurrency.saturating_sub(1) } else { 0 }
}
