//! `chiplog cluster status`

use chiplog_client::{BrokerInfo, Client, ClusterInfo, TopicInfo};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::output;

/// A wiped broker has as many damaged replicas as it has replicas.
const MAX_DAMAGED_LINES: usize = 10;

pub(super) async fn run(client: &Client, json: bool) -> Result<(), Failure> {
    let cluster = client.describe_cluster().await?;
    let damaged = damaged_partitions(&client.list_topics().await?);
    Ok(match json {
        true => output::line(to_json(&cluster, damaged)),
        false => print(&cluster, &damaged),
    }?)
}

fn damaged_partitions(topics: &[TopicInfo]) -> Vec<Value> {
    let mut damaged = Vec::new();
    for TopicInfo { name, partitions, .. } in topics {
        let found = partitions.iter().enumerate().filter(|(_, it)| !it.damaged.is_empty());
        damaged.extend(found.map(
            |(index, it)| json!({ "topic": name, "partition": index, "brokers": it.damaged }),
        ));
    }
    damaged
}

fn notes(cluster: &ClusterInfo) -> Vec<&'static str> {
    let mut notes = Vec::new();
    if cluster.controller.is_none() {
        notes.push(
            "this broker knows of no controller, so nothing fails over, topics cannot change, and \
             the rest may be out of date; a majority of the voters must be up and in touch",
        );
    }
    if cluster.voters.len() == 2 {
        notes.push("with two voters the controller goes when either does; failover needs three");
    }
    notes
}

fn broker_json(cluster: &ClusterInfo, broker: &BrokerInfo) -> Value {
    json!({
        "id": broker.id,
        "address": broker.address,
        "rack": broker.rack,
        "shards": broker.shards,
        "state": broker.state.to_string(),
        "voter": cluster.voters.contains(&broker.id),
        "leaders": broker.leaders,
        "replicas": broker.replicas,
        "duty": broker.duty.to_string(),
        "safe_to_stop": cluster.reasons_not_to_stop(broker).is_empty(),
    })
}

fn to_json(cluster: &ClusterInfo, damaged: Vec<Value>) -> Value {
    json!({
        "cluster_id": cluster.id,
        "controller": cluster.controller,
        "voters": cluster.voters,
        "feature_level": cluster.feature_level,
        "brokers": cluster.brokers.iter().map(|it| broker_json(cluster, it)).collect::<Value>(),
        "partitions": {
            "total": cluster.partitions,
            "under_replicated": cluster.under_replicated,
            "below_minimum": cluster.below_minimum,
            "offline": cluster.offline,
            "moving": cluster.moving,
        },
        "damaged": damaged,
        "notes": notes(cluster),
    })
}

fn print(cluster: &ClusterInfo, damaged: &[Value]) -> std::io::Result<()> {
    let ClusterInfo {
        id, feature_level, partitions, under_replicated, below_minimum, offline, ..
    } = cluster;
    let controller = cluster.controller.map_or("none".to_owned(), |id| id.to_string());
    output::line(format_args!(
        "cluster {id}: controller {controller}, feature level {feature_level}"
    ))?;
    let columns = [
        ("BROKER", "id"),
        ("ADDRESS", "address"),
        ("RACK", "rack"),
        ("SHARDS", "shards"),
        ("STATE", "state"),
        ("VOTER", "voter"),
        ("LEADERS", "leaders"),
        ("REPLICAS", "replicas"),
        ("DUTY", "duty"),
        ("SAFE-TO-STOP", "safe_to_stop"),
    ];
    output::fields(columns, cluster.brokers.iter().map(|broker| broker_json(cluster, broker)))?;
    output::line(format_args!(
        "partitions: {partitions} in all, {under_replicated} under-replicated, {below_minimum} \
         below their minimum, {offline} offline"
    ))?;
    if cluster.moving > 0 {
        output::line(format_args!("moving: {}, which `cluster moves` lists", cluster.moving))?;
    }
    for partition in damaged.iter().take(MAX_DAMAGED_LINES) {
        let [topic, index, brokers] =
            ["topic", "partition", "brokers"].map(|field| output::cell(&partition[field]));
        output::line(output::printable(&format!("damaged: {topic}-{index} on broker {brokers}")))?;
    }
    if let Some(more @ 1..) = damaged.len().checked_sub(MAX_DAMAGED_LINES) {
        output::line(format_args!("damaged: {more} more, which --json lists"))?;
    }
    notes(cluster).iter().try_for_each(|note| output::line(format_args!("note: {note}")))
}
