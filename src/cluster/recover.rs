//! `chiplog cluster recover`

use std::collections::BTreeMap;
use std::path::PathBuf;

use chiplog_broker::control::Survivor;
use chiplog_core::BrokerId;
use chiplog_core::metadata::{Partition, View};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The settings file of this broker, which must be stopped
    file: Option<PathBuf>,
    /// Set a value over the file's and the environment's
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Instead, have this broker join a cluster that was recovered on another
    #[arg(long)]
    rejoin: bool,
    /// Do it. Without this, it only says what may be lost
    #[arg(long)]
    yes: bool,
}

/// What the survivor has of a partition, by the name that `--json` gives it, and what that means.
const STATES: [(&str, &str); 3] = [
    ("in_sync", "were in sync here at that change; they lose only what this broker missed later"),
    (
        "behind",
        "were behind here; they stay offline until a broker that had them rejoins, or an unclean election gives up the rest",
    ),
    ("absent", "have no replica here; they are lost unless a broker that had them rejoins"),
];

fn state_of(Partition { replicas, roles, .. }: &Partition, own: BrokerId) -> &'static str {
    let is_in_sync = roles.is_member(own) && !roles.damaged.contains(&own);
    STATES[if is_in_sync {
        0
    } else if replicas.contains(&own) {
        1
    } else {
        2
    }]
    .0
}

fn partitions(view: &View, own: BrokerId) -> Vec<Value> {
    let rows = view.topics().flat_map(|topic| {
        topic.partitions.iter().enumerate().map(move |(index, partition)| {
            let brokers = Vec::from_iter(partition.roles.members().map(|id| id.0));
            json!({ "topic": topic.name, "partition": index, "state": state_of(partition, own), "brokers": brokers })
        })
    });
    rows.collect()
}

fn print_risks(own: BrokerId, (term, number): (u64, u64), rows: &[Value]) -> std::io::Result<()> {
    output::line(format_args!(
        "node {own} knows the metadata up to change {number} of term {term}; later topics, settings and moves are lost"
    ))?;
    for (state, meaning) in STATES {
        let mut by_topic = BTreeMap::<_, usize>::new();
        for row in rows.iter().filter(|row| row["state"] == state) {
            *by_topic.entry(output::cell(&row["topic"])).or_default() += 1;
        }
        if let count @ 1.. = by_topic.values().sum::<usize>() {
            output::line(format_args!("{count} partition(s) {meaning}:"))?;
            by_topic.iter().try_for_each(|(topic, count)| {
                output::line(format_args!("  {count} of {topic}"))
            })?;
        }
    }
    Ok(())
}

pub(super) fn run(args: Args, json: bool) -> Result<(), Failure> {
    let settings = chiplog_broker::load_settings(args.file.as_deref(), &args.overrides)?;
    let (survivor, own) = (Survivor::open(&settings)?, settings.node_id);
    let (position, rows) = (survivor.position(), partitions(survivor.view(), own));
    match (args.rejoin, args.yes) {
        (false, false) => survivor.check_is_alone(),
        (false, true) => survivor.become_only_voter(),
        (true, false) => survivor.check_is_superseded(),
        (true, true) => survivor.rejoin(),
    }?;
    if json {
        let (term, change) = position;
        return Ok(output::line(
            json!({ "node": own.0, "term": term, "change": change, "done": args.yes, "partitions": rows }),
        )?);
    } else if args.rejoin {
        output::line(format_args!(
            "node {own} drops its metadata and keeps its records, but loses those that the recovered cluster has gone on without"
        ))?;
    } else {
        print_risks(own, position, &rows)?;
    }
    Ok(output::line(match (args.yes, args.rejoin) {
        (false, _) => "nothing was changed: add --yes to go on",
        (true, false) => {
            "this node is now the only voter: start it, bring the others back, and give them votes with `chiplog cluster voter add`"
        }
        (true, true) => "done: start this node",
    })?)
}
