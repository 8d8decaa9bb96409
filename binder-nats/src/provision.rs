//! Creates the streams and consumers that are missing. Those that others made are never changed.

use std::time::Duration;

use binder_core::spi::{ConsumerSpec, Interval, StartFrom, Warnings};
use binder_core::{Error, ErrorKind, Result};
use serde_json::{Value, json};

use crate::client::Client;
use crate::client::api::{ConsumerInfo, StreamConfig, StreamInfo, code};
use crate::names::{self, ConsumerName, DeadLetterPlace, Destination, Group, WaitStream};
use crate::options::ConsumerOptions;
use crate::priority;

const DEFAULT_ACK_WAIT: Duration = Duration::from_secs(30);
/// How long the server keeps the private subscription of a process that has died.
const PRIVATE_LIFE: Duration = Duration::from_secs(60);
/// The key of the metadata that marks a consumer as ours.
const MARK: &str = "multibinder";

/// The stream that has a destination's subject, whoever made it.
pub(crate) async fn destination(
    client: &Client,
    destination: &Destination,
    warnings: &Warnings,
) -> Result<StreamConfig> {
    let name = client.stream_of(destination).await?.unwrap_or_else(|| destination.stream.clone());
    let wanted = json!({ "subjects": [destination.subject], "retention": "interest", "discard": "new" });
    let config = match client.stream_info(&name).await? {
        // It may have been made since we asked, or have our name and other subjects.
        Some(_) if name == destination.stream && client.stream_of(destination).await?.is_none() => {
            let subject = &destination.subject;
            let problem =
                format!("the stream {name:?} exists without the subject {subject:?}; add it, or make it a stream");
            return Err(Error::new(ErrorKind::Topology, problem));
        }
        Some(info) => info.config,
        None => create_stream(client, &destination.stream, wanted).await?,
    };
    if config.no_ack {
        let problem = format!("the stream {name:?} confirms nothing; turn its `no_ack` off");
        return Err(Error::new(ErrorKind::Topology, problem));
    }
    warn_of_frailty(client, &config, warnings);
    warn_of_missing_subjects(destination, &config, warnings);
    Ok(config)
}

/// A stream is found by any subject that it shares with a wildcard. That may be all that is in use, so it is no error.
fn warn_of_missing_subjects(destination: &Destination, stream: &StreamConfig, warnings: &Warnings) {
    let (wanted, StreamConfig { name, subjects, .. }) = (&destination.subject, stream);
    let about = format!("subjects of {wanted}");
    if subjects.iter().any(|subject| names::covers(subject, wanted)) {
        warnings.clear(&about);
    } else {
        let problem = format!("only part of {wanted:?} is received, since the stream {name:?} has just {subjects:?}");
        warnings.raise(&about, format!("{problem}; give it the whole subject, or list the destinations"));
    }
}

fn warn_of_frailty(
    client: &Client,
    StreamConfig { name, storage, num_replicas, .. }: &StreamConfig,
    warnings: &Warnings,
) {
    let subject = format!("stream {name}");
    let wanted = client.settings.replicas;
    if storage == "memory" {
        warnings
            .raise(&subject, format!("the stream {name:?} is in memory, so a restart can empty it; use file storage"));
    } else if *num_replicas < wanted.unwrap_or(if client.is_clustered() { 2 } else { 1 }) {
        let remedy = "add some with `nats stream edit`, or set `replicas` to what it has";
        warnings.raise(&subject, format!("the stream {name:?} has too few replicas, {num_replicas}; {remedy}"));
    } else {
        warnings.clear(&subject);
    }
}

/// A stream that only the binder uses.
pub(crate) async fn own_stream(client: &Client, name: &str, config: Value) -> Result<StreamConfig> {
    match client.stream_info(name).await? {
        Some(info) => Ok(info.config),
        None => create_stream(client, name, config).await,
    }
}

async fn create_stream(client: &Client, name: &str, mut config: Value) -> Result<StreamConfig> {
    let operation = format!("STREAM.CREATE.{name}");
    config["name"] = name.into();
    config["storage"] = "file".into();
    // The server that we are connected to may be a leaf of a cluster, so only JetStream's answer tells.
    config["num_replicas"] = client.settings.replicas.unwrap_or(3).into();
    let mut created = client.call::<StreamInfo>(&operation, config.clone()).await?;
    if client.settings.replicas.is_none() && created.as_ref().is_err_and(|it| it.code == code::NOT_CLUSTERED) {
        config["num_replicas"] = 1.into();
        created = client.call(&operation, config).await?;
    }
    match created {
        Ok(info) => Ok(info.config),
        // Another process may have been quicker.
        Err(refusal) => match client.stream_info(name).await? {
            Some(info) => Ok(info.config),
            None => Err(refusal.of(&format!("create the stream {name:?}"))),
        },
    }
}

/// A stream of waiting messages, and the consumer of those that are due.
pub(crate) async fn wait_stream(
    client: &Client,
    stream: &WaitStream,
    consumer: &str,
    ack_wait: Option<Interval>,
) -> Result<(ConsumerName, ConsumerInfo)> {
    // A work queue keeps what no consumer's filter matches, as those that wait.
    let config = json!({
        "subjects": [stream.subjects()], "retention": "workqueue", "allow_msg_schedules": true, "allow_rollup_hdrs": true,
    });
    own_stream(client, &stream.name, config).await?;
    let name = ConsumerName { stream: stream.name.clone(), consumer: consumer.to_owned() };
    let info = durable(client, &name, consumer_config(&stream.due(), StartFrom::Earliest, ack_wait)).await?;
    with_ack_wait(client, &name, info, ack_wait).await.map(|info| (name, info))
}

pub(crate) async fn dead_letters(client: &Client, spec: &ConsumerSpec) -> Result<(Destination, StreamConfig)> {
    let place = DeadLetterPlace::of(spec)?;
    let stream = match &place {
        DeadLetterPlace::Default(Destination { subject, stream }) => {
            own_stream(client, stream, json!({ "subjects": [subject], "discard": "new" })).await?
        }
        DeadLetterPlace::Named(holder) => {
            let stream = destination(client, &holder.destination, &spec.warnings).await?;
            // The other kinds keep a message that has no consumer.
            if stream.retention == "interest" {
                let name = ConsumerName { stream: stream.name.clone(), consumer: holder.consumer(&stream.name) };
                durable(client, &name, consumer_config(&holder.destination.subject, StartFrom::Earliest, None)).await?;
            }
            stream
        }
    };
    Ok((place.destination().clone(), stream))
}

pub(crate) fn consumer_name(spec: &ConsumerSpec, group: &Group, stream: String) -> Result<ConsumerName> {
    let consumer = ConsumerOptions::of(spec)?.durable_name.unwrap_or_else(|| group.consumer(&stream));
    Ok(ConsumerName { stream, consumer })
}

/// A group's durable consumer.
pub(crate) async fn group(client: &Client, spec: &ConsumerSpec, group: &Group) -> Result<(ConsumerName, ConsumerInfo)> {
    let stream = destination(client, &group.destination, &spec.warnings).await?;
    group_in(client, spec, group, stream.name).await
}

async fn group_in(
    client: &Client,
    spec: &ConsumerSpec,
    group: &Group,
    stream: String,
) -> Result<(ConsumerName, ConsumerInfo)> {
    let (name, ack_wait) = (consumer_name(spec, group, stream)?, ConsumerOptions::of(spec)?.ack_wait);
    let info = durable(client, &name, consumer_config(&spec.destination, spec.start_from, ack_wait)).await?;
    Ok((name, info))
}

/// As [`group`], for one of its members: it must be fit to pull from, and follows the binding's `ack-wait`.
pub(crate) async fn member(client: &Client, spec: &ConsumerSpec, of: &Group) -> Result<(ConsumerName, ConsumerInfo)> {
    let stream = destination(client, &of.destination, &spec.warnings).await?;
    let has_other_subjects = !stream.sources.is_empty() || !stream.subjects.iter().all(|it| of.destination.covers(it));
    let (name, info) = group_in(client, spec, of, stream.name).await?;
    let ConsumerName { stream, consumer } = &name;
    let about = format!("the consumer {consumer:?} of the stream {stream:?}");
    let config = &info.config;
    let reads_other_subjects = match (config["filter_subject"].as_str(), config["filter_subjects"].as_array()) {
        (Some(filter), _) => filter != spec.destination,
        (None, Some(filters)) => *filters != [json!(spec.destination)],
        (None, None) => has_other_subjects,
    };
    let flaws = [
        (config["deliver_subject"].is_string(), "is a push consumer"),
        (config["ack_policy"] != "explicit", "does not acknowledge each message"),
        (config["headers_only"] == true, "delivers no payloads"),
        (config["priority_policy"] == "pinned_client", "pins a client"),
        (reads_other_subjects, "reads other subjects than the destination"),
    ];
    if let Some((_, flaw)) = flaws.iter().find(|(applies, _)| *applies) {
        return Err(Error::new(ErrorKind::Topology, format!("{about} {flaw}; choose another `nats.durable-name`")));
    }

    let ack_wait = ConsumerOptions::of(spec)?.ack_wait;
    let info = with_ack_wait(client, &name, info, ack_wait).await?;
    let has_other_ack_wait = ack_wait.is_some_and(|Interval(wait)| info.config["ack_wait"] != nanoseconds(wait));
    let lacks_priorities = priority::is_wanted(spec) && info.config["priority_policy"] != "prioritized";
    for (key, applies, effect) in [
        ("max_deliver", info.limit("max_deliver").is_some(), "a message can be left without a dead letter"),
        ("ack_wait", has_other_ack_wait, "`nats.ack-wait` has no effect"),
        ("priority_policy", lacks_priorities, "`consumer-priority` and `spread` have no effect"),
    ] {
        let subject = format!("{key} of {name}");
        if applies {
            spec.warnings.raise(&subject, format!("{effect}, because of the `{key}` of {about}; change it there"));
        } else {
            spec.warnings.clear(&subject);
        }
    }
    Ok((name, info))
}

/// The consumer of a binding without a group.
pub(crate) async fn private(client: &Client, spec: &ConsumerSpec) -> Result<(ConsumerName, ConsumerInfo)> {
    let stream = destination(client, &Destination::parse(&spec.destination)?, &spec.warnings).await?;
    let name = ConsumerName { stream: stream.name, consumer: format!("private+{}", names::unique()) };
    let mut config = consumer_config(&spec.destination, spec.start_from, ConsumerOptions::of(spec)?.ack_wait);
    config["name"] = name.consumer.as_str().into();
    config["inactive_threshold"] = nanoseconds(PRIVATE_LIFE).into();
    let info = put_consumer(client, &name, config, "create").await?;
    Ok((name, info))
}

pub(crate) fn is_ours(info: &ConsumerInfo) -> bool {
    info.config["metadata"][MARK].is_string()
}

fn consumer_config(subject: &str, start_from: StartFrom, ack_wait: Option<Interval>) -> Value {
    json!({
        "filter_subject": subject,
        "deliver_policy": if start_from == StartFrom::Latest { "new" } else { "all" },
        "ack_policy": "explicit",
        "ack_wait": nanoseconds(ack_wait.map_or(DEFAULT_ACK_WAIT, |Interval(wait)| wait)),
        // The members' windows bound the one, and the runtime dead-letters in place of the other.
        "max_ack_pending": -1,
        "max_deliver": -1,
        "max_waiting": 65_536,
        "priority_policy": "prioritized",
        "priority_groups": [priority::GROUP],
        "metadata": { MARK: "1" },
    })
}

async fn durable(client: &Client, name: &ConsumerName, mut config: Value) -> Result<ConsumerInfo> {
    if let Some(info) = client.consumer_info(name).await? {
        return Ok(info);
    }
    config["durable_name"] = name.consumer.as_str().into();
    put_consumer(client, name, config, "create").await
}

async fn with_ack_wait(
    client: &Client,
    name: &ConsumerName,
    mut info: ConsumerInfo,
    ack_wait: Option<Interval>,
) -> Result<ConsumerInfo> {
    match ack_wait.map(|Interval(wait)| nanoseconds(wait)) {
        Some(wait) if is_ours(&info) && info.config["ack_wait"] != wait => {
            info.config["ack_wait"] = wait.into();
            put_consumer(client, name, info.config, "update").await
        }
        _ => Ok(info),
    }
}

async fn put_consumer(client: &Client, name: &ConsumerName, config: Value, action: &str) -> Result<ConsumerInfo> {
    let body = json!({ "stream_name": name.stream, "config": config, "action": action });
    let refusal = match client.call(&format!("CONSUMER.CREATE.{name}"), body).await? {
        Ok(info) => return Ok(info),
        Err(refusal) => refusal,
    };
    let error = refusal.of(&format!("{action} the consumer {:?} of the stream {:?}", name.consumer, name.stream));
    match refusal.code {
        code::CONSUMER_EXISTS | code::CONSUMER_NAME_IN_USE => {
            client.consumer_info(name).await?.ok_or(error.with_retryable(true))
        }
        code::STREAM_NOT_FOUND => Err(error.with_retryable(true)),
        _ => Err(error),
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
