//! `chiplog produce`

use std::collections::VecDeque;
use std::fmt::Display;

use chiplog_client::{Acks, Compression, Delivery, Header, Producer, Record};
use serde_json::json;

use crate::client_options::{ClientOptions, ClientSettings, block_on};
use crate::failure::Failure;
use crate::lines::{self, InputError};
use crate::output;
use crate::values::{self, Separator};

#[derive(clap::Args)]
pub(crate) struct Args {
    topic: String,
    /// What comes before the first S in a line is its key; \t is a tab
    #[arg(long, value_name = "S", value_parser = values::separator(), allow_hyphen_values = true)]
    key_separator: Option<Separator>,
    /// [default: by key, or else each in turn]
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// Whose sync to wait for: nobody's, the leader's or every in-sync replica's [default: all]
    #[arg(long, value_name = "0|1|all", value_parser = values::acks, allow_negative_numbers = true)]
    acks: Option<Acks>,
    /// Add a header to every record
    #[arg(long, value_name = "K=V", value_parser = values::key_value)]
    header: Vec<(String, String)>,
    /// Milliseconds since 1970, or a time such as 2026-01-31T12:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = values::timestamp)]
    timestamp: Option<i64>,
    /// none, gzip, snappy, lz4 or zstd [default: none]
    #[arg(long, value_name = "CODEC")]
    compression: Option<Compression>,
    #[command(flatten)]
    client: ClientOptions,
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let settings = args.client.settings()?;
    block_on(async {
        let producer = start(&args, &settings).await?;
        let topic = producer.prepare(&args.topic).await?;
        if let Some(partition) = args.partition {
            topic.partition(partition)?;
        }
        let header = |(key, value): &(String, String)| Header {
            key: key.clone(),
            value: Some(value.clone().into()),
        };
        let headers = args.header.iter().map(header).collect();
        let unacked = VecDeque::new();
        let mut sender = Sender { args: &args, producer, headers, unacked, acked: 0, keyless: 0 };
        sender.send_input(topic.max_batch_bytes).await?;
        if sender.keyless > 0 {
            let count = sender.keyless;
            output::note(format_args!(
                "warning: lines with no separator, sent with no key: {count}"
            ));
        }
        if args.client.json {
            output::line(json!({ "topic": args.topic, "records": sender.acked }))?;
        }
        Ok(())
    })
}

async fn start(args: &Args, settings: &ClientSettings) -> Result<Producer, Failure> {
    let mut builder = (settings.connect().await?.producer())
        .auto_create_topics(settings.auto_create_topics.unwrap_or(true))
        .acks(args.acks.or(settings.acks).unwrap_or_default())
        .compression(args.compression.or(settings.compression).unwrap_or_default())
        .linger(settings.linger.unwrap_or_default());
    if let Some(bytes) = settings.batch_bytes {
        builder = builder.batch_bytes(bytes);
    }
    if let Some(bytes) = settings.buffer_bytes {
        builder = builder.buffer_bytes(bytes);
    }
    if let Some(timeout) = settings.delivery_timeout {
        builder = builder.delivery_timeout(timeout);
    }
    Ok(builder.start().await?)
}

struct Sender<'a> {
    args: &'a Args,
    producer: Producer,
    headers: Vec<Header>,
    /// One for each line after the first `acked`.
    unacked: VecDeque<Delivery>,
    acked: u64,
    keyless: u64,
}

impl Sender<'_> {
    async fn send_input(&mut self, max_line_bytes: usize) -> Result<(), Failure> {
        let mut input = lines::from_stdin(max_line_bytes);
        let refusal = 'input: loop {
            // A failure ends the command at once, even while the input is silent.
            let oldest = self.unacked.front().cloned();
            let lines = tokio::select! {
                biased;
                Some(_) = async { Some(oldest?.await) } => {
                    self.count_acks()?;
                    continue;
                }
                lines = input.recv() => lines,
            };
            let lines = match lines {
                None => break None,
                Some(Ok(lines)) => lines,
                Some(Err(InputError::Io(error))) => break Some(format!("cannot read it: {error}")),
                Some(Err(InputError::LineTooLong)) => {
                    let cause = "it is longer than the topic's max.message.bytes";
                    break Some(format!("{cause}, which is {max_line_bytes}"));
                }
            };
            for line in lines.iter() {
                if let Err(error) = self.send(line).await {
                    break 'input Some(error.to_string());
                }
            }
        };
        // Any failure is in a delivery too, which knows its line.
        let _ = self.producer.flush().await;
        self.count_acks()?;
        refusal.map_or(Ok(()), |cause| Err(self.failure(cause, "no later line was sent")))
    }

    async fn send(&mut self, line: &[u8]) -> Result<(), chiplog_client::Error> {
        let mut record = Record::new(line);
        if let Some(Separator(separator)) = &self.args.key_separator {
            match line.windows(separator.len()).position(|window| window == separator) {
                Some(at) => record = Record::new(&line[at + separator.len()..]).key(&line[..at]),
                None => self.keyless += 1,
            }
        }
        if let Some(partition) = self.args.partition {
            record = record.partition(partition);
        }
        if let Some(millis) = self.args.timestamp {
            record = record.timestamp(millis);
        }
        let delivery = self.producer.send(&self.args.topic, record.headers(&self.headers)).await?;
        self.unacked.push_back(delivery);
        Ok(())
    }

    fn count_acks(&mut self) -> Result<(), Failure> {
        while let Some(outcome) = self.unacked.front().and_then(Delivery::result) {
            outcome.map_err(|error| self.failure(error, "later lines may be stored"))?;
            self.unacked.pop_front();
            self.acked += 1;
        }
        Ok(())
    }

    fn failure(&self, cause: impl Display, later_lines: &str) -> Failure {
        let line = self.acked + 1;
        let earlier_lines = if line > 1 { "earlier lines were delivered, and " } else { "" };
        Failure::new(format_args!("line {line}: {cause}; {earlier_lines}{later_lines}"))
    }
}
