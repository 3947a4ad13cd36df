//! Counts the seeds that reach each rare branch, by what they log. Seeds that pass prove nothing
//! about a branch that none of them reaches.

use std::fmt;

use super::run::LAST_STAGE;

/// A name, and a part of its line.
const BRANCHES: &[(&str, &str)] = &[
    ("election, step 1, from the ISR", "elected from the ISR"),
    ("election, step 1, a former member", "elected as a former member"),
    ("election, step 2", "elected on reports"),
    ("election, step 3, all have reported", "all committed records has crashed or lost data"),
    ("election, step 3, after waiting", "too few others that had all committed records"),
    ("election, step 3, all are damaged", "all committed records has lost data"),
    ("election, step 4", "or an operator asked for it"),
    ("a planned hand-over", "handed over"),
    ("a follower cuts a divergent tail", "has diverged"),
    ("a follower cuts committed records", "committed record(s) that its new leader lacks"),
    ("a follower starts afresh", "begins afresh"),
    ("a torn journal", "a torn write"),
    ("a crash in recovery", "is caught in recovery"),
    ("a full disk", "is full"),
    ("a failed log directory", "Input/output error"),
    ("a damaged segment is mended", "mended a segment"),
    ("a damaged journal is copied again", "dropped a damaged journal's end"),
    ("a move ends", "FinishMoves"),
    ("a dead broker is replaced", "cause: Automatic"),
    ("a transaction commits", "transaction x1: Ok"),
    ("a topic made again", "is made again"),
];

#[derive(Default)]
pub struct Counts {
    seeds: u64,
    strikes: usize,
    acks: usize,
    reached: [u64; BRANCHES.len()],
}

impl Counts {
    pub fn add(&mut self, trace: &str) {
        // Every run has that stage.
        let trace = trace.split(LAST_STAGE).next().unwrap();
        self.seeds += 1;
        self.strikes += trace.matches(" strike: ").count();
        self.acks += trace.matches(": acked ").count();
        for (count, (_, line)) in self.reached.iter_mut().zip(BRANCHES) {
            *count += u64::from(trace.contains(line));
        }
    }

    /// A branch that no seed has reached.
    pub fn missed(&self) -> Option<&'static str> {
        self.reached.iter().position(|count| *count == 0).map(|index| BRANCHES[index].0)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seeds, strikes, acks, reached } = self;
        writeln!(
            out,
            "{seeds} seeds, {strikes} faults, {acks} acknowledged batches. Seeds that reach:"
        )?;
        reached
            .iter()
            .zip(BRANCHES)
            .try_for_each(|(count, (name, _))| writeln!(out, "{count:7}  {name}"))
    }
}
