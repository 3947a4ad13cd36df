//! `chiplog consume`

mod in_group;

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use chiplog_client::{Client, ConsumedRecord, Consumer, Isolation, Position};

use crate::client_options::{ClientOptions, ClientSettings, block_beside_tasks, block_on};
use crate::failure::Failure;
use crate::output;
use crate::values::{self, Separator};

/// With `--until-end`: a partition may end in offsets that have no record, such as a marker's.
const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub(crate) struct Args {
    topic: String,
    /// A time is like 2026-01-31T12:00:00Z, @MILLISECONDS or '15m ago' [default: start]
    #[arg(long, value_name = "start|end|OFFSET|TIME", value_parser = values::position)]
    from: Option<Position>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Stop at what is the end now, instead of waiting for more
    #[arg(long)]
    until_end: bool,
    /// Wait for open transactions, and leave out aborted ones
    #[arg(long)]
    read_committed: bool,
    /// [default: every partition]
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// Share the partitions with this group's other members, and resume from its offsets. --from
    /// then counts only where it has none
    #[arg(long, value_name = "G", conflicts_with = "partition")]
    group: Option<String>,
    /// Print each key, and S after it; \t is a tab
    #[arg(long, value_name = "S", value_parser = values::separator(), allow_hyphen_values = true)]
    key_separator: Option<Separator>,
    #[command(flatten)]
    client: ClientOptions,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let mut settings = args.client.settings()?;
    if args.read_committed {
        settings.isolation = Isolation::Committed;
    }
    let mut out = BufWriter::with_capacity(128 << 10, io::stdout().lock());
    let printed = match (args.group.as_ref().or(settings.group.as_ref()), args.partition) {
        (None, _) => block_on(print_records(&args, &settings, &mut out)),
        (Some(group), None) => {
            block_beside_tasks(in_group::print_records(&args, group, &settings, &mut out))
        }
        (Some(_), Some(_)) => {
            Err(Failure::usage("a group chooses the partitions: remove --partition or group.id"))
        }
    };
    printed.and(out.flush().map_err(Failure::from))
}

async fn print_records(
    args: &Args,
    settings: &ClientSettings,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let client = settings.connect().await?;
    let mut builder = client.consumer();
    if let Some(bytes) = settings.credit_bytes {
        builder = builder.credit_bytes(bytes);
    }
    let mut consumer = builder.start().await?;
    let from = args.from.or(settings.from).unwrap_or(Position::Start);
    match args.partition {
        Some(partition) => consumer.assign(&args.topic, partition, from).await?,
        None => consumer.assign_topic(&args.topic, from).await?,
    }
    let mut ends = None;
    if args.until_end {
        ends = Some(unread_ends(&client, &mut consumer, &args.topic).await?);
    }

    let mut records_left = args.count.unwrap_or(u64::MAX);
    while records_left > 0 && !ends.as_ref().is_some_and(BTreeMap::is_empty) {
        let record = match consumer.try_next()? {
            Some(record) => record,
            None if ends.is_none() => {
                out.flush()?;
                consumer.next().await?
            }
            None => {
                out.flush()?;
                match tokio::time::timeout(LOOK_EVERY, consumer.next()).await {
                    Ok(record) => record?,
                    Err(_) => {
                        let is_unread = |it: &u32, end: &mut i64| {
                            consumer.position(&args.topic, *it) < Some(*end)
                        };
                        ends.iter_mut().for_each(|ends| ends.retain(is_unread));
                        continue;
                    }
                }
            }
        };
        if let Some(ends) = &mut ends {
            let end = ends.get(&record.partition).copied().unwrap_or(0);
            if record.offset + 1 >= end {
                ends.remove(&record.partition);
                consumer.unassign(&args.topic, record.partition);
            }
            if record.offset >= end {
                continue;
            }
        }
        print(args, out, &record)?;
        records_left -= 1;
    }
    Ok(())
}

/// The end of each assigned partition that is not there yet. One that is past it stays in, for the
/// broker to refuse.
async fn unread_ends(
    client: &Client,
    consumer: &mut Consumer,
    topic: &str,
) -> Result<BTreeMap<u32, i64>, Failure> {
    let mut ends: BTreeMap<_, _> = (0..).zip(client.offsets(topic, Position::End).await?).collect();
    ends.retain(|&partition, &mut end| {
        let is_unread = consumer.position(topic, partition).is_some_and(|position| position != end);
        if !is_unread {
            consumer.unassign(topic, partition);
        }
        is_unread
    });
    Ok(ends)
}

fn print(args: &Args, out: &mut impl Write, record: &ConsumedRecord) -> io::Result<()> {
    match args.client.json {
        true => write_json(out, record),
        false => write_line(out, record, args.key_separator.as_ref()),
    }
}

fn write_line(
    out: &mut impl Write,
    record: &ConsumedRecord,
    separator: Option<&Separator>,
) -> io::Result<()> {
    if let (Some(key), Some(Separator(separator))) = (&record.key, separator) {
        out.write_all(key)?;
        out.write_all(separator)?;
    }
    out.write_all(record.value.as_deref().unwrap_or_default())?;
    out.write_all(b"\n")
}

fn write_json(out: &mut impl Write, record: &ConsumedRecord) -> io::Result<()> {
    let ConsumedRecord { partition, offset, timestamp, .. } = record;
    write_field(out, r#"{"topic":"#, Some(record.topic.as_bytes()))?;
    write!(out, r#","partition":{partition},"offset":{offset},"timestamp":{timestamp}"#)?;
    write_field(out, r#","key":"#, record.key.as_deref())?;
    write_field(out, r#","value":"#, record.value.as_deref())?;
    out.write_all(br#","headers":["#)?;
    for (index, header) in record.headers.iter().enumerate() {
        let opening = if index == 0 { r#"{"key":"# } else { r#",{"key":"# };
        write_field(out, opening, Some(header.key.as_bytes()))?;
        write_field(out, r#","value":"#, header.value.as_deref())?;
        out.write_all(b"}")?;
    }
    out.write_all(b"]}\n")
}

fn write_field(out: &mut impl Write, opening: &str, bytes: Option<&[u8]>) -> io::Result<()> {
    out.write_all(opening.as_bytes())?;
    Ok(serde_json::to_writer(out, &output::json_bytes(bytes))?)
}
