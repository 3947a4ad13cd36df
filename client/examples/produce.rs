//! Creates a topic and sends keyed records: `cargo run -p chiplog-client --example produce [HOST:PORT]`

use chiplog_client::{Client, Compression, Error, ErrorKind, NewTopic, Record};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let bootstrap = std::env::args().nth(1).unwrap_or("127.0.0.1:9192".into());
    let client = Client::connect(&bootstrap).await?;
    match client.create_topic(NewTopic::new("orders").partitions(4)).await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        result => result?,
    }

    let producer = client.producer().compression(Compression::Lz4).start().await?;
    for order in 0..10 {
        let (table, text) = (format!("table {}", order % 3), format!("order {order}"));
        // This returns once the record is buffered, so all ten travel together.
        producer.send("orders", Record::new(&text).key(&table)).await?;
    }

    let delivery = producer.send("orders", Record::new("the bill").key("table 0")).await?;
    let receipt = delivery.await?;
    println!("the bill is in partition {} at {:?}", receipt.partition, receipt.offset);
    producer.close().await
}
