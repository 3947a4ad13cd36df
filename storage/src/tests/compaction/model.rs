//! A writer, a reader and compaction on one log at once, with the machine stopped at any call.
//! The model is every record ever written, and the log must always mean the same.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use chiplog_core::ProducerId;
use chiplog_core::batch::Header;
use chiplog_core::replica::{Admission, ProducerTable};
use futures::future::{select, try_join};

use super::*;
use crate::sim::{Call, CallKind, Fault};

const RUNS_PER_SEED: usize = 6;
const KEYS: u64 = 60;
const PRODUCERS: u64 = 3;
const SMALL_SEGMENTS: Rolling = Rolling { max_bytes: 12 << 10, ..ROLLING };
const HALTING_KINDS: [CallKind; 11] = {
    use CallKind::*;
    [Open, Read, Write, SyncedWrite, Sync, SetLength, CreateDir, List, Remove, SyncDir, FreeBytes]
};

type Verdict<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn ensure(holds: bool, what: &str) -> Verdict {
    if holds { Ok(()) } else { Err(what.into()) }
}

#[derive(Default)]
struct Model {
    /// By offset.
    records: RefCell<Vec<Record>>,
    batches: RefCell<Vec<BatchHeader>>,
    /// Durable too.
    committed: Cell<Offset>,
    trimmed_to: Cell<Offset>,
    compacted_everywhere: Cell<Offset>,
    epoch: Cell<LeaderEpoch>,
    unfinished_passes: Cell<usize>,
}

impl Model {
    fn cut(&self, end: Offset) {
        self.records.borrow_mut().truncate(end.0 as usize);
        self.batches.borrow_mut().retain(|batch| batch.base_offset < end);
    }

    /// `found` is all that a reader was given from `from` to `end`.
    fn check(&self, found: &[Record], from: Offset, end: Offset) -> Verdict {
        let all = self.records.borrow();
        let mut found = found.iter().filter(|record| record.offset >= from).peekable();
        let latest: BTreeMap<_, _> = all.iter().map(|r| (&r.key, r.offset)).collect();
        for record in &all[from.0 as usize..end.0 as usize] {
            let may_go = record.key.is_some()
                && (latest[&record.key] > record.offset
                    || record.value.is_none() && record.offset < self.compacted_everywhere.get());
            ensure(found.next_if_eq(&record).is_some() || may_go, "a record is lost or changed")?;
        }
        ensure(found.next().is_none(), "a record was never written")
    }
}

struct Run<'a> {
    sim: &'a Sim,
    store: Store<Sim>,
    id: LogId,
    model: &'a Model,
}

impl Run<'_> {
    /// While nothing else runs.
    async fn check(&self) -> Verdict {
        let (log, model) = (self.store.bounds(self.id)?, self.model);
        ensure(log.end >= model.committed.get(), "the log is short")?;
        ensure(log.start <= model.trimmed_to.get(), "the log starts late")?;
        model.cut(log.end);
        let batches = read_all(&self.store, self.id).await?;
        let mut found = records_of(&batches);
        found.retain(|record| record.offset >= log.start);
        model.check(&found, log.start, log.end)?;
        let written = model.records.borrow()[log.start.0 as usize..].to_vec();
        ensure(table_of(&found) == table_of(&written), "a deleted key is back")?;

        let (clean_to, mut keys) = (self.store.compacted_to(self.id)?, BTreeSet::new());
        let mut clean = found.iter().filter(|r| r.offset < clean_to).flat_map(|r| &r.key);
        ensure(clean.all(|key| keys.insert(key)), "a key is twice in the clean part")?;

        let time = Timestamp(self.sim.below(1100) as i64);
        let first = found.iter().find(|r| r.timestamp >= time).map(|r| (r.offset, r.timestamp));
        ensure(self.store.find_time(self.id, time, log.end).await? == first, "a time is missed")?;
        self.check_headers(&batches, log.start)
    }

    /// A new replica has nothing but these to learn epochs and producers from.
    fn check_headers(&self, batches: &[Bytes], start: Offset) -> Verdict {
        let (written, mut learned) = (self.model.batches.borrow(), ProducerTable::default());
        let mut next = batches.first().map(|first| header(first).base_offset);
        for batch in batches.iter().map(header) {
            let end = batch.end_offset();
            ensure(next.replace(end) == Some(batch.base_offset), "an offset is in no batch")?;
            let mut sources =
                written.iter().filter(|b| (batch.base_offset..end).contains(&b.base_offset));
            let fits = |b: &BatchHeader| {
                let is_same = (b.end_offset(), b.producer) == (end, batch.producer);
                b.leader_epoch == batch.leader_epoch
                    && (batch.is_gap() || is_same)
                    && (batch.record_count == 0 || b.compression() == batch.compression())
            };
            ensure(sources.all(fits), "a batch has changed its range, epoch, producer or codec")?;
            learned.observe(&batch, Timestamp(0));
        }
        for id in (0..PRODUCERS as i64).map(ProducerId) {
            let own = written.iter().filter(|b| b.producer.is_some_and(|stamp| stamp.id == id));
            for batch in own.rev().take(5).filter(|batch| batch.base_offset >= start) {
                let duplicate = Ok(Admission::Duplicate { base_offset: batch.base_offset });
                ensure(
                    self.store.admit(self.id, batch, None) == duplicate,
                    "a retry is not known",
                )?;
                ensure(learned.admit(batch, start) == duplicate, "a copy would not know a retry")?;
            }
        }
        Ok(())
    }

    async fn write(&self, steps: u64) -> Verdict {
        let (store, id, model) = (&self.store, self.id, self.model);
        for _ in 0..steps {
            match self.sim.below(100) {
                0..72 => self.append().await?,
                72..90 => {
                    store.settle(id).await?;
                    model.committed.set(store.bounds(id)?.end);
                    store.commit(id, model.committed.get());
                }
                90..93 => {
                    // What a new leader lacks must not have taken the place of anything.
                    model.cut(store.truncate(id, model.committed.get()).await?);
                    model.epoch.update(|epoch| LeaderEpoch(epoch.0 + 1));
                }
                93 => {
                    let log = store.bounds(id)?;
                    let count = self.sim.below(1 + (log.high_watermark - log.start) as u64 / 3);
                    model.trimmed_to.update(|known| known.max(log.start + count as i64));
                    store.trim(id, log.start + count as i64).await?;
                }
                _ => self.sim.sleep(Duration::from_millis(self.sim.below(40))).await,
            }
        }
        Ok(())
    }

    async fn append(&self) -> Verdict {
        let (sim, model) = (self.sim, self.model);
        self.store.room().await;
        let mut builder = BatchBuilder::default();
        // Now and then, more keys in one batch than fit in memory.
        for _ in 0..if sim.below(30) == 0 { 40 } else { 1 + sim.below(4) } {
            let key = (sim.below(100) > 0).then(|| sim.below(KEYS).to_string());
            let length = if sim.below(20) == 0 { 300 } else { sim.below(20) };
            let value: Vec<_> = (0..length).flat_map(|_| sim.random().to_le_bytes()).collect();
            let value = (sim.below(5) > 0).then_some(&value[..]);
            let headers = vec![Header { key: "h".into(), value: None }; sim.below(2) as usize];
            let time = Timestamp(sim.below(1000) as i64);
            builder.push(time, key.as_ref().map(String::as_bytes), value, &headers);
        }
        let (end, id) = (self.store.bounds(self.id)?.end, sim.below(PRODUCERS + 1));
        let stamp =
            ProducerStamp { id: ProducerId(id as i64), epoch: 0, base_sequence: end.0 as i32 };
        let codec = Compression::ALL.get(sim.below(12) as usize).copied().unwrap_or_default();
        let batch = builder.finish(codec, (id < PRODUCERS).then_some(stamp));
        let batch = placed(batch, end, model.epoch.get());
        model.batches.borrow_mut().push(header(&batch));
        model.records.borrow_mut().extend(records_of(std::slice::from_ref(&batch)));
        Ok(self.store.append(self.id, batch, SMALL_SEGMENTS)?)
    }

    async fn compact(&self) -> Verdict<Compacting> {
        let model = self.model;
        if self.sim.below(2) == 0 {
            let own = self.store.compacted_to(self.id)?;
            model.compacted_everywhere.update(|known| known.max(own));
        }
        let policy = CompactionPolicy {
            segment_bytes: SMALL_SEGMENTS.max_bytes,
            // 28 keys.
            key_memory_bytes: 1000,
            compacted_everywhere: model.compacted_everywhere.get(),
            ..POLICY
        };
        let outcome = match self.store.compact(self.id, policy, || true).await {
            Err(Error::Changed) => Compacting::NotDue,
            outcome => outcome?,
        };
        model.unfinished_passes.update(|n| n + usize::from(outcome == Compacting::Unfinished));
        Ok(outcome)
    }

    async fn keep_compacting(&self) -> Verdict {
        loop {
            if self.compact().await? != Compacting::Unfinished {
                self.sim.sleep(Duration::from_millis(1 + self.sim.below(10))).await;
            }
        }
    }

    async fn keep_reading(&self) -> Verdict {
        loop {
            self.sim.sleep(Duration::from_millis(1 + self.sim.below(20))).await;
            let log = self.store.bounds(self.id)?;
            let from =
                log.start + self.sim.below(1 + (log.high_watermark - log.start) as u64) as i64;
            let limit = ReadLimit { end: log.high_watermark, max_bytes: 3000, at_least_one: true };
            match self.store.read(self.id, from, limit).await {
                Err(Error::OutOfRange { .. }) if from < self.model.trimmed_to.get() => {}
                read => {
                    let read = read?;
                    self.model.check(&records_of(&read.batches), from, read.next)?;
                }
            }
        }
    }
}

async fn one_run(sim: &Sim, model: &Model) -> Verdict {
    let store = open_all(sim, ONE_SHARD, OPTIONS).await?.remove(0);
    let id = store.logs().first().map_or_else(|| store.create(name(0)), |(id, _)| Ok(*id))?;
    let run = Run { sim, store, id, model };
    run.check().await?;
    let others = async { try_join(run.keep_compacting(), run.keep_reading()).await.map(drop) };
    select(Box::pin(run.write(sim.below(150))), Box::pin(others)).await.factor_first().0?;
    if sim.below(4) == 0 {
        run.store.close().await?;
    }
    Ok(())
}

/// Returns the kinds of call at which the machine stopped, and the model.
fn run_seed(seed: u64, lies: fn(Call<'_>) -> bool) -> Verdict<(BTreeSet<CallKind>, Model)> {
    let (sim, model) = (simulation(seed), Model::default());
    let halted_at = Rc::new(RefCell::new(BTreeSet::new()));
    for run in 1..=RUNS_PER_SEED {
        let kind = HALTING_KINDS[sim.below(HALTING_KINDS.len() as u64) as usize];
        let (mut countdown, halted_at) = (1 + sim.below(2 << sim.below(7)), halted_at.clone());
        sim.disk().set_hook(move |call| {
            countdown = countdown.wrapping_sub(u64::from(call.kind == kind));
            if countdown == 0 && run < RUNS_PER_SEED {
                halted_at.borrow_mut().insert(kind);
                return Some(Fault::Halt);
            }
            lies(call).then_some(Fault::Lie)
        });
        let verdict = sim.try_run(one_run(&sim, &model)).unwrap_or(Ok(()));
        if sim.below(3) == 0 {
            sim.kill()
        } else {
            sim.cut_power()
        }
        verdict?;
    }
    Ok((halted_at.take(), model))
}

#[test]
fn k2_compaction_matches_a_key_value_model_whenever_the_power_fails() {
    let (mut halted_at, mut unfinished_passes) = (BTreeSet::new(), 0);
    for seed in crate::sim::seeds(100) {
        let outcome = std::panic::catch_unwind(|| run_seed(seed, |_| false).unwrap());
        let (kinds, model) = outcome.unwrap_or_else(|_| panic!("seed {seed} failed"));
        halted_at.extend(kinds);
        unfinished_passes += model.unfinished_passes.get();
    }
    assert_eq!(halted_at, HALTING_KINDS.into());
    assert!(unfinished_passes > 100, "the keys always fitted");
}

#[test]
fn k2_the_model_fails_unless_a_cleaned_segment_is_synced() {
    let lies = |call: Call<'_>| call.kind == CallKind::Sync && is_cleaned_segment(call.path);
    assert!((0..50).any(|seed| run_seed(seed, lies).is_err()));
}
