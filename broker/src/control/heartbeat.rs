//! A registered broker's signs of life, and what their answers tell it.

use std::sync::Arc;
use std::time::Duration;

use chiplog_core::ErrorCode;
use chiplog_core::controller::{Health, Heartbeat};
use chiplog_core::metadata::Session;
use tokio::time::{Instant, timeout_at};

use super::forward::{RETRY_PAUSE, Route};
use super::member::Member;
use super::peer::Request;

const MIN_REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns the reason once another process has taken this one's place.
pub(super) async fn send_heartbeats(
    member: Arc<Member>,
    session: Session,
    check_health: impl Fn() -> Health,
) -> String {
    let (route, settings) = (Route::new(member.clone()), &member.settings);
    let reply_timeout = (settings.session_timeout / 2).max(MIN_REPLY_TIMEOUT);
    let (mut lag, mut was_stalled) = (Lag::default(), false);
    let (mut health, mut next_count) = (Health::default(), Instant::now());
    loop {
        let (mut leaders, sent) = (member.leader.subscribe(), Instant::now());
        // Each call stands for one interval, so a retry makes none.
        if sent >= next_count {
            (health, next_count) = (check_health(), sent + settings.heartbeat_interval);
        }
        let is_stalled = lag.stalled_for(member.version(), sent) >= settings.session_timeout;
        if is_stalled && !was_stalled {
            tracing::warn!("the metadata here is stuck: sending no heartbeats until it moves");
        }
        was_stalled = is_stalled;
        let request = match is_stalled {
            true => Request::CheckSession(session),
            false => Request::Heartbeat(Heartbeat { session, health: health.clone() }),
        };
        let answer = route.ask(request, sent + reply_timeout).await;
        let pause = match answer.and_then(|decided| decided.outcome.clone().map(|_| decided)) {
            Ok(decided) => {
                member.note_controller(Some(decided.controller));
                lag.compare(member.version(), decided.version, Instant::now());
                settings.heartbeat_interval
            }
            Err(refusal) if refusal.code == ErrorCode::StaleBrokerEpoch => return refusal.message,
            Err(_) => {
                member.note_controller(None);
                settings.heartbeat_interval.min(RETRY_PAUSE)
            }
        };
        let _ = timeout_at(sent + pause, leaders.changed()).await;
    }
}

/// The local version, and since when it has been behind the controller's without moving.
#[derive(Default)]
struct Lag(Option<(u64, Instant)>);

impl Lag {
    fn compare(&mut self, local: u64, controllers: u64, now: Instant) {
        self.0.take_if(|(stuck_at, _)| *stuck_at != local);
        if local < controllers {
            self.0.get_or_insert((local, now));
        }
    }

    fn stalled_for(&self, local: u64, now: Instant) -> Duration {
        let stalled = self.0.filter(|(stuck_at, _)| *stuck_at == local);
        stalled.map_or(Duration::ZERO, |(_, since)| now - since)
    }
}
