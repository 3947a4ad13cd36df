//! A request to a transaction's coordinator, to the wire and back.

use std::time::Duration;

use chiplog_core::ProducerId;
use chiplog_core::request::{
    Enlistment, Flow, ProducerRef, TransactionAction, TransactionRequest, Verdict,
};
use flatbuffers::WIPOffset;

use super::decode_client::text;
use super::fields::{Builder, put_text};
use super::wire::{self, TransactionBody};
use crate::WireError;

/// The native protocol has only the flow in which a write adds its partition.
pub(super) fn enlistment(id: &str) -> Result<Enlistment, WireError> {
    Ok(Enlistment { id: text(id)?, flow: Flow::Implicit })
}

pub(super) fn wire_producer(producer: ProducerRef) -> wire::Producer {
    wire::Producer::new(producer.id.0, producer.epoch)
}

pub(super) fn producer(producer: &wire::Producer) -> ProducerRef {
    ProducerRef { id: ProducerId(producer.id()), epoch: producer.epoch() }
}

pub(super) fn put(
    b: &mut Builder,
    request: &TransactionRequest,
) -> WIPOffset<wire::Transaction<'static>> {
    let (body_type, body) = match request.action {
        TransactionAction::Init { timeout, known } => {
            let timeout_ms = timeout.as_millis().try_into().unwrap_or(u32::MAX);
            let known = known.map(wire_producer);
            let args = wire::TakeOverArgs { timeout_ms, known: known.as_ref() };
            (TransactionBody::TakeOver, wire::TakeOver::create(b, &args).as_union_value())
        }
        TransactionAction::End { producer, verdict, flow: Flow::Implicit } => {
            let producer = Some(&wire_producer(producer));
            let args = wire::ConcludeArgs { producer, commit: verdict == Verdict::Commit };
            (TransactionBody::Conclude, wire::Conclude::create(b, &args).as_union_value())
        }
        _ => unreachable!("only Kafka's protocol has the rest"),
    };
    let id = put_text(b, &request.id);
    wire::Transaction::create(b, &wire::TransactionArgs { id, body_type, body: Some(body) })
}

pub(super) fn read(table: wire::Transaction<'_>) -> Result<TransactionRequest, WireError> {
    let action = if let Some(init) = table.body_as_take_over() {
        let timeout = Duration::from_millis(init.timeout_ms().into());
        TransactionAction::Init { timeout, known: init.known().map(producer) }
    } else if let Some(end) = table.body_as_conclude() {
        let verdict = if end.commit() { Verdict::Commit } else { Verdict::Abort };
        TransactionAction::End { producer: producer(end.producer()), verdict, flow: Flow::Implicit }
    } else {
        return Err(WireError::UnknownKind(table.body_type().0));
    };
    Ok(TransactionRequest { id: text(table.id())?, action })
}
