//! The figures of `status`. Asking creates nothing.

use std::collections::HashSet;

use binder_core::Result;
use binder_core::spi::{ConsumerSpec, Figure};

use crate::client::Client;
use crate::consumer::roll;
use crate::names::{ConsumerName, DeadLetterPlace, Group, WaitStream};
use crate::provision;

pub(crate) async fn count(client: &Client, figure: Figure, specs: &[ConsumerSpec]) -> Result<Option<u64>> {
    let (mut total, mut counted) = (0u64, HashSet::new());
    for spec in specs.chunk_by(|a, b| a.destination == b.destination).map(|same| &same[0]) {
        match (figure, Group::of(spec)?) {
            (Figure::Backlog, Some(group)) => total = total.saturating_add(backlog(client, spec, &group).await?),
            (Figure::Consumers, Some(group)) => {
                if let Some(name) = consumer(client, spec, &group).await? {
                    total = total.max(roll::count(client, &name).await?);
                }
            }
            (Figure::DeadLetters, _) if spec.dead_letter => {
                let place = DeadLetterPlace::of(spec)?.destination().clone();
                if let Some(stream) = client.stream_of(&place).await?.filter(|_| counted.insert(place.clone())) {
                    total = total.saturating_add(client.stream_state(&stream, &place.subject).await?.matching());
                }
            }
            _ => return Ok(None),
        }
    }
    Ok(Some(total))
}

/// It includes the retries that are due.
async fn backlog(client: &Client, spec: &ConsumerSpec, group: &Group) -> Result<u64> {
    let retries = ConsumerName { stream: group.retries().name, consumer: group.name.clone() };
    let mut total = 0u64;
    for name in consumer(client, spec, group).await?.into_iter().chain([retries]) {
        total = total.saturating_add(client.consumer_info(&name).await?.map_or(0, |info| info.backlog()));
    }
    Ok(total)
}

/// How many of a stream's messages are not due yet.
pub(crate) async fn waiting(client: &Client, stream: &WaitStream) -> Result<u64> {
    let state = client.stream_state(&stream.name, &stream.due()).await?;
    Ok(state.messages.saturating_sub(state.matching()))
}

async fn consumer(client: &Client, spec: &ConsumerSpec, group: &Group) -> Result<Option<ConsumerName>> {
    client.stream_of(&group.destination).await?.map(|stream| provision::consumer_name(spec, group, stream)).transpose()
}
