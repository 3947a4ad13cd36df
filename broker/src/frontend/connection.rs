//! One native connection: frames in, requests dispatched in order, replies out in any order.

use std::pin::pin;
use std::rc::Rc;

use chiplog_core::metadata::Direction;
use chiplog_core::request::{Acks, Fetched, Request, Response};
use chiplog_core::{ErrorCode, Refusal};
use chiplog_net::native::{ClientMessage, Hello, RecordFormat, ServerMessage, VERSION, frame_size};
use chiplog_net::pipeline::Vouched;
use chiplog_storage::Priority;
use futures::future::{Either, select};

use super::feed::Feed;
use super::inbox::{Arrival, Inbox};
use super::outbox::{Outbox, owed_for_write};
use crate::api::{self, Caller, Wishes};
use crate::runtime::Env;
use crate::shard::Shard;

/// The connection is not read while this many of its requests wait for their replies.
const MAX_OWED_REPLIES: usize = 16_384;
/// The task that answers a request other than a write.
const TASK_BYTES: usize = 2 << 10;

struct Connection<E: Env> {
    shard: Rc<Shard<E>>,
    caller: Rc<Caller>,
    outbox: Rc<Outbox<E>>,
    feed: Option<Rc<Feed<E>>>,
}

pub(super) async fn turn_away<E: Env>(shard: Rc<Shard<E>>, socket: E::Socket, refusal: Refusal) {
    let outbox = Outbox::new(shard, Rc::default());
    outbox.say_goodbye(refusal);
    outbox.write_all(&socket).await;
}

pub(crate) async fn serve_console<E: Env>(
    shard: Rc<Shard<E>>,
    socket: E::Socket,
    vouched: Vouched,
) {
    let caller = Caller::at_console(&shard.node.settings, vouched);
    serve(shard, socket, caller).await;
}

/// Returns when the connection has closed.
pub(super) async fn serve<E: Env>(shard: Rc<Shard<E>>, socket: E::Socket, caller: Caller) {
    let (socket, outbox) =
        (Rc::new(socket), Rc::new(Outbox::new(shard.clone(), caller.reader.clone())));
    outbox.send(&ServerMessage::Hello(Hello {
        version: VERSION,
        broker: shard.node.settings.node_id,
        shard: shard.index as u16,
        shard_count: shard.node.router.shard_count() as u16,
        max_frame_bytes: shard.node.settings.max_request_bytes as u32,
    }));
    let caller = Rc::new(caller);
    let mut connection =
        Connection { shard: shard.clone(), caller, outbox: outbox.clone(), feed: None };
    let read_half = socket.clone();
    shard.env.spawn(Priority::Live, async move {
        match connection.read_all(&read_half).await {
            Ok(()) => connection.outbox.finish(),
            Err(refusal) => connection.outbox.say_goodbye(refusal),
        }
    });
    outbox.write_all(&socket).await;
}

impl<E: Env> Connection<E> {
    async fn read_all(&mut self, socket: &E::Socket) -> Result<(), Refusal> {
        let (mut inbox, outbox, shard) =
            (Inbox::new(frame_size), self.outbox.clone(), self.shard.clone());
        loop {
            self.caller.quota.wait(&shard, Direction::Produce).await;
            let may_read = || outbox.may_take_request() && outbox.owed_replies() < MAX_OWED_REPLIES;
            outbox.changed.until_true(|| may_read() || !outbox.is_open()).await;
            let arrival = {
                let (closed, next) = (pin!(outbox.closed()), pin!(inbox.next(&shard, socket)));
                match select(closed, next).await {
                    Either::Left(_) => Arrival::Closed,
                    Either::Right((arrival, _)) => arrival?,
                }
            };
            match arrival {
                Arrival::Frame(frame, _hold) => {
                    let size = frame.len();
                    self.handle(ClientMessage::decode(frame, shard.env.wall_clock())?, size)
                        .await?;
                }
                Arrival::Idle if self.feed.as_ref().is_some_and(|feed| !feed.is_empty()) => {}
                Arrival::Idle | Arrival::Closed => return Ok(()),
            }
            shard.env.yield_if_needed().await;
        }
    }

    async fn handle(&mut self, message: ClientMessage, frame_bytes: usize) -> Result<(), Refusal> {
        match message {
            ClientMessage::Request { correlation, request, format } => {
                self.start(correlation, request, format, frame_bytes).await;
            }
            ClientMessage::Subscribe(subscriptions) => {
                Box::pin(self.feed().subscribe(subscriptions)).await;
            }
            ClientMessage::Unsubscribe(partitions) => self.feed().unsubscribe(&partitions),
            ClientMessage::Credit { bytes } => self.feed().add_credit(bytes),
            ClientMessage::Login { .. } => {
                return Err(Refusal::new(
                    ErrorCode::AuthenticationFailed,
                    "this connection takes no login",
                ));
            }
            ClientMessage::Introduce { client_id } => self.caller.quota.set_client_id(&client_id),
        }
        Ok(())
    }

    fn feed(&mut self) -> &Rc<Feed<E>> {
        let start = || Feed::start(self.shard.clone(), self.caller.clone(), self.outbox.clone());
        self.feed.get_or_insert_with(start)
    }

    async fn start(
        &self,
        correlation: u32,
        request: Request,
        format: RecordFormat,
        frame_bytes: usize,
    ) {
        let unanswered =
            matches!(&request, Request::Produce(produce) if produce.acks == Acks::None);
        let outbox = self.outbox.clone();
        let owed_bytes = match &request {
            Request::Produce(produce) => owed_for_write(produce.batches.len()),
            _ => TASK_BYTES + 2 * frame_bytes,
        };
        let mut reader = None;
        match &request {
            Request::Produce(_) => {
                // Only a connection's first write has not waited already.
                self.caller.quota.wait(&self.shard, Direction::Produce).await;
                _ = self.caller.quota.charge(&self.shard, Direction::Produce, frame_bytes)
            }
            Request::Fetch(_) => {
                self.caller.quota.wait(&self.shard, Direction::Consume).await;
                reader = Some((self.shard.clone(), self.caller.clone()));
            }
            _ => {}
        }
        outbox.owe_reply(owed_bytes);
        let reply = move |response| {
            if let (Some((shard, caller)), Response::Fetch(outcomes)) = (reader, &response) {
                let read = outcomes.iter().flat_map(|outcome| &outcome.result);
                caller.quota.charge(
                    &shard,
                    Direction::Consume,
                    read.map(Fetched::size_bytes).sum(),
                );
            }
            if unanswered {
                // Closing is the only way left to tell such a producer that it is losing records.
                first_refusal(response).into_iter().for_each(|refusal| outbox.say_goodbye(refusal));
                return outbox.pay_reply(owed_bytes, None);
            }

            outbox.pay_reply(
                owed_bytes,
                Some(&ServerMessage::Reply { correlation, response, format }),
            );
        };
        let wishes = Wishes { uncompressed: format == RecordFormat::Plain, patience: None };
        api::dispatch(&self.shard, &self.caller, request, wishes, reply).await;
    }
}

fn first_refusal(response: Response) -> Option<Refusal> {
    match response {
        Response::Refused(refusal) => Some(refusal),
        Response::Produce(outcomes) => {
            outcomes.into_iter().find_map(|outcome| outcome.result.err())
        }
        _ => None,
    }
}
