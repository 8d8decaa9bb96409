//! What a binding with an `outbox` or an `inbox` becomes.
//!
//! A producer with an outbox is three parts: it sends to the database, a consumer reads there, and a second producer sends
//! on to the broker. The last two are the relay, and have its name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::resolver::{Resolved, Resolver};
use super::route::{Kind, Route};
use crate::config::relay_name;
use crate::runtime::connector::Connector;
use crate::spi::{ConsumerSpec, OnUnroutable, Plan, ProducerSpec, RequiredGroup, Warnings};
use crate::{Error, Result};

impl Resolver {
    /// Fits a consumer to its route, and gives the database of its inbox.
    pub(super) fn fit(&self, route: &Route, resolved: &mut Resolved<ConsumerSpec>) -> Result<Option<Arc<Connector>>> {
        route.fit(resolved)?;
        if let (Kind::Bridge, [output]) = (route.kind, &route.outputs[..]) {
            self.refuse_loop(resolved, output)?;
        }
        let inbox = self.inbox(&resolved.spec)?;
        if route.handler.needs.takes_transaction && inbox.as_ref().is_some_and(|it| it.capabilities.in_process) {
            return Err(Error::config(format!(
                "the handler of `{}` takes a transaction, which needs the real database: the test harness and the memory \
                 binder keep only the ids; start the app itself, with the database as its `inbox` and `memory` as its broker",
                route.input
            )));
        }
        Ok(inbox)
    }

    /// Fails if what a bridge sends would come back to it, directly or through an outbox.
    fn refuse_loop(&self, input: &Resolved<ConsumerSpec>, output: &str) -> Result<()> {
        let (mut places, destination) = (vec![self.connector(output)?], self.config.producer(output)?.destination);
        places.extend(self.relayed_outbox(output)?);
        for other in self.config.binding_names() {
            let is_alike = self.config.producer(&other).is_ok_and(|spec| spec.destination == destination);
            let outbox = self.relayed_outbox(&other).ok().flatten().filter(|_| is_alike);
            if outbox.is_some_and(|outbox| places.iter().any(|place| Arc::ptr_eq(place, &outbox))) {
                places.push(self.connector(&other)?);
            }
        }
        if input.spec.destination != destination || !places.iter().any(|place| Arc::ptr_eq(place, &input.connector)) {
            return Ok(());
        }
        let problem = "directly or through an outbox, so each message would go round for ever";
        Err(Error::config(format!("what `{output}` sends comes back to `{}`, {problem}", input.spec.name)))
    }

    /// The relays that a service runs because it sends to these bindings.
    pub(super) fn relays_of(&self, producers: &[&str]) -> Result<Vec<Route>> {
        let mut relays = Vec::new();
        for binding in producers {
            if self.relayed_outbox(binding)?.is_some() && self.config.producer(binding)?.runs_relay {
                relays.push(Route::relay(binding));
            }
        }
        Ok(relays)
    }

    /// The database of a binding's inbox. In a test that is the memory binder.
    pub(super) fn inbox(&self, spec: &ConsumerSpec) -> Result<Option<Arc<Connector>>> {
        match (&spec.inbox, &self.test_binder) {
            (None, _) => Ok(None),
            (Some(_), Some(_)) => self.connector(&spec.name).map(Some),
            (Some(_), None) => {
                self.config.inbox_of(&spec.name, &self.registry)?.map(|binder| self.connector_to(binder)).transpose()
            }
        }
    }

    /// The database of a binding's outbox, unless messages are where they belong once they are there.
    pub(super) fn relayed_outbox(&self, binding: &str) -> Result<Option<Arc<Connector>>> {
        if self.test_binder.is_some() || self.config.relayed_by(binding).is_some() {
            return Ok(None);
        }
        let Some(binder) = self.config.outbox_of(binding, &self.registry)? else { return Ok(None) };
        let (database, broker) = (self.connector_to(binder)?, self.connector(binding)?);
        Ok((!Arc::ptr_eq(&database, &broker)).then_some(database))
    }

    pub(super) fn outbox_writer(&self, binding: &str, database: Arc<Connector>) -> Result<Resolved<ProducerSpec>> {
        let Resolved { spec: onward, plan: Plan { mut warnings, .. }, .. } = self.relay_output(binding)?;
        if onward.partition_key.is_some() && onward.key.is_none() {
            warnings.push(format!(
                "binding `{binding}`: the `outbox` keeps the order of keys, and not of `partition-key`; give each message a \
                 key, or set `key` to the same"
            ));
        }
        let spec = ProducerSpec {
            required_groups: vec![RequiredGroup { consumer: self.config.relay_consumer(binding)?, has_binding: true }],
            partition_count: None,
            on_unroutable: OnUnroutable::Fail,
            is_relayed: true,
            sections: BTreeMap::new(),
            ..self.config.producer(binding)?
        };
        let plan = Plan { warnings, ..database.factory.plan_producer(&spec)? };
        Ok(Resolved { spec, connector: database, plan })
    }

    pub(super) fn relay_input(&self, binding: &str) -> Result<Resolved<ConsumerSpec>> {
        let database = self.connector(&relay_name(binding))?;
        let spec = self.config.relay_consumer(binding)?;
        Ok(Resolved { plan: database.factory.plan_consumer(&spec)?, spec, connector: database })
    }

    pub(super) fn relay_output(&self, binding: &str) -> Result<Resolved<ProducerSpec>> {
        let name = relay_name(binding);
        // Delayed messages wait in the database, so the broker needs nothing for them.
        let spec =
            ProducerSpec { warnings: Warnings::new(&name), name, max_delay: None, ..self.config.producer(binding)? };
        self.on_its_broker(binding, spec)
    }
}

pub(super) fn has_no_relay(binding: &str) -> Error {
    Error::config(format!(
        "binding `{binding}` has nothing to relay: it needs a `producer.outbox` other than its own binder"
    ))
}
