//! How many connections the limit on open files allows.

use chiplog_core::settings::BrokerSettings;

/// Of every eight descriptors. Clients must never take those that storage needs.
const EIGHTHS_FOR_CLIENTS: u64 = 5;

/// The most connections to admit. Logs a warning if that is fewer than the settings ask for.
pub(crate) fn connection_limit(settings: &BrokerSettings, open_file_limit: u64) -> usize {
    if let Some(shortfall) = connection_shortfall(settings, open_file_limit) {
        tracing::warn!("{shortfall}");
    }
    settings.max_connections.min(room_for_connections(open_file_limit))
}

/// The cause and the fix, if `max.connections` cannot be met.
pub(crate) fn connection_shortfall(
    settings: &BrokerSettings,
    open_file_limit: u64,
) -> Option<String> {
    let (wanted, room) = (settings.max_connections, room_for_connections(open_file_limit));
    let needed = (wanted as u64).div_ceil(EIGHTHS_FOR_CLIENTS) * 8;
    (room < wanted).then(|| {
        format!(
            "the limit of {open_file_limit} open files allows {room} connections, not {wanted}: \
             raise it to {needed} with ulimit -n or LimitNOFILE, or lower max.connections"
        )
    })
}

fn room_for_connections(open_file_limit: u64) -> usize {
    (open_file_limit / 8 * EIGHTHS_FOR_CLIENTS) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_that_is_advised_is_the_least_that_admits_every_connection() {
        let settings = BrokerSettings::from_pairs(&[("max.connections", "10001")]).unwrap();
        assert_eq!(connection_limit(&settings, 16_007), 10_000);
        assert!(connection_shortfall(&settings, 16_007).unwrap().contains("raise it to 16008"));
        for limit in [16_008, u64::MAX] {
            assert_eq!(connection_limit(&settings, limit), 10_001);
            assert_eq!(connection_shortfall(&settings, limit), None);
        }
    }
}
