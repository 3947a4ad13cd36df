//! One connection in Kafka's protocol. Each request is put into the terms of `api`, and its answer
//! back into Kafka's.
//!
//! Replies leave in the order of their requests. Writes overlap, so that one producer can fill a
//! commit group. Any other request waits for all before it, and the next is not read meanwhile.

mod acls;
mod cluster;
mod configs;
mod elections;
mod failure;
mod fetch;
mod gaps;
mod groups;
mod interest;
mod log_dirs;
mod moves;
mod offsets;
mod partitions;
mod produce;
mod quotas;
mod replies;
mod sasl;
mod session;
mod topics;
mod transaction_admin;
mod transactions;
mod users;

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;

use chiplog_core::Refusal;
use chiplog_core::metadata::Direction;
use chiplog_core::request::{Request, Response};
use chiplog_core::security::{Operation, Resource};
use chiplog_net::kafka::messages::RequestHeader;
use chiplog_net::kafka::{self, Body, Incoming};
use chiplog_storage::Priority;
use futures::future::{Either, select};

use self::failure::Failure;
use self::replies::{Replies, Turn};
pub(super) use self::sasl::log_in;
use self::session::Fetches;
use super::inbox::{Arrival, Inbox};
use super::outbox::Outbox;
use super::pool::Hold;
use crate::api::{self, Caller, Wishes};
use crate::runtime::Env;
use crate::shard::Shard;

struct Connection<E: Env> {
    shard: Rc<Shard<E>>,
    caller: Rc<Caller>,
    outbox: Rc<Outbox<E>>,
    replies: Rc<Replies<E>>,
    /// For the frame that is being handled. A request that waits for long lets go of both.
    frame_hold: Cell<Option<Hold>>,
}

/// Returns when the connection has closed.
pub(super) async fn serve<E: Env>(shard: Rc<Shard<E>>, socket: E::Socket, caller: Caller) {
    let (socket, outbox) =
        (Rc::new(socket), Rc::new(Outbox::new(shard.clone(), caller.reader.clone())));
    let (caller, replies) = (Rc::new(caller), Rc::new(Replies::new(outbox.clone())));
    let connection = Connection {
        shard: shard.clone(),
        caller,
        outbox: outbox.clone(),
        replies,
        frame_hold: Cell::new(None),
    };
    let read_half = socket.clone();
    shard.env.spawn(Priority::Live, async move {
        if let Err(refusal) = connection.read_all(&read_half).await {
            // The protocol has no way to say why.
            tracing::debug!("closing a connection: {refusal}");
        }
        connection.outbox.finish();
    });
    outbox.write_all(&socket).await;
}

impl<E: Env> Connection<E> {
    async fn read_all(&self, socket: &E::Socket) -> Result<(), Refusal> {
        let (mut inbox, mut fetches) = (Inbox::new(kafka::frame_size), Fetches::default());
        let Self { shard, outbox, .. } = self;
        loop {
            for direction in Direction::BOTH {
                self.caller.quota.wait(shard, direction).await;
            }
            let may_read = || outbox.may_take_request() && !self.replies.is_full();
            outbox.changed.until_true(|| may_read() || !outbox.is_open()).await;
            let arrival = match select(pin!(outbox.closed()), pin!(inbox.next(shard, socket))).await
            {
                Either::Left(_) => Arrival::Closed,
                Either::Right((arrival, _)) => arrival?,
            };
            let Arrival::Frame(frame, hold) = arrival else { return Ok(()) };
            self.frame_hold.set(hold);
            match kafka::decode(frame)? {
                Incoming::Request(header, body) => self.handle(header, body, &mut fetches).await,
                Incoming::NewerApiVersions { correlation } => {
                    self.replies
                        .take_turn(correlation, 0, 0)
                        .reply(cluster::try_an_older_version());
                }
            }
            self.frame_hold.set(None);
            shard.env.yield_if_needed().await;
        }
    }

    /// Handlers are boxed, or every idle connection would have the size of the largest.
    async fn handle(&self, header: RequestHeader, body: Box<Body>, fetches: &mut Fetches) {
        let (correlation, version) = (header.correlation_id, header.request_api_version);
        let client_id = match *body {
            Body::Produce(_) | Body::Fetch(_) => String::new(),
            _ => header.client_id.as_deref().unwrap_or_default().to_owned(),
        };
        self.caller.quota.set_client_id(header.client_id.as_deref().unwrap_or_default());
        // It is a slice of the frame.
        drop(header);
        let parts = match &*body {
            Body::Produce(request) => {
                let parts = request.topic_data.iter().map(|topic| 1 + topic.partition_data.len());
                parts.sum::<usize>().max(1)
            }
            _ => {
                self.outbox.changed.until_true(|| self.outbox.owed_replies() == 0).await;
                0
            }
        };
        let turn = self.replies.take_turn(correlation, version, parts);
        match *body {
            // Only a connection's first write or read has not waited for its quota already.
            Body::Produce(request) => {
                self.caller.quota.wait(&self.shard, Direction::Produce).await;
                self.produce(request, turn).await;
            }
            Body::Fetch(request) => {
                self.caller.quota.wait(&self.shard, Direction::Consume).await;
                let mut reply = Box::pin(self.fetch(fetches, request, version)).await;
                reply.throttle_time_ms = self.charge(Direction::Consume, reply.record_bytes());
                turn.reply_with(move |queue| {
                    reply.encode(correlation, version, queue);
                    Ok(())
                });
            }
            Body::Metadata(request) => turn.reply(Box::pin(self.metadata(request, version)).await),
            other => Box::pin(self.handle_other(other, &client_id, turn)).await,
        }
    }

    async fn handle_other(&self, body: Body, client_id: &str, turn: Turn<E>) {
        // These replies are small, and a member that missed them would lose its partitions.
        if !matches!(
            body,
            Body::ApiVersions(_) | Body::Heartbeat(_) | Body::ConsumerGroupHeartbeat(_)
        ) {
            self.shard.budgets.connections.until_not_overdrawn().await;
        }
        let version = turn.version;
        match body {
            Body::Produce(_) | Body::Fetch(_) | Body::Metadata(_) => unreachable!("handled before"),
            Body::ListOffsets(request) => turn.reply(self.list_offsets(request, version).await),
            Body::OffsetForLeaderEpoch(request) => turn.reply(self.epoch_ends(request).await),
            Body::DeleteRecords(request) => turn.reply(self.delete_records(request).await),
            Body::InitProducerId(request) => turn.reply(self.init_producer(request, version).await),
            Body::AddPartitionsToTxn(request) => {
                turn.reply(self.add_partitions(request, version).await)
            }
            Body::AddOffsetsToTxn(request) => turn.reply(self.add_offsets(request, version).await),
            Body::TxnOffsetCommit(request) => {
                turn.reply(self.stage_offsets(request, version).await)
            }
            Body::EndTxn(request) => turn.reply(self.end_transaction(request, version).await),
            Body::ListTransactions(request) => turn.reply(self.list_transactions(request).await),
            Body::DescribeTransactions(request) => {
                turn.reply(self.describe_transactions(request).await)
            }
            Body::DescribeProducers(request) => turn.reply(self.describe_producers(request).await),
            Body::WriteTxnMarkers(request) => turn.reply(self.write_markers(request).await),
            Body::ApiVersions(_) => turn.reply(cluster::api_versions()),
            Body::DescribeTopicPartitions(request) => {
                turn.reply(self.topic_partitions(request).await)
            }
            Body::DescribeCluster(request) => turn.reply(self.describe_cluster(request).await),
            Body::FindCoordinator(request) => {
                turn.reply(self.find_coordinator(request, version).await)
            }
            Body::JoinGroup(request) => {
                turn.reply(self.join_group(request, client_id, version).await)
            }
            Body::SyncGroup(request) => turn.reply(self.sync_group(request, version).await),
            Body::Heartbeat(request) => turn.reply(self.heartbeat(request).await),
            Body::LeaveGroup(request) => turn.reply(self.leave_group(request, version).await),
            Body::ConsumerGroupHeartbeat(request) => {
                turn.reply(self.beat(request, client_id, version).await)
            }
            Body::OffsetCommit(request) => turn.reply(self.commit_offsets(request, version).await),
            Body::OffsetFetch(request) => turn.reply(self.fetch_offsets(request, version).await),
            Body::OffsetDelete(request) => turn.reply(self.delete_offsets(request).await),
            Body::ListGroups(request) => turn.reply(self.list_groups(request).await),
            Body::DescribeGroups(request) => turn.reply(self.describe_groups(request).await),
            Body::ConsumerGroupDescribe(request) => {
                turn.reply(self.describe_assigned_groups(request).await)
            }
            Body::DeleteGroups(request) => turn.reply(self.delete_groups(request).await),
            Body::SaslHandshake(_) => turn.reply(sasl::no_handshake()),
            Body::SaslAuthenticate(_) => turn.reply(sasl::no_authentication()),
            Body::DescribeAcls(request) => turn.reply(self.describe_acls(request).await),
            Body::CreateAcls(request) => turn.reply(self.create_acls(request).await),
            Body::DeleteAcls(request) => turn.reply(self.delete_acls(request).await),
            Body::DescribeUserScramCredentials(request) => {
                turn.reply(self.describe_users(request).await)
            }
            Body::AlterUserScramCredentials(request) => turn.reply(self.alter_users(request).await),
            Body::CreateTopics(request) => turn.reply(self.create_topics(request, version).await),
            Body::CreatePartitions(request) => turn.reply(self.create_partitions(request).await),
            Body::DeleteTopics(request) => turn.reply(self.delete_topics(request).await),
            Body::DescribeConfigs(request) => turn.reply(self.describe_configs(request).await),
            Body::AlterConfigs(request) => turn.reply(self.replace_configs(request).await),
            Body::IncrementalAlterConfigs(request) => {
                turn.reply(self.change_configs(request).await)
            }
            Body::DescribeClientQuotas(request) => turn.reply(self.describe_quotas(request).await),
            Body::AlterClientQuotas(request) => turn.reply(self.alter_quotas(request).await),
            Body::AlterReplicaLogDirs(request) => turn.reply(self.move_to_log_dirs(request).await),
            Body::DescribeLogDirs(request) => turn.reply(self.log_dirs(request).await),
            Body::AlterPartitionReassignments(request) => turn.reply(self.reassign(request).await),
            Body::ListPartitionReassignments(request) => turn.reply(self.reassignments(request)),
            Body::ElectLeaders(request) => turn.reply(self.elect_leaders(request, version).await),
        }
    }

    /// Before a long wait, in which the frame's memory would be of use to nobody.
    fn let_go_of<R>(&self, request: R) {
        drop(request);
        self.frame_hold.set(None);
    }

    /// For what only this protocol can ask, or what it looks at before `ask`.
    fn need(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Failure> {
        Ok(self.caller.authorize(&self.shard, operation, resource)?)
    }

    fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.caller.may(&self.shard, operation, resource)
    }

    /// Those of `all` that the client may do. Each is the bit of its number.
    fn operations(&self, all: i32, resource: Resource<'_>) -> i32 {
        let is_denied =
            |code: &i8| Operation::from_code(*code).is_some_and(|it| !self.may(it, resource));
        (0..16).filter(is_denied).fold(all, |bits, code| bits & !(1 << code))
    }

    async fn ask(&self, request: Request) -> Response {
        Box::pin(api::answer(&self.shard, &self.caller, request, Wishes::default())).await
    }
}
