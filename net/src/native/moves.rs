//! Orders to move replicas, and lists of moves, to the wire and back.

use chiplog_core::BrokerId;
use chiplog_core::metadata::{Cause, Move};
use chiplog_core::request::{Copying, Destination, MoveDescription, MoveOrder, Placement};
use flatbuffers::WIPOffset;

use super::decode_client::{each_partition, replicas, text};
use super::fields::{Builder, brokers, put_brokers, put_each, put_text};
use super::wire::{self, Order};
use crate::WireError;

pub(super) fn put_order(
    b: &mut Builder,
    order: &MoveOrder,
    dry_run: bool,
) -> WIPOffset<wire::MoveReplicas<'static>> {
    let (order_type, order) = match order {
        MoveOrder::Assign(destinations) => {
            let destinations = put_each(b, destinations, |b, it| {
                let (topic, brokers) = (put_text(b, &it.topic), put_brokers(b, &it.brokers));
                wire::Destination::create(
                    b,
                    &wire::DestinationArgs { topic, index: it.index, brokers },
                )
            });
            (
                Order::Assign,
                wire::Assign::create(b, &wire::AssignArgs { destinations }).as_union_value(),
            )
        }
        MoveOrder::SetFactor { topic, factor } => {
            let args = wire::SetFactorArgs { topic: put_text(b, topic), factor: *factor };
            (Order::SetFactor, wire::SetFactor::create(b, &args).as_union_value())
        }
        MoveOrder::Rebalance { moves_pinned } => {
            let args = wire::RebalanceArgs { moves_pinned: *moves_pinned };
            (Order::Rebalance, wire::Rebalance::create(b, &args).as_union_value())
        }
    };
    wire::MoveReplicas::create(
        b,
        &wire::MoveReplicasArgs { order_type, order: Some(order), dry_run },
    )
}

pub(super) fn read_order(table: wire::MoveReplicas<'_>) -> Result<MoveOrder, WireError> {
    Ok(if let Some(assign) = table.order_as_assign() {
        MoveOrder::Assign(each_partition(assign.destinations(), |it| {
            Ok(Destination {
                topic: text(it.topic())?,
                index: it.index(),
                brokers: replicas(it.brokers())?,
            })
        })?)
    } else if let Some(set) = table.order_as_set_factor() {
        MoveOrder::SetFactor { topic: text(set.topic())?, factor: set.factor() }
    } else if let Some(rebalance) = table.order_as_rebalance() {
        MoveOrder::Rebalance { moves_pinned: rebalance.moves_pinned() }
    } else {
        return Err(WireError::UnknownKind(table.order_type().0));
    })
}

pub(super) fn put(
    b: &mut Builder,
    moves: &[MoveDescription],
) -> WIPOffset<wire::MovesReply<'static>> {
    let moves = put_each(b, moves, |b, it| {
        let args = wire::MoveArgs {
            topic: put_text(b, &it.topic),
            index: it.index,
            origin: put_brokers(b, &it.course.from),
            target: put_brokers(b, &it.course.to),
            cause: match it.course.cause {
                Cause::Assigned => wire::Cause::Assigned,
                Cause::Planned => wire::Cause::Planned,
                Cause::Automatic => wire::Cause::Automatic,
            },
            leader: it.leader.map(|id| id.0),
            copied_bytes: it.copying.map(|copying| copying.copied_bytes),
            size_bytes: it.copying.map_or(0, |copying| copying.size_bytes),
        };
        wire::Move::create(b, &args)
    });
    wire::MovesReply::create(b, &wire::MovesReplyArgs { moves })
}

pub(super) fn read(reply: wire::MovesReply<'_>) -> Vec<MoveDescription> {
    let describe = |it: wire::Move<'_>| MoveDescription {
        topic: it.topic().to_owned(),
        index: it.index(),
        course: Move {
            from: brokers(it.origin()),
            to: brokers(it.target()),
            cause: match it.cause() {
                wire::Cause::Assigned => Cause::Assigned,
                wire::Cause::Planned => Cause::Planned,
                _ => Cause::Automatic,
            },
        },
        leader: it.leader().map(BrokerId),
        copying: (it.copied_bytes())
            .map(|copied_bytes| Copying { copied_bytes, size_bytes: it.size_bytes() }),
    };
    reply.moves().iter().map(describe).collect()
}

pub(super) fn put_placement(
    b: &mut Builder,
    Placement { log_dir, moving }: &Placement,
) -> WIPOffset<wire::PlacementReply<'static>> {
    let args = wire::PlacementReplyArgs {
        log_dir: put_text(b, log_dir),
        next_log_dir: moving.as_ref().and_then(|(next, _)| put_text(b, next)),
        copied_bytes: moving.as_ref().map_or(0, |(_, copying)| copying.copied_bytes),
        size_bytes: moving.as_ref().map_or(0, |(_, copying)| copying.size_bytes),
    };
    wire::PlacementReply::create(b, &args)
}

pub(super) fn read_placement(reply: wire::PlacementReply<'_>) -> Placement {
    let copying = Copying { copied_bytes: reply.copied_bytes(), size_bytes: reply.size_bytes() };
    let moving = reply.next_log_dir().map(|next| (next.to_owned(), copying));
    Placement { log_dir: reply.log_dir().to_owned(), moving }
}
