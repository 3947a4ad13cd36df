//! Counts a node's client connections, in all and by address.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Clone, Default)]
pub(crate) struct Admissions(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    total: usize,
    by_host: BTreeMap<String, usize>,
}

/// One connection's place.
pub(super) struct Admission {
    all: Admissions,
    pub(super) host: String,
}

impl Admissions {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().expect("nothing panics while it holds the counts")
    }

    /// The error is for the log.
    pub(super) fn admit(
        &self,
        host: String,
        limit: usize,
        host_limit: Option<usize>,
    ) -> Result<Admission, String> {
        let mut counts = self.counts();
        let from_host = counts.by_host.get(&host).copied().unwrap_or(0);
        if counts.total >= limit {
            return Err(format!(
                "refusing connections beyond {limit}: raise max.connections or the limit on open files"
            ));
        } else if let Some(limit) = host_limit.filter(|limit| from_host >= *limit) {
            return Err(format!(
                "refusing connections from {host} beyond {limit}: see max.connections.per.ip"
            ));
        }
        counts.total += 1;
        counts.by_host.insert(host.clone(), from_host + 1);
        Ok(Admission { all: self.clone(), host })
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        let mut counts = self.all.counts();
        counts.total -= 1;
        match counts.by_host.get_mut(&self.host) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.by_host.remove(&self.host)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_every_place_and_a_closed_connection_frees_its_own() {
        let all = Admissions::default();
        let admit = |host: &str| all.admit(host.to_owned(), 3, Some(2));
        let mut open = vec![admit("a").unwrap(), admit("a").unwrap()];
        assert!(admit("a").err().unwrap().contains("max.connections.per.ip"));
        open.push(admit("b").unwrap());
        assert!(admit("c").err().unwrap().contains("raise max.connections"));
        open.remove(0);
        assert!(admit("a").is_ok());
    }
}
