//! Groups whose offsets are committed and deleted, and one whose members share a topic.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use chiplog_core::group::OFFSETS_TOPIC;
use chiplog_core::request::*;
use chiplog_core::{ErrorCode, Offset, PartitionId};
use futures::future::{join, join_all};

use super::run::Run;
use crate::cluster::groups::ask_about;
use crate::world::Client;

const GROUPS: usize = 4;
const MEMBERS: usize = 2;

/// What one group's offset may be.
#[derive(Clone, Default)]
struct Model {
    acked: Option<i64>,
    /// A request that got no answer may be carried out at any later time.
    doubtful: BTreeSet<Option<i64>>,
}

pub struct Groups {
    /// It holds every group.
    log: PartitionId,
    models: RefCell<[Model; GROUPS]>,
    shares: RefCell<[BTreeSet<PartitionId>; MEMBERS]>,
    /// It stays so, since a member that has stopped no longer gives up its share.
    is_settled: Cell<bool>,
}

impl Groups {
    pub async fn prepare(run: &Run<'_>) -> Option<Self> {
        let cluster = Some(run.cluster).filter(|_| run.plan.has_groups)?;
        run.call(1, Request::FindCoordinator { group: "g".into() }).await.unwrap();
        run.compact_eagerly(OFFSETS_TOPIC).await;
        let topic = cluster.quorum.view().topic_named(OFFSETS_TOPIC).unwrap().id;
        let (models, shares, is_settled) = Default::default();
        Some(Self { log: PartitionId { topic, index: 0 }, models, shares, is_settled })
    }

    pub async fn exercise(&self, run: &Run<'_>) {
        let commit = async {
            for next in (0..).take_while(|_| !run.is_calm()) {
                // Some groups rest for long, so that only a compacted segment has them.
                let place = run.below(GROUPS as u64).min(run.below(GROUPS as u64)) as usize;
                run.patiently(self.step(run, place, (!run.one_in(4)).then_some(next))).await;
                run.pause(600).await;
            }
            self.check_all(run).await;
        };
        join(commit, join_all((0..MEMBERS).map(|place| self.be_member(run, place)))).await;
    }

    pub async fn check_all(&self, run: &Run<'_>) {
        for place in 0..GROUPS {
            while run.patiently(self.check(run, place)).await.is_none() {
                run.pause(200).await;
            }
        }
    }

    async fn connect(&self, run: &Run<'_>) -> Option<Client> {
        run.cluster.connect(run.cluster.leader(self.log)?, None).await
    }

    async fn check(&self, run: &Run<'_>, place: usize) -> Option<Client> {
        let mut client = self.connect(run).await?;
        // A deposed coordinator still answers reads, and can commit nothing.
        ask_about(&mut client, "probe", commit(run, 0)).await.ok()?;
        let all = GroupAction::Offsets { member: None, partitions: None, must_be_stable: false };
        let reply = ask_about(&mut client, &format!("g{place}"), all).await.ok()?;
        let GroupReply::Offsets(all) = reply else { panic!() };
        let found = all.first().map(|(_, committed)| committed.as_ref().unwrap().offset.0);
        let Model { acked, doubtful } = &self.models.borrow()[place];
        assert!(
            found == *acked || doubtful.contains(&found),
            "g{place} is at {found:?}, not {acked:?}"
        );
        Some(client)
    }

    /// Checks the group's offset, and then commits `next` or deletes the group.
    async fn step(&self, run: &Run<'_>, place: usize, next: Option<i64>) -> Option<()> {
        let mut client = self.check(run, place).await?;
        let is_new_doubt = self.models.borrow_mut()[place].doubtful.insert(next);
        let action = next.map_or(GroupAction::Delete, |offset| commit(run, offset));
        match ask_about(&mut client, &format!("g{place}"), action).await {
            Ok(GroupReply::Each(results)) => results[0].clone().ok()?,
            Ok(_) | Err(ErrorCode::GroupIdNotFound) => {}
            Err(_) => return None,
        }
        tracing::debug!("g{place}: committed {next:?}");
        let model = &mut self.models.borrow_mut()[place];
        model.doubtful.retain(|it| !is_new_doubt || *it != next);
        model.acked = next;
        Some(())
    }

    /// Its epoch never goes back, and once faults stop each partition gets exactly one owner.
    async fn be_member(&self, run: &Run<'_>, place: usize) {
        let (topic, mut highest) = (&run.plan.topics[0], 0);
        let mut member = MemberRef { id: format!("m{place}"), ..MemberRef::default() };
        let is_shared = || {
            let shares = self.shares.borrow();
            let mut owned: Vec<_> = shares.iter().flatten().map(|id| id.index as usize).collect();
            owned.sort();
            owned.into_iter().eq(0..topic.replicas.len())
        };
        while !self.is_settled.get() {
            let beat = GroupAction::Beat(Beat {
                member: member.clone(),
                rebalance_timeout: Some(Duration::from_secs(5)),
                topics: Some(vec![topic.name.clone()]),
                owned: Some(self.shares.borrow()[place].clone()),
                ..Beat::default()
            });
            let ask =
                async { Some(ask_about(&mut self.connect(run).await?, "shared", beat).await) };
            match run.patiently(ask).await {
                Some(Ok(GroupReply::Beat(BeatReply { epoch, assigned, .. }))) => {
                    assert!(epoch >= highest, "m{place} has gone from epoch {highest} to {epoch}");
                    (member.epoch, highest) = (epoch, epoch);
                    let ids = |TopicShare { id: topic, indexes, .. }| {
                        indexes.into_iter().map(move |index| PartitionId { topic, index })
                    };
                    self.shares.borrow_mut()[place] =
                        assigned.unwrap().into_iter().flat_map(ids).collect();
                }
                Some(Err(
                    ErrorCode::FencedMemberEpoch
                    | ErrorCode::UnknownMemberId
                    | ErrorCode::GroupIdNotFound,
                )) => {
                    member.epoch = MemberRef::JOINING;
                    self.shares.borrow_mut()[place].clear();
                }
                Some(other) => {
                    assert!(matches!(other, Err(code) if code.is_retriable()), "{other:?}")
                }
                None => {}
            }
            run.pause(1500).await;
            self.is_settled.update(|was| was || (run.is_calm() && is_shared()));
        }
    }
}

fn commit(run: &Run, offset: i64) -> GroupAction {
    let partition = NamedPartition { topic: run.plan.topics[0].name.clone(), index: 0 };
    let committed = Committed { offset: Offset(offset), ..Committed::default() };
    GroupAction::Commit { member: None, offsets: vec![(partition, committed)] }
}
