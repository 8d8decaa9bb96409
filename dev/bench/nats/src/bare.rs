//! async-nats alone, with multibinder's guarantees: each send has an id and is confirmed, and each message is acknowledged
//! by itself, after its output's confirmation.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use async_nats::jetstream::Context;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::context::{ContextBuilder, PublishAckFuture};
use async_nats::jetstream::message::{Acker, PublishMessage};
use bytes::Bytes;
use contender::GROUP;
use futures_util::TryStreamExt;
use tokio::sync::{mpsc, watch};

use crate::trial::{INPUT, OUTPUT, Scenario, Trial};

pub async fn run(trial: Arc<Trial>, scenario: Scenario, window: usize, mut stopped: watch::Receiver<()>) -> Result<()> {
    if scenario == Scenario::Send {
        return send(&trial, OUTPUT, window).await;
    }
    let server = connect(&trial, window).await?;
    let consumer: PullConsumer = server.get_consumer_from_stream(GROUP, INPUT).await?;
    let messages = consumer.stream().max_messages_per_batch(window).group("multibinder").messages().await?;
    let work = async {
        match scenario {
            Scenario::Process => process(&trial, &server, messages, window).await,
            _ => receive(&trial, messages).await,
        }
    };
    tokio::select! {
        ended = work => ended,
        _ = stopped.changed() => Ok(()),
    }
}

pub async fn send(trial: &Trial, subject: &'static str, window: usize) -> Result<()> {
    let server = connect(trial, window).await?;
    let mut unconfirmed = VecDeque::with_capacity(window);
    for number in 0..trial.messages {
        unconfirmed.push_back(publish(&server, subject, number, trial.payload.clone()).await?);
        if unconfirmed.len() == window
            && let Some(oldest) = unconfirmed.pop_front()
        {
            oldest.await?;
            trial.count();
        }
    }
    for confirmation in unconfirmed {
        confirmation.await?;
        trial.count();
    }
    Ok(())
}

async fn receive(trial: &Trial, mut messages: pull::Stream) -> Result<()> {
    while let Some(message) = messages.try_next().await? {
        trial.handle(&message.payload);
        message.ack().await.map_err(anyhow::Error::from_boxed)?;
    }
    Ok(())
}

async fn process(trial: &Trial, server: &Context, mut messages: pull::Stream, window: usize) -> Result<()> {
    let (sent, mut unconfirmed) = mpsc::channel::<(PublishAckFuture, Acker)>(window);
    let forward = async {
        let mut number = 0;
        while let Some(message) = messages.try_next().await? {
            let (message, acker) = message.split();
            trial.handle(&message.payload);
            number += 1;
            let confirmation = publish(server, OUTPUT, number, message.payload).await?;
            sent.send((confirmation, acker)).await.map_err(|_| anyhow::anyhow!("nothing acknowledges"))?;
        }
        anyhow::Ok(())
    };
    let acknowledge = async {
        while let Some((confirmation, acker)) = unconfirmed.recv().await {
            confirmation.await?;
            acker.ack().await.map_err(anyhow::Error::from_boxed)?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(forward, acknowledge).map(drop)
}

async fn connect(trial: &Trial, window: usize) -> Result<Context> {
    let client = async_nats::ConnectOptions::new().skip_subject_validation(true).connect(&trial.url).await?;
    let builder = ContextBuilder::new().timeout(std::time::Duration::from_secs(60));
    Ok(builder.max_ack_inflight(2 * window).build(client))
}

async fn publish(server: &Context, subject: &'static str, number: u64, payload: Bytes) -> Result<PublishAckFuture> {
    Ok(server
        .send_publish(subject, PublishMessage::build().payload(payload).message_id(format!("{number:032x}")))
        .await?)
}
