//! `chiplog cluster`

mod config;
mod duty;
mod moves;
mod quota;
mod recover;
mod status;
mod voter;

use crate::client_options::{ClientOptions, block_on};
use crate::failure::Failure;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the controller, the brokers, and how many partitions are in trouble
    Status,
    /// Exit with 0 if writes and failover would go on without the broker, and else say why not
    SafeToStop { broker: i32 },
    /// Hand over all that a broker leads, and keep it from being replaced while it is down
    Drain(duty::Args),
    /// Undo a drain, or a decommission that has not ended
    Resume { broker: i32 },
    /// Move every replica off a broker. Once it has stopped, the cluster forgets it
    Decommission(duty::Args),
    /// Even out replicas and leaders
    Rebalance(moves::Rebalance),
    /// Move a partition to the brokers that you name, or a replica to another disk
    Move(moves::Move),
    /// Print the moves that are under way, or cancel them
    Moves(moves::List),
    /// Hand leadership back to the preferred replicas
    Elect {
        /// [default: every topic]
        topic: Option<String>,
    },
    /// Print the brokers' settings, or change them while the cluster runs
    Config(config::Args),
    /// Print the limits on clients' bytes a second, or change one
    Quota(quota::Args),
    /// Give a broker a vote on the metadata, or take it away
    #[command(subcommand)]
    Voter(voter::Action),
    /// Make a stopped broker the only voter, when most voters are gone for good
    Recover(recover::Args),
}

pub(crate) fn run(Args { action, client }: Args) -> Result<(), Failure> {
    if let Action::Recover(args) = action {
        return recover::run(args, client.json);
    }
    let (settings, json) = (client.settings()?, client.json);
    block_on(async {
        let client = &settings.connect().await?;
        match action {
            Action::Status => status::run(client, json).await,
            Action::SafeToStop { broker } => duty::safe_to_stop(client, broker, json).await,
            Action::Drain(args) => duty::drain(client, args, json).await,
            Action::Resume { broker } => duty::resume(client, broker, json).await,
            Action::Decommission(args) => duty::decommission(client, args, json).await,
            Action::Rebalance(args) => moves::rebalance(client, args, json).await,
            Action::Move(args) => moves::move_one(client, args, json).await,
            Action::Moves(args) => moves::list(client, args, json).await,
            Action::Elect { topic } => moves::elect(client, topic.as_deref(), json).await,
            Action::Config(args) => config::run(client, args, json).await,
            Action::Quota(args) => quota::run(client, args, json).await,
            Action::Voter(action) => voter::run(client, action, json).await,
            Action::Recover(_) => unreachable!("it needs no connection"),
        }
    })
}
