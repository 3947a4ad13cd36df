//! How many shards run, on which CPUs, and with how much memory.

use std::collections::BTreeSet;
use std::{fs, io};

use chiplog_core::settings::BrokerSettings;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::cgroup;
use crate::error::Error;

const DEFAULT_SHARD_BYTES: u64 = 256 << 20;
/// What a shard needs beside the largest request.
const SHARD_OVERHEAD_BYTES: u64 = 64 << 20;
/// With more cores than this, one is left to the kernel and the control thread.
const CORES_ALL_USED: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// One for each shard. `None` is unpinned.
    pub cpus: Vec<Option<usize>>,
    pub shard_memory_bytes: usize,
}

pub fn plan(settings: &BrokerSettings) -> Result<Plan, Error> {
    let machine = Machine::detect()
        .map_err(|cause| Error::Host(format!("cannot read this process's CPU set: {cause}")))?;
    machine.plan(settings).map_err(Error::Host)
}

struct Machine {
    /// One CPU of each physical core in the process's CPU set.
    cores: Vec<usize>,
    /// The set's other CPUs: further threads of those cores.
    siblings: Vec<usize>,
    quota_cpus: Option<u64>,
    memory_bytes: u64,
}

impl Machine {
    fn detect() -> io::Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut seen = BTreeSet::new();
        let (cores, siblings) =
            (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).partition(|cpu| {
                let path =
                    format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
                fs::read_to_string(path).map_or(true, |threads| seen.insert(threads))
            });
        let limits = cgroup::limits();
        let system = rustix::system::sysinfo();
        let installed = system.totalram.saturating_mul(system.mem_unit.into());
        let memory_bytes = installed.min(limits.memory_bytes.unwrap_or(u64::MAX));
        Ok(Self { cores, siblings, quota_cpus: limits.cpus, memory_bytes })
    }

    fn plan(&self, settings: &BrokerSettings) -> Result<Plan, String> {
        let count = match (&settings.cores_list, settings.cores) {
            (Some(list), _) => list.len(),
            (None, Some(count)) => count,
            (None, None) => self.default_shard_count(),
        };
        let cpus = if settings.cores_pin {
            self.pin(count, settings.cores_list.as_deref())?.into_iter().map(Some).collect()
        } else {
            vec![None; count]
        };
        Ok(Plan { cpus, shard_memory_bytes: self.shard_memory(settings, count as u64)? as usize })
    }

    fn default_shard_count(&self) -> usize {
        let usable = self.cores.len().min(self.quota_cpus.unwrap_or(u64::MAX) as usize).max(1);
        usable - usize::from(usable > CORES_ALL_USED)
    }

    fn pin(&self, count: usize, named: Option<&[usize]>) -> Result<Vec<usize>, String> {
        let allowed = [&self.cores[..], &self.siblings].concat();
        if let Some(named) = named {
            return match named.iter().find(|cpu| !allowed.contains(cpu)) {
                Some(cpu) => Err(format!(
                    "cores.list names CPU {cpu}, which this process may not use: choose from {allowed:?}"
                )),
                None => Ok(named.to_vec()),
            };
        }
        // Spare cores are the first ones, where most interrupts land.
        let spare = self.cores.len().saturating_sub(count);
        allowed.get(spare..spare + count).map(<[usize]>::to_vec).ok_or_else(|| {
            let cpus = allowed.len();
            format!("cores is {count}, but this process has {cpus} CPUs: lower it, or set cores.pin=false")
        })
    }

    fn shard_memory(&self, settings: &BrokerSettings, shards: u64) -> Result<u64, String> {
        let available = self.memory_bytes;
        let total =
            settings.memory_bytes.unwrap_or((shards * DEFAULT_SHARD_BYTES).min(available / 2));
        if total > available {
            return Err(format!(
                "memory.bytes is {total}, but the machine or cgroup has only {available}: lower it"
            ));
        }
        let needed = settings.max_request_bytes as u64 + SHARD_OVERHEAD_BYTES;
        if total / shards < needed {
            return Err(format!(
                "a shard would have {} bytes of memory, but needs socket.request.max.bytes plus 64 MiB: \
                 set memory.bytes to {} or more, or lower cores ({shards}) or socket.request.max.bytes",
                total / shards,
                needed * shards
            ));
        }
        Ok(total / shards)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(cores: usize) -> Machine {
        let (cores, siblings) = ((0..cores).collect(), (cores..2 * cores).collect());
        Machine { cores, siblings, quota_cpus: None, memory_bytes: 64 << 30 }
    }

    fn plan_on(machine: &Machine, pairs: &[(&str, &str)]) -> Result<Plan, String> {
        machine.plan(&BrokerSettings::from_pairs(pairs).unwrap())
    }

    fn pinned(machine: &Machine, pairs: &[(&str, &str)]) -> Vec<usize> {
        plan_on(machine, pairs).unwrap().cpus.into_iter().map(Option::unwrap).collect()
    }

    #[test]
    fn by_default_each_physical_core_within_the_quota_has_a_shard_less_one_above_eight() {
        assert_eq!(pinned(&machine(8), &[]), Vec::from_iter(0..8));
        assert_eq!(pinned(&machine(10), &[]), Vec::from_iter(1..10));
        assert_eq!(pinned(&Machine { quota_cpus: Some(2), ..machine(10) }, &[]).len(), 2);
        assert_eq!(pinned(&Machine { quota_cpus: Some(0), ..machine(10) }, &[]).len(), 1);
    }

    #[test]
    fn more_shards_than_cpus_must_be_unpinned() {
        assert_eq!(pinned(&machine(2), &[("cores", "3")]), [0, 1, 2]);
        assert_eq!(pinned(&machine(2), &[("cores.list", "3, 0-1")]), [0, 1, 3]);
        assert!(plan_on(&machine(2), &[("cores", "5")]).unwrap_err().contains("cores.pin=false"));
        assert!(plan_on(&machine(2), &[("cores.list", "4")]).unwrap_err().contains("CPU 4"));
        let plan = plan_on(&machine(2), &[("cores", "64"), ("cores.pin", "false")]).unwrap();
        assert_eq!(plan, Plan { cpus: vec![None; 64], shard_memory_bytes: 256 << 20 });
    }

    #[test]
    fn memory_stays_within_half_the_machine_and_must_fit_the_largest_request() {
        let small = Machine { memory_bytes: 800 << 20, ..machine(2) };
        assert_eq!(plan_on(&small, &[]).unwrap().shard_memory_bytes, 200 << 20);
        assert!(plan_on(&small, &[("cores", "3")]).unwrap_err().contains("set memory.bytes to"));
        assert!(plan_on(&small, &[("memory.bytes", "900000000")]).unwrap_err().contains("only"));
    }
}
