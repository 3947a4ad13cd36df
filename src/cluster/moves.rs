//! `chiplog cluster rebalance`, `move`, `moves` and `elect`
#![expect(clippy::disallowed_methods, reason = "it times what a person sees")]

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use chiplog_client::{Client, MoveInfo, Moves, Placement, TopicPartition};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::output;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const SHOW_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Manner {
    /// Print the moves, and start none
    #[arg(long)]
    dry_run: bool,
    /// Return once they have started. The cluster goes on either way
    #[arg(long, conflicts_with = "dry_run")]
    no_wait: bool,
}

#[derive(clap::Args)]
pub(crate) struct Rebalance {
    /// Also move the partitions whose brokers were named
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    manner: Manner,
}

#[derive(clap::Args)]
pub(crate) struct Move {
    topic: String,
    partition: u32,
    /// Its brokers, preferred leader first, as in 1:2:3
    #[arg(long, value_name = "IDS", required_unless_present = "log_dir", value_delimiter = ':')]
    to: Vec<i32>,
    /// Instead, move one broker's replica to this one of its log.dirs
    #[arg(long, value_name = "PATH", requires = "broker", conflicts_with_all = ["to", "dry_run"])]
    log_dir: Option<String>,
    /// That broker
    #[arg(long, value_name = "ID", requires = "log_dir")]
    broker: Option<i32>,
    #[command(flatten)]
    manner: Manner,
}

#[derive(clap::Args)]
pub(crate) struct List {
    /// [default: every topic]
    topic: Option<String>,
    /// Return those partitions to the brokers that they had
    #[arg(long)]
    cancel: bool,
}

/// Paces a wait, and says on standard error what has changed.
pub(super) struct Progress {
    line: String,
    changed_at: Instant,
    shown_at: Instant,
}

impl Default for Progress {
    fn default() -> Self {
        Self { line: String::new(), changed_at: Instant::now(), shown_at: Instant::now() }
    }
}

impl Progress {
    pub(super) async fn show(&mut self, line: String) {
        if line != self.line {
            (self.line, self.changed_at) = (line, Instant::now());
        }
        if self.changed_at > self.shown_at && self.shown_at.elapsed() >= SHOW_EVERY {
            output::note(&self.line);
            self.shown_at = Instant::now();
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }

    pub(super) fn still_for(&self) -> Duration {
        self.changed_at.elapsed()
    }
}

pub(super) fn summary(moves: &[MoveInfo]) -> String {
    let known = || moves.iter().filter_map(|it| it.progress);
    let (copied, size) = (known().map(|it| it.0).sum(), known().map(|it| it.1).sum());
    format!("{} moving, with {} of {} copied", moves.len(), ByteSize(copied), ByteSize(size))
}

fn print(moves: &[MoveInfo], json: bool) -> Result<(), Failure> {
    let rows = moves.iter().map(|it| {
        json!({
            "topic": *it.partition.topic,
            "partition": it.partition.partition,
            "from": it.from,
            "to": it.to,
            "automatic": it.is_automatic,
            "copied_bytes": it.progress.map(|(copied, _)| copied),
            "size_bytes": it.progress.map(|(_, size)| size),
        })
    });
    let columns = [
        ("TOPIC", "topic"),
        ("PARTITION", "partition"),
        ("FROM", "from"),
        ("TO", "to"),
        ("AUTOMATIC", "automatic"),
        ("COPIED", "copied_bytes"),
        ("SIZE", "size_bytes"),
    ];
    Ok(match moves {
        _ if json => output::line(rows.collect::<Value>()),
        [] => output::line("no moves"),
        _ => output::fields(columns, rows),
    }?)
}

/// Prints the plan. It then waits for every move of the plan's topics, since the controller may
/// have chosen others.
async fn carry_out(
    client: &Client,
    order: Moves,
    manner: Manner,
    json: bool,
) -> Result<(), Failure> {
    let planned = client.plan_moves(order.clone()).await?;
    if !manner.dry_run {
        client.start_moves(order).await?;
    }
    print(&planned, json)?;
    if manner.dry_run || manner.no_wait {
        return Ok(());
    }
    let topics = BTreeSet::from_iter(planned.iter().map(|it| &it.partition.topic));
    let mut progress = Progress::default();
    loop {
        let mut moves = client.list_moves().await?;
        moves.retain(|it| topics.contains(&it.partition.topic));
        if moves.is_empty() {
            return Ok(());
        }
        progress.show(summary(&moves)).await;
    }
}

pub(super) async fn rebalance(client: &Client, args: Rebalance, json: bool) -> Result<(), Failure> {
    carry_out(client, Moves::rebalance(args.all), args.manner, json).await
}

pub(super) async fn move_one(client: &Client, args: Move, json: bool) -> Result<(), Failure> {
    let partition = TopicPartition::new(args.topic, args.partition);
    let Some((broker, log_dir)) = args.broker.zip(args.log_dir) else {
        return carry_out(client, Moves::to([(partition, args.to)]), args.manner, json).await;
    };
    let mut placement = client.move_to_log_dir(broker, &partition, &log_dir).await?;
    let wanted = placement.next_log_dir.clone().unwrap_or(placement.log_dir.clone());
    let mut progress = Progress::default();
    while let Some((copied, size)) = placement.progress.filter(|_| !args.manner.no_wait) {
        progress.show(format!("{} of {} copied", ByteSize(copied), ByteSize(size))).await;
        placement = client.placement(broker, &partition).await?;
    }
    let Placement { log_dir, next_log_dir, .. } = placement;
    output::line(match &next_log_dir {
        _ if json => json!({ "log_dir": log_dir, "next_log_dir": next_log_dir }).to_string(),
        Some(next) => format!("the replica is moving to {next:?}"),
        None => format!("the replica is in {log_dir:?}"),
    })?;
    let is_as_wanted = next_log_dir.unwrap_or(log_dir) == wanted;
    is_as_wanted
        .then_some(())
        .ok_or_else(|| Failure::new("a restart or another order has ended the move"))
}

pub(super) async fn list(client: &Client, args: List, json: bool) -> Result<(), Failure> {
    let mut moves = client.list_moves().await?;
    if let Some(topic) = &args.topic {
        client.describe_topic(topic).await?;
        moves.retain(|it| *it.partition.topic == **topic);
    }
    if args.cancel {
        client
            .start_moves(Moves::to(moves.iter().map(|it| (it.partition.clone(), Vec::new()))))
            .await?;
        output::note(format_args!("cancelled {} move(s)", moves.len()));
        if moves.iter().any(|it| it.is_automatic) {
            output::note(
                "automatic ones start again, unless you set auto.move.enable=false or resume their broker",
            );
        }
    }
    print(&moves, json)
}

pub(super) async fn elect(client: &Client, topic: Option<&str>, json: bool) -> Result<(), Failure> {
    let count = client.elect_preferred_leaders(topic).await?;
    Ok(output::line(match json {
        true => json!({ "asked": count }).to_string(),
        false => format!("asked the leaders of {count} partition(s) to hand over"),
    })?)
}
