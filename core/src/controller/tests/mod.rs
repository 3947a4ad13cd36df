//! A controller with an ideal log, and brokers that do what a test tells them.

mod brokers;
mod elections;
mod healing;
mod liveness;
mod mending;
mod moves;
mod placement;
mod producer_ids;
mod proposals;
mod settings;
mod topics;
mod voters;
mod walk;

use super::*;
use crate::metadata::{Partition, Profile, Roles, Standing};
use crate::request::CreateTopic;
use crate::{BrokerId, DirectoryId, ErrorCode, FeatureLevel, LeaderEpoch, Offset};

const TIMEOUT: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(10);

struct Cluster {
    controller: Controller,
    view: View,
    settings: Arc<BrokerSettings>,
    next_id: u128,
    now: Timestamp,
    elapsed: Duration,
    /// The brokers that send heartbeats, with what those say.
    beating: BTreeMap<i32, Health>,
    /// What replicas report of themselves.
    syncs: bool,
    warnings: Vec<String>,
}

fn profile(id: i32, directories: &[u8]) -> Profile {
    Profile {
        id: BrokerId(id),
        incarnation: 0,
        rack: None,
        shard_count: 4,
        endpoints: vec![],
        directories: directories.iter().map(|n| DirectoryId([*n; 16])).collect(),
        feature_level: FeatureLevel::LATEST,
    }
}

fn topic(name: &str, partitions: u32) -> CreateTopic {
    CreateTopic { name: name.to_owned(), partitions: Some(partitions), ..Default::default() }
}

fn assignment(partitions: &[&[i32]]) -> Vec<Vec<BrokerId>> {
    partitions.iter().map(|ids| ids.iter().copied().map(BrokerId).collect()).collect()
}

impl Cluster {
    fn new(brokers: i32, settings: &[(&str, &str)]) -> Self {
        let settings = Arc::new(BrokerSettings::from_pairs(settings).unwrap());
        let (view, next_id, now, elapsed, beating, warnings) = Default::default();
        let controller = Controller::new(settings.clone(), elapsed);
        let mut cluster = Self {
            controller,
            view,
            settings,
            next_id,
            now,
            elapsed,
            beating,
            syncs: true,
            warnings,
        };
        for id in 1..=brokers {
            cluster.register(profile(id, &[1, 2]), LastStop::Clean).unwrap();
        }
        cluster
    }

    fn new_controller(&self) -> Controller {
        Controller::new(self.settings.clone(), self.elapsed)
    }

    fn decide(&mut self, command: Command) -> Result<Decision, Refusal> {
        self.next_id += 1;
        let new_topic_id = TopicId(self.next_id.to_be_bytes());
        let moment = Moment { now: self.elapsed, wall_clock: self.now, new_topic_id };
        self.controller.decide(&self.view, &command, moment)
    }

    fn commit(&mut self, decision: Decision) -> Answer {
        decision.records.iter().for_each(|record| self.view.apply(record.clone()));
        self.warnings.extend(decision.warnings.iter().cloned());
        if let Answer::Registered(session) = decision.answer {
            self.beating.insert(session.broker.0, Health::default());
        }
        self.controller.complete(decision)
    }

    fn command(&mut self, command: Command) -> Result<Answer, Refusal> {
        self.decide(command).map(|decision| self.commit(decision))
    }

    fn call(&mut self, request: ControlRequest) -> Result<Answer, Refusal> {
        self.command(Command::Client(request))
    }

    /// As a new process.
    fn register(&mut self, profile: Profile, last_stop: LastStop) -> Result<Answer, Refusal> {
        let profile = Profile { incarnation: self.next_id as u64 + 1, ..profile };
        self.command(Command::Register(Registration::new(profile, last_stop, &self.view)))
    }

    fn create(&mut self, topic: CreateTopic) -> Result<Answer, Refusal> {
        self.call(ControlRequest::CreateTopic(topic))
    }

    fn grow(&mut self, name: &str, partitions: u32) -> Result<Answer, Refusal> {
        self.call(ControlRequest::GrowTopic { topic: name.into(), partitions, assignment: vec![] })
    }

    fn delete(&mut self, name: &str) -> Result<Answer, Refusal> {
        self.call(ControlRequest::DeleteTopic { topic: name.to_owned() })
    }

    fn alter(&mut self, changes: &[(&str, Option<&str>)]) -> Result<Answer, Refusal> {
        let configs = changes.iter().map(|(k, v)| (k.to_string(), v.map(str::to_owned))).collect();
        self.call(ControlRequest::AlterTopic { topic: "t".to_owned(), configs })
    }

    fn partitions_by_shard(&self, shards: usize) -> Vec<usize> {
        let mut counts = vec![0; shards];
        let partitions = self.view.topics().flat_map(|topic| &topic.partitions);
        partitions.for_each(|partition| counts[partition.slot.shard(shards)] += 1);
        counts
    }
}

/// For tests of one partition, the first of topic `t`.
impl Cluster {
    /// With a replica on every broker, led by broker 1.
    fn with_partition(brokers: i32, configs: &[(&str, &str)]) -> Self {
        let mut cluster = Self::new(brokers, &[]);
        let configs = configs.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
        let assignment = vec![(1..=brokers).map(BrokerId).collect()];
        cluster.create(CreateTopic { configs, assignment, ..topic("t", 1) }).unwrap();
        cluster
    }

    fn id(&self) -> PartitionId {
        PartitionId { topic: self.view.topic_named("t").unwrap().id, index: 0 }
    }

    fn partition(&self) -> &Partition {
        self.view.partition(self.id()).unwrap()
    }

    fn roles(&self) -> &Roles {
        &self.partition().roles
    }

    fn leader(&self) -> Option<i32> {
        self.roles().leader.map(|id| id.0)
    }

    /// Whether the present epoch began with an election that may have lost records.
    fn is_lossy(&self) -> bool {
        self.partition().lossy_epoch == Some(self.partition().leader_epoch)
    }

    #[track_caller]
    fn assert_roles(&self, leader: Option<i32>, isr: &[i32], eligible: &[i32]) {
        let roles = self.roles();
        assert_eq!(
            (self.leader(), &*numbers(&roles.isr), &*numbers(&roles.eligible)),
            (leader, isr, eligible)
        );
    }

    fn proposal(&self, wish: Wish) -> Command {
        let proposal = Proposal { partition: self.id(), version: self.partition().version, wish };
        Command::Propose(self.session(self.leader().unwrap()), vec![proposal])
    }

    fn propose(&mut self, wish: Wish) {
        self.command(self.proposal(wish)).unwrap();
    }

    fn admit(&mut self, ids: &[i32]) {
        self.propose(Wish::Admit(ids.iter().map(|id| self.session(*id)).collect()));
    }

    fn drop_followers(&mut self, ids: &[i32]) {
        let followers = ids.iter().copied().map(BrokerId).collect();
        self.propose(Wish::Drop(followers));
    }

    fn log_report(&self, id: i32, (last_epoch, end): (i32, i64)) -> Command {
        let report = LogReport {
            partition: self.id(),
            leader_epoch: self.partition().leader_epoch,
            last_epoch: Some(LeaderEpoch(last_epoch)),
            end: Offset(end),
            syncs: self.syncs,
        };
        Command::Report(self.session(id), vec![report])
    }

    fn report(&mut self, id: i32, last_epoch_and_end: (i32, i64)) {
        self.command(self.log_report(id, last_epoch_and_end)).unwrap();
    }

    fn give_up(&mut self, id: i32) {
        self.command(Command::GiveUp(self.session(id), vec![self.id()])).unwrap();
    }
}

/// The lives of brokers.
impl Cluster {
    fn session(&self, id: i32) -> Session {
        self.view.brokers[&BrokerId(id)].session()
    }

    fn standing(&self, id: i32) -> Standing {
        self.view.brokers[&BrokerId(id)].standing
    }

    /// Each broker that is not silent is heard before each tick.
    fn pass(&mut self, duration: Duration) {
        for _ in 0..duration.div_duration_f64(TICK).round() as u32 {
            self.elapsed += TICK;
            for (id, health) in self.beating.clone() {
                let heartbeat = Heartbeat { session: self.session(id), health };
                self.controller.hear(&self.view, heartbeat, self.elapsed).unwrap();
            }
            let decision = self.controller.tick(&self.view, self.elapsed);
            self.commit(decision);
        }
    }

    fn silence(&mut self, ids: &[i32]) {
        self.beating.retain(|id, _| !ids.contains(id));
    }

    fn fence(&mut self, ids: &[i32]) {
        self.silence(ids);
        self.pass(TIMEOUT);
    }

    /// The same process is heard again.
    fn resume(&mut self, id: i32, stuck_shards: &[u16]) {
        self.beating
            .insert(id, Health { stuck_shards: stuck_shards.to_vec(), ..Health::default() });
        self.pass(TICK);
    }

    fn restart(&mut self, id: i32, last_stop: LastStop) {
        self.register(self.view.brokers[&BrokerId(id)].profile.clone(), last_stop).unwrap();
    }

    fn restart_wiped(&mut self, id: i32, last_stop: LastStop) -> Result<Answer, Refusal> {
        let directories = vec![DirectoryId(self.next_id.to_le_bytes())];
        self.register(Profile { directories, ..profile(id, &[]) }, last_stop)
    }

    /// Of every broker, the controller's too.
    fn cut_power(&mut self) {
        self.beating.clear();
        self.controller = self.new_controller();
    }
}

fn numbers(ids: &[BrokerId]) -> Vec<i32> {
    let mut numbers: Vec<_> = ids.iter().map(|id| id.0).collect();
    numbers.sort_unstable();
    numbers
}
