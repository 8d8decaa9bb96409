//! Translates one binding: what is the same on every broker, and then the broker's own keys.

use super::binders::{Binder, Broker};
use super::convert::duration;
use super::keys::{Draft, Keys};
use super::names::Named;
use super::table::stream;
use super::{expression, kafka, pulsar, rabbit};
use crate::Result;
use crate::config::Roles;
use crate::config::environment::Environment;
use crate::config::keys::MAX_BATCH;
use crate::config::tree::{Node, Value};

/// The batch of a broker that gives no size.
const BATCH_SIZE: i64 = 100;

pub(super) struct Binding<'a> {
    pub(super) named: &'a Named,
    /// Its keys under `spring.cloud.stream.bindings`, over the defaults.
    pub(super) keys: Keys,
    /// The native keys that will be laid over the translation.
    pub(super) native: Keys,
    pub(super) stream: &'a Node,
    pub(super) environment: &'a Environment,
}

impl Binding<'_> {
    pub(super) fn translate(&self, binder: Option<&Binder>) -> Result<Draft> {
        let roles = self.roles(binder);
        let mut draft = Draft::at(&self.named.origin);
        let mut keys = self.keys.clone();
        keys.0.children.retain(|name, _| match name.as_str() {
            "consumer" | "group" => roles.consumer,
            "producer" => roles.producer,
            _ => true,
        });
        draft.follow(&keys, &[(&stream::BINDING, "")])?;
        let binder = binder.and_then(|binder| Some((binder.broker?, binder)));
        if roles.consumer {
            match binder {
                Some((Broker::Rabbit, binder)) => rabbit::consumer(self, binder, &mut draft)?,
                Some((Broker::Kafka, binder)) => kafka::consumer(self, binder, &mut draft)?,
                Some((Broker::Pulsar, binder)) => pulsar::consumer(self, binder, &mut draft)?,
                None => {}
            }
            self.finish_consumer(&mut draft)?;
        }
        if roles.producer {
            draft.entry("producer");
            draft.set_default("content-type", "application/json");
            match binder {
                Some((Broker::Rabbit, binder)) => rabbit::producer(self, binder, &mut draft)?,
                Some((Broker::Kafka, binder)) => kafka::producer(self, binder, &mut draft)?,
                Some((Broker::Pulsar, binder)) => pulsar::producer(self, binder, &mut draft)?,
                None => self.route_to_groups(&mut draft)?,
            }
        } else {
            draft.remove("content-type");
        }
        Ok(draft)
    }

    fn roles(&self, binder: Option<&Binder>) -> Roles {
        let Named { name, roles, .. } = self.named;
        if roles.consumer || roles.producer {
            return *roles;
        }
        let of_broker = binder.and_then(|binder| binder.spring.0.get("cloud.stream")?.child(binder.broker?.kind()));
        let trees = [Some(self.stream), of_broker].map(|tree| tree?.child("bindings")?.child(name));
        let has = |key| trees.iter().flatten().any(|own| own.child(key).is_some());
        // Before there were functions, the usual bindings were `input` and `output`.
        let producer = has("producer") || name.to_lowercase().ends_with("output");
        let consumer = has("consumer") || name.to_lowercase().ends_with("input") || (has("group") && !producer);
        Roles { consumer: consumer || !producer, producer: producer || !consumer }
    }

    fn finish_consumer(&self, draft: &mut Draft) -> Result<()> {
        draft.set_default("consumer.timeout", "off");
        // Spring caps the first pause too.
        let pause = |key| self.keys.read(key, |text| duration(text, "ms")).unwrap_or_default();
        let max = pause("consumer.back-off-max-interval").unwrap_or(std::time::Duration::from_secs(10));
        if pause("consumer.back-off-initial-interval").is_some_and(|initial| initial > max) {
            draft.set("consumer.backoff.initial", format!("{}ms", max.as_millis()), None);
        }
        if self.is_batched()? {
            draft.set_default("consumer.batch.size", BATCH_SIZE);
            // An ordered batch holds one message per key, and one worker keeps the order anyway.
            if self.concurrency()? == 1 && !draft.has("consumer.max-concurrency") {
                draft.set("consumer.key-order", "none", None);
            }
        }
        if self
            .native
            .get("consumer.distribution")
            .and_then(Node::text)
            .is_some_and(|it| it.eq_ignore_ascii_case("spread"))
        {
            draft.remove("consumer.key-order");
            draft.remove("consumer.prefetch");
        }
        Ok(())
    }

    pub(super) fn concurrency(&self) -> Result<i64> {
        let native = self.native.number("consumer.concurrency")?;
        Ok(native.or(self.keys.number("consumer.concurrency")?).unwrap_or(1))
    }

    pub(super) fn is_batched(&self) -> Result<bool> {
        self.keys.is_on("consumer.batch-mode")
    }

    pub(super) fn set_batch_size(&self, size: i64, cause: Option<&Node>, draft: &mut Draft) {
        if let Some(cause) = cause.filter(|_| size > MAX_BATCH.into()) {
            draft.warn(cause, format_args!("lowered to {MAX_BATCH}, the most messages in a batch"));
        }
        draft.set("consumer.batch.size", size.min(MAX_BATCH.into()), cause);
    }

    /// The consumer's own key, or else the application's. Spring writes -1 for unset.
    fn instance_key(&self, key: &str) -> Option<&Node> {
        let is_set = |node: &&Node| node.has_value() && !matches!(node.text(), Some("" | "-1"));
        self.keys.0.get(&format!("consumer.{key}")).filter(is_set).or(self.stream.child(key).filter(is_set))
    }

    pub(super) fn instance_count(&self) -> Result<i64> {
        let count = Keys(self.instance_key("instance-count").cloned().unwrap_or_default());
        Ok(count.number("")?.unwrap_or(1))
    }

    /// Sets which of the partitions are this server's.
    pub(super) fn set_instance(&self, draft: &mut Draft) -> Result<()> {
        draft.copy("consumer.instance-count", self.instance_key("instance-count"))?;
        match self.instance_key("instance-index-list").or(self.instance_key("instance-index")) {
            Some(index) => draft.copy("consumer.instance-index", Some(index))?,
            None => {
                let index = ["INSTANCE_INDEX", "CF_INSTANCE_INDEX"].iter().find_map(|name| self.environment.get(name));
                draft.set("consumer.instance-index", index.unwrap_or("0"), None);
            }
        }
        Ok(())
    }

    /// Sets what picks the partition, and says whether anything does.
    pub(super) fn set_partition_key(&self, draft: &mut Draft) -> Result<bool> {
        const KEY: &str = "producer.partition-key-expression";
        let Some(source) = self.keys.read(KEY, expression::key_source)? else { return Ok(false) };
        draft.put("producer.partition-key", Value::text(source), self.keys.get(KEY));
        draft.set("producer.partitioner", "spring", self.keys.get(KEY));
        if let Some(cause) = self.keys.get(KEY).filter(|_| self.native.get("producer.partitioner").is_none()) {
            let advice = "set `multibinder.defaults.producer.partitioner` to `spring` to confirm it, or to \
                          `spring-hash-code` for 5.0 and earlier, where a key has another partition";
            draft.warn(cause, format_args!("keys are hashed as by Spring Cloud Stream 5.1 and later; {advice}"));
        }
        Ok(true)
    }

    /// For a broker that holds a message only for the groups that exist.
    pub(super) fn route_to_groups(&self, draft: &mut Draft) -> Result<()> {
        draft.set("producer.on-unroutable", "warn", None);
        draft.copy("producer.required-groups", self.keys.get("producer.required-groups"))?;
        if self.set_partition_key(draft)? {
            draft.copy("partition-count", self.keys.get("producer.partition-count"))?;
            draft.set_default("partition-count", 1);
        }
        Ok(())
    }
}
