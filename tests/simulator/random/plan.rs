//! What a seed chooses before the cluster starts. Each run has only some kinds of fault, since a
//! few kinds that come often get deeper than all kinds together.

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::nemesis::Strike;

/// How much data the faults may destroy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stakes {
    /// None that was synced, so a topic may have a single replica in sync.
    NoLoss,
    /// That of one broker at a time, which must cost no record.
    OneCopy,
    /// Any. Records may then be lost, but only in an election that says so.
    AnyCopies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Compacted,
    /// A client moves its start.
    Trimmed,
    /// Retention does.
    Expiring,
    /// It is deleted and made again under its name.
    Fleeting,
}

#[derive(Debug)]
pub struct TopicPlan {
    pub name: String,
    pub kind: Kind,
    pub replicas: Vec<Vec<i32>>,
    pub configs: Vec<(&'static str, &'static str)>,
}

#[derive(Debug)]
pub struct Plan {
    pub shards: Vec<usize>,
    pub settings: Vec<(&'static str, &'static str)>,
    pub stakes: Stakes,
    pub topics: Vec<TopicPlan>,
    pub has_groups: bool,
    /// The topic of transactions, if there are any.
    pub ledger: Option<TopicPlan>,
    pub strikes: Vec<Strike>,
    pub strike_count: usize,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let rng = &mut StdRng::seed_from_u64(!seed);
        let brokers = one_of(rng, &[1, 2, 3, 3, 3, 3, 3, 3, 4, 5]);
        let stakes = match brokers {
            1 => Stakes::NoLoss,
            _ => {
                one_of(rng, &[Stakes::NoLoss, Stakes::OneCopy, Stakes::OneCopy, Stakes::AnyCopies])
            }
        };
        let mut kinds = vec![Kind::Trimmed, Kind::Expiring, Kind::Fleeting];
        // What compaction removed in favour of records that are then lost cannot come back.
        kinds.extend((stakes != Stakes::AnyCopies).then_some(Kind::Compacted));
        kinds.shuffle(rng);
        kinds.truncate(rng.random_range(1..=2));
        kinds.insert(0, Kind::Plain);

        let mut strikes: Vec<_> =
            Strike::ALL.into_iter().filter(|_| rng.random_bool(0.4)).collect();
        match stakes {
            Stakes::NoLoss => strikes.retain(|strike| !strike.destroys_data()),
            Stakes::OneCopy => {
                strikes.push(one_of(rng, &[Strike::RotSegment, Strike::RotJournal, Strike::Wipe]));
            }
            // If every copy rots, records are lost with no election to say so.
            Stakes::AnyCopies => {
                strikes.retain(|strike| !strike.destroys_data());
                strikes.push(Strike::Wipe);
            }
        }
        strikes.push(one_of(rng, &[Strike::Crash, Strike::Restart, Strike::Isolate]));
        let mut plan = Self {
            shards: (0..brokers).map(|_| rng.random_range(1..=3)).collect(),
            settings: settings(rng),
            topics: kinds.into_iter().map(|kind| topic(rng, kind, brokers, stakes)).collect(),
            has_groups: stakes != Stakes::AnyCopies && rng.random_bool(0.4),
            strike_count: rng.random_range(4..=20),
            ledger: None,
            stakes,
            strikes,
        };
        if plan.has_groups && rng.random_bool(0.6) {
            plan.ledger =
                Some(TopicPlan { name: "t".into(), ..topic(rng, Kind::Plain, brokers, stakes) });
        }
        plan
    }
}

fn one_of<T: Copy>(rng: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

fn settings(rng: &mut StdRng) -> Vec<(&'static str, &'static str)> {
    vec![
        ("log.dirs", one_of(rng, &["/data", "/data", "/data,/more"])),
        ("log.dir.reserve.bytes", one_of(rng, &["0", "100000"])),
        ("replica.lag.time.max.ms", one_of(rng, &["200", "1000", "10000"])),
        ("leader.imbalance.check.interval.seconds", one_of(rng, &["2", "300"])),
        ("log.roll.ms", one_of(rng, &["300", "3000", "604800000"])),
        ("unsafe.ack.before.sync", "true"),
        ("log.scrub.interval.ms", one_of(rng, &["2000", "20000"])),
        ("log.scrub.bytes.per.second", "67108864"),
        ("log.retention.check.interval.ms", "1000"),
        ("log.cleaner.backoff.ms", "500"),
        ("auto.replace.dead.broker.ms", one_of(rng, &["1000", "-1"])),
        ("auto.balance.delay.ms", "-1"),
        ("follower.replication.throttled.rate", one_of(rng, &["200000", "200000000"])),
        ("offsets.topic.num.partitions", "1"),
        ("transaction.state.log.num.partitions", "1"),
        ("group.consumer.heartbeat.interval.ms", "500"),
        ("group.consumer.session.timeout.ms", "3000"),
        // Longer than any step of a clock, since these forget by design.
        ("log.retention.ms", "-1"),
        ("producer.id.expiration.ms", "2000000000"),
        ("transactional.id.expiration.ms", "2000000000"),
        ("offsets.retention.minutes", "100000"),
    ]
}

fn topic(rng: &mut StdRng, kind: Kind, brokers: i32, stakes: Stakes) -> TopicPlan {
    let factor = one_of(rng, &[2, 3, 3, 3, 5]).min(brokers);
    let replicas = |rng: &mut StdRng| {
        let mut ids: Vec<_> = (1..=brokers).collect();
        ids.shuffle(rng);
        ids[..factor as usize].to_vec()
    };
    let partitions = if kind == Kind::Plain { rng.random_range(1..=2) } else { 1 };
    let least = if stakes == Stakes::OneCopy { "2" } else { one_of(rng, &["1", "2", "2"]) };
    let mut configs = vec![("min.insync.replicas", least)];
    if stakes == Stakes::AnyCopies && rng.random() {
        configs.push(("unclean.leader.election.enable", "true"));
    }
    if stakes == Stakes::AnyCopies && rng.random_bool(0.2) {
        configs.push(("flush.messages", "100"));
    }
    match kind {
        Kind::Compacted => configs.extend([
            ("cleanup.policy", "compact"),
            ("segment.ms", "300"),
            ("min.cleanable.dirty.ratio", "0"),
            ("delete.retention.ms", "500"),
        ]),
        Kind::Expiring => configs.extend([("segment.ms", "300"), ("retention.ms", "2000")]),
        Kind::Plain | Kind::Trimmed | Kind::Fleeting => {}
    }
    let replicas = (0..partitions).map(|_| replicas(rng)).collect();
    TopicPlan { name: format!("{kind:?}").to_lowercase(), kind, replicas, configs }
}
