//! `chiplog bench groups`

use std::time::Duration;

use chiplog_bench::groups::{self, Load};

use crate::client_options::{ClientOptions, block_on};
use crate::failure::Failure;
use crate::{output, values};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long, value_name = "N", default_value_t = 1)]
    groups: usize,
    /// Of each group
    #[arg(long, value_name = "N", default_value_t = 3)]
    members: usize,
    /// Of the topic that all groups read
    #[arg(long, value_name = "N", default_value_t = 16)]
    partitions: u32,
    /// How long the members commit
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = values::duration)]
    duration: Duration,
    #[command(flatten)]
    client: ClientOptions,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let Args { groups, members, partitions, duration, client } = args;
    let (settings, load) = (client.settings()?, Load { groups, members, partitions, duration });
    block_on(async {
        let report = groups::run(settings.client(), load).await.map_err(super::failure)?;
        Ok(output::line(super::text_of(&report, client.json)?)?)
    })
}
