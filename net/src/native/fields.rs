//! Conversions that both directions share.

use bytes::Buf;
use chiplog_core::{BrokerId, ErrorCode, PartitionId, Refusal, TopicId};
use flatbuffers::{FlatBufferBuilder, ForwardsUOffset, Vector, WIPOffset};

use super::wire;

pub(super) type Builder = FlatBufferBuilder<'static>;
pub(super) type Tables<'a, T> = Vector<'a, ForwardsUOffset<T>>;
pub(super) type Text = WIPOffset<&'static str>;

/// Builds a vector with one table or string for each item.
pub(super) fn put_each<Item, Table: 'static>(
    builder: &mut Builder,
    items: impl IntoIterator<Item = Item>,
    mut put: impl FnMut(&mut Builder, Item) -> WIPOffset<Table>,
) -> Option<WIPOffset<Tables<'static, Table>>> {
    let tables: Vec<_> = items.into_iter().map(|item| put(builder, item)).collect();
    Some(builder.create_vector(&tables))
}

pub(super) fn put_text(builder: &mut Builder, text: &str) -> Option<Text> {
    Some(builder.create_string(text))
}

pub(super) fn put_optional(builder: &mut Builder, text: &Option<String>) -> Option<Text> {
    text.as_deref().map(|text| builder.create_string(text))
}

pub(super) fn put_brokers(
    builder: &mut Builder,
    brokers: &[BrokerId],
) -> Option<WIPOffset<Vector<'static, i32>>> {
    Some(builder.create_vector_from_iter(brokers.iter().map(|broker| broker.0)))
}

pub(super) fn brokers(ids: Option<Vector<'_, i32>>) -> Vec<BrokerId> {
    ids.iter().flatten().map(BrokerId).collect()
}

pub(super) fn wire_id(id: [u8; 16]) -> wire::Id {
    let mut halves = &id[..];
    wire::Id::new(halves.get_u64_le(), halves.get_u64_le())
}

pub(super) fn wire_partition(partition: PartitionId) -> wire::PartitionId {
    wire::PartitionId::new(&wire_id(partition.topic.0), partition.index)
}

pub(super) fn partition(partition: &wire::PartitionId) -> PartitionId {
    PartitionId { topic: TopicId(partition.topic().0), index: partition.index() }
}

/// The `error` and `message` fields of a table.
pub(super) fn put_status(
    builder: &mut Builder,
    refusal: Option<&Refusal>,
) -> (wire::ErrorCode, Option<Text>) {
    match refusal {
        None => (wire::ErrorCode::Success, None),
        Some(refusal) => {
            (wire::ErrorCode(refusal.code as i16), put_text(builder, &refusal.message))
        }
    }
}

pub(super) fn status(error: wire::ErrorCode, message: Option<&str>) -> Result<(), Refusal> {
    if error == wire::ErrorCode::Success { Ok(()) } else { Err(refusal(error, message)) }
}

pub(super) fn refusal(error: wire::ErrorCode, message: Option<&str>) -> Refusal {
    let message = message.map_or_else(|| format!("error {}", error.0), str::to_owned);
    Refusal::new(ErrorCode::from(error.0), message)
}
