//! Between batches and plain records, for clients that have nothing but the schema.

use bytes::Bytes;
use chiplog_core::batch::{self, BatchBuilder, BatchHeader, Compression, Header, Record, Records};
use chiplog_core::{ErrorCode, Offset, Refusal, Timestamp};
use flatbuffers::WIPOffset;

use super::fields::{Builder, Tables, put_each, put_text};
use super::wire;

/// The most records and headers in one message. Each costs far more as a table than in a batch.
const MAX_PLAIN_TABLES: usize = 250_000;

/// Makes one batch of `records`, with `now` for those that have no time.
pub(super) fn pack<'a>(
    records: impl IntoIterator<Item = wire::Record<'a>>,
    now: Timestamp,
) -> Vec<u8> {
    let mut batch = BatchBuilder::default();
    for record in records {
        let header = |header: wire::Header<'_>| Header {
            key: header.key().to_owned(),
            value: header.value().map(|value| Bytes::copy_from_slice(value.bytes())),
        };
        let headers: Vec<_> = record.headers().iter().flatten().map(header).collect();
        let (key, value) = (record.key().map(|v| v.bytes()), record.value().map(|v| v.bytes()));
        batch.push(record.timestamp().map_or(now, Timestamp), key, value, &headers);
    }
    batch.finish(Compression::None, None)
}

/// Makes a batch of each run of consecutive offsets.
pub(super) fn pack_at_their_offsets(records: Tables<'_, wire::Record<'_>>) -> Vec<Bytes> {
    let records: Vec<_> = records.iter().collect();
    let runs = records.chunk_by(|a, b| a.offset().checked_add(1) == Some(b.offset()));
    runs.map(|run| {
        let mut batch = pack(run.iter().copied(), Timestamp::NONE);
        let header = BatchHeader::parse(&batch).expect("a finished batch has a header");
        BatchHeader { base_offset: Offset(run[0].offset()), ..header }.write(&mut batch);
        batch.into()
    })
    .collect()
}

/// Unpacks the batches of one message, within that message's budget of tables.
pub(super) struct Unpacker {
    tables_left: usize,
}

impl Unpacker {
    pub(super) fn new() -> Self {
        Self { tables_left: MAX_PLAIN_TABLES }
    }

    /// Takes whole batches while they fit, since a reader could never get past half of one.
    pub(super) fn put(
        &mut self,
        builder: &mut Builder,
        runs: &[Bytes],
    ) -> Result<Option<WIPOffset<Tables<'static, wire::Record<'static>>>>, Refusal> {
        let mut records = Vec::new();
        for batch in runs.iter().cloned().flat_map(batch::split) {
            if self.tables_left == 0 {
                break;
            }
            let (is_first, whole_batches_end) =
                (self.tables_left == MAX_PLAIN_TABLES, records.len());
            if !self.unpack(&batch?.1, &mut records)? {
                if is_first {
                    return Err(too_many());
                }
                records.truncate(whole_batches_end);
            }
        }
        Ok(put_each(builder, &records, put_record))
    }

    /// Returns whether all of the batch fitted.
    fn unpack(&mut self, batch: &Bytes, records: &mut Vec<Record>) -> Result<bool, Refusal> {
        for record in Records::new(batch)? {
            let record = record?;
            let tables_left = self.tables_left.checked_sub(1 + record.headers.len());
            self.tables_left = tables_left.unwrap_or(0);
            if tables_left.is_none() {
                return Ok(false);
            }
            records.push(record);
        }
        Ok(true)
    }
}

fn too_many() -> Refusal {
    let message = format!(
        "the batch has over {MAX_PLAIN_TABLES} records and headers, too many to send as plain \
         records: fetch it as a batch"
    );
    Refusal::new(ErrorCode::MessageTooLarge, message)
}

fn put_record(builder: &mut Builder, record: &Record) -> WIPOffset<wire::Record<'static>> {
    let headers = match &record.headers[..] {
        [] => None,
        headers => put_each(builder, headers, |builder, header| {
            let key = put_text(builder, &header.key);
            let value = header.value.as_deref().map(|value| builder.create_vector(value));
            wire::Header::create(builder, &wire::HeaderArgs { key, value })
        }),
    };
    let args = wire::RecordArgs {
        key: record.key.as_deref().map(|key| builder.create_vector(key)),
        value: record.value.as_deref().map(|value| builder.create_vector(value)),
        headers,
        timestamp: Some(record.timestamp.0),
        offset: record.offset.0,
    };
    wire::Record::create(builder, &args)
}
