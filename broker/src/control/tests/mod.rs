mod cluster;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use chiplog_core::request::CreateTopic;
use tempfile::TempDir;

use super::*;
use chiplog_core::ErrorCode;
use chiplog_core::controller::{Controller, Moment, Registration};
use chiplog_core::request::ControlRequest;

struct Node {
    control: Control,
    store: Store,
    directories: Directories,
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn create(name: &str, partitions: u32) -> ControlRequest {
    let (name, partitions) = (name.to_owned(), Some(partitions));
    ControlRequest::CreateTopic(CreateTopic { name, partitions, ..Default::default() })
}

fn delete(name: &str) -> ControlRequest {
    ControlRequest::DeleteTopic { topic: name.to_owned() }
}

impl Node {
    fn start(root: &TempDir) -> Self {
        Self::start_with(root, |_| {}, false).unwrap()
    }

    /// On the log directories `a` and `b`.
    fn start_with(
        root: &TempDir,
        adjust: impl FnOnce(&mut BrokerSettings),
        disk_full: bool,
    ) -> Result<Self, Error> {
        let mut settings = BrokerSettings::from_pairs(&[]).unwrap();
        settings.log_dirs = vec![root.path().join("a"), root.path().join("b")];
        adjust(&mut settings);
        let directories = Directories::open(&settings)?;
        let last_stop =
            if settings.accept_data_loss { LastStop::LossAccepted } else { LastStop::Unclean };
        let prepared = Prepared::new(settings.into(), &directories, 2)?;
        let store = prepared.store.clone();
        wait(store.inject(disk_full, false));
        let control = Control::spawn(prepared, Shutdown::default())?;
        control.join(&directories)?;
        control.register(last_stop, Default::default)?;
        Ok(Self { control, store, directories })
    }

    fn refusal(root: &TempDir) -> String {
        Self::start_with(root, |_| {}, false).err().unwrap().to_string()
    }

    fn call(&self, request: ControlRequest) -> Result<Answer, Refusal> {
        let (reply, replied) = oneshot::channel();
        self.control
            .calls()
            .unbounded_send(ControlCall { command: Command::Client(request), reply })
            .unwrap();
        let (response, version) = wait(replied).unwrap();
        wait(self.control.views().wait_for(|shown| shown.version >= version)).map(drop).unwrap();
        response
    }

    fn view(&self) -> Arc<View> {
        self.control.views().borrow().view.clone()
    }

    fn has_failed(&self) -> bool {
        self.control.member.failure.borrow().is_some()
    }

    fn stop(self) {
        self.control.stop();
    }
}

fn log_bytes(root: &TempDir) -> Vec<u8> {
    fs::read(root.path().join("a/metadata/log")).unwrap()
}

#[test]
fn c1_a_snapshot_and_its_tail_give_the_same_view_as_applying_every_record() {
    let root = TempDir::new().unwrap();
    let node = Node::start(&root);
    node.call(create("before", 3)).unwrap();
    for _ in 0..24 {
        node.call(create("large", 100_000)).unwrap();
        node.call(delete("large")).unwrap();
    }
    node.call(ControlRequest::InitProducer).unwrap();
    node.call(create("after", 2)).unwrap();
    let mut expected = View::clone(&node.view());
    node.stop();
    assert!(log_bytes(&root).len() < 12 << 20, "20 MB of entries were not purged");

    let node = Node::start(&root);
    assert!(node.store.snapshot().meta.last_log_id.is_some());
    let profile = node.view().brokers.values().next().unwrap().profile.clone();
    let again = Command::Register(Registration::new(profile, LastStop::Unclean, &expected));
    let (now, wall_clock, new_topic_id) = Default::default();
    let mut controller = Controller::new(BrokerSettings::from_pairs(&[]).unwrap().into(), now);
    let decision = controller.decide(&expected, &again, Moment { now, wall_clock, new_topic_id });
    decision.unwrap().records.into_iter().for_each(|record| expected.apply(record));
    assert_eq!(*node.view(), expected);
}

#[test]
fn i4_no_producer_id_is_handed_out_twice_across_restarts_and_failed_commits() {
    let root = TempDir::new().unwrap();
    let mut seen = BTreeSet::new();
    for sync_fails in [false, true, false, true, false] {
        let node = Node::start(&root);
        wait(node.store.inject(false, sync_fails));
        for _ in 0..1100 {
            match node.call(ControlRequest::InitProducer) {
                Ok(Answer::ProducerId(id)) => assert!(!sync_fails && seen.insert(id)),
                other => assert!(sync_fails, "{other:?}"),
            }
        }
        node.stop();
    }
    assert_eq!(seen.len(), 3300);
}

#[test]
fn s2_after_a_failed_sync_nothing_is_published_and_every_call_is_refused() {
    let root = TempDir::new().unwrap();
    let node = Node::start(&root);
    let readiness = Readiness::default();
    readiness.set_ready();
    node.control.report_failure_to(readiness.clone());
    wait(node.store.inject(false, true));
    assert_eq!(node.call(create("t", 1)).unwrap_err().code, ErrorCode::StorageError);
    wait(node.store.inject(false, false));
    let refusal = node.call(create("t", 1)).unwrap_err();
    assert!(
        refusal.code == ErrorCode::StorageError && refusal.message.contains("metadata/log"),
        "{refusal}"
    );
    assert!(node.has_failed() && node.view().topic_named("t").is_none());
    assert!(wait(readiness.until_unready()).contains("metadata cannot be changed"));
    node.stop();
}

#[test]
fn s10_a_full_disk_refuses_new_topics_but_not_restarts_or_deletions() {
    let root = TempDir::new().unwrap();
    let node = Node::start(&root);
    wait(node.store.inject(true, false));
    let refusal = (0..100).find_map(|n| node.call(create(&format!("t{n}"), 1)).err()).unwrap();
    assert_eq!(refusal.code, ErrorCode::DiskFull);
    node.stop();

    let node = Node::start_with(&root, |_| {}, true).unwrap();
    node.call(delete("t0")).unwrap();
    assert_eq!(node.call(create("new", 1)).unwrap_err().code, ErrorCode::DiskFull);
    wait(node.store.inject(false, false));
    node.call(create("new", 1)).unwrap();
    assert!(!node.has_failed());
}

#[test]
fn s10_a_snapshot_that_finds_no_room_is_put_off_and_loses_nothing() {
    let root = TempDir::new().unwrap();
    let node = Node::start(&root);
    node.call(create("kept", 1)).unwrap();
    wait(node.store.make_room(&[], 24 << 20)).unwrap();
    wait(node.store.inject(true, false));
    for _ in 0..8 {
        node.call(create("large", 100_000)).unwrap();
        node.call(delete("large")).unwrap();
    }
    assert!(node.store.snapshot().meta.last_log_id.is_some() && !node.has_failed());
    node.stop();
    assert!(Node::start(&root).view().topics().map(|topic| &topic.name).eq(["kept"]));
}

#[test]
fn d2_data_without_its_metadata_never_forms_a_new_cluster() {
    let (root, other) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    Node::start(&root).stop();
    Node::start(&other).stop();
    let metadata = root.path().join("a/metadata");

    fs::write(metadata.join("log"), log_bytes(&other)).unwrap();
    assert!(Node::refusal(&root).contains("is that of cluster"));
    assert!(log_bytes(&root) == log_bytes(&other));
    fs::remove_file(metadata.join("log")).unwrap();
    assert!(Node::refusal(&root).contains("metadata/ is missing"));
    fs::remove_dir_all(root.path().join("a")).unwrap();
    assert!(Node::refusal(&root).contains("metadata/ is missing"));
    assert!(Node::start_with(&root, |settings| settings.accept_data_loss = true, false).is_err());
    assert!(!root.path().join("a").exists());
}

#[test]
fn d2_a_wiped_or_dropped_directory_stops_the_start_until_the_loss_is_accepted() {
    let is_empty = |path: &Path| fs::read_dir(path).unwrap().count() == 0;
    let root = TempDir::new().unwrap();
    Node::start(&root).stop();
    let dropped = Node::start_with(&root, |settings| settings.log_dirs.truncate(1), false);
    assert!(dropped.err().unwrap().to_string().contains("is missing"));
    fs::remove_dir_all(root.path().join("b")).unwrap();
    let node = Node::start(&root);
    assert!(node.directories.has_offline() && !root.path().join("b").exists());
    node.stop();
    fs::create_dir(root.path().join("b")).unwrap();
    assert!(Node::refusal(&root).contains("/b\" is empty"));
    assert!(is_empty(&root.path().join("b")), "it may be a mount point");

    Node::start_with(&root, |settings| settings.accept_data_loss = true, false).unwrap().stop();
    Node::start(&root).stop();
}
