//! multibinder, on its defaults.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use binder_core::spi::Registry;
use binder_core::{App, Config, Message, Sender, Service};
use binder_postgres::Postgres;
use bytes::Bytes;
use tokio::time::sleep;

use crate::server::{PAYLOAD, Server};

/// How many confirmations are left to wait for at a time.
const UNAWAITED: usize = 16_384;

/// With `keys`, messages have that many, and their order is kept across servers.
#[derive(Clone, Copy, Default)]
pub struct Multibinder {
    pub keys: Option<usize>,
}

impl Multibinder {
    pub fn app(self, server: &Server) -> Result<App> {
        let consumer = if self.keys.is_some() { "{ key-order: group }" } else { "{}" };
        let yaml = format!(
            "binders: {{ db: {{ type: postgres, url: {:?} }} }}\n\
             bindings:\n  \
               in: {{ binder: db, destination: jobs, group: workers, consumer: {consumer} }}\n  \
               out: {{ binder: db, destination: jobs, producer: {{ required-groups: workers }} }}",
            server.url
        );
        Ok(App::new(Config::from_yaml(&yaml)?, Registry::new()).binder(Postgres::new()))
    }

    pub async fn sender(self, server: &Server) -> Result<(Service, Sender)> {
        let app = self.app(server)?;
        let (sender, service) = (app.sender("out")?, app.start().await?);
        service.ready().await?;
        Ok((service, sender))
    }

    /// Starts a consumer that counts what it gets.
    pub async fn consumer(self, server: &Server) -> Result<(Service, Arc<AtomicUsize>)> {
        let handled = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&handled);
        let count = move |_: Message| {
            counter.fetch_add(1, Ordering::Relaxed);
            std::future::ready(())
        };
        Ok((self.app(server)?.consume("in", count).start().await?, handled))
    }

    /// Sends messages one by one, and waits until all are confirmed.
    pub async fn send_through(self, sender: &Sender, count: usize) -> Result<()> {
        let mut confirmations = VecDeque::new();
        for number in 0..count {
            let mut message = Message::new(Bytes::from_static(PAYLOAD.as_bytes()));
            if let Some(keys) = self.keys {
                message = message.with_key((number % keys).to_string());
            }
            confirmations.push_back(sender.enqueue(message).await?);
            if confirmations.len() > UNAWAITED
                && let Some(oldest) = confirmations.pop_front()
            {
                oldest.await?;
            }
        }
        for confirmation in confirmations {
            confirmation.await?;
        }
        Ok(())
    }

    pub async fn send(self, server: &Server, count: usize) -> Result<Duration> {
        let (service, sender) = self.sender(server).await?;
        let began = Instant::now();
        self.send_through(&sender, count).await?;
        let time = began.elapsed();
        service.shutdown().await?;
        Ok(time)
    }

    /// From connecting until the last acknowledgement is committed.
    pub async fn receive(self, server: &Server, count: usize) -> Result<Duration> {
        let began = Instant::now();
        let (service, handled) = self.consumer(server).await?;
        while handled.load(Ordering::Relaxed) < count {
            sleep(Duration::from_millis(2)).await;
        }
        service.shutdown().await?;
        Ok(began.elapsed())
    }
}
