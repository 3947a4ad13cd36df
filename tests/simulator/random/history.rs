//! What one partition's clients sent and were told, and the checks of that against its final log.

use std::collections::BTreeMap;

use bytes::Bytes;
use chiplog_core::batch::{Header, Record};
use chiplog_core::{LeaderEpoch, Offset};

use super::plan::Kind;

/// A record's place among all that were sent to its partition. It travels in a header.
pub type Serial = usize;

type Verdict = Result<(), String>;

struct Sent {
    key: Bytes,
    value: Option<Bytes>,
    /// If it is one of those that a producer wants stored in the order of their serials.
    producer: Option<i64>,
    is_refused: bool,
}

/// An ack at `acks=all`, or a read.
#[derive(Clone, Copy, Debug)]
struct Promise {
    serial: Serial,
    offset: Offset,
    /// It was made in this epoch or a later one.
    epoch: Option<LeaderEpoch>,
}

pub struct History {
    pub kind: Kind,
    sent: Vec<Sent>,
    promises: Vec<Promise>,
    /// The furthest that a client has asked to trim.
    pub trim_asked: Offset,
    /// The furthest that was acknowledged, and in which epoch.
    pub trim_acked: (Offset, Option<LeaderEpoch>),
}

impl History {
    pub fn new(kind: Kind) -> Self {
        let (sent, promises, trim_asked, trim_acked) = Default::default();
        Self { kind, sent, promises, trim_asked, trim_acked }
    }

    pub fn send(
        &mut self,
        key: Bytes,
        value: Option<Bytes>,
        producer: Option<i64>,
    ) -> (Serial, Header) {
        let serial = self.sent.len();
        self.sent.push(Sent { key, value, producer, is_refused: false });
        (serial, Header { key: "serial".into(), value: Some(serial.to_string().into()) })
    }

    /// For good, and with a code that says that nothing was stored.
    pub fn refuse(&mut self, serial: Serial) {
        self.sent[serial].is_refused = true;
    }

    pub fn ack(&mut self, serial: Serial, offset: Offset, epoch: Option<LeaderEpoch>) {
        self.promises.push(Promise { serial, offset, epoch });
    }

    pub fn read(&mut self, record: &Record, epoch: LeaderEpoch) -> Verdict {
        self.identify(record).map(|serial| self.ack(serial, record.offset, Some(epoch)))
    }

    /// One past the highest offset that was promised in `since` or later.
    pub fn promised_end(&self, since: Option<LeaderEpoch>) -> Offset {
        let binding = self.promises.iter().filter(|promise| promise.epoch >= since);
        binding.map(|promise| promise.offset + 1).max().unwrap_or_default()
    }

    pub fn may_start_at(&self, start: Offset) -> bool {
        self.kind == Kind::Expiring || start <= self.trim_asked
    }

    fn identify(&self, record: &Record) -> Result<Serial, String> {
        let serial = || str::from_utf8(record.headers.first()?.value.as_ref()?).ok()?.parse().ok();
        let is_it =
            |sent: &Sent| record.key.as_ref() == Some(&sent.key) && record.value == sent.value;
        let serial = serial().filter(|serial: &Serial| self.sent.get(*serial).is_some_and(is_it));
        serial.ok_or(format!("offset {} holds a record that was never sent", record.offset))
    }

    /// Takes each replica's start and records. Promises from before `last_loss` do not bind.
    pub fn judge(&self, logs: &[(Offset, Vec<Record>)], last_loss: Option<LeaderEpoch>) -> Verdict {
        let identify = |record: &Record| Ok((record.offset, self.identify(record)?));
        let stored = logs.iter().map(|(_, log)| log.iter().map(identify).collect());
        let stored = stored.collect::<Result<Vec<BTreeMap<_, _>>, String>>()?;
        let binding = self.promises.iter().filter(|promise| promise.epoch >= last_loss);
        let promised = binding.map(|promise| (&promise.offset, &promise.serial));
        let mut all = BTreeMap::new();
        for (offset, serial) in stored.iter().flatten().chain(promised) {
            if let Some(other) = all.insert(*offset, *serial).filter(|other| other != serial) {
                return Err(format!("records {other} and {serial} share offset {offset}"));
            }
        }
        for ((start, _), stored) in logs.iter().zip(&stored) {
            self.check_start(*start, last_loss)?;
            self.check_none_is_lost(*start, &all, stored)?;
        }
        self.check_none_is_doubled_or_refused(&all)?;
        self.check_order(&all)
    }

    fn check_start(&self, start: Offset, last_loss: Option<LeaderEpoch>) -> Verdict {
        let (acked, epoch) = self.trim_acked;
        match self.may_start_at(start) && (start >= acked || epoch < last_loss) {
            true => Ok(()),
            false => Err(format!("it starts at {start}, not from {acked} to {}", self.trim_asked)),
        }
    }

    fn check_none_is_lost(
        &self,
        start: Offset,
        all: &BTreeMap<Offset, Serial>,
        stored: &BTreeMap<Offset, Serial>,
    ) -> Verdict {
        let mut latest = BTreeMap::new();
        latest.extend(all.iter().map(|(offset, serial)| (&self.sent[*serial].key, *offset)));
        let holds_key = |key| stored.values().any(|serial| self.sent[*serial].key == key);
        for (offset, serial) in all.range(start..).filter(|(at, _)| !stored.contains_key(at)) {
            let Sent { key, value, .. } = &self.sent[*serial];
            // A tombstone may go only with all that it deletes.
            let is_outdated = latest[key] > *offset || (value.is_none() && !holds_key(key));
            if self.kind != Kind::Compacted || !is_outdated {
                return Err(format!("record {serial} at offset {offset} is lost"));
            }
        }
        Ok(())
    }

    fn check_none_is_doubled_or_refused(&self, all: &BTreeMap<Offset, Serial>) -> Verdict {
        let mut offsets = BTreeMap::new();
        for (offset, serial) in all {
            if let Some(first) = offsets.insert(serial, offset) {
                return Err(format!("record {serial} is doubled, at {first} and {offset}"));
            } else if self.sent[*serial].is_refused {
                return Err(format!("record {serial} was refused, and is at offset {offset}"));
            }
        }
        Ok(())
    }

    fn check_order(&self, all: &BTreeMap<Offset, Serial>) -> Verdict {
        let mut last = BTreeMap::new();
        for (offset, serial) in all {
            let before = self.sent[*serial].producer.and_then(|id| last.insert(id, serial));
            if before > Some(serial) {
                return Err(format!("record {serial} at offset {offset} is out of order"));
            }
        }
        Ok(())
    }
}

/// Records 0 to 4 of one producer share a key. The first two are acked, and the last is refused.
fn verdict(kind: Kind, start: i64, log: &[(i64, Serial)]) -> Verdict {
    let (mut history, key) = (History::new(kind), Bytes::from("k"));
    let values = [Some("a".into()), None, Some("c".into()), Some("d".into()), Some("e".into())];
    let headers = values.clone().map(|value| history.send(key.clone(), value, Some(1)).1);
    (0..2).for_each(|serial| history.ack(serial, Offset(serial as i64), None));
    history.refuse(4);
    let record = |&(offset, serial): &(i64, Serial)| Record {
        offset: Offset(offset),
        timestamp: Default::default(),
        key: Some(key.clone()),
        value: values[serial % 5].clone(),
        headers: headers.get(serial).into_iter().cloned().collect(),
    };
    history.judge(&[(Offset(start), log.iter().map(record).collect())], None)
}

#[test]
fn the_checks_find_each_anomaly() {
    assert_eq!(verdict(Kind::Plain, 0, &[(0, 0), (1, 1), (2, 2)]), Ok(()));
    assert_eq!(verdict(Kind::Compacted, 0, &[]), Ok(()));
    assert_eq!(verdict(Kind::Expiring, 1, &[(1, 1)]), Ok(()));
    for (kind, start, log, anomaly) in [
        (Kind::Plain, 0, &[(0, 0)][..], "is lost"),
        (Kind::Compacted, 0, &[(0, 0)], "is lost"),
        (Kind::Plain, 1, &[(1, 1)], "starts at"),
        (Kind::Plain, 0, &[(0, 0), (1, 2)], "share offset"),
        (Kind::Plain, 0, &[(0, 0), (1, 1), (2, 1)], "doubled"),
        (Kind::Plain, 0, &[(0, 0), (1, 1), (2, 4)], "refused"),
        (Kind::Plain, 0, &[(0, 0), (1, 1), (2, 5)], "never sent"),
        (Kind::Plain, 0, &[(0, 0), (1, 1), (2, 3), (3, 2)], "out of order"),
    ] {
        let found = verdict(kind, start, log).unwrap_err();
        assert!(found.contains(anomaly), "{found}");
    }
}
