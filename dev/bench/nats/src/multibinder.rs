//! multibinder, with nothing set but names.

use std::sync::Arc;

use anyhow::Result;
use binder_core::spi::Registry;
use binder_core::{App, Config, Message, Sender};
use bytes::Bytes;
use contender::GROUP;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::sync::watch;

use crate::trial::{INPUT, OUTPUT, Scenario, Trial};

/// Sends are offered in overlapping calls of `send_all`, so that `max-in-flight` is what limits them.
const LOT: usize = 256;
const LOTS_AT_ONCE: usize = 32;

pub fn app(trial: &Trial) -> Result<App> {
    let config = json!({
        "default-binder": "nats",
        "binders": { "nats": { "url": trial.url } },
        "bindings": {
            "in": { "destination": INPUT, "group": GROUP },
            "out": { "destination": OUTPUT, "producer": { "required-groups": [GROUP] } },
        },
    });
    Ok(App::new(Config::from_yaml(&format!("{config:#}"))?, Registry::new().with(binder_nats::Nats::new())))
}

pub async fn run(trial: Arc<Trial>, scenario: Scenario, mut stopped: watch::Receiver<()>) -> Result<()> {
    let (app, meter) = (app(&trial)?, Arc::clone(&trial));
    let sender = app.sender("out")?;
    let app = match scenario {
        Scenario::Send => app,
        Scenario::Receive => app.consume("in", move |payload: Bytes| {
            meter.handle(&payload);
            async {}
        }),
        Scenario::Process => app.process("in", "out", move |payload: Bytes| {
            meter.handle(&payload);
            async { payload }
        }),
    };
    let service = app.start().await?;
    if scenario == Scenario::Send {
        send(&trial, &sender).await?;
    }
    let _ = stopped.changed().await;
    Ok(service.shutdown().await?)
}

async fn send(trial: &Trial, sender: &Sender) -> Result<()> {
    let lots = stream::iter(0..trial.messages).map(|_| Message::new(trial.payload.clone())).chunks(LOT);
    let send =
        |lot| async move { sender.send_all(lot).await.into_iter().try_for_each(|sent| sent.map(|()| trial.count())) };
    Ok(lots.map(Ok).try_for_each_concurrent(LOTS_AT_ONCE, send).await?)
}
