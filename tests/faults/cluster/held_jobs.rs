//! A quorum queue takes back the jobs of a consumer that is on its way out, when that consumer's node dies.

use std::ops::Range;

use testkit::{Cluster, Node, eventually, within};
use tokio::sync::watch;

use super::destination::Destination;
use super::in_process::{Instance, Starts};
use crate::jobs::KEYS;
use crate::worker::app;

const VICTIM: Node = 1;
const SURVIVOR: Node = 2;
/// The job that never ends on the victim's side. Those below it are quick.
const HELD: usize = 1_000_000;
/// What the drain returns, which takes several cancellations.
const BACKLOG: Range<usize> = 0..200;

pub(super) async fn come_back_when_their_node_dies(cluster: &Cluster) {
    let (release, released) = watch::channel(false);
    let draining = "prefetch: 256, drain-timeout: 10m";
    let (narrowed, drained) =
        tokio::join!(Holder::start(cluster, "prefetch: auto", &released), Holder::start(cluster, draining, &released));
    tokio::join!(narrowed.hold_as_the_window_narrows(), drained.hold_with_a_backlog());

    let fail_over = async {
        drained.until_taken_over(BACKLOG).await;
        drained.until_narrow().await;
        cluster.kill(VICTIM).await;
        tokio::join!(narrowed.until_taken_over(HELD..HELD + 1), drained.until_taken_over(HELD..HELD + 1));
        release.send_replace(true);
    };
    // The drain cannot end well, since its connection dies.
    let _ = tokio::join!(drained.instance.service.stop("jobs-in"), fail_over);
    cluster.restart(VICTIM).await;
    cluster.until_healthy().await;
    tokio::join!(narrowed.instance.shutdown(), drained.instance.shutdown());
}

/// A service that knows only the victim, with a queue of its own that another node leads.
struct Holder<'a> {
    cluster: &'a Cluster,
    /// As a client of the survivor has it.
    destination: Destination,
    instance: Instance,
    starts: Starts,
}

impl<'a> Holder<'a> {
    async fn start(cluster: &'a Cluster, keys: &str, released: &watch::Receiver<bool>) -> Self {
        let through = |node| format!("binders.rabbit.url: [amqp://{}]", cluster.node_address(node));
        let destination = Destination::replicated(cluster).with(format!("bindings.jobs-in.consumer: {{ {keys} }}"));
        let destination = destination.with(through(SURVIVOR));
        within("provisioning", app(&destination.layers).provision()).await.unwrap();

        let (destination, starts, released) = (destination.with(through(VICTIM)), Starts::default(), released.clone());
        let handler = move |number| {
            let mut released = released.clone();
            async move {
                released.wait_for(|released| *released || number != HELD).await?;
                Ok(())
            }
        };
        let instance = Instance::start(&destination, &starts, handler).await;
        Self { cluster, destination: destination.with(through(SURVIVOR)), instance, starts }
    }

    async fn hold_as_the_window_narrows(&self) {
        eventually("the window to grow", async || {
            self.instance.send(0..KEYS.0).await;
            self.prefetches().await.iter().any(|prefetch| *prefetch > 1)
        })
        .await;
        self.instance.send(HELD..HELD + 1).await;
        self.starts.until_all(HELD..HELD + 1).await;
        self.until_narrow().await;
    }

    async fn hold_with_a_backlog(&self) {
        self.instance.send(HELD..HELD + 1).await;
        self.starts.until_all(HELD..HELD + 1).await;
        self.instance.send(BACKLOG).await;
    }

    async fn prefetches(&self) -> Vec<usize> {
        self.cluster.prefetches(&self.destination.source()).await
    }

    async fn until_narrow(&self) {
        eventually("the holder of the job to have room for no other", async || self.prefetches().await == [1]).await;
    }

    /// Runs a client of the survivor until it has had these jobs.
    async fn until_taken_over(&self, numbers: Range<usize>) {
        let starts = Starts::default();
        let rescuer = Instance::start(&self.destination, &starts, async |_| Ok(())).await;
        starts.until_all(numbers).await;
        rescuer.shutdown().await;
    }
}
