//! The Rust client's group consumer, and the commands for groups, against real brokers.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::Duration;

use chiplog_client::{
    Client, Commits, ErrorKind, Event, GroupConsumer, GroupConsumerBuilder, NewTopic, Position,
    Record, TopicPartition,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Broker, Cluster, run_with_input, wait_until};

const PATIENCE: Duration = Duration::from_secs(60);
const QUICK: [(&str, &str); 3] = [
    ("group.consumer.heartbeat.interval.ms", "50"),
    ("group.consumer.session.timeout.ms", "3000"),
    ("offsets.topic.num.partitions", "3"),
];

fn quick_broker() -> Broker {
    let mut broker = Broker::new(2);
    QUICK.iter().for_each(|(key, value)| _ = broker.set(key, value));
    broker.start();
    broker
}

async fn fill(client: &Client, partitions: u32, count: usize) {
    let producer = client.producer().start().await.unwrap();
    for partition in (0..partitions).flat_map(|partition| std::iter::repeat_n(partition, count)) {
        producer.send("t", Record::new("v").partition(partition)).await.unwrap();
    }
    producer.close().await.unwrap();
}

async fn with_topic(bootstrap: &str, partitions: u32, count: usize) -> Client {
    let client = Client::connect(bootstrap).await.unwrap();
    client.create_topic(NewTopic::new("t").partitions(partitions)).await.unwrap();
    fill(&client, partitions, count).await;
    client
}

fn member(client: &Client) -> GroupConsumerBuilder {
    client.group_consumer("g").topic("t")
}

async fn next(consumer: &mut GroupConsumer) -> Event {
    tokio::time::timeout(PATIENCE, consumer.next()).await.unwrap().unwrap()
}

async fn next_offset(consumer: &mut GroupConsumer) -> i64 {
    loop {
        if let Event::Record(record) = next(consumer).await {
            return record.offset;
        }
    }
}

async fn offsets(client: &Client) -> Vec<i64> {
    client.group_offsets("g").await.unwrap().into_iter().map(|(_, offset)| offset).collect()
}

/// Drives all of them until `is_done` holds for their numbers of partitions and the records so far.
async fn drive(
    members: &mut [GroupConsumer],
    read: &mut BTreeMap<u32, Vec<i64>>,
    is_done: impl Fn(&[usize], &BTreeMap<u32, Vec<i64>>) -> bool,
) {
    let all = async {
        loop {
            let mut counts: Vec<_> = members.iter().map(|it| it.assignment().count()).collect();
            counts.sort();
            if is_done(&counts, read) {
                return;
            }
            // Cancels the others' calls, which must lose nothing.
            let nexts =
                futures::future::select_all(members.iter_mut().map(|it| Box::pin(it.next())));
            if let Ok((event, ..)) = tokio::time::timeout(Duration::from_millis(500), nexts).await
                && let Event::Record(record) = event.unwrap()
            {
                read.entry(record.partition).or_default().push(record.offset);
            }
        }
    };
    tokio::time::timeout(PATIENCE, all).await.unwrap();
}

#[tokio::test]
async fn members_share_three_partitions_and_hand_them_on_with_no_record_lost_or_repeated() {
    let broker = quick_broker();
    let client = with_topic(&broker.bootstrap(), 3, 0).await;
    let (mut members, mut read) = (Vec::new(), BTreeMap::new());
    for shares in [&[3][..], &[1, 2], &[1, 1, 1], &[0, 1, 1, 1]] {
        fill(&client, 3, 50).await;
        members.push(member(&client).start().await.unwrap());
        drive(&mut members, &mut read, |counts, _| counts == shares).await;
    }
    members.remove(0).close().await.unwrap();
    fill(&client, 3, 50).await;
    drive(&mut members, &mut read, |counts, read| {
        counts == [1, 1, 1] && read.values().filter(|it| it.last() == Some(&249)).count() == 3
    })
    .await;
    assert!(read.values().all(|offsets| offsets.iter().copied().eq(0..250)), "{read:?}");
}

#[tokio::test]
async fn automatic_manual_and_external_offsets_each_resume_where_they_should_after_a_crash() {
    let broker = quick_broker();
    let (client, partition) =
        (with_topic(&broker.bootstrap(), 1, 10).await, TopicPartition::new("t", 0));

    // The last record that it gave is not counted, since it was never asked for the next.
    let mut automatic =
        member(&client).commits(Commits::Automatic(Duration::ZERO)).start().await.unwrap();
    let mut last = next_offset(&mut automatic).await;
    while offsets(&client).await < vec![3] {
        fill(&client, 1, 1).await;
        tokio::time::sleep(Duration::from_millis(2)).await;
        last = next_offset(&mut automatic).await;
    }
    drop(automatic);
    let mut manual = member(&client).commits(Commits::Manual).start().await.unwrap();
    let resumed = next_offset(&mut manual).await;
    assert!((3..=last).contains(&resumed), "{resumed} {last}");

    manual.commit().await.unwrap();
    assert_eq!(next_offset(&mut manual).await, resumed + 1);
    drop(manual);
    let mut manual = member(&client).commits(Commits::Manual).start().await.unwrap();
    assert_eq!(next_offset(&mut manual).await, resumed + 1);
    drop(manual);

    let mut external = member(&client).commits(Commits::External).start().await.unwrap();
    assert_eq!(next(&mut external).await, Event::Assigned(vec![partition.clone()]));
    external.seek(&partition, Position::Offset(2)).await.unwrap();
    assert_eq!(next_offset(&mut external).await, 2);
    external.close().await.unwrap();
    assert_eq!(offsets(&client).await, [resumed + 1]);
}

#[tokio::test]
async fn the_reset_policy_applies_with_no_offset_and_with_one_that_is_out_of_range() {
    let broker = quick_broker();
    let (client, partition) =
        (with_topic(&broker.bootstrap(), 1, 10).await, TopicPartition::new("t", 0));
    let mut strict = member(&client).reset(None).start().await.unwrap();
    next(&mut strict).await;
    let error = strict.next().await.unwrap_err();
    assert_eq!((error.kind(), error.partition()), (ErrorKind::OffsetOutOfRange, Some(&partition)));
    strict.close().await.unwrap();

    client.set_group_offsets("g", &[(partition, 2)]).await.unwrap();
    client.trim("t", 0, Position::Offset(6)).await.unwrap();
    assert_eq!(next_offset(&mut member(&client).start().await.unwrap()).await, 6);
    let refused = client.group_consumer("g").pattern("(").start().await.unwrap_err();
    assert!(refused.to_string().contains("the pattern \"(\""), "{refused}");
}

#[tokio::test]
async fn a_member_that_keeps_a_revoked_partition_too_long_is_told_of_its_loss_and_cannot_commit() {
    let broker = quick_broker();
    let client = with_topic(&broker.bootstrap(), 2, 1).await;
    let slow =
        member(&client).commits(Commits::Manual).rebalance_timeout(Duration::from_millis(100));
    let mut slow = slow.start().await.unwrap();
    next_offset(&mut slow).await;
    let mut others = [member(&client).start().await.unwrap()];
    drive(&mut others, &mut BTreeMap::new(), |counts, _| counts[0] > 0).await;

    assert_eq!(slow.commit().await.unwrap_err().code(), Some(25));
    while !matches!(next(&mut slow).await, Event::Lost(lost) if lost.len() == 2) {}
    let [other] = others;
    drive(&mut [slow, other], &mut BTreeMap::new(), |counts, _| counts == [1, 1]).await;
}

#[tokio::test]
async fn g1_a_member_and_its_commits_outlive_each_broker_and_a_restart_of_all() {
    let mut cluster = Cluster::new(&[1, 2, 3], 3);
    cluster.set("offsets.topic.num.partitions", 1).start_all();
    let client = with_topic(&cluster.bootstrap(), 1, 10).await;
    let mut consumer = member(&client).commits(Commits::Manual).start().await.unwrap();
    assert!(matches!(next(&mut consumer).await, Event::Assigned(_)));
    for round in 0..3 {
        assert!(
            matches!(next(&mut consumer).await, Event::Record(record) if record.offset == round)
        );
        consumer.commit().await.unwrap();
        let coordinator =
            client.describe_topic("__consumer_offsets").await.unwrap().partitions[0].leader;
        let ids = if round < 2 { vec![coordinator.unwrap() as usize] } else { vec![1, 2, 3] };
        ids.iter().for_each(|id| cluster[*id].kill());
        ids.iter().for_each(|id| cluster[*id].spawn());
        assert_eq!(offsets(&client).await, [round + 1]);
        ids.iter().for_each(|id| cluster[*id].wait_until_ready());
    }
}

struct Reader(Child);

impl Reader {
    fn start(broker: &Broker) -> Self {
        Self(broker.cli(&["consume", "t", "--group", "g"]).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn lines(&mut self, count: usize) -> Vec<String> {
        BufReader::new(self.0.stdout.as_mut().unwrap())
            .lines()
            .take(count)
            .map(Result::unwrap)
            .collect()
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn describe(broker: &Broker) -> Value {
    serde_json::from_slice(&broker.run(&["group", "describe", "g", "--json"], b"")).unwrap()
}

#[test]
fn a_killed_consumers_partition_is_taken_over_from_its_commit_and_a_signal_commits_and_leaves() {
    let broker = quick_broker();
    broker.run(&["produce", "t"], b"a\nb\n");
    let mut first = Reader::start(&broker);
    assert_eq!(first.lines(2), ["a", "b"]);
    let mut second = Reader::start(&broker);
    wait_until("it has committed, and the other has joined", || {
        let group = describe(&broker);
        group["partitions"][0]["offset"] == 2 && group["members"].as_array().unwrap().len() == 2
    });
    drop(first);
    broker.run(&["produce", "t"], b"c\n");
    assert_eq!(second.lines(1), ["c"]);

    kill_process(Pid::from_child(&second.0), Signal::INT).unwrap();
    assert!(second.0.wait().unwrap().success());
    let group = describe(&broker);
    assert_eq!((&group["state"], &group["partitions"][0]["offset"]), (&json!("Empty"), &json!(3)));
}

#[test]
fn a_group_is_listed_described_with_its_lag_reset_and_deleted() {
    let broker = quick_broker();
    let text = |args: &[&str]| String::from_utf8(broker.run(args, b"")).unwrap();
    let refusal = |args: &[&str]| {
        String::from_utf8(run_with_input(&mut broker.cli(args), b"").stderr).unwrap()
    };
    broker.run(&["produce", "t", "--timestamp", "100s ago"], b"a\nb\nc\n");
    assert!(refusal(&["group", "describe", "g"]).contains("there is no group \"g\""));
    assert_eq!(text(&["consume", "t", "--group", "g", "--count", "1"]), "a\n");
    assert_eq!(text(&["group", "list"]), "GROUP  STATE  PROTOCOL\ng      Empty  consumer\n");
    let partition = &describe(&broker)["partitions"][0];
    assert_eq!((&partition["offset"], &partition["lag"]), (&json!(1), &json!(2)));
    assert!((100.0..1000.0).contains(&partition["lag_seconds"].as_f64().unwrap()));

    let rest = || text(&["consume", "t", "--group", "g", "--until-end"]);
    assert_eq!((rest(), rest()), ("b\nc\n".into(), String::new()));
    text(&["group", "reset", "g", "--to", "start", "--dry-run"]);
    assert!(refusal(&["group", "reset", "g", "--to", "9"]).contains("has offsets 0 to 3"));
    assert_eq!(describe(&broker)["partitions"][0]["lag_seconds"], 0.0);
    text(&["group", "reset", "g", "--to", "2"]);
    assert_eq!(rest(), "c\n");

    assert_eq!(text(&["group", "delete", "g"]), "g: deleted\n");
    assert_eq!(text(&["group", "delete", "g", "--if-exists"]), "g: absent\n");
    assert_eq!(rest(), "a\nb\nc\n");
}

#[tokio::test]
async fn a_member_that_cannot_reach_its_coordinator_gives_its_partitions_up_after_a_session() {
    let mut broker = quick_broker();
    let client = with_topic(&broker.bootstrap(), 1, 1).await;
    let mut consumer = member(&client).start().await.unwrap();
    next_offset(&mut consumer).await;
    broker.freeze();
    assert_eq!(next(&mut consumer).await, Event::Lost(vec![TopicPartition::new("t", 0)]));
    broker.thaw();
    assert!(matches!(next(&mut consumer).await, Event::Assigned(_)));
}

#[tokio::test]
async fn members_whose_every_call_is_cancelled_at_once_still_read_and_hand_partitions_on() {
    let broker = quick_broker();
    let client = with_topic(&broker.bootstrap(), 2, 1).await;
    let (mut members, mut records) = (vec![member(&client).start().await.unwrap()], 0);
    let poll_all = async {
        while members.len() < 2 || members[1].assignment().count() == 0 {
            for consumer in &mut members {
                let event = futures::FutureExt::now_or_never(consumer.next());
                records += usize::from(matches!(event.map(Result::unwrap), Some(Event::Record(_))));
            }
            if records == 2 && members.len() == 1 {
                members.push(member(&client).start().await.unwrap());
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll_all).await.unwrap();
    assert!(offsets(&client).await.contains(&1));
}

#[tokio::test]
async fn v3_a_member_that_resumes_after_records_were_lost_is_told_and_skips_none() {
    let mut cluster = Cluster::new(&[1, 1, 1], 3);
    cluster.set("offsets.topic.num.partitions", 1).start_all();
    let client = Client::connect(&cluster.bootstrap()).await.unwrap();
    let topic = NewTopic::new("t")
        .assignment(&[vec![1, 2]])
        .config("unclean.leader.election.enable", "true");
    client.create_topic(topic).await.unwrap();
    fill(&client, 1, 1).await;
    cluster[2].stop();
    fill(&client, 1, 2).await;
    let mut first = member(&client).start().await.unwrap();
    while next_offset(&mut first).await < 2 {}
    first.close().await.unwrap();

    cluster[1].stop();
    cluster[2].start();
    fill(&client, 1, 5).await;
    let mut second = member(&client).start().await.unwrap();
    next(&mut second).await;
    assert_eq!(second.next().await.unwrap_err().kind(), ErrorKind::LogTruncated);
}

#[test]
fn the_group_benchmark_rebalances_commits_and_leaves_nothing_behind() {
    let broker = quick_broker();
    let args = Vec::from_iter(
        "bench groups --json --groups 2 --members 2 --partitions 5 --duration 100ms".split(' '),
    );
    let report: Value = serde_json::from_slice(&broker.run(&args, b"")).unwrap();
    assert!(
        report["commits_per_s"].as_f64() > Some(0.0)
            && report["leave_us"]["max"].as_u64() > Some(0),
        "{report}"
    );
    assert_eq!(broker.run(&["group", "list", "--json"], b""), b"[]\n");
    assert_eq!(broker.run(&["topic", "list"], b""), b"__consumer_offsets\n");
}
