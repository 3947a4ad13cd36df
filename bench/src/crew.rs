//! The threads of one run.

use std::sync::Arc;
use std::thread;

use tokio::sync::mpsc;

use crate::check::{Checker, Sequences};
use crate::pacing::Timeline;
use crate::run::Run;
use crate::{BenchError, Target};

/// What threads found.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) acked: Vec<(usize, Sequences)>,
    /// Each with its group.
    pub(crate) checkers: Vec<(usize, Checker)>,
    pub(crate) first_failure: Option<String>,
    pub(crate) failed_commit: Option<String>,
    pub(crate) cpu_share: f64,
    pub(crate) cpu_after_load_s: f64,
}

impl Findings {
    pub(crate) fn add(&mut self, other: Self) {
        self.acked.extend(other.acked);
        self.checkers.extend(other.checkers);
        self.first_failure = self.first_failure.take().or(other.first_failure);
        self.failed_commit = self.failed_commit.take().or(other.failed_commit);
        self.cpu_share = self.cpu_share.max(other.cpu_share);
        self.cpu_after_load_s += other.cpu_after_load_s;
    }
}

enum Word {
    Ready,
    Done(Result<Findings, BenchError>),
}

/// Dropping it ends the load.
pub(crate) struct Crew {
    pub(crate) run: Arc<Run>,
    words: mpsc::UnboundedReceiver<Word>,
}

impl Crew {
    /// Returns once every producer and consumer is connected.
    pub(crate) async fn start(run: Arc<Run>, target: &Target) -> Result<Self, BenchError> {
        let (sender, mut words) = mpsc::unbounded_channel();
        for index in 0..run.workload.threads {
            let (run, target, sender) = (run.clone(), target.clone(), sender.clone());
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            thread::Builder::new().name(format!("bench-{index}")).spawn(move || {
                let ready = || drop(sender.send(Word::Ready));
                let found = runtime.block_on(target.work(run, index, ready));
                let _ = sender.send(Word::Done(found));
            })?;
        }
        drop(sender);
        for _ in 0..run.workload.threads {
            if let Some(Word::Done(Err(error))) = words.recv().await {
                return Err(error);
            }
        }
        Ok(Self { run, words })
    }

    /// Starts the clock, and with it the load.
    pub(crate) fn begin(&self) {
        self.run.timeline.set(Timeline::begin(&self.run.workload)).expect("a run begins once");
    }

    /// Waits until every thread has ended, or one has failed.
    pub(crate) async fn finish(&mut self) -> Result<Findings, BenchError> {
        let mut findings = Findings::default();
        while let Some(Word::Done(found)) = self.words.recv().await {
            findings.add(found?);
        }
        assert_eq!(findings.acked.len(), self.run.workload.producers, "a thread has panicked");
        Ok(findings)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.run.timeline.get().into_iter().for_each(Timeline::end_now);
    }
}
