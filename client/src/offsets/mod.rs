//! Requests that each partition's leader answers with an offset: look-ups and trims.

mod inquiry;

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_core::request::{MetadataResponse, OffsetLookup, OffsetTarget, Request, TrimPartition};
use chiplog_core::{Offset, Timestamp};
use inquiry::{Asked, Inquiry};
use tokio::task::JoinSet;

use crate::any_broker::partition_count;
use crate::client::Located;
use crate::contacts::Whom;
use crate::refresh::{Need, Refresh};
use crate::{Client, Error, ErrorKind, Result, clock};

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest record that is still kept.
    Start,
    /// Just after the last committed record: the high watermark. With
    /// [`Isolation::Committed`](crate::Isolation::Committed), no later than the first open transaction.
    End,
    /// This offset.
    Offset(i64),
    /// The first record with this timestamp (milliseconds since 1970) or a later one, or the end.
    Time(i64),
}

impl Client {
    /// The offset of `position` in each of the topic's partitions, in order of index.
    pub async fn offsets(&self, topic: &str, position: Position) -> Result<Vec<i64>> {
        let (_, offsets) = self.resolve(topic, None, position).await?;
        Ok(offsets.into_iter().map(|(_, offset)| offset.0).collect())
    }

    /// Like [`Self::offsets`], for a topic that may be in trouble: each partition has its offset, or
    /// the reason why its leader has given none within `timeout`.
    pub async fn offsets_within(
        &self,
        topic: &str,
        position: Position,
        timeout: Duration,
    ) -> Result<Vec<Result<i64>>> {
        let inquiry = self.look_up(topic, None, position, clock::bounded(timeout)).await?;
        let answers = inquiry.answers.into_iter().map(|(index, answer)| {
            answer.map(|offset| offset.0).map_err(|error| error.in_partition(topic, index))
        });
        Ok(answers.collect())
    }

    /// Deletes a partition's records before `position`, for good, and returns its new start.
    pub async fn trim(&self, topic: &str, partition: u32, position: Position) -> Result<i64> {
        Ok(self.cut(topic, Some(partition), position).await?[0])
    }

    /// Trims every partition, and returns their new starts in order of index.
    pub async fn trim_topic(&self, topic: &str, position: Position) -> Result<Vec<i64>> {
        self.cut(topic, None, position).await
    }

    async fn cut(&self, topic: &str, partition: Option<u32>, at: Position) -> Result<Vec<i64>> {
        // Fixed first, so that a retry cuts no further than the first attempt would have.
        let (located, offsets) =
            self.resolve(topic, partition.as_ref().map(std::slice::from_ref), at).await?;
        let offsets: BTreeMap<u32, Offset> = offsets.into_iter().collect();
        let cut = |&(partition, _): &Asked| TrimPartition {
            partition,
            before: Some(offsets[&partition.index]),
        };
        let request = |asked: &[Asked]| Request::Trim(asked.iter().map(cut).collect());
        let mut inquiry = Inquiry::new(located, offsets.keys().copied());
        self.ask_leaders(topic, &mut inquiry, request, self.settings().request_timeout).await?;
        let (_, starts) = all_answers(topic, inquiry)?;
        Ok(starts.into_iter().map(|(_, start)| start.0).collect())
    }

    /// The index and offset of these partitions, or of all, in order.
    pub(crate) async fn resolve(
        &self,
        topic: &str,
        partitions: Option<&[u32]>,
        position: Position,
    ) -> Result<(Located, Vec<(u32, Offset)>)> {
        let timeout = self.settings().request_timeout;
        all_answers(topic, self.look_up(topic, partitions, position, timeout).await?)
    }

    /// Each of these partitions has its offset, or the reason why there was none in time.
    pub(crate) async fn resolve_within(
        &self,
        topic: &str,
        partitions: &[u32],
        position: Position,
        timeout: Duration,
    ) -> Result<(Located, BTreeMap<u32, Result<Offset>>)> {
        let inquiry = self.look_up(topic, Some(partitions), position, timeout).await?;
        Ok((inquiry.located, inquiry.answers))
    }

    async fn look_up(
        &self,
        topic: &str,
        partitions: Option<&[u32]>,
        position: Position,
        timeout: Duration,
    ) -> Result<Inquiry> {
        if let Position::Offset(..0) = position {
            return Err(Error::new(ErrorKind::InvalidInput, "an offset cannot be negative"));
        }
        let located = self.retry_read(|| self.locate(topic, false)).await?;
        let indexes = chosen(topic, &located, partitions)?.into_iter();
        let mut inquiry = Inquiry::new(located, indexes);
        let target = match position {
            Position::Start => OffsetTarget::Start,
            Position::End => OffsetTarget::End,
            Position::Time(millis) => OffsetTarget::Time(Timestamp(millis)),
            Position::Offset(offset) => {
                inquiry.answers.values_mut().for_each(|answer| *answer = Ok(Offset(offset)));
                return Ok(inquiry);
            }
        };
        let lookup = |&(partition, epoch): &Asked| OffsetLookup {
            partition,
            target,
            leader_epoch: Some(epoch),
            isolation: self.settings().isolation,
        };
        let request = |asked: &[Asked]| Request::ListOffsets(asked.iter().map(lookup).collect());
        self.ask_leaders(topic, &mut inquiry, request, timeout).await?;
        Ok(inquiry)
    }

    /// Asks all leaders side by side, and again after fresh metadata. A leader that is slow to
    /// reply is left once another has its place. Running out of time is no error here.
    async fn ask_leaders(
        &self,
        topic: &str,
        inquiry: &mut Inquiry,
        request: impl Fn(&[Asked]) -> Request,
        timeout: Duration,
    ) -> Result<()> {
        let asking = async {
            let mut refresh = Refresh::new(self.settings().metadata_max_age, clock::now());
            let (mut calls, mut should_ask) = (JoinSet::new(), true);
            while !inquiry.is_over() {
                if std::mem::take(&mut should_ask) {
                    calls = JoinSet::new();
                    for (address, asked) in inquiry.questions() {
                        let (client, request) = (self.clone(), request(&asked));
                        calls.spawn(async move { (client.call(&address, request).await, asked) });
                    }
                }
                let need = if calls.is_empty() { Need::Fault } else { Need::Doubt };
                tokio::select! {
                    biased;
                    Some(Ok((reply, asked))) = calls.join_next() => inquiry.hear(&asked, reply),
                    metadata = self.metadata_when_due(topic, &mut refresh, need) => {
                        let has_moved = metadata.map(|it| inquiry.learn(&it, clock::now()));
                        should_ask = has_moved.unwrap_or(Ok(false))? || calls.is_empty();
                    }
                }
            }
            Ok(())
        };
        let asked: Result<()> = tokio::time::timeout(timeout, asking).await.unwrap_or(Ok(()));
        asked.map_err(|error| error.within(format_args!("topic {topic:?}")))
    }

    /// Cancel-safe.
    async fn metadata_when_due(
        &self,
        topic: &str,
        refresh: &mut Refresh,
        need: Need,
    ) -> Option<MetadataResponse> {
        let due = refresh.due(need)?;
        tokio::time::sleep_until(due.into()).await;
        let metadata = self.metadata(Some(vec![topic.to_owned()]), false, Whom::Next).await.ok();
        // Counted only now, or being cancelled would leave it running for good.
        refresh.start_if_due(need, due);
        refresh.finish(metadata.as_ref().map_or(0, partition_count), clock::now());
        metadata
    }
}

fn all_answers(topic: &str, inquiry: Inquiry) -> Result<(Located, Vec<(u32, Offset)>)> {
    let answers = inquiry.answers.into_iter().map(|(index, answer)| {
        answer.map(|offset| (index, offset)).map_err(|error| error.in_partition(topic, index))
    });
    Ok((inquiry.located, answers.collect::<Result<_>>()?))
}

fn chosen(topic: &str, located: &Located, partitions: Option<&[u32]>) -> Result<Vec<u32>> {
    let count = located.topic.partitions.len();
    let Some(indexes) = partitions else { return Ok((0..count as u32).collect()) };
    match indexes.iter().find(|index| **index as usize >= count) {
        Some(index) => Err(Error::no_partition(topic, *index, count)),
        None => Ok(indexes.to_vec()),
    }
}
