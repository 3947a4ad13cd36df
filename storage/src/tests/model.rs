//! Random work on several logs at once, against a model, with the machine stopped at any call.
//!
//! For each log the model lists the states that a crash may leave: the last acknowledged one, and
//! every later one. Recovery must find exactly one of them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use chiplog_core::ProducerId;
use chiplog_core::batch::Records;
use chiplog_core::replica::Admission;
use futures::future::{select, try_join_all};

use super::*;
use crate::Disposal;
use crate::sim::{Call, CallKind, Fault};

const LOGS: u32 = 4;
const RUNS_PER_SEED: usize = 8;
const HALTING_KINDS: [CallKind; 12] = {
    use CallKind::*;
    [
        Open,
        Read,
        Write,
        SyncedWrite,
        Sync,
        SetLength,
        Allocate,
        CreateDir,
        List,
        Rename,
        Remove,
        SyncDir,
    ]
};

type Verdict<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Default, PartialEq)]
struct Content {
    start: Offset,
    end: Offset,
    batches: Vec<Bytes>,
}

fn header(batch: &Bytes) -> BatchHeader {
    BatchHeader::parse(batch).unwrap()
}

/// Oldest first. `None` is a log that does not exist.
struct Possible(RefCell<Vec<Option<Content>>>);

impl Possible {
    fn latest(&self) -> Option<Content> {
        self.0.borrow().last().unwrap().clone()
    }

    fn propose(&self, change: impl FnOnce(&mut Content)) {
        let mut content = self.latest().unwrap_or_default();
        change(&mut content);
        content.batches.retain(|batch| header(batch).end_offset() > content.start);
        if content.start == content.end {
            content.batches.clear();
        }
        self.0.borrow_mut().push(Some(content));
    }

    fn acknowledge_all(&self) {
        self.0.replace(vec![self.latest()]);
    }

    fn acknowledge_up_to(&self, durable_end: Offset) {
        let mut possible = self.0.borrow_mut();
        while possible.len() > 1 && possible[0].as_ref().is_none_or(|c| c.end < durable_end) {
            possible.remove(0);
        }
    }
}

struct Worker<'a> {
    sim: &'a Sim,
    store: &'a Store<Sim>,
    index: u32,
    possible: &'a Possible,
}

impl Worker<'_> {
    fn id(&self) -> Option<LogId> {
        let mut logs = self.store.logs().into_iter();
        logs.find(|(_, found)| *found == name(self.index)).map(|(id, _)| id)
    }

    async fn check(&self) -> Verdict {
        let mut found = None;
        if let Some(id) = self.id() {
            let chiplog_core::replica::Bounds { start, end, .. } = self.store.bounds(id)?;
            found = Some(Content { start, end, batches: read_all(self.store, id).await? });
        }
        if !self.possible.0.borrow().contains(&found) {
            let describe = |c: &Option<Content>| c.as_ref().map(|c| (c.start.0, c.end.0));
            let possible: Vec<_> = self.possible.0.borrow().iter().map(describe).collect();
            let found = describe(&found);
            return Err(format!("log {} is {found:?}, not one of {possible:?}", self.index).into());
        }
        self.possible.0.replace(vec![found.clone()]);
        match (self.id(), found) {
            (Some(id), Some(content)) => self.check_derived(id, &content).await,
            _ => Ok(()),
        }
    }

    /// The time index and the producer table must agree with the batches.
    async fn check_derived(&self, id: LogId, content: &Content) -> Verdict {
        let time = Timestamp(self.sim.below(1100) as i64);
        let records = content.batches.iter().flat_map(|batch| Records::new(batch).unwrap());
        let mut records = records.map(|record| record.map(|r| (r.offset, r.timestamp)).unwrap());
        let expected = records.find(|(offset, at)| *offset >= content.start && *at >= time);
        if self.store.find_time(id, time, content.end).await? != expected {
            return Err(format!("the look-up of time {time} did not find {expected:?}").into());
        }
        for batch in content.batches.iter().rev().take(5).map(header) {
            let admission = self.store.admit(id, &batch, None);
            if admission != Ok(Admission::Duplicate { base_offset: batch.base_offset }) {
                return Err(format!("a retry of {} is {admission:?}", batch.base_offset).into());
            }
        }
        Ok(())
    }

    async fn work(&self, steps: u64) -> Verdict {
        for _ in 0..steps {
            let Some(id) = self.id() else {
                self.possible.propose(|_| {});
                self.store.create(name(self.index))?;
                continue;
            };
            match self.sim.below(100) {
                0..62 => self.append(id, 10 + self.sim.below(700)).await?,
                62..74 => self.append(id, 3000 + self.sim.below(9000)).await?,
                74..80 => self.truncate(id).await?,
                80..84 => self.trim(id).await?,
                84..89 => {
                    self.store.settle(id).await?;
                    self.possible.acknowledge_all();
                    self.check().await?;
                }
                89 if self.sim.below(3) == 0 => {
                    self.possible.0.borrow_mut().push(None);
                    self.store.remove(id, Disposal::Delete).await?;
                    self.possible.acknowledge_all();
                }
                _ => self.sim.sleep(Duration::from_micros(self.sim.below(3000))).await,
            }
            if self.sim.below(2) == 0 {
                self.sim.sleep(Duration::from_micros(self.sim.below(400))).await;
            }
        }
        Ok(())
    }

    async fn append(&self, id: LogId, value_bytes: u64) -> Verdict {
        self.store.room().await;
        let end = self.store.bounds(id)?.end;
        let times: Vec<_> = (0..=self.sim.below(3)).map(|_| self.sim.below(1000) as i64).collect();
        let value = self.sim.random().to_le_bytes().repeat(value_bytes as usize / 8);
        let producer = ProducerStamp { id: ProducerId(1), epoch: 0, base_sequence: end.0 as i32 };
        let batch = batch(end, &times, &value, Some(producer));
        self.possible.propose(|content| {
            content.batches.push(batch.clone());
            content.end = end + times.len() as i64;
        });
        Ok(self.store.append(id, batch, ROLLING)?)
    }

    async fn truncate(&self, id: LogId) -> Verdict {
        let bounds = self.store.bounds(id)?;
        // As in a follower: only what is above the high watermark, or else everything.
        let wanted = match self.sim.below(10) {
            0 if bounds.start > Offset(0) => bounds.start + -1,
            _ => {
                bounds.end
                    + -(self.sim.below(1 + (bounds.end - bounds.high_watermark) as u64) as i64)
            }
        };
        let holder = |batch: &BatchHeader| wanted >= bounds.start && batch.end_offset() > wanted;
        let batches = self.possible.latest().unwrap().batches;
        let end = batches.iter().map(header).find(holder).map_or(wanted, |batch| batch.base_offset);
        self.possible.propose(|content| {
            content.batches.retain(|batch| header(batch).end_offset() <= end);
            (content.start, content.end) = (content.start.min(end), end);
        });
        assert_eq!(self.store.truncate(id, wanted).await?, end);
        self.possible.acknowledge_all();
        Ok(())
    }

    async fn trim(&self, id: LogId) -> Verdict {
        let bounds = self.store.bounds(id)?;
        let start =
            bounds.start + self.sim.below(1 + (bounds.durable_end - bounds.start) as u64) as i64;
        let batches = self.possible.latest().unwrap().batches;
        let boundary = batches.iter().map(|b| header(b).end_offset()).find(|end| *end >= start);
        self.store.commit(id, boundary.unwrap_or(start));
        self.possible.propose(|content| content.start = start);
        assert_eq!(self.store.trim(id, start).await?, start);
        self.possible.acknowledge_all();
        Ok(())
    }
}

async fn one_run(sim: &Sim, shard_count: usize, logs: &[Possible]) -> Verdict {
    let stores = open_all(sim, LayoutRequest { shard_count, ..ONE_SHARD }, OPTIONS).await?;
    let worker = |(index, possible)| Worker {
        sim,
        store: &stores[Slot(index).shard(shard_count)],
        index,
        possible,
    };
    let workers: Vec<_> = (0..).zip(logs).map(worker).collect();
    for worker in &workers {
        worker.check().await?;
    }
    let acks = try_join_all(stores.iter().map(async |store| -> Verdict {
        loop {
            let ids = store.newly_durable().await?;
            for (id, name) in store.logs().into_iter().filter(|(id, _)| ids.contains(id)) {
                logs[name.partition.index as usize]
                    .acknowledge_up_to(store.bounds(id)?.durable_end);
            }
        }
    }));
    let work = try_join_all(workers.iter().map(|worker| worker.work(sim.below(120))));
    select(Box::pin(work), Box::pin(acks)).await.factor_first().0?;
    if sim.below(4) == 0 {
        for store in &stores {
            store.close().await?;
        }
        logs.iter().for_each(Possible::acknowledge_all);
    }
    Ok(())
}

/// Returns the kinds of call at which the machine stopped.
fn run_seed(seed: u64, lies: fn(Call<'_>) -> bool) -> Verdict<BTreeSet<CallKind>> {
    let sim = simulation(seed);
    let logs: Vec<_> = (0..LOGS).map(|_| Possible(RefCell::new(vec![None]))).collect();
    let halted_at = Rc::new(RefCell::new(BTreeSet::new()));
    let mut shard_count = 1;
    let mut verdict = Ok(());
    for run in 1..=RUNS_PER_SEED {
        if sim.below(4) == 0 {
            shard_count = 1 + sim.below(3) as usize;
        }
        let kind = HALTING_KINDS[sim.below(HALTING_KINDS.len() as u64) as usize];
        let mut countdown = 1 + sim.below(2 << sim.below(7));
        let halted_at = halted_at.clone();
        sim.disk().set_hook(move |call| {
            countdown = countdown.wrapping_sub(u64::from(call.kind == kind));
            if countdown == 0 && run < RUNS_PER_SEED {
                halted_at.borrow_mut().insert(kind);
                return Some(Fault::Halt);
            }
            lies(call).then_some(Fault::Lie)
        });
        verdict = sim.try_run(one_run(&sim, shard_count, &logs)).unwrap_or(Ok(()));
        if sim.below(3) == 0 {
            sim.kill()
        } else {
            sim.cut_power()
        }
        if verdict.is_err() {
            break;
        }
    }
    verdict.map(|()| halted_at.take())
}

#[test]
fn s7_no_acked_byte_is_lost_and_no_truncated_byte_returns_whenever_the_power_fails() {
    let mut halted_at = BTreeSet::new();
    for seed in crate::sim::seeds(300) {
        let outcome = std::panic::catch_unwind(|| run_seed(seed, |_| false).unwrap());
        halted_at.extend(outcome.unwrap_or_else(|_| panic!("seed {seed} failed")));
    }
    assert_eq!(halted_at, HALTING_KINDS.into());
}

fn assert_noticed(lies: fn(Call<'_>) -> bool) {
    assert!((0..100).any(|seed| run_seed(seed, lies).is_err()), "the missing syncs went unnoticed");
}

fn syncs(call: Call<'_>, extension: &str) -> bool {
    matches!(call.kind, CallKind::Sync | CallKind::SyncedWrite)
        && call.path.extension().is_some_and(|found| found == extension)
}

#[test]
fn s1_the_model_fails_without_journal_syncs() {
    assert_noticed(|call| syncs(call, "journal"));
}

#[test]
fn s1_the_model_fails_without_segment_syncs() {
    assert_noticed(|call| syncs(call, "log"));
}

#[test]
fn s1_the_model_fails_without_manifest_syncs() {
    assert_noticed(|call| syncs(call, "manifest"));
}

#[test]
fn s8_the_model_fails_without_syncs_of_any_one_kind_of_directory() {
    assert_noticed(|call| call.kind == CallKind::SyncDir && call.path.ends_with("data"));
    assert_noticed(|call| call.kind == CallKind::SyncDir && call.path.ends_with("journal"));
    assert_noticed(|call| call.kind == CallKind::SyncDir && call.path.ends_with("events-0"));
}
