//! Reads every segment at a slow pace, so that damage is met while other copies are still sound.
//!
//! A round begins at a random byte. A broker that never runs for a whole round therefore still
//! reaches every byte in time, with no place to remember and nothing to write.

use std::ops::Range;
use std::time::Duration;

use chiplog_core::Offset;

use super::READ_BYTES;
use crate::disk::{File, Open};
use crate::log::LogId;
use crate::store::scan::Place;
use crate::{Error, Platform, Result, Store};

/// Between segments. Opening many small ones would otherwise keep an idle broker busy.
const LONGEST_REST: Duration = Duration::from_secs(1);
/// Opening a segment takes about the CPU time of reading this much, so no rest is shorter.
const SEGMENT_COST_BYTES: u64 = 256 << 10;

/// Offsets that were one segment when the round began.
struct Stretch {
    id: LogId,
    offsets: Range<Offset>,
    bytes: u64,
}

impl<P: Platform> Store<P> {
    /// Checks once all that segment files hold. Damage goes to [`Store::newly_suspect`]. Returns
    /// the bytes read, or an error once the store has stopped. It rests for up to `spare_time` in all.
    pub async fn scrub(&self, bytes_per_second: u64, spare_time: Duration) -> Result<u64> {
        let (round, mut total_bytes) = (self.plan_round(), 0);
        let rest = spare_time.div_f64(round.len().max(1) as f64).min(LONGEST_REST);
        let rest = rest.max(time_for(SEGMENT_COST_BYTES, bytes_per_second));
        for Stretch { id, mut offsets, .. } in round {
            while !offsets.is_empty() {
                self.state.borrow().check_open()?;
                match self.scrub_segment(id, &mut offsets, bytes_per_second).await {
                    Ok(bytes) => total_bytes += bytes,
                    Err(Error::Changed) => {
                        let Ok(log) = self.bounds(id) else { break };
                        offsets = offsets.start.max(log.start)..offsets.end.min(log.end);
                    }
                    Err(Error::Removed) => break,
                    Err(error) => {
                        self.state.borrow().check_open()?;
                        tracing::warn!(%error, "the scrub passed over a segment");
                        break;
                    }
                }
            }
            if self.bounds(id).is_ok() {
                self.platform.sleep(rest).await;
            }
        }
        self.state.borrow().check_open().map(|()| total_bytes)
    }

    fn plan_round(&self) -> Vec<Stretch> {
        let mut round = Vec::new();
        for (id, log) in &self.state.borrow().logs {
            let on_disk = log.state.segments.iter().filter(|segment| segment.written() > 0);
            round.extend(on_disk.map(|segment| Stretch {
                id: *id,
                offsets: segment.base..log.state.end_of(segment).offset,
                bytes: segment.written(),
            }));
        }
        let total_bytes: u64 = round.iter().map(|stretch| stretch.bytes).sum();
        if total_bytes == 0 {
            return round;
        }
        let (mut byte, mut first) = (self.platform.random() % total_bytes, 0);
        while byte >= round[first].bytes {
            (byte, first) = (byte - round[first].bytes, first + 1);
        }
        round.rotate_left(first);
        let Stretch { id, offsets, bytes } = &mut round[0];
        let share = byte as f64 / *bytes as f64;
        let middle = offsets.start + ((offsets.end - offsets.start) as f64 * share) as i64;
        let skipped = Stretch { id: *id, offsets: offsets.start..middle, bytes: byte };
        offsets.start = middle;
        round.push(skipped);
        round
    }

    /// Takes what it has checked off the front of `offsets`, up to the end of one segment.
    async fn scrub_segment(
        &self,
        id: LogId,
        offsets: &mut Range<Offset>,
        bytes_per_second: u64,
    ) -> Result<u64> {
        let mut scan = self.scan_from(id, offsets.start).await?;
        self.close_if_gone(scan.place).await?;
        // This rebuilds an index that is damaged.
        self.all_points(scan.place).await?;
        scan.expect_bytes(READ_BYTES);
        let (first, mut paid_to) = (scan.at.position, scan.at.position);
        let end = self.with_segment(scan.place, |log, segment| log.state.end_of(segment))?;
        while scan.at.offset < offsets.end && scan.at.position < end.position {
            match scan.take().await {
                Err(Error::Damaged { .. }) => scan.pass_hole().await.map(drop)?,
                taken => taken.map(drop)?,
            }
            offsets.start = offsets.start.max(scan.at.offset);
            if scan.at.position - paid_to >= READ_BYTES as u64 {
                self.pace(scan.at.position - paid_to, bytes_per_second).await;
                self.state.borrow().check_open()?;
                paid_to = scan.at.position;
            }
        }
        self.pace(scan.at.position - paid_to, bytes_per_second).await;
        offsets.start = offsets.start.max(end.offset);
        // The log may have been cut since the round began.
        offsets.end = offsets.end.min(self.bounds(id)?.end);
        Ok(scan.at.position - first)
    }

    /// A file that is still open can be read after its removal, but not after a restart.
    async fn close_if_gone(&self, place: Place) -> Result<()> {
        if self.open_files.borrow_mut().get(place.id, place.file).is_some() {
            let locked = self.lock_files(place.id).await?;
            let path = locked.directory_path().join(place.file.to_string());
            let opened = File::open(self.platform.disk(), path, Open::ReadOnly).await;
            if opened.is_err_and(|error| error.is_not_found()) {
                locked.forget(place.file);
                locked.forget(place.file.index());
            }
        }
        Ok(())
    }

    async fn pace(&self, bytes: u64, bytes_per_second: u64) {
        self.platform.sleep(time_for(bytes, bytes_per_second)).await;
    }
}

fn time_for(bytes: u64, bytes_per_second: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / bytes_per_second as f64)
}
