//! The real data path: threads, files, signals and restarts.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use chiplog_core::batch::split;

use crate::harness::{Broker, chiplog, run_with_input, succeeded, wait_until};

/// Lines of every length from nothing up, in several scripts, with no newline after the last.
fn text(size_bytes: usize) -> Vec<u8> {
    let words = ["plain ", "naïve ", "Größe ", "журнал ", "日志 ", "🪵", "\t", "\r"];
    let (mut text, mut line) = (Vec::with_capacity(size_bytes + 1000), 0usize);
    while text.len() < size_bytes {
        line += 1;
        if line % 11 != 0 {
            text.extend(line.to_string().bytes());
            (0..line * 7919 % 40).for_each(|n| text.extend(words[(line + n * n) % 8].bytes()));
        }
        text.push(b'\n');
    }
    text.extend(b"the end");
    text
}

fn consume_all(broker: &Broker, topic: &str) -> Vec<u8> {
    broker.run(&["consume", topic, "--until-end"], b"")
}

fn sorted_lines(text: &[u8]) -> Vec<&[u8]> {
    let mut lines: Vec<_> = text.split(|byte| *byte == b'\n').collect();
    lines.sort();
    lines
}

fn segments(partition: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(partition).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut segments: Vec<_> =
        files.filter(|path| path.extension() == Some("log".as_ref())).collect();
    segments.sort();
    segments
}

#[test]
fn a_text_of_100_mb_comes_back_line_for_line_also_after_sigkill_and_with_other_cores() {
    let mut broker = Broker::started(2);
    let (mut large, mut spread) = (text(100_000_000), text(3_000_000));
    broker.run(&["topic", "create", "large", "--config", "segment.bytes=30000000"], b"");
    broker.run(&["topic", "create", "spread", "--partitions", "7"], b"");
    broker.run(&["produce", "large"], &large);
    large.push(b'\n');
    assert!(consume_all(&broker, "large") == large);
    broker.run(&["produce", "spread"], &spread);
    spread.push(b'\n');

    for cores in [3, 1] {
        broker.kill();
        broker.set("cores", cores).start();
        assert!(consume_all(&broker, "large") == large, "with {cores} cores");
        assert!(sorted_lines(&consume_all(&broker, "spread")) == sorted_lines(&spread));
    }
}

#[test]
fn each_core_has_a_pinned_shard_with_partitions_and_every_log_is_open_for_direct_io() {
    let cpus = std::thread::available_parallelism().unwrap().get().min(2);
    let mut broker = Broker::new(cpus);
    broker.set("cores.pin", true).start();
    broker.run(&["topic", "create", "t", "--partitions", "4"], b"");
    broker.run(&["produce", "t"], &text(4_000_000));
    let process = PathBuf::from(format!("/proc/{}", broker.pid()));

    let mut pinned_to = BTreeSet::new();
    for shard in 0..cpus {
        // glommio's helper threads inherit the name, and the shard's own is the oldest.
        let tasks = fs::read_dir(process.join("task")).unwrap().map(|task| task.unwrap().path());
        let statuses = tasks.filter_map(|task| fs::read_to_string(task.join("status")).ok());
        let status =
            statuses.into_iter().find(|s| s.starts_with(&format!("Name:\tshard-{shard}\n")));
        let allowed = field(&status.unwrap(), "Cpus_allowed_list:").to_owned();
        pinned_to
            .insert(allowed.parse::<usize>().unwrap_or_else(|_| panic!("allowed on {allowed}")));
    }
    assert_eq!(pinned_to.len(), cpus);

    let open_with_flags = |extension: &str| -> Vec<i32> {
        let descriptors = fs::read_dir(process.join("fd")).unwrap().map(|entry| entry.unwrap());
        let is_wanted = |path: PathBuf| path.extension() == Some(extension.as_ref());
        let wanted = descriptors.filter(|fd| {
            fs::read_link(fd.path()).is_ok_and(|path| {
                path.starts_with(broker.data_dir())
                    && !path.starts_with(broker.data_dir().join("metadata"))
                    && is_wanted(path)
            })
        });
        let info = wanted.map(|fd| fs::read_to_string(process.join("fdinfo").join(fd.file_name())));
        info.map(|info| i32::from_str_radix(field(&info.unwrap(), "flags:"), 8).unwrap()).collect()
    };
    wait_until("every partition has a segment", || open_with_flags("log").len() == 4);
    let direct = rustix::fs::OFlags::DIRECT.bits() as i32;
    assert!(open_with_flags("log").iter().all(|flags| flags & direct != 0));
    let direct_and_synced = direct | 0o10000;
    assert_eq!(open_with_flags("journal").len(), cpus);
    assert!(open_with_flags("journal").iter().all(|f| f & direct_and_synced == direct_and_synced));

    // A shard's manifest names exactly the partitions that it holds.
    broker.stop();
    for shard in 0..cpus {
        let manifest = fs::read(broker.data_dir().join(format!("journal/1-{shard}.manifest")));
        assert!(
            manifest.unwrap().windows(2).any(|bytes| bytes == b"\x01t"),
            "shard {shard} has none"
        );
    }
}

fn field<'a>(text: &'a str, name: &str) -> &'a str {
    text.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim()
}

#[test]
fn after_sigterm_a_segment_holds_kafkas_batches_and_nothing_else() {
    let mut broker = Broker::started(1);
    broker.run(&["produce", "t", "--compression", "zstd"], b"one\ntwo\n");
    broker.run(&["produce", "t"], b"three\n");
    broker.stop();
    let bytes = fs::read(broker.data_dir().join("t-0/00000000000000000000.log")).unwrap();
    let batches: Vec<_> = split(bytes.into()).map(Result::unwrap).collect();
    assert!(batches.iter().all(|(header, batch)| header.check_crc(batch).is_ok()));
    assert_eq!(batches.last().unwrap().0.end_offset().0, 3);
}

#[test]
fn log_dump_shows_records_that_only_the_journal_holds() {
    let mut broker = Broker::started(2);
    broker.run(&["produce", "t", "--key-separator", "="], b"k=\x1b[31m\n");
    let dump =
        || chiplog().args(["log", "dump", "--records"]).arg(broker.data_dir().join("t-0")).output();
    assert!(String::from_utf8_lossy(&dump().unwrap().stderr).contains("in use"));
    broker.kill();
    let dump = chiplog().args(["log", "dump", "--records"]).arg(broker.data_dir()).output();
    let dump = String::from_utf8(succeeded(dump.unwrap())).unwrap();
    assert!(dump.contains(r#"key="k" value="\u001b[31m""#), "{dump}");
}

#[test]
fn s4_damage_to_acked_records_is_reported_with_file_and_offset() {
    let mut broker = Broker::started(1);
    broker.run(&["produce", "t"], b"whole\n");
    broker.run(&["produce", "t"], &text(300_000));
    broker.stop();
    let verify = || chiplog().args(["log", "verify"]).arg(broker.data_dir()).output().unwrap();
    assert!(String::from_utf8(succeeded(verify())).unwrap().contains("whole=true"));

    let segment = &segments(&broker.data_dir().join("t-0"))[0];
    let mut bytes = fs::read(segment).unwrap();
    let second_batch = split(bytes.clone().into()).next().unwrap().unwrap().1.len();
    bytes[second_batch + 62] ^= 1;
    fs::write(segment, &bytes).unwrap();
    let report = format!("{segment:?} is damaged at byte {second_batch}");
    let verified = verify();
    assert_eq!(verified.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&verified.stderr).contains(&report));

    broker.start();
    let consumed = run_with_input(&mut broker.cli(&["consume", "t", "--until-end"]), b"");
    assert_eq!((consumed.status.code(), &consumed.stdout[..]), (Some(1), &b"whole\n"[..]));
    assert!(String::from_utf8_lossy(&consumed.stderr).contains(&report));
    assert_eq!(fs::read(segment).unwrap(), bytes);
}

#[test]
fn s10_a_disk_at_its_reserve_refuses_writes_and_serves_reads() {
    let mut broker = Broker::started(1);
    broker.run(&["produce", "t"], b"before\n");
    broker.kill();
    broker.set("log.dir.reserve.bytes", 1u64 << 50).start();
    let impatient = ["produce", "t", "-X", "delivery.timeout.ms=300"];
    let refused = run_with_input(&mut broker.cli(&impatient), b"refused\n");
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("is full"));
    assert_eq!(consume_all(&broker, "t"), b"before\n");
}

#[test]
fn retention_and_deletion_remove_files_in_every_log_directory() {
    let mut broker = Broker::new(1);
    let dirs = [broker.dir.path().join("a"), broker.dir.path().join("b")];
    broker.set("log.dirs", format!("{},{}", dirs[0].display(), dirs[1].display())).start();
    broker.run(
        &["topic", "create", "t", "--partitions", "2", "--config", "segment.bytes=1048576"],
        b"",
    );
    broker.run(&["produce", "t"], &text(8_000_000));
    let partitions = [dirs[0].join("t-0"), dirs[1].join("t-1")];
    wait_until("both have rolled", || partitions.iter().all(|dir| segments(dir).len() > 2));

    broker.run(&["topic", "alter", "t", "--config", "retention.ms=1"], b"");
    wait_until("the segments are gone", || partitions.iter().all(|dir| segments(dir).is_empty()));
    assert_eq!(consume_all(&broker, "t"), b"");

    broker.run(&["topic", "delete", "t"], b"");
    let only_ours = |dir: &PathBuf| {
        fs::read_dir(dir)
            .unwrap()
            .all(|e| !e.unwrap().file_name().to_string_lossy().starts_with("t-"))
    };
    wait_until("the directories are gone", || dirs.iter().all(only_ours));
}

#[test]
fn s4_lost_journals_stop_the_start_and_are_not_taken_for_a_new_directory() {
    let mut broker = Broker::started(1);
    broker.run(&["produce", "t"], b"only in the journal\n");
    broker.kill();
    fs::remove_dir_all(broker.data_dir().join("journal")).unwrap();
    let refused = broker.serve_command().output().unwrap();
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("current\" is damaged"));
}
