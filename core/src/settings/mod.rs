//! Settings of brokers and topics.

pub mod properties;
