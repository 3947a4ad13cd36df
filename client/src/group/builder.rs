use std::sync::Arc;
use std::time::Duration;

use chiplog_core::request::{Beat, MemberRef};
use tokio::sync::{Notify, watch};

use super::GroupConsumer;
use super::coordinator::Coordinator;
use super::heartbeat::{Membership, Standing};
use crate::{Client, ConsumerBuilder, Error, ErrorKind, Position, Result, clock};

/// Who keeps a group's offsets, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Commits {
    /// This often, when a partition is given up, and on [`close`](GroupConsumer::close). A record
    /// counts as dealt with once [`next`](GroupConsumer::next) is called again.
    Automatic(Duration),
    /// Only when the application calls [`commit`](GroupConsumer::commit).
    Manual,
    /// The application keeps them, and calls [`seek`](GroupConsumer::seek) for each partition that
    /// it is assigned. The group's own offsets are not read.
    External,
}

/// How the coordinator shares partitions out. Both move as few as they can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assignor {
    /// Evenly over all topics together.
    Uniform,
    /// Evenly within each topic, and alike for topics of one size, so that they can be joined by key.
    Range,
}

/// The settings of a [`GroupConsumer`], from [`Client::group_consumer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupConsumerBuilder {
    client: Client,
    group: String,
    consumer: ConsumerBuilder,
    wishes: Beat,
    commits: Commits,
    reset: Option<Position>,
}

impl Client {
    /// Begins the settings of a member of this group.
    pub fn group_consumer(&self, group: impl Into<String>) -> GroupConsumerBuilder {
        let wishes = Beat {
            client_id: "chiplog".to_owned(),
            rack: self.settings().rack.clone(),
            rebalance_timeout: Some(Duration::from_secs(300)),
            topics: Some(Vec::new()),
            ..Beat::default()
        };
        let (commits, reset) = (Commits::Automatic(Duration::from_secs(5)), Some(Position::Start));
        GroupConsumerBuilder {
            client: self.clone(),
            group: group.into(),
            consumer: self.consumer(),
            wishes,
            commits,
            reset,
        }
    }
}

impl GroupConsumerBuilder {
    /// Subscribes to one more topic, which need not exist yet.
    pub fn topic(mut self, name: impl Into<String>) -> Self {
        self.wishes.topics.get_or_insert_default().push(name.into());
        self
    }

    /// Subscribes to every topic, now or later, whose whole name matches this regular expression.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.wishes.pattern = Some(pattern.into());
        self
    }

    /// The default is automatic, every 5 s.
    pub fn commits(self, commits: Commits) -> Self {
        Self { commits, ..self }
    }

    /// Where to begin a partition that has no offset, or whose offset is out of range. With `None`
    /// that is an error. The default is [`Position::Start`].
    pub fn reset(self, reset: Option<Position>) -> Self {
        Self { reset, ..self }
    }

    /// The default is [`Assignor::Uniform`]. A group uses the one that most members ask for.
    pub fn assignor(mut self, assignor: Assignor) -> Self {
        let name = match assignor {
            Assignor::Uniform => "uniform",
            Assignor::Range => "range",
        };
        self.wishes.assignor = Some(name.to_owned());
        self
    }

    /// Makes it a static member: after it closes, its partitions wait one session for a process with
    /// the same id.
    pub fn instance_id(mut self, id: impl Into<String>) -> Self {
        self.wishes.member.instance = Some(id.into());
        self
    }

    /// What operators see it as. The default is `chiplog`.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.wishes.client_id = id.into();
        self
    }

    /// How long the application may take to give up a partition, before the group goes on without
    /// this member. The default is 5 minutes.
    pub fn rebalance_timeout(mut self, timeout: Duration) -> Self {
        self.wishes.rebalance_timeout = Some(clock::bounded(timeout));
        self
    }

    /// As [`ConsumerBuilder::credit_bytes`].
    pub fn credit_bytes(self, bytes: usize) -> Self {
        Self { consumer: self.consumer.credit_bytes(bytes), ..self }
    }

    /// Returns once it has joined the group.
    pub async fn start(self) -> Result<GroupConsumer> {
        let Self { client, group, consumer, wishes, commits, reset } = self;
        let invalid = |cause| Err(Error::new(ErrorKind::InvalidInput, cause));
        if wishes.pattern.is_none() && wishes.topics.iter().all(Vec::is_empty) {
            return invalid("a member needs a topic or a pattern");
        }
        if let Some(Position::Offset(_)) = reset {
            return invalid(
                "an offset belongs to one partition: reset to the start, the end or a time",
            );
        }
        let id = format!("{:032x}", rand::random_range(0..u128::MAX));
        let member = MemberRef { id, ..wishes.member.clone() };
        let membership = Arc::new(Membership {
            coordinator: Coordinator::new(&client, &group),
            standing: watch::Sender::new(Standing { member, ..Standing::default() }),
            beat_now: Notify::new(),
        });
        let mut standing = membership.standing.subscribe();
        let started =
            GroupConsumer::new(consumer.start().await?, membership, wishes, commits, reset);
        let fault = |it: &Standing| it.ended.clone().or_else(|| it.trouble.clone());
        let settled = standing.wait_for(|it| it.member.epoch > 0 || fault(it).is_some()).await;
        fault(&settled.expect("the consumer holds the sender")).map_or(Ok(started), Err)
    }
}
