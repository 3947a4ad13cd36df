//! Finds a record by its timestamp.

use chiplog_core::batch::Records;
use chiplog_core::{Offset, Timestamp};

use super::Store;
use super::state::State;
use crate::log::{LogId, Target};
use crate::{Error, Platform, Result, inflate};

impl<P: Platform> Store<P> {
    /// The first record below `end` whose timestamp is `time` or later.
    pub async fn find_time(
        &self,
        id: LogId,
        time: Timestamp,
        end: Offset,
    ) -> Result<Option<(Offset, Timestamp)>> {
        let mut from = Offset(0);
        loop {
            let next_segment = {
                let state = self.state.borrow();
                let log = &state.log(id)?.state;
                let mut late_enough = log.segments.iter().filter(|s| s.max_timestamp >= time);
                late_enough.find(|segment| segment.base >= from).map(|segment| segment.base)
            };
            let Some(base) = next_segment else { return Ok(None) };
            match self.find_time_in(id, base, time).await {
                // Segments may have been merged.
                Err(Error::Changed) => from = Offset(0),
                // Only records below the log's start were late enough.
                Ok(None) => from = base + 1,
                found => return Ok(found?.filter(|(offset, _)| *offset < end)),
            }
        }
    }

    /// The first of the records below `end` that have the largest timestamp.
    pub async fn find_largest_time(
        &self,
        id: LogId,
        end: Offset,
    ) -> Result<Option<(Offset, Timestamp)>> {
        let of_segments = |state: &State| -> Result<_> {
            Ok(state.log(id)?.state.segments.iter().map(|segment| segment.max_timestamp.0).max())
        };
        let mut highest = of_segments(&self.state.borrow())?.unwrap_or(-1);
        // That may be a trimmed or uncommitted record's. If so, the range of times is halved.
        let (mut lowest, mut tried, mut best) = (0, highest, None);
        while lowest <= highest {
            match self.find_time(id, Timestamp(tried), end).await? {
                Some((offset, time)) if time.0 >= highest => return Ok(Some((offset, time))),
                Some((offset, time)) => (best, lowest) = (Some((offset, time)), time.0 + 1),
                None => highest = tried - 1,
            }
            tried = lowest.midpoint(highest);
        }
        Ok(best)
    }

    async fn find_time_in(
        &self,
        id: LogId,
        base: Offset,
        time: Timestamp,
    ) -> Result<Option<(Offset, Timestamp)>> {
        let start = self.bounds(id)?.start;
        let mut scan = self.scan_segment(id, base, Target::Time(time)).await?;
        if scan.at.offset < start {
            let from_start = self.scan_segment(id, base, Target::Offset(start)).await?;
            scan = std::cmp::max_by_key(scan, from_start, |scan| scan.at.position);
        }
        while let Some(header) = scan.peek().await? {
            let position = scan.at.position;
            let batch = scan.next().await?;
            if header.max_timestamp < time || header.end_offset() <= start {
                continue;
            }
            let damage = |why| self.damage(id, scan.place.file, position, why);
            let _one_at_a_time = self.inflations.take(1).await;
            let batch = inflate(&self.platform, batch).await.map_err(damage)?;
            for record in Records::new(&batch).map_err(damage)? {
                self.platform.yield_if_needed().await;
                let record = record.map_err(damage)?;
                if record.timestamp >= time && record.offset >= start {
                    return Ok(Some((record.offset, record.timestamp)));
                }
            }
        }
        Ok(None)
    }
}
