//! Follows what the `produce` example sends: `cargo run -p chiplog-client --example consume [HOST:PORT]`

use chiplog_client::{Client, Error, Position};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let bootstrap = std::env::args().nth(1).unwrap_or("127.0.0.1:9192".into());
    let mut consumer = Client::connect(&bootstrap).await?.consumer().start().await?;
    consumer.assign_topic("orders", Position::Start).await?;
    loop {
        let record = consumer.next().await?;
        println!("{}@{}: {:?} = {:?}", record.partition, record.offset, record.key, record.value);
    }
}
