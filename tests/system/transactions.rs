//! The Rust client's transactions, and `chiplog consume` among them.

use chiplog_client::{
    Client, Commits, ErrorKind, Event, Isolation, NewTopic, Position, Record, TopicPartition,
};

use crate::harness::Broker;

async fn started() -> (Broker, Client) {
    let mut broker = Broker::new(2);
    broker
        .set("transaction.state.log.num.partitions", 2)
        .set("offsets.topic.num.partitions", 2)
        .start();
    let client = Client::builder(&broker.bootstrap()).isolation(Isolation::Committed);
    let client = client.connect().await.unwrap();
    client.create_topic(NewTopic::new("t").partitions(1)).await.unwrap();
    (broker, client)
}

fn consumed(broker: &Broker, words: &str) -> String {
    let command = ["consume", "--until-end"].into_iter().chain(words.split(' '));
    String::from_utf8(broker.run(&command.collect::<Vec<_>>(), b"")).unwrap()
}

#[tokio::test]
async fn only_what_was_committed_is_read_through_a_restart_and_a_second_producer_fences_the_first()
{
    let (mut broker, client) = started().await;
    let mut first = client.producer().start_transactional("x").await.unwrap();
    first.commit().await.unwrap();
    first.send("t", Record::new("aborted")).await.unwrap().await.unwrap();
    first.abort().await.unwrap();
    first.send("t", Record::new("committed")).await.unwrap();
    broker.kill();
    broker.start();
    first.commit().await.unwrap();
    // Its offset depends on the kill: a coordinator that restarts may write a marker again.
    let open = first.send("t", Record::new("open")).await.unwrap().await.unwrap();
    assert_eq!(client.offsets("t", Position::End).await.unwrap(), [open.offset.unwrap()]);

    let mut second = client.producer().start_transactional("x").await.unwrap();
    assert_eq!(first.commit().await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(first.abort().await.unwrap_err().kind(), ErrorKind::Fenced);
    second.send("t", Record::new("lost with the next")).await.unwrap().await.unwrap();
    second.send("t", Record::new("v").partition(9)).await.unwrap_err();
    assert_eq!(second.commit().await.unwrap_err().kind(), ErrorKind::NotFound);
    second.abort().await.unwrap();

    for words in ["t --read-committed", "t -X isolation.level=read_committed --group g"] {
        assert_eq!(consumed(&broker, words), "committed\n");
    }
    assert_eq!(consumed(&broker, "t"), "aborted\ncommitted\nopen\nlost with the next\n");
}

#[tokio::test]
async fn x2_a_consumer_that_is_rewound_after_an_abort_copies_each_record_once() {
    let (broker, client) = started().await;
    client.create_topic(NewTopic::new("copy").partitions(1)).await.unwrap();
    let member =
        client.group_consumer("g").topic("t").commits(Commits::Manual).reset(Some(Position::End));
    let mut consumer = member.start().await.unwrap();
    let mut producer = client.producer().start_transactional("x").await.unwrap();
    assert!(matches!(consumer.next().await, Ok(Event::Assigned(_))));
    consumer.seek(&TopicPartition::new("t", 0), Position::End).await.unwrap();
    broker.run(&["produce", "t"], b"a\nb\nc\n");
    for commits in [false, true, false, false, true, true] {
        let Ok(Event::Record(record)) = consumer.next().await else { panic!() };
        producer.send("copy", Record::new(&record.value.unwrap())).await.unwrap();
        producer.send_offsets(&mut consumer).await.unwrap();
        if commits {
            producer.commit().await.unwrap();
        } else {
            producer.abort().await.unwrap();
            consumer.rewind();
        }
    }
    // It waits for the last markers.
    client.producer().start_transactional("x").await.unwrap();
    assert_eq!(consumed(&broker, "copy --read-committed"), "a\nb\nc\n");
    assert_eq!(client.group_offsets("g").await.unwrap()[0].1, 3);
}
