//! Several brokers, each on a machine of its own, and the real controller on an ideal log.

mod checks;
mod elections;
mod faults;
mod harness;
mod isr;
mod load;
mod pipelines;
mod producers;
mod readers;
mod requests;
