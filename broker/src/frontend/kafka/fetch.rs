//! Fetch: reads what is due, and waits for partitions to change until there is enough.

use std::collections::BTreeMap;
use std::time::Duration;

use chiplog_core::metadata::View;
use chiplog_core::request::{self, Fetched, Isolation, Request, Response};
use chiplog_core::security::{Operation, Resource};
use chiplog_core::{BrokerId, PartitionId, TopicId, batch};
use chiplog_net::kafka::messages::FetchRequest;
use chiplog_net::kafka::messages::fetch_response::NodeEndpoint;
use chiplog_net::kafka::{FetchReply, FetchedPartition, FetchedTopic, ResponseError};
use rustc_hash::FxHashSet;

use super::Connection;
use super::failure::{Failure, isolation, millis};
use super::partitions::{Hints, refusal_in};
use super::session::{Accepted, FIRST_WITH_IDS, Fetches};
use crate::runtime::{Env, within};

/// The connection is not read meanwhile, so its end is noticed no sooner.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// What is there but too little is read again no more often than this.
const REREAD_AFTER: Duration = Duration::from_millis(5);

/// What is kept of a request while it waits.
struct Terms {
    min_bytes: usize,
    max_bytes: u32,
    isolation: Isolation,
    rack: String,
    wait: Duration,
}

struct Read {
    id: PartitionId,
    result: Result<Fetched, Failure>,
    /// The follower to ask instead.
    preferred: Option<BrokerId>,
}

impl Read {
    /// A limit stopped it, so waiting would add nothing.
    fn was_cut_short(&self, isolation: Isolation) -> bool {
        let Ok(fetched) = &self.result else { return false };
        let last = fetched.batches.last().and_then(|run| batch::split(run.clone()).last()?.ok());
        last.is_some_and(|(header, _)| header.end_offset() < fetched.readable_end(isolation))
    }

    fn size_bytes(&self) -> usize {
        self.result.as_ref().map_or(0, Fetched::size_bytes)
    }
}

impl<E: Env> Connection<E> {
    pub(super) async fn fetch(
        &self,
        fetches: &mut Fetches,
        request: FetchRequest,
        version: i16,
    ) -> FetchReply {
        let accepted =
            match fetches.accept(&self.view(), &request, version, self.shard.env.random()) {
                Ok(accepted) => accepted,
                Err(error) => {
                    return FetchReply { error_code: error.code(), ..FetchReply::default() };
                }
            };
        let wait = millis(request.max_wait_ms).min(LONGEST_WAIT);
        let wait = if accepted.unknown.is_empty() { wait } else { Duration::ZERO };
        let terms = Terms {
            min_bytes: request.min_bytes.max(0) as usize,
            max_bytes: self.caller.quota.read_bytes(&self.shard, request.max_bytes.max(0) as usize)
                as u32,
            isolation: isolation(request.isolation_level),
            rack: request.rack_id.to_string(),
            wait,
        };
        self.let_go_of(request);
        let reads = self.gather(fetches, &terms).await;
        self.assemble(fetches, accepted, reads, version)
    }

    /// The latest read of each partition that was due or has changed.
    async fn gather(&self, fetches: &mut Fetches, terms: &Terms) -> Vec<Read> {
        let env = &self.shard.env;
        let (deadline, mut settled) = (env.now() + terms.wait, Vec::<Read>::new());
        loop {
            let mut due = std::mem::take(&mut fetches.due);
            due.extend(fetches.interest.take_changed());
            let mut distinct = FxHashSet::default();
            due.retain(|id| fetches.wanted.contains_key(id) && distinct.insert(*id));
            fetches.interest.watch(&self.shard, due.iter().copied());

            let reads = self.read(fetches, due, terms).await;
            let size_bytes: usize = reads.iter().map(Read::size_bytes).sum();
            let is_final = |read: &Read| read.result.is_err() || read.preferred.is_some();
            let is_enough = size_bytes >= terms.min_bytes
                || reads.iter().any(is_final)
                || reads.iter().any(|read| read.was_cut_short(terms.isolation));
            // Those with records are read again with the rest, so that together they keep to the limit.
            fetches.due =
                reads.iter().filter(|read| read.size_bytes() > 0).map(|read| read.id).collect();
            if is_enough || env.now() >= deadline {
                settled.extend(reads);
                break;
            }
            // No record is kept during the wait, where no budget would count it.
            settled.extend(reads.into_iter().filter(|read| read.size_bytes() == 0));
            if size_bytes > 0 {
                env.sleep(REREAD_AFTER.min(deadline.saturating_sub(env.now()))).await;
            }
            let left = deadline.saturating_sub(env.now());
            if within(env, left, fetches.interest.any_change()).await.is_none() && size_bytes == 0 {
                break;
            }
            if settled.len() > 2 * fetches.wanted.len() {
                settled = latest(settled);
            }
        }
        latest(settled)
    }

    async fn read(&self, fetches: &Fetches, ids: Vec<PartitionId>, terms: &Terms) -> Vec<Read> {
        if ids.is_empty() {
            return Vec::new();
        }
        let partitions = ids.iter().map(|id| fetches.wanted[id].read).collect();
        let max_bytes = terms.max_bytes;
        let results: Vec<_> =
            match self.ask(Request::Fetch(request::FetchRequest { max_bytes, partitions })).await {
                Response::Fetch(outcomes) => {
                    outcomes.into_iter().map(|o| o.result.map_err(Failure::from)).collect()
                }
                refused => vec![Err(refusal_in(refused)); ids.len()],
            };
        let view = self.view();
        let read = |(id, mut result): (_, Result<Fetched, Failure>)| {
            // Only once the leader has found the offset good, since a follower never says that it is not.
            let preferred = result.as_mut().ok().and_then(|fetched| {
                self.follower_in(&view, id, &terms.rack).inspect(|_| fetched.batches.clear())
            });
            Read { id, result, preferred }
        };
        ids.into_iter().zip(results).map(read).collect()
    }

    fn follower_in(&self, view: &View, id: PartitionId, rack: &str) -> Option<BrokerId> {
        let settings = &self.shard.node.settings;
        if rack.is_empty() || settings.rack.as_deref() == Some(rack) {
            return None;
        }
        let roles = Some(&view.partition(id)?.roles)
            .filter(|roles| roles.leader == Some(settings.node_id))?;
        let is_there = |id: &BrokerId| {
            view.brokers.get(id).is_some_and(|b| b.profile.rack.as_deref() == Some(rack))
        };
        roles.isr.iter().copied().find(is_there)
    }

    fn assemble(
        &self,
        fetches: &mut Fetches,
        accepted: Accepted,
        reads: Vec<Read>,
        version: i16,
    ) -> FetchReply {
        let mut hints = Hints::new(&self.shard, self.caller.clone());
        let (mut by_topic, mut passed_over, mut served) =
            (BTreeMap::<_, Vec<_>>::new(), Vec::new(), Vec::new());
        for read in reads {
            let (size_bytes, Read { id, result, preferred }) = (read.size_bytes(), read);
            let wanted = fetches.wanted.get_mut(&id).expect("only what is wanted is read");
            let marks =
                result.as_ref().ok().map(|it| [it.start_offset, it.stable_end, it.high_watermark]);
            let has_news = std::mem::replace(&mut wanted.told, marks) != marks;
            let end = result.as_ref().map(|fetched| fetched.readable_end(wanted.read.isolation));
            let is_done = preferred.is_none() && end.is_ok_and(|end| wanted.read.offset >= end);
            match (is_done, size_bytes) {
                (true, _) => {}
                (false, 0) => passed_over.push(id),
                (false, _) => served.push(id),
            }
            if !has_news && size_bytes == 0 && result.is_ok() && preferred.is_none() {
                continue;
            }
            // Its name may now be another topic's, which only a new session would look up.
            if version < FIRST_WITH_IDS
                && result.as_ref().is_err_and(|why| why.is(ResponseError::UnknownTopicId))
            {
                fetches.end_session();
            }
            let result =
                result.map_err(|why| if version < FIRST_WITH_IDS { why.by_name() } else { why });
            let failure = result.as_ref().err().inspect(|_| fetches.interest.forget(id));
            let leader =
                failure.filter(|why| why.is_misdirected()).and_then(|_| hints.leader_of(id));
            let (index, result) = (id.index as i32, result.map_err(|why| why.code));
            by_topic.entry(id.topic).or_default().push(FetchedPartition {
                index,
                result,
                preferred_replica: preferred,
                leader,
            });
        }
        fetches.due = [passed_over, served].concat();

        let name_of = |id| fetches.names.get(&id).cloned().unwrap_or_default();
        let known = by_topic.into_iter().map(|(id, partitions)| FetchedTopic {
            name: name_of(id),
            id,
            partitions,
        });
        let unknown = accepted.unknown.chunk_by(|a, b| a.0 == b.0).map(|same| {
            let allowed = self.need(Operation::Read, Resource::Topic(&same[0].0));
            let result = Err(allowed
                .map_or_else(|why| why.code, |()| ResponseError::UnknownTopicOrPartition.code()));
            let part = |(_, index): &(_, i32)| FetchedPartition {
                index: *index,
                result: result.clone(),
                preferred_replica: None,
                leader: None,
            };
            FetchedTopic {
                name: same[0].0.to_string(),
                id: TopicId::default(),
                partitions: same.iter().map(part).collect(),
            }
        });
        let endpoints = hints.endpoints().map(|(id, (address, rack))| {
            let endpoint =
                NodeEndpoint::default().with_node_id(id.0.into()).with_rack(rack.map(Into::into));
            endpoint.with_host(address.host.into()).with_port(address.port.into())
        });
        FetchReply {
            throttle_time_ms: 0,
            error_code: 0,
            session_id: accepted.session_id,
            topics: known.chain(unknown).collect(),
            endpoints: endpoints.collect(),
        }
    }
}

/// Keeps the last read of each partition.
fn latest(mut reads: Vec<Read>) -> Vec<Read> {
    let mut seen = FxHashSet::default();
    reads.reverse();
    reads.retain(|read| seen.insert(read.id));
    reads.reverse();
    reads
}
