use std::fs;

use chiplog_core::ProducerId;
use openraft::StorageError;
use openraft::storage::RaftLogStorageExt;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::LeaderIdOf;
use tempfile::TempDir;

use super::frame::BLOCK_BYTES;
use super::*;
use crate::control::machine::StateMachine;
use crate::control::raft::Change;

impl From<u64> for MemberId {
    fn from(node: u64) -> Self {
        Self { node: chiplog_core::BrokerId(node as i32), directory: Default::default() }
    }
}

fn open(directory: &TempDir) -> Store {
    Recovered::read(directory.path()).unwrap().into_store(directory.path()).unwrap()
}

fn entry(term: u64, index: u64) -> EntryOf<Types> {
    // Several blocks long, so that a write can tear in the middle.
    let records = vec![Record::ReserveProducerIds { end: ProducerId(index as i64) }; 3000];
    let log_id = openraft::LogId::new(LeaderIdOf::<Types> { term, node_id: 1.into() }, index);
    openraft::Entry { log_id, payload: openraft::EntryPayload::Normal(Change(records.into())) }
}

/// A log of three entries, each in a frame of two blocks.
async fn three_entries() -> (TempDir, Vec<u8>) {
    let directory = TempDir::new().unwrap();
    let mut store = open(&directory);
    for index in 0..3 {
        store.blocking_append([entry(1, index)]).await.unwrap();
    }
    let bytes = fs::read(directory.path().join("log")).unwrap();
    (directory, bytes)
}

fn frame_position(index: usize) -> usize {
    (2 + 2 * index) * BLOCK_BYTES
}

fn entries_in(directory: &TempDir, bytes: &[u8]) -> Result<usize, Error> {
    fs::write(directory.path().join("log"), bytes).unwrap();
    Ok(Recovered::read(directory.path())?.state.entries.len())
}

#[tokio::test]
async fn openrafts_storage_suite_passes() {
    struct Builder;
    impl StoreBuilder<Types, Store, StateMachine, TempDir> for Builder {
        async fn build(&self) -> Result<(TempDir, Store, StateMachine), StorageError<Types>> {
            let directory = TempDir::new().unwrap();
            let store = open(&directory);
            Ok((directory, store.clone(), StateMachine::new(store).0))
        }
    }
    Suite::test_all(Builder).await.unwrap();
}

#[tokio::test]
async fn c1_votes_entries_and_truncations_survive_a_restart() {
    let (directory, _) = three_entries().await;
    let mut store = open(&directory);
    store.save_vote(&openraft::Vote::new(2, 7.into())).await.unwrap();
    store.truncate_after(Some(entry(1, 0).log_id)).await.unwrap();
    store.blocking_append([entry(2, 1)]).await.unwrap();

    let mut store = open(&directory);
    assert_eq!(store.read_vote().await.unwrap(), Some(openraft::Vote::new(2, 7.into())));
    assert_eq!(store.try_get_log_entries(..).await.unwrap(), [entry(1, 0), entry(2, 1)]);
}

#[tokio::test]
async fn s4_a_torn_last_write_is_cut_and_the_log_goes_on() {
    let (directory, good) = three_entries().await;
    for lost_block in 0..2 {
        let mut bytes = good.clone();
        // The seal is written only after the sync, so a torn frame has none.
        bytes[frame_position(3)..].fill(0);
        bytes[frame_position(2) + lost_block * BLOCK_BYTES..][..BLOCK_BYTES].fill(0xAA);
        assert_eq!(entries_in(&directory, &bytes).unwrap(), 2);
        open(&directory).save_vote(&openraft::Vote::new(2, 1.into())).await.unwrap();
        let state = Recovered::read(directory.path()).unwrap().state;
        assert!(state.vote.is_some() && state.entries.len() == 2);
    }
}

#[tokio::test]
async fn s4_damage_to_any_synced_frame_is_reported_with_file_and_offset() {
    let (directory, good) = three_entries().await;
    let reported_at = |bytes: &[u8]| match entries_in(&directory, bytes) {
        Err(Error::Unreadable { path, offset, .. }) if path.ends_with("log") => offset as usize,
        other => panic!("{other:?}"),
    };
    for position in [0, BLOCK_BYTES, frame_position(0), frame_position(1), frame_position(2)] {
        for within in [0, 9, 13, 16] {
            let mut bytes = good.clone();
            bytes[position + within] ^= 4;
            assert_eq!(reported_at(&bytes), position);
        }
        assert_eq!(reported_at(&good[..position]), position);
    }
    let mut misplaced = good.clone();
    misplaced.copy_within(frame_position(0)..frame_position(1), frame_position(1));
    assert_eq!(reported_at(&misplaced), frame_position(1));
}

#[tokio::test]
async fn s2_a_failed_sync_is_never_retried_into_a_success() {
    let directory = TempDir::new().unwrap();
    let mut store = open(&directory);
    store.inject(false, true).await;
    assert!(store.blocking_append([entry(1, 0)]).await.is_err());
    store.inject(false, false).await;
    assert!(store.save_vote(&openraft::Vote::new(1, 1.into())).await.is_err());
    assert!(matches!(store.save_snapshot(&store.snapshot()).await, Err(WriteError::Failed(_))));
}

/// The stored types live in `chiplog-core`, where a field is easily added without a thought of files.
#[test]
fn the_stored_format_has_not_changed() {
    use chiplog_core::metadata::*;
    use chiplog_core::{
        BrokerEpoch, BrokerId, ClusterId, DirectoryId, FeatureLevel, PartitionId, Slot, TopicId,
    };

    let (id, topic) = (BrokerId(1), TopicId([2; 16]));
    let address = "host:3".parse().unwrap();
    let endpoints = vec![Endpoint { protocol: Protocol::Peer, listener: "L".into(), address }];
    let directories = vec![DirectoryId([4; 16])];
    let partitions = vec![Partition::new(Slot(6), vec![id])];
    let (incarnation, feature_level) = (5, FeatureLevel(15));
    let profile = Profile {
        id,
        incarnation,
        rack: None,
        shard_count: 8,
        endpoints,
        directories,
        feature_level,
    };
    let roles = Roles { eligible: vec![id], crashed: vec![BrokerId(16)], ..Roles::default() };
    let records = [
        Record::FormCluster(ClusterId([7; 16])),
        Record::RegisterBroker(Broker {
            profile,
            epoch: BrokerEpoch(17),
            standing: Standing::Live,
        }),
        Record::CreateTopic(Topic {
            id: topic,
            name: "t".into(),
            configs: [].into(),
            partitions: vec![],
        }),
        Record::SetTopicConfigs { topic, configs: [("k".into(), "v".into())].into() },
        Record::AddPartitions { topic, partitions },
        Record::DeleteTopic(TopicId([9; 16])),
        Record::ReserveProducerIds { end: ProducerId(10) },
        Record::SetFeatureLevel(feature_level),
        Record::SetStanding { broker: id, standing: Standing::Stopped },
        Record::ChangeRoles { topic, indexes: vec![0], roles, step: EpochStep::Lossy },
        Record::FinishMoves { topic, indexes: vec![18] },
        Record::StartMove {
            partition: PartitionId { topic, index: 0 },
            to: vec![BrokerId(19)],
            cause: Cause::Planned,
        },
        Record::DropAbandoned { topic, indexes: vec![20] },
        Record::SetDuty { broker: id, duty: Duty::Drained },
        Record::ForgetBroker(BrokerId(21)),
        Record::SetSettings { broker: Some(id), settings: [("k".into(), "v".into())].into() },
    ];
    let mut state = State::default();
    let payload = openraft::EntryPayload::Normal(Change(records.into()));
    state.apply(Item::Entry(Entry::of(openraft::Entry { payload, ..entry(11, 12) })));
    state.apply(Item::Vote(Vote::of(&openraft::Vote::new(13, 14.into()))));
    state.snapshot.view = Arc::new(state.view_if_all_commits());
    assert_eq!(crc32fast::hash(&encode(&state.items())), 0xc3d5_4c26);
}

#[test]
fn entries_with_a_gap_or_from_a_later_term_cannot_be_a_leaders() {
    let leader = entry(2, 0).log_id.leader_id;
    let vote = Vote::of(&openraft::Vote::new_committed(leader.term, leader.node_id));
    let may_send = |ids: &[(u64, u64)]| {
        vote.may_send(ids.iter().map(|&(term, index)| Entry::of(entry(term, index)).id))
    };
    assert!(may_send(&[(1, 4), (2, 5), (2, 6)]));
    assert!(!may_send(&[(1, 4), (2, 6)]) && !may_send(&[(2, 4), (1, 5)]) && !may_send(&[(3, 4)]));
}
