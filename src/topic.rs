//! `chiplog topic`

use std::time::Duration;

use chiplog_client::{Client, Error, ErrorKind, Moves, NewTopic, Position, TopicInfo};
use clap::ArgGroup;
use serde_json::{Map, Value, json};

use crate::client_options::{ClientOptions, block_on};
use crate::failure::Failure;
use crate::output;
use crate::values::{self, Assignment};

/// How long `describe` waits for a partition that has no leader, or no end yet.
const OFFSET_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a topic
    Create(Create),
    /// Print every topic's name
    List,
    /// Print a topic's settings, and each partition's brokers and offsets
    Describe { name: String },
    /// Change a topic's settings or replication factor, or add partitions
    Alter(Alter),
    /// Delete a topic's oldest records
    Trim(Trim),
    /// Delete a topic and its records
    Delete {
        name: String,
        /// Succeed if there is no such topic
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(clap::Args)]
struct Create {
    name: String,
    /// [default: the broker's num.partitions]
    #[arg(long, value_name = "N")]
    partitions: Option<u32>,
    /// [default: the broker's default.replication.factor]
    #[arg(long, value_name = "N")]
    replication_factor: Option<u16>,
    /// Each partition's brokers, preferred leader first, as in 1:2,2:3
    #[arg(long, value_name = "LIST", value_parser = values::assignment)]
    #[arg(conflicts_with_all = ["partitions", "replication_factor"])]
    replica_assignment: Option<Assignment>,
    /// A topic setting, by Kafka's name
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::key_value)]
    config: Vec<(String, String)>,
    /// Succeed, and change nothing, if the topic exists
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
struct Alter {
    name: String,
    /// The new, higher number of partitions
    #[arg(long, value_name = "N", group = "change")]
    partitions: Option<u32>,
    /// The brokers of the new partitions, or of all as Kafka's tool takes them
    #[arg(long, value_name = "LIST", value_parser = values::assignment, requires = "partitions")]
    replica_assignment: Option<Assignment>,
    /// Start the moves that give each partition this many replicas; `cluster moves` shows them
    #[arg(long, value_name = "N", group = "change")]
    replication_factor: Option<u16>,
    /// Set a topic setting
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::key_value, group = "change")]
    config: Vec<(String, String)>,
    /// Return a setting to the broker's default
    #[arg(long, value_name = "KEY", group = "change")]
    delete_config: Vec<String>,
}

#[derive(clap::Args)]
struct Trim {
    name: String,
    /// Delete the records before this
    #[arg(long, value_name = "OFFSET|TIME|end", value_parser = values::position)]
    before: Position,
    /// [default: every partition]
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let (settings, json) = (args.client.settings()?, args.client.json);
    block_on(async {
        let client = &settings.connect().await?;
        let (name, outcome) = match &args.action {
            Action::List => return list(client, json).await,
            Action::Describe { name } => return describe(client, name, json).await,
            Action::Trim(args) => return trim(client, args, json).await,
            Action::Create(args) => (&args.name, create(client, args).await?),
            Action::Alter(args) => (&args.name, alter(client, args).await?),
            Action::Delete { name, if_exists } => match client.delete_topic(name).await {
                Err(error) if *if_exists && error.kind() == ErrorKind::NotFound => (name, "absent"),
                result => (name, result.map(|()| "deleted")?),
            },
        };
        Ok(output::outcome(name, outcome, json)?)
    })
}

async fn create(client: &Client, args: &Create) -> Result<&'static str, Error> {
    let mut topic = NewTopic::new(&args.name);
    if let Some(count) = args.partitions {
        topic = topic.partitions(count);
    }
    if let Some(factor) = args.replication_factor {
        topic = topic.replication_factor(factor);
    }
    if let Some(Assignment(replicas)) = &args.replica_assignment {
        topic = topic.assignment(replicas);
    }
    let topic = args.config.iter().fold(topic, |topic, (key, value)| topic.config(key, value));
    match client.create_topic(topic).await {
        Err(error) if args.if_not_exists && error.kind() == ErrorKind::AlreadyExists => {
            Ok("exists")
        }
        result => result.map(|()| "created"),
    }
}

async fn alter(client: &Client, args: &Alter) -> Result<&'static str, Failure> {
    let set = args.config.iter().map(|(key, value)| (&**key, Some(&**value)));
    let configs: Vec<_> = set.chain(args.delete_config.iter().map(|key| (&**key, None))).collect();
    // Settings first: unlike new partitions, they can be put back if the other step fails.
    if !configs.is_empty() {
        client.alter_topic(&args.name, &configs).await?;
    }
    let mut done = if configs.is_empty() { "" } else { " (the settings were changed)" };
    if let Some(factor) = args.replication_factor {
        let started = client.start_moves(Moves::replication_factor(&args.name, factor)).await;
        started.map_err(|error| Failure::new(format_args!("{error}{done}")))?;
        done = " (the other changes were made)";
    }
    if let Some(total) = args.partitions {
        let mut replicas = args.replica_assignment.as_ref().map_or(&[][..], |it| &it.0);
        if replicas.len() == total as usize {
            let existing = client.describe_topic(&args.name).await?.partitions.len();
            replicas = replicas.get(existing..).unwrap_or_default();
        }
        let grown = client.grow_topic(&args.name, total, replicas).await;
        grown.map_err(|error| Failure::new(format_args!("{error}{done}")))?;
    }
    Ok("altered")
}

async fn list(client: &Client, json: bool) -> Result<(), Failure> {
    let topics = client.list_topics().await?;
    if json {
        return Ok(output::line(topics.iter().map(summary).collect::<Value>())?);
    }
    Ok(topics.iter().try_for_each(|topic| output::line(output::printable(&topic.name)))?)
}

fn replication_factor(topic: &TopicInfo) -> usize {
    topic.partitions.first().map_or(0, |partition| partition.replicas.len())
}

fn summary(topic: &TopicInfo) -> Value {
    json!({
        "name": topic.name,
        "id": topic.id,
        "partition_count": topic.partitions.len(),
        "replication_factor": replication_factor(topic),
    })
}

async fn describe(client: &Client, name: &str, json: bool) -> Result<(), Failure> {
    let topic = client.describe_topic(name).await?;
    let configs = client.topic_configs(name).await?;
    // A topic that is in trouble is the one that people most need to see.
    let offsets = |position| client.offsets_within(name, position, OFFSET_PATIENCE);
    let (starts, ends) = tokio::try_join!(offsets(Position::Start), offsets(Position::End))?;
    if let Some(error) = starts.iter().chain(&ends).find_map(|offset| offset.as_ref().err()) {
        output::note(format_args!("warning: some offsets are missing: {error}"));
    }
    let partitions = topic.partitions.iter().enumerate().map(|(index, partition)| {
        json!({
            "partition": index,
            "leader": partition.leader,
            "leader_epoch": partition.leader_epoch,
            "version": partition.version,
            "core": partition.shard,
            "replicas": partition.replicas,
            "isr": partition.isr,
            "damaged": partition.damaged,
            "start_offset": starts.get(index).and_then(|start| start.as_ref().ok()),
            "end_offset": ends.get(index).and_then(|end| end.as_ref().ok()),
        })
    });
    let overridden = configs.iter().filter(|config| config.overridden);
    if json {
        let mut described = summary(&topic);
        let all = configs.iter().map(|config| (config.key.clone(), json!(config.value)));
        described["configs"] = all.collect::<Map<_, _>>().into();
        described["overridden"] = overridden.map(|config| &*config.key).collect();
        described["partitions"] = partitions.collect();
        return Ok(output::line(described)?);
    }
    let (id, count, factor) = (&topic.id, topic.partitions.len(), replication_factor(&topic));
    output::line(format_args!("{name}: id {id}, partitions {count}, replication factor {factor}"))?;
    for config in overridden {
        output::line(output::printable(&format!("  {}={}", config.key, config.value)))?;
    }
    let columns = [
        ("PARTITION", "partition"),
        ("LEADER", "leader"),
        ("CORE", "core"),
        ("REPLICAS", "replicas"),
        ("ISR", "isr"),
        ("START", "start_offset"),
        ("END", "end_offset"),
        ("DAMAGED", "damaged"),
    ];
    Ok(output::fields(columns, partitions)?)
}

async fn trim(client: &Client, args: &Trim, json: bool) -> Result<(), Failure> {
    let Trim { name, before, partition } = args;
    let starts: Vec<(u32, i64)> = match *partition {
        Some(partition) => vec![(partition, client.trim(name, partition, *before).await?)],
        None => {
            let is_offset = matches!(before, Position::Offset(_));
            if is_offset && client.describe_topic(name).await?.partitions.len() > 1 {
                return Err(Failure::usage(
                    "an offset belongs to one partition: add --partition N",
                ));
            }
            (0..).zip(client.trim_topic(name, *before).await?).collect()
        }
    };
    if json {
        let entry = |(index, start)| json!({ "partition": index, "start_offset": start });
        let partitions: Value = starts.into_iter().map(entry).collect();
        return Ok(output::line(json!({ "name": name, "partitions": partitions }))?);
    }
    let rows = starts.iter().map(|(index, start)| [index.to_string(), start.to_string()]);
    Ok(output::table(["PARTITION", "START"], rows)?)
}
