//! What a shard counts as it works, for `DescribeLoad`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Weak;

use chiplog_core::ErrorCode;
use chiplog_core::request::{Load, ShardLoad, Timings};

use super::Shard;
use crate::host;
use crate::replication::Outflow;
use crate::runtime::Env;

#[derive(Default)]
pub(crate) struct Counter(Cell<u64>);

impl Counter {
    pub(crate) fn add(&self, count: usize) {
        self.0.update(|total| total + count as u64);
    }
}

/// [`Load`] says what each of these means.
pub(crate) struct Meters<E: Env> {
    /// For the time.
    pub(super) env: E,
    pub(super) records_in: Counter,
    pub(super) bytes_in: Counter,
    pub(super) bytes_copied: Counter,
    pub(crate) bytes_out: Counter,
    pub(super) isr_shrinks: Counter,
    pub(super) isr_expands: Counter,
    pub(super) commit_lag: RefCell<Timings>,
    refusals: RefCell<BTreeMap<i16, u64>>,
    outflows: RefCell<Vec<Weak<Outflow<E>>>>,
}

impl<E: Env> Meters<E> {
    pub(super) fn new(env: E) -> Self {
        let (records_in, bytes_in, bytes_copied, bytes_out) = Default::default();
        let (isr_shrinks, isr_expands, commit_lag, refusals, outflows) = Default::default();
        Self {
            env,
            records_in,
            bytes_in,
            bytes_copied,
            bytes_out,
            isr_shrinks,
            isr_expands,
            commit_lag,
            refusals,
            outflows,
        }
    }

    pub(crate) fn note_refusal(&self, code: ErrorCode) {
        *self.refusals.borrow_mut().entry(code as i16).or_default() += 1;
    }

    pub(crate) fn watch(&self, outflow: Weak<Outflow<E>>) {
        let mut outflows = self.outflows.borrow_mut();
        outflows.retain(|other| other.strong_count() > 0);
        outflows.push(outflow);
    }
}

impl<E: Env> Shard<E> {
    /// With a window for each pipeline, and no log directories. Call it on the shard's own thread.
    pub(crate) fn load(&self) -> Load {
        let (meters, replicas) = (&self.meters, self.replicas());
        let own = ShardLoad {
            cpu_us: host::thread_cpu_time().as_micros() as u64,
            leader_count: replicas.iter().filter(|it| it.leads_in(it.leader_epoch())).count()
                as u32,
            replica_count: replicas.len() as u32,
            records_in: meters.records_in.0.get(),
            bytes_in: meters.bytes_in.0.get(),
            bytes_copied: meters.bytes_copied.0.get(),
            bytes_out: meters.bytes_out.0.get(),
        };
        let mut sync_time = Timings::default();
        self.stores.iter().flatten().for_each(|store| sync_time.add(&store.sync_times()));
        let (refusals, outflows) = (meters.refusals.borrow(), meters.outflows.borrow());
        Load {
            shards: vec![own],
            commit_lag: meters.commit_lag.borrow().clone(),
            sync_time,
            refusals: refusals.iter().map(|(code, count)| ((*code).into(), *count)).collect(),
            isr_shrinks: meters.isr_shrinks.0.get(),
            isr_expands: meters.isr_expands.0.get(),
            windows: outflows.iter().filter_map(|outflow| outflow.upgrade()?.window()).collect(),
            log_dirs: Vec::new(),
        }
    }
}
