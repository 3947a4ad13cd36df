//! Real shards on a simulated clock, network and disk. One seed decides everything.

#![allow(unreachable_pub)]

mod cluster;
mod crashes;
mod failures;
mod hostile;
mod kafka;
mod overload;
mod random;
mod reads;
mod trace;
mod world;
mod writes;
