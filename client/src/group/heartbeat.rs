//! Keeps a consumer in its group, however long the application takes over a record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_core::request::{Beat, BeatReply, GroupAction, GroupReply, MemberRef};
use chiplog_core::{ErrorCode, PartitionId};
use tokio::sync::{Notify, oneshot, watch};

use super::coordinator::Coordinator;
use crate::refresh::retry_pause;
use crate::{Error, Result, clock};

/// Leaving only saves the others a wait, so a stop is not held up for it.
const LEAVE_PATIENCE: Duration = Duration::from_secs(3);

/// A static member's last process may have died, and then its session of 45 s must run out.
const INSTANCE_PATIENCE: Duration = Duration::from_secs(60);

/// What the consumer and its tasks share.
#[derive(Default)]
pub(super) struct Standing {
    /// Rises each time that the group has gone on without this member.
    pub(super) losses: u64,
    pub(super) member: MemberRef,
    /// What the coordinator lets it read, with each topic's name.
    pub(super) target: BTreeMap<PartitionId, Arc<str>>,
    /// What the application has been told to read, and has not given up.
    pub(super) held: BTreeSet<PartitionId>,
    /// To be reported once.
    pub(super) trouble: Option<Error>,
    /// Why there will be no more heartbeats.
    pub(super) ended: Option<Error>,
}

impl Standing {
    fn lose(&mut self) {
        self.losses += 1;
        self.member.epoch = MemberRef::JOINING;
        self.target.clear();
        self.held.clear();
    }
}

pub(super) struct Membership {
    pub(super) coordinator: Coordinator,
    pub(super) standing: watch::Sender<Standing>,
    pub(super) beat_now: Notify,
}

impl Membership {
    /// Leaves the group when `stop` is used or dropped. `wishes` has all but the changing fields.
    pub(super) async fn keep(self: Arc<Self>, wishes: Beat, stop: oneshot::Receiver<()>) {
        tokio::select! {
            error = self.beat_until_refused(&wishes) => self.standing.send_modify(|standing| {
                standing.lose();
                standing.ended = Some(error);
            }),
            _ = stop => {
                let mut member = self.standing.borrow().member.clone();
                member.epoch = if member.instance.is_some() { MemberRef::AWAY } else { MemberRef::LEAVING };
                let leave = self.coordinator.ask(GroupAction::Beat(Beat { member, ..Beat::default() }));
                let _ = tokio::time::timeout(LEAVE_PATIENCE, leave).await;
            }
        }
    }

    async fn beat_until_refused(&self, wishes: &Beat) -> Error {
        let (mut failing_since, mut session_ends) = (None::<Instant>, None::<Instant>);
        loop {
            let began = clock::now();
            let beat = tokio::select! {
            biased;
            beat = self.beat(wishes) => beat,
            () = super::sleep_until(session_ends) => {
            // Others may have its partitions by now, though nobody could tell it so.
            session_ends = None;
            self.standing.send_modify(Standing::lose);
            continue;
            }
            };
            let error = match beat {
                Ok((pause, session)) => {
                    (failing_since, session_ends) = (None, Some(began + session));
                    let _ = tokio::time::timeout(pause, self.beat_now.notified()).await;
                    continue;
                }
                Err(error) => error,
            };
            let mut patience = self.coordinator.client.settings().request_timeout;
            if error.has_code(ErrorCode::FencedMemberEpoch)
                || error.has_code(ErrorCode::UnknownMemberId)
            {
                self.standing.send_modify(Standing::lose);
            } else if error.has_code(ErrorCode::UnreleasedInstanceId) {
                patience = patience.max(INSTANCE_PATIENCE);
            } else if !error.is_retriable() {
                return error;
            }
            let lasted = clock::now() - *failing_since.get_or_insert_with(clock::now);
            if lasted >= patience {
                failing_since = None;
                let error = error.timed_out(format_args!("no heartbeat for {patience:?}"));
                self.standing.send_modify(|standing| standing.trouble = Some(error));
            }
            self.coordinator.client.pool().contacts.move_on();
            tokio::time::sleep(retry_pause(lasted)).await;
        }
    }

    /// Returns how long to wait before the next, and how long the session lasts.
    async fn beat(&self, wishes: &Beat) -> Result<(Duration, Duration)> {
        let beat = {
            let standing = self.standing.borrow();
            let owned = standing.held.iter().chain(standing.target.keys()).copied().collect();
            Beat { member: standing.member.clone(), owned: Some(owned), ..wishes.clone() }
        };
        let GroupReply::Beat(BeatReply {
            epoch, interval, session, assigned: Some(shares), ..
        }) = self.coordinator.attempt(GroupAction::Beat(beat)).await?
        else {
            return Err(Error::unexpected_reply());
        };
        let mut target = BTreeMap::new();
        for share in shares {
            let (topic, name) = (share.id, Arc::<str>::from(share.name));
            target.extend(
                share.indexes.into_iter().map(|index| (PartitionId { topic, index }, name.clone())),
            );
        }
        let has_news = self.standing.send_if_modified(|standing| {
            let has_news = (standing.member.epoch, &standing.target) != (epoch, &target);
            (standing.member.epoch, standing.target) = (epoch, target);
            has_news
        });
        // What it lost before it had begun to read can go to another at once.
        Ok((if has_news { Duration::ZERO } else { interval }, session))
    }
}
