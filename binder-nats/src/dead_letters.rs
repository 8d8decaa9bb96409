//! Reads dead letters straight from their stream, so that a reader holds nothing and any one letter can be removed.

use std::sync::Arc;

use binder_core::Result;
use binder_core::spi::{ConsumerSpec, DeadLetters, Delivery, Settlement, async_trait};
use futures_util::future::try_join_all;
use serde_json::json;

use crate::client::Client;
use crate::format;
use crate::names::DeadLetterPlace;

pub(crate) struct Reader {
    client: Arc<Client>,
    stream: String,
    subject: String,
    /// The subject of a letter that does not say which it came on.
    origin: Arc<str>,
    total: u64,
    next: u64,
    last: u64,
    identity: Option<String>,
}

impl Reader {
    pub(crate) async fn open(client: &Arc<Client>, spec: &ConsumerSpec) -> Result<Self> {
        let place = DeadLetterPlace::of(spec)?;
        let (stream, subject) = (client.stream_of(place.destination()).await?, place.destination().subject.clone());
        let (total, last) = match &stream {
            Some(stream) => client.stream_state(stream, &subject).await.map(|it| (it.matching(), it.last_seq))?,
            None => (0, 0),
        };
        let (client, stream, origin) =
            (Arc::clone(client), stream.unwrap_or_default(), spec.destination.as_str().into());
        Ok(Self { client, stream, subject, origin, total, next: 1, last, identity: None })
    }
}

#[async_trait]
impl DeadLetters for Reader {
    fn total(&self) -> Option<u64> {
        Some(self.total)
    }

    async fn next(&mut self) -> Result<Option<Delivery>> {
        if self.next > self.last {
            return Ok(None);
        }
        let found =
            self.client.get_message(&self.stream, json!({ "seq": self.next, "next_by_subj": self.subject })).await?;
        let Some(letter) = found.filter(|letter| letter.seq <= self.last) else {
            self.last = 0;
            return Ok(None);
        };
        self.next = letter.seq.saturating_add(1);
        // With the time, since a stream that is made again counts from 1.
        self.identity = Some(format!("{} {} {}", self.stream, letter.seq, letter.time));
        let (headers, place) = (format::parse_headers(&letter.headers), (letter.seq, Arc::clone(&self.origin)));
        Ok(Some(format::decode(Some(&headers), letter.data.into(), letter.seq, place)))
    }

    fn identity(&self) -> Option<Vec<u8>> {
        self.identity.clone().map(String::into_bytes)
    }

    fn choose(&mut self, _: bool) -> Result<()> {
        Ok(())
    }

    async fn settle(&mut self, settlements: &[(u64, Settlement)]) -> Result<()> {
        let removed = settlements.iter().filter(|(_, how)| *how == Settlement::Ack);
        try_join_all(removed.map(|(sequence, _)| self.client.delete_message(&self.stream, *sequence))).await.map(drop)
    }
}
