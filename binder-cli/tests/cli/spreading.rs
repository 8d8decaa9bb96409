//! Which server gets a job: `spread`, and primary and backup.

use futures_util::future::join_all;
use testkit::{Broker, eventually};

use crate::harness::{Process, Site, on_each_broker, sorted};

on_each_broker!(two_servers_take_one_job_each);

/// Sends a burst of slow jobs, and gives the server that each started on. They have finished when it returns.
async fn burst(site: &Site, label: &str, size: usize) -> Vec<String> {
    let (started, finished) = (site.lines("started").len(), site.lines("finished").len());
    let jobs: Vec<_> = (0..size).map(|job| format!("{label}-{job}")).collect();
    site.send(&jobs).await;
    let lines = site.wait_for_lines("started", started + size).await;
    site.release(&jobs);
    site.wait_for_lines("finished", finished + size).await;
    for job in jobs {
        site.wait_until_ended(&format!("pid-{job}")).await;
    }
    sorted(lines[started..].iter().map(|line| line.split_once(' ').unwrap().1))
}

/// Waits until the broker has these consumers, none with a job, or on Kafka until each member has a partition.
async fn settled(site: &Site, broker: Broker, workers: usize) {
    let Site { destination, group, .. } = site;
    eventually("an idle, settled group", async || match broker {
        Broker::Rabbit => {
            let queue = broker.admin().get(&format!("queues/%2F/{destination}.{group}")).await;
            queue["consumers"] == workers && queue["messages"] == 0
        }
        Broker::Pulsar => {
            let stats = broker.admin().get(&format!("persistent/public/default/{destination}/stats")).await;
            let consumers = stats["subscriptions"][group]["consumers"].as_array().cloned().unwrap_or_default();
            consumers.iter().filter(|it| it["availablePermits"] != 0 && it["unackedMessages"] == 0).count() == workers
        }
        // There are as many partitions as workers. Once quick jobs, one on each, are shared evenly, the deal is done.
        Broker::Kafka => {
            let before = site.lines("finished").len();
            site.release(["probe"]);
            site.send(vec!["probe"; workers]).await;
            let lines = site.wait_for_lines("finished", before + workers).await;
            lines[before..].iter().filter(|line| *line == "probe a").count() == workers / 2
        }
        _ => {
            let status = site.run("status --json").await.succeeded().records().remove(0);
            status["consumers"] == workers && status["backlog"] == 0
        }
    })
    .await;
}

async fn stop_all(servers: Vec<Process>) {
    join_all(servers.into_iter().map(Process::stop)).await;
}

async fn two_servers_take_one_job_each(broker: Broker) {
    let site = Site::on(broker, "concurrency: 2, distribution: spread");
    let servers = vec![site.server("a", "").await, site.server("b", "").await];
    for round in 0..5 {
        settled(&site, broker, 4).await;
        assert_eq!(burst(&site, &format!("round{round}"), 2).await, ["a", "b"], "round {round}");
    }
    stop_all(servers).await;
}

async fn four_servers_take_two_jobs_each(broker: Broker) {
    let site = Site::on(broker, "concurrency: 4, distribution: spread");
    let servers = join_all(["a", "b", "c", "d"].map(|name| site.server(name, ""))).await;
    for round in 0..3 {
        settled(&site, broker, 16).await;
        assert_eq!(burst(&site, &format!("round{round}"), 8).await, ["a", "a", "b", "b", "c", "c", "d", "d"]);
    }
    stop_all(servers).await;
}

async fn the_backup_works_only_while_the_primary_is_full_or_dead(broker: Broker) {
    let site = Site::on(broker, "concurrency: 2");
    // The backup is there first, so the order of arrival cannot explain the result.
    let backup = site.server("backup", "consumer-priority: 5").await;
    let primary = site.server("primary", "consumer-priority: 10").await;
    for (label, expected) in [
        ("one", &["primary"][..]),
        ("two", &["primary", "primary"]),
        ("three", &["backup", "primary", "primary"]),
        ("again", &["primary"]),
    ] {
        settled(&site, broker, 2).await;
        assert_eq!(burst(&site, label, expected.len()).await, expected);
    }

    settled(&site, broker, 2).await;
    site.send(["orphan"]).await;
    assert_eq!(site.wait_for_lines("started", 8).await[7], "orphan primary");
    primary.kill().await;
    assert_eq!(site.wait_for_lines("started", 9).await[8], "orphan backup");
    site.release(["orphan"]);
    backup.stop().await;
}

#[tokio::test]
async fn four_servers_on_rabbit() {
    four_servers_take_two_jobs_each(Broker::Rabbit).await;
}

#[tokio::test]
async fn four_servers_on_pulsar() {
    four_servers_take_two_jobs_each(Broker::Pulsar).await;
}

#[tokio::test]
async fn primary_and_backup_on_rabbit() {
    the_backup_works_only_while_the_primary_is_full_or_dead(Broker::Rabbit).await;
}

#[tokio::test]
async fn primary_and_backup_on_pulsar() {
    the_backup_works_only_while_the_primary_is_full_or_dead(Broker::Pulsar).await;
}

#[tokio::test]
async fn a_backlog_comes_out_by_message_priority() {
    let site = Site::on(Broker::Rabbit, "queue-max-priority: 10");
    for priority in [1, 9, 5] {
        site.feed(&format!("send out --priority {priority}"), priority.to_string()).await.succeeded();
    }
    assert_eq!(site.run("receive in --count 3").await.succeeded().text(), "9\n5\n1\n");
}
