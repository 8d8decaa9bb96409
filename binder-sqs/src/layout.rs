//! Which topics and queues a binding uses, worked out offline.

use std::time::Duration;

use binder_core::Result;
use binder_core::spi::{ConsumerSpec, KeyOrder, ProducerSpec, RequiredGroup, Section};

use crate::consumer::Visibility;
use crate::names::{self, FIFO};
use crate::options::{ConsumerOptions, KIND, ProducerOptions, http_url};

/// How to find a topic or a queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Locator {
    /// What is looked for first, and created if nothing is found.
    pub(crate) name: String,
    /// The name of the other type, standard or FIFO, which is used if only that exists.
    pub(crate) other_type: Option<String>,
    /// The ARN or URL that the user gave. What has one may be another account's, and is never created.
    pub(crate) address: Option<String>,
}

impl Locator {
    pub(crate) fn named(name: String) -> Self {
        Self { name, other_type: None, address: None }
    }

    fn either(base: String, prefers_fifo: bool) -> Self {
        let fifo = format!("{base}{FIFO}");
        let (name, other) = if prefers_fifo { (fifo, base) } else { (base, fifo) };
        Self { name, other_type: Some(other), address: None }
    }

    fn queue(section: &Section, key: &str, value: String) -> Result<Self> {
        let in_url = http_url(&value).and_then(|url| Some(url.path_segments()?.next_back()?.to_owned()));
        let problem = "expected a queue's URL, or its name: up to 80 letters, digits, `-` and `_`, and perhaps `.fifo`";
        Self::stated(value, in_url, names::MAX_QUEUE).ok_or_else(|| section.invalid(key, problem))
    }

    fn topic(section: &Section, value: String) -> Result<Self> {
        let in_arn = match value.split(':').collect::<Vec<_>>()[..] {
            ["arn", _, "sns", _, _, name] => Some(name.to_owned()),
            _ => None,
        };
        let problem =
            "expected a topic's ARN, or its name: up to 256 letters, digits, `-` and `_`, and perhaps `.fifo`";
        Self::stated(value, in_arn, names::MAX_TOPIC).ok_or_else(|| section.invalid("topic", problem))
    }

    fn stated(value: String, name_in_address: Option<String>, longest: usize) -> Option<Self> {
        let locator = match name_in_address {
            Some(name) => Self { address: Some(value), ..Self::named(name) },
            None => Self::named(value),
        };
        names::is_valid(&locator.name, longest).then_some(locator)
    }

    pub(crate) fn candidates(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.other_type)
    }

    pub(crate) fn may_be_fifo(&self) -> bool {
        self.candidates().any(|name| name.ends_with(FIFO))
    }

    pub(crate) fn label(&self) -> &str {
        self.address.as_ref().unwrap_or(&self.name)
    }

    /// The same queue, for a subscription to a standard topic, which takes no FIFO queue.
    pub(crate) fn preferably_standard(&self) -> Self {
        match self.name.strip_suffix(FIFO).filter(|_| self.other_type.is_some()) {
            Some(base) => Self::either(base.to_owned(), false),
            None => self.clone(),
        }
    }
}

/// Where a destination's messages are sent.
#[derive(Debug, Clone)]
pub(crate) enum Entrance {
    Topic(Locator),
    Queue(Locator),
}

impl Entrance {
    pub(crate) fn of(spec: &ProducerSpec) -> Result<Self> {
        let section = spec.section(KIND);
        match section.parse()? {
            ProducerOptions { queue: Some(_), topic: Some(_) } => {
                Err(section.invalid("queue", "a producer sends to a queue or to a topic: remove this or `topic`"))
            }
            ProducerOptions { queue: Some(queue), .. } => Locator::queue(&section, "queue", queue).map(Self::Queue),
            ProducerOptions { topic, .. } => Self::topic(&section, topic, &spec.destination),
        }
    }

    fn topic(section: &Section, stated: Option<String>, destination: &str) -> Result<Self> {
        Ok(Self::Topic(match stated {
            Some(topic) => Locator::topic(section, topic)?,
            None => Locator::either(names::topic(destination), true),
        }))
    }

    /// Where its delayed messages wait. Whoever reads that queue sends them here, so no other entrance has the same.
    pub(crate) fn wait_queue(&self) -> Locator {
        Locator::named(match self {
            Self::Topic(topic) => match topic.label().strip_suffix(FIFO) {
                Some(base) => names::companion(base, "wait"),
                None => names::companion(topic.label(), "standard-wait"),
            },
            Self::Queue(queue) => names::companion(queue.label(), "queue-wait"),
        })
    }
}

/// What a consumer uses.
pub(crate) struct Layout {
    pub(crate) entrance: Entrance,
    /// Absent for a private subscription.
    pub(crate) group: Option<GroupQueues>,
    pub(crate) dead_letters: Locator,
    pub(crate) visibility: Visibility,
}

pub(crate) struct GroupQueues {
    pub(crate) queue: Locator,
    pub(crate) retries: Locator,
}

impl Layout {
    pub(crate) fn of(spec: &ConsumerSpec) -> Result<Self> {
        let (section, destination) = (spec.section(KIND), spec.destination.as_str());
        let options: ConsumerOptions = section.parse()?;
        let stated_queue = options.queue.map(|queue| Locator::queue(&section, "queue", queue)).transpose()?;
        let entrance = match (&stated_queue, options.topic) {
            (Some(queue), None) => Entrance::Queue(queue.clone()),
            (_, topic) => Entrance::topic(&section, topic, destination)?,
        };
        let group = match (stated_queue, spec.group.as_deref()) {
            (Some(_), None) => return Err(section.invalid("queue", "a queue's readers share it, so set a `group`")),
            (Some(queue), _) => {
                Some(GroupQueues { retries: Locator::named(names::companion(queue.label(), "retry")), queue })
            }
            (None, Some(group)) => Some(GroupQueues {
                // A FIFO queue would hold a key's later messages back while an earlier one runs.
                queue: Locator::either(names::queue(&[destination, group]), spec.key_order != KeyOrder::None),
                retries: Locator::named(names::queue(&[destination, group, "retry"])),
            }),
            (None, None) => None,
        };
        let dead_letters = match (options.dead_letter_queue, &spec.dead_letter_destination) {
            (Some(queue), _) => Locator::queue(&section, "dead-letter-queue", queue)?,
            (None, Some(named)) => Locator::named(names::queue(&[named])),
            (None, None) => {
                Locator::named(names::queue(&[destination, spec.group.as_deref().unwrap_or_default(), "dlq"]))
            }
        };
        let visibility = match options.visibility_timeout.map(|interval| interval.0) {
            None => Visibility::DEFAULT,
            Some(timeout) if (Duration::from_secs(2)..=Visibility::LONGEST).contains(&timeout) => {
                Visibility::fixed(timeout)
            }
            Some(_) => return Err(section.invalid("visibility-timeout", "must be from 2s to 12h")),
        };
        Ok(Self { entrance, group, dead_letters, visibility })
    }

    /// The topic, if the file says that it is standard.
    pub(crate) fn standard_topic(&self) -> Option<&Locator> {
        if let Entrance::Topic(topic) = &self.entrance { Some(topic).filter(|it| !it.may_be_fifo()) } else { None }
    }

    /// The topic or the queue, if the file says that it is standard.
    pub(crate) fn known_standard(&self) -> Option<&Locator> {
        self.standard_topic().or(self.group.as_ref().map(|group| &group.queue).filter(|queue| !queue.may_be_fifo()))
    }

    /// A group that a producer requires. Unless it has a binding of its own, it reads what that producer writes.
    pub(crate) fn required(group: &RequiredGroup, entrance: &Entrance) -> Result<Self> {
        let layout = Self::of(&group.consumer)?;
        Ok(if group.has_binding { layout } else { Self { entrance: entrance.clone(), ..layout } })
    }
}
