//! Drives `chiplog-client` as the other drivers do Kafka's clients. docs/testing.md has the contract.

use std::io::{self, Write};
use std::time::Duration;

use chiplog_client::{
    Bytes, Client, Commits, Compression, ErrorKind, Event, Position, Receipt, Record,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const LINES_READ_AHEAD: usize = 256;

#[derive(Deserialize)]
struct Options {
    bootstrap: String,
    topic: String,
    codec: Option<String>,
    #[serde(default)]
    rack: String,
    delivery_timeout_ms: Option<u64>,
    request_timeout_ms: Option<u64>,
}

#[derive(Deserialize)]
struct Transform {
    output: String,
    group: String,
    id: String,
    aborts: f64,
    #[serde(default)]
    open_ms: u64,
}

#[derive(Deserialize)]
struct Input {
    partition: u32,
    key: String,
    value: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, command, json] = &arguments[..] else {
        return Err("usage: driver attempt|consume|transform OPTIONS".into());
    };
    let options: Options = serde_json::from_str(json)?;
    let mut builder = Client::builder(&options.bootstrap).rack(&options.rack);
    if let Some(millis) = options.request_timeout_ms {
        builder = builder.request_timeout(Duration::from_millis(millis));
    }
    let client = builder.connect().await?;
    match command.as_str() {
        "attempt" => attempt(&client, &options).await,
        "consume" => consume(&client, &options).await,
        "transform" => transform(&client, &options.topic, serde_json::from_str(json)?).await,
        _ => Err(format!("there is no command {command:?}").into()),
    }
}

async fn attempt(client: &Client, options: &Options) -> Result<()> {
    let codec = options.codec.as_deref().map(str::parse).transpose()?;
    let mut builder = client.producer().compression(codec.unwrap_or(Compression::None));
    if let Some(millis) = options.delivery_timeout_ms {
        builder = builder.delivery_timeout(Duration::from_millis(millis));
    }
    let producer = builder.start().await?;
    let (mut lines, mut outcomes) = (input_lines(), JoinSet::new());
    loop {
        tokio::select! {
            Some(line) = lines.recv() => {
                let Input { partition, key, value } = serde_json::from_str(&line?)?;
                let record = Record::new(&value).key(&key).partition(partition);
                let delivery = producer.send(&options.topic, record).await?;
                outcomes.spawn(async move { describe(&key, delivery.await) });
            }
            Some(outcome) = outcomes.join_next() => emit(&outcome?)?,
            else => return Ok(()),
        }
    }
}

fn describe(key: &str, outcome: std::result::Result<Receipt, chiplog_client::Error>) -> Value {
    match outcome {
        Ok(ack) => json!({ "key": key, "partition": ack.partition, "offset": ack.offset }),
        Err(error) => {
            json!({ "key": key, "error": error.to_string(), "may_be_stored": error.may_be_stored() })
        }
    }
}

async fn consume(client: &Client, options: &Options) -> Result<()> {
    let mut consumer = client.consumer().start().await?;
    consumer.assign_topic(&options.topic, Position::Start).await?;
    let mut lines = input_lines();
    loop {
        let next = tokio::select! {
            next = consumer.next() => next,
            _ = lines.recv() => return Ok(()),
        };
        let record = match next {
            // It is still retried.
            Err(error) if error.kind() == ErrorKind::TimedOut => continue,
            other => other?,
        };
        let headers = record.headers.iter();
        let headers = headers.map(|it| json!({ "key": it.key, "value": text(&it.value) }));
        emit(&json!({
            "partition": record.partition,
            "offset": record.offset,
            "timestamp": record.timestamp,
            "key": text(&record.key),
            "value": text(&record.value),
            "headers": headers.collect::<Value>(),
        }))?;
    }
}

async fn transform(client: &Client, topic: &str, options: Transform) -> Result<()> {
    let mut producer = client.producer().start_transactional(options.id).await?;
    let member = client.group_consumer(options.group).topic(topic).commits(Commits::Manual);
    let mut consumer = member.start().await?;
    loop {
        let Event::Record(record) = consumer.next().await? else { continue };
        let (key, value) = (record.key.unwrap_or_default(), record.value.unwrap_or_default());
        producer.send(&options.output, Record::new(&value).key(&key)).await?.await?;
        let committed = producer.send_offsets(&mut consumer).await.is_ok()
            && !rand::random_bool(options.aborts);
        tokio::time::sleep(Duration::from_millis(options.open_ms)).await;
        if committed {
            producer.commit().await?;
        } else {
            producer.abort().await?;
            consumer.rewind();
        }
        emit(&json!({ "committed": committed }))?;
    }
}

fn text(bytes: &Option<Bytes>) -> Value {
    bytes.as_deref().map(String::from_utf8_lossy).into()
}

fn input_lines() -> mpsc::Receiver<io::Result<String>> {
    let (sender, receiver) = mpsc::channel(LINES_READ_AHEAD);
    std::thread::spawn(move || io::stdin().lines().all(|line| sender.blocking_send(line).is_ok()));
    receiver
}

fn emit(line: &Value) -> io::Result<()> {
    io::stdout().write_all(format!("{line}\n").as_bytes())
}
