//! `chiplog consume --group`. An offset is committed only once its record has been written out.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use chiplog_client::{Client, Commits, Event, GroupConsumer, Position, TopicPartition};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior};

use super::{Args, print};
use crate::client_options::ClientSettings;
use crate::failure::Failure;
use crate::output;

const COMMIT_EVERY: Duration = Duration::from_secs(1);
/// With `--until-end`, for the partitions that other members read.
const LOOK_EVERY: Duration = Duration::from_millis(200);

struct Reader<'a, W> {
    consumer: GroupConsumer,
    out: &'a mut W,
    committed: BTreeMap<TopicPartition, i64>,
    /// With `--until-end`: those that the group has yet to reach.
    ends: Option<BTreeMap<TopicPartition, i64>>,
}

pub(super) async fn print_records(
    args: &Args,
    group: &str,
    settings: &ClientSettings,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let reset = args.from.or(settings.from).unwrap_or(Position::Start);
    if let Position::Offset(_) = reset {
        return Err(Failure::usage("to move a group to an offset, use `chiplog group reset`"));
    }
    let client = &settings.connect().await?;
    // A group would wait in silence for a topic whose name is misspelt.
    client.describe_topic(&args.topic).await?;
    let ends = if args.until_end { Some(ends_of(client, &args.topic).await?) } else { None };
    let mut builder =
        client.group_consumer(group).topic(&args.topic).commits(Commits::Manual).reset(Some(reset));
    if let Some(bytes) = settings.credit_bytes {
        builder = builder.credit_bytes(bytes);
    }
    if let Some(id) = &settings.instance_id {
        builder = builder.instance_id(id);
    }
    if let Some(id) = &settings.client_id {
        builder = builder.client_id(id);
    }
    let mut reader =
        Reader { consumer: builder.start().await?, out, committed: BTreeMap::new(), ends };
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut outcome = tokio::select! {
        outcome = reader.read(args, group, client) => outcome,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    if outcome.is_ok() {
        outcome = reader.commit().await;
    }
    outcome.and(reader.consumer.close().await.map_err(Failure::from))
}

/// Of the partitions that are not empty.
async fn ends_of(client: &Client, topic: &str) -> Result<BTreeMap<TopicPartition, i64>, Failure> {
    let (starts, ends) = (
        client.offsets(topic, Position::Start).await?,
        client.offsets(topic, Position::End).await?,
    );
    let filled = (0..).zip(starts.into_iter().zip(ends)).filter(|(_, (start, end))| start < end);
    Ok(filled.map(|(index, (_, end))| (TopicPartition::new(topic, index), end)).collect())
}

impl<W: Write> Reader<'_, W> {
    async fn read(&mut self, args: &Args, group: &str, client: &Client) -> Result<(), Failure> {
        let every = if args.until_end { LOOK_EVERY } else { COMMIT_EVERY };
        let mut ticks = tokio::time::interval_at(Instant::now() + every, every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut records_left = args.count.unwrap_or(u64::MAX);
        while records_left > 0 && !self.ends.as_ref().is_some_and(BTreeMap::is_empty) {
            let event = tokio::select! {
                biased;
                _ = ticks.tick() => None,
                event = next_or_flush(&mut self.consumer, self.out) => Some(event?),
            };
            match event {
                Some(Event::Record(record)) => {
                    print(args, self.out, &record)?;
                    records_left -= 1;
                    self.note_reached(
                        &TopicPartition::new(record.topic, record.partition),
                        record.offset + 1,
                    );
                }
                Some(Event::Revoking(_)) => self.commit_or_warn().await?,
                Some(Event::Assigned(partitions)) => {
                    partitions.iter().for_each(|it| _ = self.committed.remove(it))
                }
                Some(_) => {
                    output::note("warning: the group went on without this consumer; it joins again")
                }
                None => {
                    self.commit_or_warn().await?;
                    if self.ends.is_some() {
                        client
                            .group_offsets(group)
                            .await?
                            .iter()
                            .for_each(|(it, offset)| self.note_reached(it, *offset));
                    }
                }
            }
        }
        Ok(())
    }

    fn note_reached(&mut self, partition: &TopicPartition, offset: i64) {
        if let Some(ends) =
            self.ends.as_mut().filter(|ends| ends.get(partition).is_some_and(|end| offset >= *end))
        {
            ends.remove(partition);
        }
    }

    async fn commit(&mut self) -> Result<(), Failure> {
        self.out.flush()?;
        let positions = self
            .consumer
            .assignment()
            .filter_map(|it| Some((it.clone(), self.consumer.position(it)?)));
        let moved: Vec<_> =
            positions.filter(|(it, offset)| self.committed.get(it) != Some(offset)).collect();
        self.consumer.commit_offsets(&moved).await?;
        self.committed.extend(moved);
        Ok(())
    }

    /// A commit that fails costs only repeats, and a later one may make up for it.
    async fn commit_or_warn(&mut self) -> Result<(), Failure> {
        self.out.flush()?;
        if let Err(Failure::Failed(why)) = self.commit().await {
            output::note(format_args!("warning: a commit failed: {why}"));
        }
        Ok(())
    }
}

/// Flushes before it waits, so that a quiet topic's records are not left in the buffer.
async fn next_or_flush(
    consumer: &mut GroupConsumer,
    out: &mut impl Write,
) -> Result<Event, Failure> {
    let mut next = std::pin::pin!(consumer.next());
    tokio::select! {
        biased;
        event = &mut next => return Ok(event?),
        () = std::future::ready(()) => out.flush()?,
    }
    Ok(next.await?)
}
