//! `chiplog bench transactions`

use std::time::Duration;

use chiplog_bench::transactions::{self, Load};

use super::Protocol;
use crate::client_options::{ClientOptions, block_on};
use crate::failure::Failure;
use crate::{output, values};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// With kafka, --bootstrap names Kafka listeners, by default 127.0.0.1:9092
    #[arg(long, default_value = "native")]
    protocol: Protocol,
    /// Made if it is missing, and kept [default: a new one, deleted afterwards]
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Of a new topic
    #[arg(long, value_name = "N", default_value_t = 16)]
    partitions: u32,
    /// Of a new topic [default: the broker's]
    #[arg(long, value_name = "N")]
    replication_factor: Option<u16>,
    /// Each has its own connections and transactional id
    #[arg(long, value_name = "N", default_value_t = 1)]
    producers: usize,
    /// Of each transaction. Each has 1 KiB, and goes to the next partition
    #[arg(long, value_name = "N", default_value_t = 4)]
    records: u32,
    /// How long to write before measuring
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = values::duration)]
    warmup: Duration,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = values::duration)]
    duration: Duration,
    #[command(flatten)]
    client: ClientOptions,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let Args {
        topic, partitions, replication_factor, producers, records, warmup, duration, ..
    } = args;
    let load = Load { topic, partitions, replication_factor, producers, records, warmup, duration };
    let target = args.protocol.target(&args.client.settings()?);
    block_on(async {
        let report = transactions::run(target, load).await.map_err(super::failure)?;
        Ok(output::line(super::text_of(&report, args.client.json)?)?)
    })
}
