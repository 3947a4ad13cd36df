//! Requests that any broker can answer. One that is slow to answer is raced by the next, so no
//! call hangs on a stopped broker while another is up.

use std::collections::VecDeque;
use std::time::Duration;

use chiplog_core::metadata::Address;
use chiplog_core::request::{MetadataRequest, MetadataResponse, Request, Response};
use tokio::task::JoinSet;

use crate::client::{Located, unless_refused};
use crate::contacts::Whom;
use crate::{Client, Error, ErrorKind, Result, clock};

/// How long a broker has before the next is asked beside it.
const HEAD_START: Duration = Duration::from_millis(100);
/// The least that a broker gets for each partition that it described last time.
const HEAD_START_PER_PARTITION: Duration = Duration::from_micros(5);

impl Client {
    /// One attempt at a request that is safe to repeat.
    pub(crate) async fn call_any(&self, request: Request) -> Result<Response> {
        self.race(request, Whom::Usual, HEAD_START).await?.1
    }

    /// One attempt at a request that must not be sent twice. The outer error means that it was not
    /// sent at all.
    pub(crate) async fn call_once(&self, request: Request) -> Result<Result<Response>> {
        let (awake, _) =
            self.race(metadata_request(Some(Vec::new()), false), Whom::Usual, HEAD_START).await?;
        Ok(self.call(&awake, request).await)
    }

    /// One attempt. `None` asks for every topic.
    pub(crate) async fn metadata(
        &self,
        topics: Option<Vec<String>>,
        auto_create: bool,
        whom: Whom,
    ) -> Result<MetadataResponse> {
        let has_topics = topics.as_ref().is_none_or(|names| !names.is_empty());
        let expected_count = if has_topics { self.pool().described_count } else { 0 };
        let head_start = HEAD_START.max(HEAD_START_PER_PARTITION * expected_count);
        let (_, response) =
            self.race(metadata_request(topics, auto_create), whom, head_start).await?;
        let Response::Metadata(metadata) = response? else { return Err(Error::unexpected_reply()) };
        let mut pool = self.pool();
        pool.contacts.set_live(metadata.brokers.iter().map(|each| each.address.clone()).collect());
        if has_topics {
            pool.described_count = partition_count(&metadata) as u32;
        }
        Ok(metadata)
    }

    /// One attempt.
    pub(crate) async fn locate(&self, topic: &str, auto_create: bool) -> Result<Located> {
        let topics = Some(vec![topic.to_owned()]);
        let mut metadata = self.metadata(topics, auto_create, Whom::Usual).await?;
        let outcome = metadata.topics.pop().ok_or_else(Error::unexpected_reply)?;
        let topic = outcome.result.map_err(Error::refused)?;
        if topic.partitions.is_empty() {
            return Err(Error::unexpected_reply());
        }
        Ok(Located { brokers: metadata.brokers, topic })
    }

    /// The first broker to answer, and its answer, which may be a refusal.
    async fn race(
        &self,
        request: Request,
        whom: Whom,
        head_start: Duration,
    ) -> Result<(Address, Result<Response>)> {
        let mut untried = VecDeque::from(self.pool().contacts.order(whom, clock::now()));
        let (mut attempts, mut asked, mut failed) = (JoinSet::new(), Vec::new(), Vec::new());
        let (mut first_error, mut yet_to_fail) = (None, untried.clone());
        loop {
            if let Some(address) = untried.pop_front() {
                if !asked.contains(&address) {
                    asked.push(address.clone());
                }
                let (client, request) = (self.clone(), request.clone());
                attempts.spawn(async move { (client.exchange(&address, request).await, address) });
            }
            let Ok(ended) = tokio::time::timeout(head_start, attempts.join_next()).await else {
                // Those that refused may be back before the one that hangs gives up.
                untried.extend(failed.drain(..));
                continue;
            };
            match ended {
                Some(Ok((Ok(response), address))) => {
                    let contacts = &mut self.pool().contacts;
                    let outrun = asked.iter().take_while(|earlier| **earlier != address);
                    outrun.for_each(|earlier| contacts.suspect(earlier, clock::now()));
                    contacts.answered(&address, whom);
                    return Ok((address, unless_refused(response)));
                }
                Some(Ok((Err(error), address))) => {
                    first_error.get_or_insert(error);
                    yet_to_fail.retain(|other| *other != address);
                    failed.push(address);
                }
                // An attempt is cancelled only when the runtime shuts down.
                Some(Err(cancelled)) => return Err(Error::new(ErrorKind::Connection, cancelled)),
                None => {}
            }
            if yet_to_fail.is_empty() {
                return Err(first_error.expect("there is a bootstrap address"));
            }
        }
    }
}

fn metadata_request(topics: Option<Vec<String>>, auto_create: bool) -> Request {
    Request::Metadata(MetadataRequest { topics, auto_create })
}

pub(crate) fn partition_count(metadata: &MetadataResponse) -> usize {
    metadata.topics.iter().flat_map(|topic| &topic.result).map(|it| it.partitions.len()).sum()
}
