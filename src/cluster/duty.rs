//! `chiplog cluster drain`, `resume`, `decommission` and `safe-to-stop`

use std::time::Duration;

use chiplog_client::{BrokerInfo, BrokerState, Client, ClusterInfo, Duty};
use serde_json::json;

use super::moves::Progress;
use crate::failure::Failure;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    broker: i32,
    /// Return at once. The cluster goes on either way
    #[arg(long)]
    no_wait: bool,
}

/// With no progress. A leader tries a failed hand-over again sooner.
const DRAIN_PATIENCE: Duration = Duration::from_secs(30);

fn find(cluster: &ClusterInfo, id: i32) -> Option<&BrokerInfo> {
    cluster.brokers.iter().find(|broker| broker.id == id)
}

fn no_broker(id: i32) -> Failure {
    Failure::new(format_args!("there is no broker {id}"))
}

fn report(id: i32, outcome: &str, advice: &str, json: bool) -> Result<(), Failure> {
    Ok(output::line(match json {
        true => json!({ "broker": id, "outcome": outcome }).to_string(),
        false => format!("broker {id}: {outcome}{advice}"),
    })?)
}

pub(super) async fn safe_to_stop(client: &Client, id: i32, json: bool) -> Result<(), Failure> {
    let cluster = client.describe_cluster().await?;
    let broker = find(&cluster, id).ok_or_else(|| no_broker(id))?;
    let reasons = cluster.reasons_not_to_stop(broker);
    if json {
        output::line(
            json!({ "broker": id, "safe_to_stop": reasons.is_empty(), "reasons": reasons }),
        )?;
    }
    match &reasons[..] {
        [] if json => Ok(()),
        [] => Ok(output::line(format_args!("broker {id} is safe to stop"))?),
        _ => Err(Failure::new(format_args!(
            "broker {id} is not safe to stop: {}",
            reasons.join("; ")
        ))),
    }
}

pub(super) async fn drain(
    client: &Client,
    Args { broker: id, no_wait }: Args,
    json: bool,
) -> Result<(), Failure> {
    client.set_duty(id, Duty::Drained).await?;
    if no_wait {
        return report(id, "draining", "", json);
    }
    let mut progress = Progress::default();
    loop {
        let cluster = client.describe_cluster().await?;
        let broker = find(&cluster, id).ok_or_else(|| no_broker(id))?;
        check_duty(broker, Duty::Drained)?;
        let topics = client.list_topics().await?;
        let led = || topics.iter().flat_map(|it| &it.partitions).filter(|it| it.leader == Some(id));
        let count = led().count();
        if count == 0 {
            return report(id, "drained", "", json);
        } else if led().all(|it| it.isr.len() == 1) || progress.still_for() > DRAIN_PATIENCE {
            return Err(Failure::new(format_args!(
                "broker {id} is drained, but leads {count} partition(s) until another replica can take over"
            )));
        }
        progress.show(format!("broker {id} leads {count} partition(s)")).await;
    }
}

pub(super) async fn resume(client: &Client, id: i32, json: bool) -> Result<(), Failure> {
    client.set_duty(id, Duty::Serving).await?;
    report(id, "serving", "", json)
}

pub(super) async fn decommission(
    client: &Client,
    Args { broker: id, no_wait }: Args,
    json: bool,
) -> Result<(), Failure> {
    client.set_duty(id, Duty::Leaving).await?;
    if no_wait {
        return report(id, "leaving", "", json);
    }
    let mut progress = Progress::default();
    loop {
        let cluster = client.describe_cluster().await?;
        let Some(broker) = find(&cluster, id) else {
            return report(id, "decommissioned", "", json);
        };
        check_duty(broker, Duty::Leaving)?;
        if broker.replicas == 0 && broker.state == BrokerState::Live {
            return report(id, "empty", "; stop it, and the cluster forgets it", json);
        }
        let moves = client.list_moves().await?;
        let state = match &moves[..] {
            [] => "none is moving: each needs a leader, and a serving broker with room".to_owned(),
            _ => super::moves::summary(&moves),
        };
        progress.show(format!("broker {id} has {} replica(s); {state}", broker.replicas)).await;
    }
}

fn check_duty(broker: &BrokerInfo, wanted: Duty) -> Result<(), Failure> {
    let changed =
        || Failure::new(format_args!("broker {} has since been made {}", broker.id, broker.duty));
    (broker.duty == wanted).then_some(()).ok_or_else(changed)
}
