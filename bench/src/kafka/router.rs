//! Who leads each partition of the run, kept fresh by a task of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_net::kafka::messages::MetadataResponse;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::connection::address_of;
use super::{Admin, KafkaError, KafkaOptions, RETRY_PAUSE, Result};
use crate::topics::Topics;

/// Doubled after each failure. Short at first, since the broker that is asked may be the one that
/// hangs.
const FIRST_PATIENCE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Routes {
    /// By partition. Each has an address.
    pub(super) leaders: Vec<Option<i32>>,
    pub(super) epochs: Vec<i32>,
    pub(super) addresses: BTreeMap<i32, String>,
}

impl Routes {
    pub(super) fn unknown(partitions: u32) -> Self {
        let count = partitions as usize;
        Self { leaders: vec![None; count], epochs: vec![-1; count], addresses: BTreeMap::new() }
    }

    /// A broker that is behind cannot bring back an earlier leader.
    pub(super) fn learn(&mut self, metadata: &MetadataResponse, topics: &Topics) {
        for broker in &metadata.brokers {
            self.addresses.insert(broker.node_id.0, address_of(&broker.host, broker.port));
        }
        let numbered = metadata.topics.iter().flat_map(|topic| {
            topic.partitions.iter().filter_map(|partition| {
                let number = topics.number(topic.name.as_ref()?, partition.partition_index)?;
                Some((number as usize, partition))
            })
        });
        for (index, partition) in numbered {
            if self.epochs[index] <= partition.leader_epoch {
                self.epochs[index] = partition.leader_epoch;
                self.leaders[index] =
                    Some(partition.leader_id.0).filter(|id| self.addresses.contains_key(id));
            }
        }
    }

    /// Each broker's partitions.
    pub(super) fn by_leader(&self) -> BTreeMap<i32, Vec<u32>> {
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for (partition, leader) in (0..).zip(&self.leaders) {
            leader.iter().for_each(|leader| led.entry(*leader).or_default().push(partition));
        }
        led
    }

    pub(super) fn check_all_led(&self, topics: &Topics) -> Result<()> {
        self.leaders.iter().position(Option::is_none).map_or(Ok(()), |partition| {
            let (topic, index) = topics.locate(partition as u32);
            Err(KafkaError::passing(format_args!("{topic}-{index} has no leader")))
        })
    }
}

#[derive(Clone)]
pub(super) struct Router {
    routes: watch::Receiver<Arc<Routes>>,
    doubt: Arc<Notify>,
}

impl Router {
    /// The task ends with the thread's runtime.
    pub(super) async fn start(options: &KafkaOptions, topics: &Topics) -> Result<Self> {
        let mut admin = Admin::connect(options).await?;
        let (sender, routes) = watch::channel(Arc::new(admin.routes(topics).await?));
        let doubt = Arc::new(Notify::new());
        tokio::spawn(refresh(admin, options.clone(), topics.clone(), sender, doubt.clone()));
        Ok(Self { routes, doubt })
    }

    pub(super) fn routes(&mut self) -> Arc<Routes> {
        self.routes.borrow_and_update().clone()
    }

    /// Waits until the routes differ from those last taken.
    pub(super) async fn changed(&mut self) {
        self.routes.changed().await.expect("the router's task outlives its users");
    }

    /// Has the leaders looked up again.
    pub(super) fn doubt(&self) {
        self.doubt.notify_one();
    }
}

async fn refresh(
    mut admin: Admin,
    options: KafkaOptions,
    topics: Topics,
    sender: watch::Sender<Arc<Routes>>,
    doubt: Arc<Notify>,
) {
    let (mut routes, mut patience) = (Routes::clone(&sender.borrow()), FIRST_PATIENCE);
    let mut is_settled = true;
    loop {
        if is_settled {
            let _ = timeout(options.metadata_max_age, doubt.notified()).await;
        }
        let began = Instant::now();
        let Ok(metadata) = admin.metadata(&topics, patience).await else {
            (is_settled, patience) = (false, (patience * 2).min(options.request_timeout));
            sleep(RETRY_PAUSE).await;
            continue;
        };
        routes.learn(&metadata, &topics);
        if routes != **sender.borrow() {
            sender.send_replace(Arc::new(routes.clone()));
        }
        // A broker that is merely overloaded must not spend its time on these questions.
        let pause = (began.elapsed() * 4).clamp(RETRY_PAUSE, MAX_PAUSE);
        (is_settled, patience) = (routes.check_all_led(&topics).is_ok(), FIRST_PATIENCE.max(pause));
        sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use chiplog_net::kafka::messages::metadata_response::*;

    use super::*;

    fn metadata(leader: i32, epoch: i32) -> MetadataResponse {
        let broker = |id: i32| {
            let broker = MetadataResponseBroker::default().with_node_id(id.into());
            broker.with_host("::1".into()).with_port(9000 + id)
        };
        let partition = MetadataResponsePartition::default().with_leader_id(leader.into());
        let partitions = vec![partition.with_leader_epoch(epoch)];
        let topic = MetadataResponseTopic::default().with_name(Some(crate::kafka::topic_name("t")));
        MetadataResponse::default()
            .with_brokers(vec![broker(1), broker(2)])
            .with_topics(vec![topic.with_partitions(partitions)])
    }

    #[test]
    fn a_leader_is_believed_unless_it_is_stale_or_has_no_address() {
        let (mut routes, topics) = (Routes::unknown(1), Topics::one("t", 1));
        let mut leader_after = |leader, epoch| {
            routes.learn(&metadata(leader, epoch), &topics);
            routes.leaders[0]
        };
        assert_eq!(
            [leader_after(2, 4), leader_after(1, 3), leader_after(7, 5)],
            [Some(2), Some(2), None]
        );
        assert_eq!(routes.addresses[&2], "[::1]:9002");
        assert!(routes.check_all_led(&topics).is_err());
    }
}
