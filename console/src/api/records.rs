//! Reading a few records of one partition. It joins no group and commits nothing.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query};
use chiplog_client::{ConsumedRecord, Consumer, Position};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::field::Field;
use super::page::check_limit;
use crate::node::Cluster;
use crate::{Error, Result};

const DEFAULT_RECORDS: usize = 20;
const MAX_RECORDS: usize = 200;
/// A reply ends with the record that takes it past this.
const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_FIELD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 32;
const MAX_HEADER_FIELD_BYTES: usize = 1 << 10;
const CREDIT_BYTES: usize = 256 << 10;
/// Markers and compaction can leave a partition's last offsets without a record to wait for, so
/// the position is looked at this often.
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// A reader holds a whole batch in the broker's memory, so the others wait their turn.
static READERS: Semaphore = Semaphore::const_new(2);

/// With neither an offset nor a timestamp, the newest records.
#[derive(Deserialize)]
pub(super) struct Wanted {
    offset: Option<i64>,
    timestamp: Option<i64>,
    limit: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct Records {
    start_offset: i64,
    end_offset: i64,
    /// Where to go on reading.
    next_offset: i64,
    items: Vec<Record>,
}

#[derive(Serialize)]
struct Record {
    offset: i64,
    timestamp: Option<i64>,
    key: Option<Field>,
    value: Option<Field>,
    headers: Vec<Header>,
    headers_left_out: usize,
}

#[derive(Serialize)]
struct Header {
    key: Field,
    value: Option<Field>,
}

impl Record {
    fn new(record: ConsumedRecord) -> Self {
        let headers = record.headers.iter().take(MAX_HEADERS).map(|it| Header {
            key: Field::new(it.key.as_bytes(), MAX_HEADER_FIELD_BYTES),
            value: it.value.as_ref().map(|bytes| Field::new(bytes, MAX_HEADER_FIELD_BYTES)),
        });
        Self {
            offset: record.offset,
            timestamp: Some(record.timestamp).filter(|millis| *millis >= 0),
            key: record.key.map(|bytes| Field::new(&bytes, MAX_FIELD_BYTES)),
            value: record.value.map(|bytes| Field::new(&bytes, MAX_FIELD_BYTES)),
            headers: headers.collect(),
            headers_left_out: record.headers.len().saturating_sub(MAX_HEADERS),
        }
    }

    fn kept_bytes(&self) -> usize {
        let of_headers = self.headers.iter().flat_map(|it| it.value.iter().chain([&it.key]));
        self.key.iter().chain(&self.value).chain(of_headers).map(Field::kept_bytes).sum()
    }
}

pub(super) async fn read(
    Path((topic, partition)): Path<(String, u32)>,
    Query(wanted): Query<Wanted>,
    cluster: Cluster,
) -> Result<Json<Records>> {
    let limit = wanted.limit.unwrap_or(DEFAULT_RECORDS);
    check_limit(limit, MAX_RECORDS)?;
    let _turn = READERS.acquire().await.expect("the semaphore is never closed");
    let consumer = cluster.client.consumer().credit_bytes(CREDIT_BYTES).start().await?;
    let mut cursor = Cursor { consumer, topic, partition };

    let start_offset = cursor.seek(Position::Start).await?;
    let end_offset = cursor.seek(Position::End).await?;
    let first = match (wanted.offset, wanted.timestamp) {
        (None, None) => end_offset - limit as i64,
        (Some(offset), None) => offset,
        (None, Some(millis @ 0..)) => cursor.seek(Position::Time(millis)).await?,
        _ => return Err(Error::invalid("give either an offset, or a timestamp from 0 up")),
    };
    cursor.seek(Position::Offset(first.max(start_offset).min(end_offset))).await?;

    let (mut items, mut reply_bytes) = (Vec::new(), 0);
    while items.len() < limit && reply_bytes < MAX_REPLY_BYTES && cursor.offset()? < end_offset {
        if let Ok(next) = tokio::time::timeout(LOOK_EVERY, cursor.consumer.next()).await {
            let record = Record::new(next?);
            reply_bytes += record.kept_bytes();
            items.push(record);
        }
    }
    Ok(Json(Records { start_offset, end_offset, next_offset: cursor.offset()?, items }))
}

/// Seeking asks only this partition's leader, where `Client::offsets` would need every leader.
struct Cursor {
    consumer: Consumer,
    topic: String,
    partition: u32,
}

impl Cursor {
    async fn seek(&mut self, position: Position) -> Result<i64> {
        self.consumer.assign(&self.topic, self.partition, position).await?;
        self.offset()
    }

    fn offset(&self) -> Result<i64> {
        let position = self.consumer.position(&self.topic, self.partition);
        position.ok_or_else(|| Error::not_found("the topic was deleted"))
    }
}
