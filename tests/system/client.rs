//! The Rust client against a real broker.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use chiplog_client::{
    Acks, Client, Compression, ConsumedRecord, Consumer, ErrorKind, Header, NewTopic, Position,
    Record,
};

use crate::harness::Broker;

const TOPIC: &str = "t";
const PATIENCE: Duration = Duration::from_secs(60);

async fn with_topic(broker: &Broker, partitions: u32) -> Client {
    let client = Client::connect(&broker.bootstrap()).await.unwrap();
    client.create_topic(NewTopic::new(TOPIC).partitions(partitions)).await.unwrap();
    client
}

async fn consumer_from(client: &Client, position: Position) -> Consumer {
    let mut consumer = client.consumer().start().await.unwrap();
    consumer.assign_topic(TOPIC, position).await.unwrap();
    consumer
}

async fn read(consumer: &mut Consumer, count: usize) -> Vec<ConsumedRecord> {
    let mut records = Vec::new();
    while records.len() < count {
        records.push(tokio::time::timeout(PATIENCE, consumer.next()).await.unwrap().unwrap());
    }
    records
}

fn number(record: &ConsumedRecord) -> u32 {
    str::from_utf8(record.value.as_ref().unwrap()).unwrap().parse().unwrap()
}

/// Sends the records to a topic of five partitions, and returns how many each then holds.
async fn spread_of(records: &[Record<'_>]) -> Vec<i64> {
    let broker = Broker::started(2);
    let client = with_topic(&broker, 5).await;
    let producer = client.producer().start().await.unwrap();
    for record in records {
        producer.send(TOPIC, *record).await.unwrap();
    }
    let beyond = producer.send(TOPIC, Record::new("").partition(5)).await;
    assert_eq!(beyond.unwrap_err().kind(), ErrorKind::NotFound);
    producer.close().await.unwrap();
    client.offsets(TOPIC, Position::End).await.unwrap()
}

#[tokio::test]
async fn an_explicit_partition_wins_over_the_key() {
    let records = [3, 3, 0].map(|partition| Record::new("v").key("abc").partition(partition));
    assert_eq!(spread_of(&records).await, [1, 0, 0, 2, 0]);
}

#[tokio::test]
async fn keyed_records_go_where_kafkas_java_client_puts_them() {
    let records = ["abc", "21", "abc", "foobar", "abc"].map(|key| Record::new("v").key(key));
    assert_eq!(spread_of(&records).await, [1, 1, 3, 0, 0]);
}

#[tokio::test]
async fn records_with_no_key_go_round_robin() {
    assert_eq!(spread_of(&[Record::new("v"); 35]).await, [7; 5]);
}

#[tokio::test]
async fn every_codec_and_ack_level_keeps_nulls_headers_and_timestamps() {
    let broker = Broker::started(2);
    let client = with_topic(&broker, 1).await;
    let mut consumer = consumer_from(&client, Position::End).await;
    let headers = [Some("1".into()), None].map(|value| Header { key: "twice".into(), value });
    let text = "grüß dich ".repeat(1000);
    let levels = [Acks::All, Acks::Leader, Acks::None].into_iter().cycle();
    for (codec, acks) in Compression::ALL.into_iter().zip(levels) {
        let producer = client.producer().compression(codec).acks(acks).start().await.unwrap();
        let full = Record::new(&text).key("").headers(&headers).timestamp(2000);
        producer.send(TOPIC, full).await.unwrap();
        let delivery = producer.send(TOPIC, Record::default().timestamp(1000)).await.unwrap();
        producer.close().await.unwrap();

        let [full, null] = read(&mut consumer, 2).await.try_into().unwrap();
        assert_eq!((full.key, full.value), (Some("".into()), Some(text.clone().into())), "{codec}");
        assert_eq!((full.timestamp, &full.headers[..]), (2000, &headers[..]));
        assert_eq!((null.key, null.value, null.timestamp), (None, None, 1000));
        assert_eq!(delivery.await.unwrap().offset, (acks != Acks::None).then_some(null.offset));
    }
}

#[tokio::test]
async fn a_consumer_starts_and_seeks_by_offset_and_time_on_little_credit() {
    let broker = Broker::started(1);
    let client = with_topic(&broker, 1).await;
    client.alter_topic(TOPIC, &[("retention.ms", Some("-1"))]).await.unwrap();
    let producer = client.producer().batch_bytes(200).start().await.unwrap();
    for value in 0..100 {
        producer.send(TOPIC, Record::new(&value.to_string()).timestamp(value * 10)).await.unwrap();
    }
    producer.close().await.unwrap();

    let mut consumer = client.consumer().credit_bytes(1).start().await.unwrap();
    let places = [(Position::Offset(33), 33), (Position::Time(705), 71), (Position::Start, 0)];
    for (position, first) in places {
        consumer.assign(TOPIC, 0, position).await.unwrap();
        assert!(read(&mut consumer, 25).await.iter().map(number).eq(first..first + 25));
        assert_eq!(consumer.position(TOPIC, 0), Some(i64::from(first) + 25));
        assert_eq!(consumer.high_watermark(TOPIC, 0), Some(100));
    }
    assert_eq!(client.trim(TOPIC, 0, Position::Offset(50)).await.unwrap(), 50);
    consumer.assign(TOPIC, 0, Position::Offset(49)).await.unwrap();
    assert_eq!(consumer.next().await.unwrap_err().kind(), ErrorKind::OffsetOutOfRange);
}

#[tokio::test]
async fn a_silent_bootstrap_address_is_passed_over() {
    let (broker, silent) = (Broker::started(1), TcpListener::bind("127.0.0.1:0").unwrap());
    let bootstrap = format!("{}, {}", silent.local_addr().unwrap(), broker.bootstrap());
    assert_eq!(Client::connect(&bootstrap).await.unwrap().list_topics().await.unwrap(), []);
}

#[tokio::test]
async fn a_refused_batch_holds_up_none_after_it() {
    let broker = Broker::started(1);
    let client = with_topic(&broker, 1).await;
    let producer = client.producer().batch_bytes(0).start().await.unwrap();
    for value in 0..10 {
        let text = value.to_string();
        let record = Record::new(&text);
        let record = if value == 3 { record.timestamp(i64::MAX) } else { record };
        producer.send(TOPIC, record).await.unwrap();
    }
    let error = producer.close().await.unwrap_err();
    assert_eq!((error.code(), error.may_be_stored()), (Some(32), false), "{error}");
    let records = read(&mut consumer_from(&client, Position::Start).await, 9).await;
    assert!(records.iter().map(number).eq([0, 1, 2, 4, 5, 6, 7, 8, 9]));
}

#[tokio::test]
async fn a_consumer_follows_a_topic_as_it_grows_and_hears_of_its_deletion() {
    let broker = Broker::started(2);
    with_topic(&broker, 1).await;
    let builder = Client::builder(&broker.bootstrap()).metadata_max_age(Duration::ZERO);
    let client = builder.connect().await.unwrap();
    let mut consumer = consumer_from(&client, Position::End).await;
    let producer = client.producer().start().await.unwrap();
    producer.prepare(TOPIC).await.unwrap();
    client.grow_topic(TOPIC, 3, &[]).await.unwrap();
    producer.send(TOPIC, Record::new("1").partition(2)).await.unwrap();
    assert_eq!(read(&mut consumer, 1).await[0].partition, 2);
    client.delete_topic(TOPIC).await.unwrap();
    assert_eq!(consumer.next().await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn i1_a_retry_is_stored_once_across_a_sigkill_and_a_restart() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let advertised = format!("PLAINTEXT://{}", listener.local_addr().unwrap());
    let mut broker = Broker::new(2);
    broker.set("native.advertised.listeners", advertised).start();
    let is_muted = relay(listener, broker.bootstrap());
    let client = with_topic(&broker, 1).await;
    let mut consumer = consumer_from(&client, Position::Start).await;
    let producer = client.producer().batch_bytes(0).start().await.unwrap();
    producer.send(TOPIC, Record::new("0")).await.unwrap().await.unwrap();

    // Five batches are stored whose acks never arrive, and more wait behind them.
    is_muted.store(true, Ordering::SeqCst);
    let mut deliveries = Vec::new();
    for value in 1..10 {
        deliveries.push(producer.send(TOPIC, Record::new(&value.to_string())).await.unwrap());
    }
    let is_stored = async { while end_offset(&client).await < 6 {} };
    tokio::time::timeout(PATIENCE, is_stored).await.unwrap();
    assert!(deliveries.iter().all(|delivery| delivery.result().is_none()));
    broker.kill();
    broker.set("cores", 3).start();
    is_muted.store(false, Ordering::SeqCst);

    for (delivery, offset) in deliveries.into_iter().zip(1..) {
        assert_eq!(delivery.await.unwrap().offset, Some(offset));
    }
    assert!(read(&mut consumer, 10).await.iter().map(number).eq(0..10));
    assert_eq!(end_offset(&client).await, 10);
}

async fn end_offset(client: &Client) -> i64 {
    client.offsets(TOPIC, Position::End).await.unwrap()[0]
}

/// Passes connections on to the broker. While the flag is set, it drops what the broker sends on
/// those that named a shard, which are the producer's and the consumer's.
fn relay(listener: TcpListener, broker: String) -> Arc<AtomicBool> {
    let is_muted = Arc::new(AtomicBool::new(false));
    let flag = is_muted.clone();
    let serve = move |mut client: TcpStream| -> io::Result<()> {
        let mut preamble = [0; 8];
        client.read_exact(&mut preamble)?;
        let mut broker = TcpStream::connect(&broker)?;
        broker.write_all(&preamble)?;
        let (mut from_client, mut to_broker) = (client.try_clone()?, broker.try_clone()?);
        thread::spawn(move || io::copy(&mut from_client, &mut to_broker));
        let is_muted = is_muted.clone();
        thread::spawn(move || {
            let (mut buffer, mut has_dropped) = ([0; 4096], false);
            while let Ok(size @ 1..) = broker.read(&mut buffer) {
                has_dropped |= preamble[6..] != [0xff; 2] && is_muted.load(Ordering::SeqCst);
                if !has_dropped && client.write_all(&buffer[..size]).is_err() {
                    break;
                }
            }
            client.shutdown(Shutdown::Both)
        });
        Ok(())
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(serve(client))));
    flag
}
