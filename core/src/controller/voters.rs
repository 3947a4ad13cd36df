//! Which brokers should vote on the metadata.

use super::brokers::check_exists;
use crate::metadata::{Duty, Record, View};
use crate::{BrokerId, ErrorCode, Refusal};

/// Every commit waits for a majority of them.
pub const MAX_VOTERS: usize = 9;

pub(super) fn set_voter(view: &View, id: BrokerId, votes: bool) -> Result<Option<Record>, Refusal> {
    let mut voters = view.voters.clone();
    if votes || !voters.contains(&id) {
        check_exists(view, id)?;
    }
    if !(if votes { voters.insert(id) } else { voters.remove(&id) }) {
        return Ok(None);
    }
    let is_up = |id: &BrokerId| view.brokers.get(id).is_some_and(|broker| broker.is_live());
    let (up, all) = (voters.iter().filter(|id| is_up(id)).count(), voters.len());
    let message = if voters.is_empty() {
        format!("broker {id} is the last voter")
    } else if all > MAX_VOTERS {
        format!("a cluster has at most {MAX_VOTERS} voters")
    } else if votes && !is_up(&id) {
        format!("broker {id} is down: start it first")
    } else if votes && view.duty(id) == Duty::Leaving {
        format!("broker {id} is being decommissioned: resume it first")
    } else if 2 * up <= all {
        format!("only {up} of {all} voter(s) would be up, which is no majority")
    } else {
        return Ok(Some(Record::SetVoters(voters)));
    };
    Err(Refusal::new(ErrorCode::PolicyViolation, message))
}
