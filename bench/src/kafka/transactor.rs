//! A transactional producer in version 2 of the protocol (KIP-890), which Kafka 4's client speaks.
//! It sends a request again after a passing refusal, and does not follow a change of leader.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use chiplog_core::batch::{BatchBuilder, Compression, ProducerStamp};
use chiplog_core::{ProducerId, Timestamp};
use chiplog_net::kafka::messages::produce_request::{PartitionProduceData, TopicProduceData};
use chiplog_net::kafka::messages::*;
use futures::future::try_join_all;

use super::admin::retry;
use super::connection::{Connection, address_of};
use super::{Admin, KafkaError, KafkaOptions, Result, millis, text, topic_name};
use crate::topics::Topics;

/// The first in which a write adds its partition to the transaction.
const PRODUCE_VERSION: i16 = 12;
const OF_TRANSACTIONS: i8 = 1;
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Transactor {
    id: TransactionalId,
    topic: TopicName,
    producer: (ProducerId, i16),
    coordinator: Connection,
    /// Each with the partitions that it leads, in order.
    leaders: Vec<(Connection, Vec<u32>)>,
    timeout: Duration,
}

impl Transactor {
    pub(crate) async fn start(
        options: &KafkaOptions,
        id: String,
        topic: &str,
        partitions: u32,
    ) -> Result<Self> {
        let (mut admin, timeout) = (Admin::connect(options).await?, options.request_timeout);
        let find =
            FindCoordinatorRequest::default().with_key_type(OF_TRANSACTIONS).with_key(text(&id));
        let id = TransactionalId(text(&id));
        let init = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(millis(TRANSACTION_TIMEOUT));
        let (coordinator, producer) = retry!(timeout, {
            let found = admin.call(&find).await?;
            let context = "cannot find a transaction's coordinator";
            KafkaError::check(found.error_code, found.error_message.as_ref(), context)?;
            let mut coordinator =
                Connection::new(&address_of(&found.host, found.port), &admin.security);
            let reply = coordinator.call(&init, timeout).await?;
            KafkaError::check(reply.error_code, None, "cannot get a producer id")?;
            Ok((coordinator, (ProducerId(reply.producer_id.0), reply.producer_epoch)))
        })?;
        let routes = admin.routes(&Topics::one(topic, partitions)).await?;
        let link =
            |(leader, led)| (Connection::new(&routes.addresses[&leader], &admin.security), led);
        let leaders = routes.by_leader().into_iter().map(link).collect();
        Ok(Self { id, topic: topic_name(topic), producer, coordinator, leaders, timeout })
    }

    /// Once in each transaction, since its sequences begin at 0.
    pub(crate) async fn write(&mut self, partitions: &[u32], value: &[u8]) -> Result<()> {
        let now =
            Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64);
        let mut batches = BTreeMap::<u32, BatchBuilder>::new();
        for partition in partitions {
            batches.entry(*partition).or_default().push(now, None, Some(value), &[]);
        }
        let ((id, epoch), timeout) = (self.producer, self.timeout);
        let stamp = ProducerStamp { id, epoch, base_sequence: 0 };
        let mut calls = Vec::new();
        for (connection, led) in &mut self.leaders {
            let own = batches.extract_if(.., |partition, _| led.binary_search(partition).is_ok());
            let data = Vec::from_iter(own.map(|(partition, mut batch)| {
                batch.set_transactional();
                let records = batch.finish(Compression::None, Some(stamp)).into();
                PartitionProduceData::default()
                    .with_index(partition as i32)
                    .with_records(Some(records))
            }));
            if !data.is_empty() {
                let topic = TopicProduceData::default().with_name(self.topic.clone());
                let request = ProduceRequest::default()
                    .with_transactional_id(Some(self.id.clone()))
                    .with_acks(-1)
                    .with_timeout_ms(millis(timeout))
                    .with_topic_data(vec![topic.with_partition_data(data)]);
                calls.push(produce(connection, request, timeout));
            }
        }
        try_join_all(calls).await.map(drop)
    }

    pub(crate) async fn commit(&mut self) -> Result<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer.0.0.into())
            .with_producer_epoch(self.producer.1)
            .with_committed(true);
        self.producer = retry!(self.timeout, {
            let reply =
                self.coordinator.call(&request, self.timeout).await.map_err(KafkaError::lasting)?;
            KafkaError::check(reply.error_code, None, "cannot commit a transaction")?;
            Ok((ProducerId(reply.producer_id.0), reply.producer_epoch))
        })?;
        Ok(())
    }
}

async fn produce(
    leader: &mut Connection,
    request: ProduceRequest,
    timeout: Duration,
) -> Result<()> {
    retry!(timeout, {
        let reply = leader
            .call_in(PRODUCE_VERSION, &request, timeout)
            .await
            .map_err(KafkaError::lasting)?;
        reply.responses.iter().flat_map(|topic| &topic.partition_responses).try_for_each(|it| {
            KafkaError::check(it.error_code, it.error_message.as_ref(), "cannot write")
        })
    })
}
