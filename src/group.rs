//! `chiplog group`

use std::collections::BTreeMap;

use chiplog_client::{Client, ErrorKind, GroupListing, Position, TopicPartition};
use serde_json::{Value, json};

use crate::client_options::{ClientOptions, block_on};
use crate::failure::Failure;
use crate::{output, values};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print every group's name and state
    List,
    /// Print a group's members, and its offset and lag in each partition
    Describe { name: String },
    /// Move the offsets of a group that has no members
    Reset(Reset),
    /// Delete a group that has no members, or its offsets in one topic
    Delete {
        name: String,
        /// Delete only the offsets in this topic, which no member may be reading
        #[arg(long)]
        topic: Option<String>,
        /// Succeed if there is no such group
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(clap::Args)]
struct Reset {
    name: String,
    /// A time is like 2026-01-31T12:00:00Z, @MILLISECONDS or '15m ago'
    #[arg(long, value_name = "start|end|OFFSET|TIME", value_parser = values::position)]
    to: Position,
    /// [default: every partition in which the group has an offset]
    #[arg(long)]
    topic: Option<String>,
    /// [default: every partition of the topic]
    #[arg(long, value_name = "N", requires = "topic")]
    partition: Option<u32>,
    /// Print the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let (settings, json) = (args.client.settings()?, args.client.json);
    block_on(async {
        let client = &settings.connect().await?;
        match &args.action {
            Action::List => list(client, json).await,
            Action::Describe { name } => describe(client, name, json).await,
            Action::Reset(args) => reset(client, args, json).await,
            Action::Delete { name, topic, if_exists } => {
                let outcome = match delete(client, name, topic.as_deref()).await {
                    Err(error) if *if_exists && error.kind() == ErrorKind::NotFound => "absent",
                    result => result?,
                };
                Ok(output::outcome(name, outcome, json)?)
            }
        }
    })
}

fn summary(group: &GroupListing) -> Value {
    let protocol = if group.is_classic { "classic" } else { "consumer" };
    json!({ "name": group.name, "state": group.state, "protocol": protocol })
}

async fn list(client: &Client, json: bool) -> Result<(), Failure> {
    let groups: Vec<_> = client.list_groups().await?.iter().map(summary).collect();
    if json {
        return Ok(output::line(Value::from(groups))?);
    }
    Ok(output::fields([("GROUP", "name"), ("STATE", "state"), ("PROTOCOL", "protocol")], groups)?)
}

async fn describe(client: &Client, name: &str, json: bool) -> Result<(), Failure> {
    let (group, lags) = (client.describe_group(name).await?, client.group_lag(name).await?);
    let each =
        group.members.iter().flat_map(|member| member.partitions.iter().map(|it| (it, &member.id)));
    let readers: BTreeMap<_, _> = each.collect();
    let members = Vec::from_iter(group.members.iter().map(|member| {
        json!({
            "id": member.id,
            "instance_id": member.instance_id,
            "client_id": member.client_id,
            "host": member.host,
            "partition_count": member.partitions.len(),
        })
    }));
    let partitions = Vec::from_iter(lags.iter().map(|lag| {
        json!({
            "topic": *lag.partition.topic,
            "partition": lag.partition.partition,
            "offset": lag.offset,
            "end_offset": lag.end,
            "lag": lag.records,
            "lag_seconds": lag.age.map(|age| (age.as_millis() / 100) as f64 / 10.0),
            "member": readers.get(&lag.partition),
        })
    }));
    let mut described = summary(&group.listing);
    if json {
        (described["assignor"], described["epoch"]) = (group.assignor.into(), group.epoch.into());
        (described["members"], described["partitions"]) = (members.into(), partitions.into());
        return Ok(output::line(described)?);
    }
    let (state, protocol) = (&group.listing.state, output::cell(&described["protocol"]));
    let total: i64 = lags.iter().flat_map(|lag| lag.records).sum();
    output::line(output::printable(&format!(
        "{name}: {state}, {protocol} protocol, members {}, lag {total}",
        members.len()
    )))?;
    if !members.is_empty() {
        output::fields(
            [
                ("MEMBER", "id"),
                ("INSTANCE", "instance_id"),
                ("CLIENT", "client_id"),
                ("HOST", "host"),
                ("PARTITIONS", "partition_count"),
            ],
            members,
        )?;
        output::line("")?;
    }
    Ok(output::fields(
        [
            ("TOPIC", "topic"),
            ("PARTITION", "partition"),
            ("OFFSET", "offset"),
            ("END", "end_offset"),
            ("LAG", "lag"),
            ("SECONDS", "lag_seconds"),
            ("MEMBER", "member"),
        ],
        partitions,
    )?)
}

async fn reset(client: &Client, args: &Reset, json: bool) -> Result<(), Failure> {
    let before = BTreeMap::from_iter(client.group_offsets(&args.name).await?);
    let mut partitions = Vec::from_iter(before.keys().cloned());
    if let Some(name) = &args.topic {
        let topic = client.describe_topic(name).await?;
        let chosen = args.partition.map(|index| topic.partition(index)).transpose()?;
        let chosen = chosen.map_or(&topic.partitions[..], std::slice::from_ref);
        partitions = chosen.iter().map(|it| TopicPartition::new(&**name, it.index)).collect();
    }
    match (partitions.len(), args.to) {
        (0, _) => {
            return Err(Failure::new(format_args!(
                "group {:?} has no offsets: add --topic NAME",
                args.name
            )));
        }
        (2.., Position::Offset(_)) => {
            return Err(Failure::usage(
                "an offset belongs to one partition: add --topic NAME --partition N",
            ));
        }
        _ => {}
    }
    let mut offsets = Vec::new();
    for of_topic in partitions.chunk_by(|a, b| a.topic == b.topic) {
        let look_up = |position| client.offsets(&of_topic[0].topic, position);
        let (wanted, starts, ends) = (
            look_up(args.to).await?,
            look_up(Position::Start).await?,
            look_up(Position::End).await?,
        );
        for partition in of_topic {
            let index = partition.partition as usize;
            match (wanted.get(index), starts.get(index), ends.get(index)) {
                (Some(offset), Some(start), Some(end))
                    if !matches!(args.to, Position::Offset(_))
                        || (start..=end).contains(&offset) =>
                {
                    offsets.push((partition.clone(), *offset))
                }
                (_, Some(start), Some(end)) => {
                    return Err(Failure::new(format_args!(
                        "the partition has offsets {start} to {end}"
                    )));
                }
                _ => {
                    return Err(Failure::new(format_args!(
                        "topic {:?} has changed: try again",
                        partition.topic
                    )));
                }
            }
        }
    }
    if !args.dry_run {
        client.set_group_offsets(&args.name, &offsets).await?;
    }
    let rows = Vec::from_iter(offsets.iter().map(|(it, offset)| {
        json!({ "topic": *it.topic, "partition": it.partition, "previous_offset": before.get(it), "offset": offset })
    }));
    if json {
        return Ok(output::line(
            json!({ "name": args.name, "dry_run": args.dry_run, "partitions": rows }),
        )?);
    }
    Ok(output::fields(
        [
            ("TOPIC", "topic"),
            ("PARTITION", "partition"),
            ("WAS", "previous_offset"),
            (if args.dry_run { "WOULD BE" } else { "NOW" }, "offset"),
        ],
        rows,
    )?)
}

async fn delete(
    client: &Client,
    name: &str,
    topic: Option<&str>,
) -> Result<&'static str, chiplog_client::Error> {
    let Some(topic) = topic else { return client.delete_group(name).await.map(|()| "deleted") };
    let partitions = client.describe_topic(topic).await?.partitions;
    let partitions =
        Vec::from_iter(partitions.iter().map(|it| TopicPartition::new(topic, it.index)));
    client.delete_group_offsets(name, &partitions).await.map(|()| "offsets deleted")
}
