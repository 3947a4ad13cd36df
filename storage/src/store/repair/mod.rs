//! Damage in segments: finding it, reading around it and mending it. `docs/repair.md` has the rules.
//!
//! 1. Any read that meets damage makes its segment a *suspect*. `scrub` reads what nobody else does.
//! 2. [`Store::survey`] reads each suspect through, and maps its holes.
//! 3. `mend` writes the segment anew, from what is sound in it and what a peer supplies for the holes.
//!
//! Suspects are kept in memory only. The controller remembers that a replica is damaged, and after
//! a restart all of its segments are suspects.

mod mend;
mod scrub;

use std::collections::BTreeMap;
use std::ops::Range;

use chiplog_core::Offset;

pub use self::mend::Supply;

use super::Store;
use super::scan::{Place, Scan};
use super::state::{Log, Phase};
use crate::holes::{Hole, Prober};
use crate::log::{LogId, Point, SegmentFile};
use crate::{Error, Platform, Result};

/// Of a survey, a mend or the scrub.
const READ_BYTES: usize = 256 << 10;

/// By `.log` file. Some may belong to segments that have gone since.
pub(super) type Suspects = BTreeMap<SegmentFile, Suspect>;

#[derive(Default)]
pub(super) struct Suspect {
    holes: Vec<Hole>,
    /// `holes` has all of them, in order.
    is_surveyed: bool,
    is_logged: bool,
}

impl Log {
    /// A truncation may have changed what their positions mean.
    pub(super) fn forget_holes(&mut self) {
        self.suspects.values_mut().for_each(|suspect| *suspect = Suspect::default());
    }

    fn known_hole(&self, file: SegmentFile, position: u64) -> Option<Hole> {
        self.suspects.get(&file)?.holes.iter().find(|hole| hole.covers(position)).copied()
    }

    fn suspect_files(&self) -> Vec<SegmentFile> {
        self.suspects.keys().copied().filter(|file| self.state.has_file(*file)).collect()
    }
}

impl<P: Platform> Store<P> {
    /// Whether the log has segments that are damaged, or have yet to be shown sound.
    pub fn is_suspect(&self, id: LogId) -> bool {
        self.state.borrow().log(id).is_ok_and(|log| !log.suspect_files().is_empty())
    }

    /// Has the next survey read the whole log.
    pub fn suspect_everything(&self, id: LogId) {
        if let Ok(log) = self.state.borrow_mut().log_mut(id) {
            for segment in log.state.segments.iter().filter(|segment| segment.size > 0) {
                log.suspects.entry(segment.log_file()).or_default();
            }
        }
    }

    /// Waits until reads have met new damage, and returns the logs that have it. For one caller.
    pub async fn newly_suspect(&self) -> Result<Vec<LogId>> {
        let ready = || {
            let mut state = self.state.borrow_mut();
            match &state.phase {
                Phase::Stopped(why) => Some(Err(why.clone())),
                _ if state.newly_suspect.is_empty() => None,
                _ => Some(Ok(std::mem::take(&mut state.newly_suspect).into_iter().collect())),
            }
        };
        self.damage_met.until(ready).await
    }

    /// Where sound records begin again, if `offset` is known to be unreadable.
    pub fn end_of_damage(&self, id: LogId, offset: Offset) -> Option<Offset> {
        let state = self.state.borrow();
        let log = state.log(id).ok()?;
        let file = log.state.segments[log.state.place_of(offset)].log_file();
        let lost = log.suspects.get(&file)?.holes.iter().map(|it| it.from.offset..it.to.offset);
        lost.filter(|lost| lost.contains(&offset)).map(|lost| lost.end).min()
    }

    pub(super) fn suspect(&self, place: Place, position: u64, damage: &Error) {
        let mut state = self.state.borrow_mut();
        let Ok(log) = state.log_mut(place.id) else { return };
        if log.known_hole(place.file, position).is_some() {
            return;
        }
        let suspect = log.suspects.entry(place.file).or_default();
        if std::mem::take(&mut suspect.is_surveyed) || !suspect.is_logged {
            tracing::warn!(%damage, "a read met damage");
        }
        suspect.is_logged = true;
        state.newly_suspect.insert(place.id);
        self.damage_met.notify();
    }

    /// The offsets that each hole in the log takes. A range is empty if its hole lies before the
    /// log's start. Suspects that prove sound are suspects no more.
    pub async fn survey(&self, id: LogId) -> Result<Vec<Range<Offset>>> {
        let _one_at_a_time = self.surveys.take(1).await;
        let files = self.state.borrow().log(id)?.suspect_files();
        for file in files {
            self.survey_segment(self.place(id, file)?).await?;
        }
        let mut state = self.state.borrow_mut();
        let Log { suspects, state: log, .. } = state.log_mut(id)?;
        suspects.retain(|file, _| log.has_file(*file));
        if suspects.values().any(|suspect| !suspect.is_surveyed) {
            return Err(Error::Changed);
        }
        let holes = suspects.values().flat_map(|suspect| &suspect.holes);
        Ok(holes.map(|hole| hole.lost_from(log.start)).collect())
    }

    async fn survey_segment(&self, place: Place) -> Result<()> {
        let known = self.surveyed_holes(place)?;
        if let Some(holes) = &known
            && self.are_all_still_damaged(place, holes).await?
        {
            return Ok(());
        }
        self.with_suspect(place, |it| *it = Suspect { is_logged: true, ..Suspect::default() })?;
        let mut scan = Scan::new(self, place, Point::first(place.file.base));
        scan.expect_bytes(READ_BYTES);
        let (mut holes, mut findings) = (Vec::new(), Vec::new());
        // Its bytes in memory too, since a truncation reads a partial block back from the file.
        let size = self.with_segment(place, |_, segment| segment.size)?;
        while scan.at.position < size {
            self.state.borrow().check_open()?;
            match scan.take().await {
                Err(damage @ Error::Damaged { .. }) => {
                    holes.push(scan.pass_hole().await?);
                    findings.push(damage);
                }
                Err(other) => return Err(other),
                Ok(_) => {}
            }
        }
        let name = self.with_segment(place, |log, _| log.state.name.to_string())?;
        for (hole, damage) in holes.iter().zip(findings) {
            if !known.as_ref().is_some_and(|known| known.contains(hole)) {
                let (from, to) = (hole.from.offset.0, hole.to.offset.0);
                tracing::error!(partition = %name, from, to, %damage, "found damaged records");
            }
        }
        if holes.is_empty() {
            self.state.borrow_mut().log_mut(place.id)?.suspects.remove(&place.file);
            return Ok(());
        }
        self.with_suspect(place, |suspect| (suspect.holes, suspect.is_surveyed) = (holes, true))
    }

    /// A read that failed may succeed later.
    async fn are_all_still_damaged(&self, place: Place, holes: &[Hole]) -> Result<bool> {
        for hole in holes {
            match Scan::new(self, place, hole.from).take().await {
                Err(Error::Damaged { .. }) => {}
                other => return other.map(|_| false),
            }
        }
        Ok(true)
    }

    fn surveyed_holes(&self, place: Place) -> Result<Option<Vec<Hole>>> {
        self.with_segment(place, |log, _| {
            let suspect = log.suspects.get(&place.file).filter(|suspect| suspect.is_surveyed);
            suspect.map(|suspect| suspect.holes.clone())
        })
    }

    fn with_suspect(&self, place: Place, change: impl FnOnce(&mut Suspect)) -> Result<()> {
        self.with_segment(place, |_, _| {})?;
        let mut state = self.state.borrow_mut();
        change(state.log_mut(place.id)?.suspects.entry(place.file).or_default());
        Ok(())
    }

    fn place(&self, id: LogId, file: SegmentFile) -> Result<Place> {
        let state = self.state.borrow();
        let log = state.log(id)?;
        let place = Place { id, file, generation: log.generation };
        log.state.has_file(file).then_some(place).ok_or(Error::Changed)
    }
}

impl<P: Platform> Scan<'_, P> {
    /// Moves on from the damage that has just been met to the next sound batch.
    pub(super) async fn pass_hole(&mut self) -> Result<Hole> {
        let (store, place, from) = (self.store, self.place, self.at);
        let known =
            store.with_segment(place, |log, _| log.known_hole(place.file, from.position))?;
        let hole = match known {
            Some(hole) => hole,
            None => {
                let points = store.all_points(place).await?;
                let (epochs, end) = store.with_segment(place, |log, segment| {
                    (log.state.epochs.clone(), log.state.end_of(segment))
                })?;
                let hole = Prober::new(&*self, &epochs, &points, end).hole_from(from).await?;
                store.with_suspect(place, |suspect| suspect.holes.push(hole))?;
                hole
            }
        };
        self.move_to(hole.to);
        Ok(hole)
    }

    /// Goes to the batch that holds `offset`, or to the start of the hole that does, and returns
    /// that hole. Damage before it is passed over.
    pub(super) async fn seek(&mut self, offset: Offset) -> Result<Option<Hole>> {
        while self.at.offset < offset {
            let before = self.at;
            match self.take().await {
                Ok(None) => break,
                Ok(Some(_)) if self.at.offset <= offset => {}
                Ok(Some(_)) => {
                    self.move_to(before);
                    break;
                }
                Err(Error::Damaged { .. }) => {
                    let hole = self.pass_hole().await?;
                    if hole.to.offset > offset {
                        self.move_to(before);
                        return Ok(Some(hole));
                    }
                }
                Err(other) => return Err(other),
            }
        }
        Ok(None)
    }
}
