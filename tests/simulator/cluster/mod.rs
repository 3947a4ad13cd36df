//! Several brokers, each on a machine of its own, and the real controller on an ideal log.

mod checks;
mod faults;
mod harness;
mod load;
