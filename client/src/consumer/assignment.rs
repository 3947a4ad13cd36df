//! One partition of a consumer: how far it is read, and from which broker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_core::request::ReaderEpochs;
use chiplog_core::{LeaderEpoch, Offset};

use crate::Error;
use crate::routing::{Placement, RouteId};

/// How long the leader serves a partition after the follower in the consumer's rack has failed to.
pub(super) const DETOUR_TIME: Duration = Duration::from_secs(5);

pub(super) struct Assignment {
    pub(super) topic: Arc<str>,
    pub(super) position: Offset,
    /// Of the record before the position, if that was read.
    pub(super) last_read: Option<LeaderEpoch>,
    pub(super) high_watermark: Option<Offset>,
    pub(super) placement: Placement,
    pub(super) state: State,
    /// Since when it has been failing, and why.
    pub(super) trouble: Option<(Instant, Error)>,
    /// The epoch in which the follower failed, and until when it is avoided.
    detour: Option<(LeaderEpoch, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Subscribed {
        route: RouteId,
        token: u32,
        /// The epoch of the subscription, if it is to a follower.
        follower_in: Option<LeaderEpoch>,
    },
    /// For fresh metadata.
    Waiting,
    Stopped,
}

impl Assignment {
    pub(super) fn new(topic: Arc<str>, position: Offset, placement: Placement) -> Self {
        let (last_read, high_watermark, trouble, detour) = Default::default();
        let state = State::Waiting;
        Self { topic, position, last_read, high_watermark, placement, state, trouble, detour }
    }

    pub(super) fn holds(&self, token: u32) -> bool {
        matches!(self.state, State::Subscribed { token: its, .. } if its == token)
    }

    pub(super) fn route(&self) -> Option<RouteId> {
        match self.state {
            State::Subscribed { route, .. } => Some(route),
            State::Waiting | State::Stopped => None,
        }
    }

    pub(super) fn is_at_follower(&self) -> bool {
        matches!(self.state, State::Subscribed { follower_in: Some(_), .. })
    }

    /// Where it should be read now.
    pub(super) fn source(&self, now: Instant) -> Option<RouteId> {
        let Placement { epoch, leader, nearby, .. } = self.placement;
        let is_avoided = self.detour.is_some_and(|(its, until)| its == epoch && now < until);
        nearby.filter(|_| !is_avoided).or(leader)
    }

    pub(super) fn epochs(&self) -> ReaderEpochs {
        ReaderEpochs { leader: Some(self.placement.epoch), last_read: self.last_read }
    }

    /// Returns when the detour ends, if this begins one.
    pub(super) fn wait(&mut self, error: Error, now: Instant) -> Option<Instant> {
        let mut detour = None;
        if let State::Subscribed { follower_in: Some(epoch), .. } = self.state {
            detour = Some((epoch, now + DETOUR_TIME));
            self.detour = detour;
        }
        let since = self.trouble.take().map_or(now, |(since, _)| since);
        (self.state, self.trouble) = (State::Waiting, Some((since, error)));
        detour.map(|(_, until)| until)
    }
}
