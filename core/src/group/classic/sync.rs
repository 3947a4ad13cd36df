//! The second half of a rebalance: the leader's assignment goes to each member.

use std::collections::BTreeMap;

use super::{Classic, MAX_BYTES, Phase, SLACK_BYTES, inconsistent, rebalancing, too_large};
use crate::Refusal;
use crate::group::{Step, Ticket};
use crate::request::{GroupReply, SyncRequest, Synced};

impl Classic {
    pub(super) fn sync(
        &mut self,
        ticket: Ticket,
        sync: SyncRequest,
        step: &mut Step<'_>,
    ) -> Result<Option<GroupReply>, Refusal> {
        self.current_member(&sync.member)?.renew(step);
        if sync.protocol_type.is_some_and(|named| named != self.protocol_type)
            || sync.protocol.is_some_and(|named| Some(named) != self.protocol)
        {
            return Err(inconsistent("the group has chosen another protocol"));
        }
        if let Phase::Joining { .. } = self.phase {
            return Err(rebalancing());
        }
        let new_bytes: usize = sync.assignments.iter().map(|(_, bytes)| bytes.len()).sum();
        let old_bytes =
            || self.members.values().map(|it| it.profile.assignment.len()).sum::<usize>();
        if new_bytes > MAX_BYTES {
            return Err(too_large("assignments"));
        } else if new_bytes > SLACK_BYTES && new_bytes > old_bytes() + SLACK_BYTES {
            step.check_room()?;
        }
        let member = self.current_member(&sync.member)?;
        member.must_sync_by = None;
        member.fail_requests(&rebalancing(), step);
        if self.phase == Phase::Stable {
            return Ok(Some(self.synced(&sync.member.id)));
        }
        self.current_member(&sync.member)?.syncing = Some(ticket);
        if self.leader.as_ref() == Some(&sync.member.id) {
            let (mut assignments, mut answered) =
                (BTreeMap::from_iter(sync.assignments), Vec::new());
            for (id, member) in &mut self.members {
                member.profile.assignment = assignments.remove(id).unwrap_or_default();
                if let Some(ticket) = member.syncing.take() {
                    member.renew(step);
                    answered.push((ticket, id.clone()));
                }
            }
            self.phase = Phase::Stable;
            self.store(step);
            answered.into_iter().for_each(|(ticket, id)| step.reply(ticket, Ok(self.synced(&id))));
        }
        Ok(None)
    }

    fn synced(&self, id: &str) -> GroupReply {
        GroupReply::Synced(Synced {
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            assignment: self.members[id].profile.assignment.clone(),
        })
    }
}
