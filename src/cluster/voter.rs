//! `chiplog cluster voter`

use chiplog_client::Client;
use serde_json::json;

use super::moves::Progress;
use crate::failure::Failure;
use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Make a running broker a voter
    Add { broker: i32 },
    /// Take a broker's vote away. It goes on as a broker
    Remove { broker: i32 },
}

pub(super) async fn run(client: &Client, action: Action, json: bool) -> Result<(), Failure> {
    let (Action::Add { broker } | Action::Remove { broker }) = action;
    let votes = matches!(action, Action::Add { .. });
    client.set_voter(broker, votes).await?;
    let mut progress = Progress::default();
    let voters = loop {
        let voters = client.describe_cluster().await?.voters;
        if voters.contains(&broker) == votes {
            break voters;
        }
        progress.show("waiting for the quorum to make the change".to_owned()).await;
    };
    output::line(match json {
        true => json!({ "voters": voters }).to_string(),
        false => format!(
            "the voters are {voters:?}: list those in controller.quorum.voters on every node"
        ),
    })?;
    if voters.len() == 2 {
        output::note("with two voters the controller goes when either does; failover needs three");
    }
    Ok(())
}
