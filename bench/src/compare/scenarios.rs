//! What each kind of row does to a cluster, and the figures that it takes.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::time::sleep;

use super::cluster::Cluster;
use super::process::Process;
use super::rows::{self, Kind, Load, Row};
use super::turn::{Timing, Turn};
use super::{Result, failure};
use crate::topics::Topics;
use crate::{Report, transactions};

/// A new Chiplog writes its whole journal once, and a JVM goes on compiling after its start.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const STORED_BYTES: u64 = 10_000_000_000;
const BULK_TIME: Duration = Duration::from_secs(5);
const MAX_BULK_ROUNDS: usize = 120;
/// The least that Kafka takes.
const LEAST_SEGMENT_BYTES: u64 = 1 << 20;

/// Starts the cluster unless it runs, and fills `turn` in as it goes.
pub(super) async fn play(
    cluster: &mut Cluster,
    row: &Row,
    timing: Timing,
    turn: &mut Turn,
) -> Result<()> {
    let began = Instant::now();
    cluster.start().await?;
    if !cluster.is_kafka && !row.starts_cold() {
        sleep(SETTLING_TIME.min(timing.warmup / 2)).await;
    }
    match row.kind {
        Kind::Steady | Kind::Replication | Kind::Long => {
            steady(cluster, row, &[], timing, turn).await
        }
        Kind::Retention => {
            // A segment goes once three more are full, which is at half of what is written.
            let each_bytes = row.written_bytes(timing) / u64::from(row.load.partitions);
            let segment_bytes = (each_bytes / 8).clamp(LEAST_SEGMENT_BYTES, 1 << 30);
            let retention =
                [("retention.bytes", 3 * segment_bytes), ("segment.bytes", segment_bytes)];
            steady(cluster, row, &retention, timing, turn).await
        }
        Kind::Saturation => {
            let retention = [("retention.bytes", 32 << 20), ("segment.bytes", 16 << 20)];
            steady(cluster, row, &retention, timing, turn).await
        }
        Kind::Transactions => {
            let report = transact(cluster, row.load, (timing.warmup, timing.duration)).await?;
            let (commit, whole) = (report.commit_us, report.transaction_us);
            turn.set("transactions_per_s", report.transactions_per_s);
            for (figure, time_us) in [
                ("commit_p50_ms", commit.p50),
                ("commit_p99_ms", commit.p99),
                ("transaction_p50_ms", whole.p50),
                ("transaction_p99_ms", whole.p99),
            ] {
                turn.set(figure, time_us as f64 / 1e3);
            }
            cluster.check_running()
        }
        Kind::Empty => {
            cluster.new_topic(1, &[]).await?;
            turn.set("first_topic_s", began.elapsed().as_secs_f64());
            sleep(SETTLING_TIME).await;
            footprint(cluster, turn)
        }
        Kind::IdleAndRestarts | Kind::Scale => {
            idle_and_restarts(cluster, row, timing.duration, turn).await
        }
        Kind::Failover { signal, hits_controller } => {
            let controller = cluster.controller().await?;
            let victim = if hits_controller { controller } else { controller % cluster.size() + 1 };
            failover(cluster, row, (victim, signal), timing, turn).await
        }
    }
}

/// Mostly small requests, which take the JIT longest, and then large ones.
pub(super) async fn warm_up(cluster: &mut Cluster, row: &Row, time: Duration) -> Result<()> {
    if time.as_millis() == 0 {
        return Ok(());
    }
    if row.kind == Kind::Transactions {
        transact(cluster, rows::MANY_TRANSACTIONS, (Duration::ZERO, time)).await?;
        return cluster.tidy().await;
    }
    let topic = cluster.new_topic(16, &[]).await?;
    let rate = if cluster.size() == 1 { 10_000 } else { 5_000 };
    write(cluster, &topic, rows::paced(16, rate), time * 19 / 20).await?;
    write(cluster, &topic, rows::full_speed(16), time / 20).await?;
    cluster.tidy().await
}

async fn write(cluster: &Cluster, topic: &str, load: Load, time: Duration) -> Result<Report> {
    cluster.load(topic, load, (Duration::ZERO, time))?.report().await
}

async fn transact(
    cluster: &mut Cluster,
    load: Load,
    times: (Duration, Duration),
) -> Result<transactions::Report> {
    let topic = cluster.new_topic(load.partitions, &[]).await?;
    cluster.load(&topic, load, times)?.output().await
}

async fn steady(
    cluster: &mut Cluster,
    row: &Row,
    configs: &[(&str, u64)],
    timing: Timing,
    turn: &mut Turn,
) -> Result<()> {
    let topic = cluster.new_topic(row.load.partitions, configs).await?;
    let changes_before = if row.brokers > 1 { cluster.changes(&topic).await? } else { Vec::new() };
    let cpu_before_s = cluster.sum(Process::cpu_s)?;
    let report =
        cluster.load(&topic, row.load, (timing.warmup, row.duration(timing)))?.report().await;
    report.iter().for_each(|report| turn.keep_if_faulty(report.clone()));
    cluster.check_running()?;
    let (report, cpu_s) = (report?, cluster.sum(Process::cpu_s)? - cpu_before_s);
    if report.acked > 0 {
        let acked_mb = report.acked as f64 * report.record_bytes as f64 / 1e6;
        let backlog_mb = report.backlog.map_or(0.0, |drain| drain.mb);
        turn.set("cpu_s_per_gb", cpu_s * 1e3 / (acked_mb + backlog_mb));
    }
    turn.set_report(row, report);
    if !changes_before.is_empty() {
        for ((name, after), (_, before)) in
            cluster.changes(&topic).await?.into_iter().zip(changes_before)
        {
            turn.set(name, after - before);
        }
    }
    footprint(cluster, turn)
}

fn footprint(cluster: &Cluster, turn: &mut Turn) -> Result<()> {
    turn.set("memory_mb", cluster.sum(Process::memory_mb)?);
    turn.set("open_files", cluster.sum(Process::open_files)?);
    Ok(())
}

async fn failover(
    cluster: &mut Cluster,
    row: &Row,
    (victim, signal): (usize, Signal),
    timing: Timing,
    turn: &mut Turn,
) -> Result<()> {
    let topic = cluster.new_topic(row.load.partitions, &[]).await?;
    let mut generator = cluster.load(&topic, row.load, (SETTLING_TIME, row.duration(timing)))?;
    generator.until_it_measures().await?;
    cluster.process(victim)?.signal(signal)?;
    let report = generator.report().await?;
    cluster.kill(victim);
    let (longest, failed) = (report.commit_lag_us.map(|lags| lags.max), report.failed);
    turn.report = Some(report);
    match longest {
        Some(lag_us) if failed == 0 => turn.set("longest_lag_s", lag_us as f64 / 1e6),
        _ => return Err(failure(format_args!("{failed} records were never acknowledged"))),
    }
    cluster.check_running()
}

async fn idle_and_restarts(
    cluster: &mut Cluster,
    row: &Row,
    time: Duration,
    turn: &mut Turn,
) -> Result<()> {
    let (load, began) = (row.load, Instant::now());
    let topic = cluster.new_topic(load.partitions, &[]).await?;
    turn.set("creation_s", began.elapsed().as_secs_f64());
    let one_record_each =
        Duration::from_secs(load.partitions.div_ceil(load.rate.unwrap_or(1)).into());
    let (busy_time, idle_time) = ((time / 3).max(one_record_each), time * 2 / 3);
    let report = write(cluster, &topic, load, busy_time).await?;
    let mut acked = report.acked;
    turn.report = Some(report);
    // Past the checkpoints that follow the last write.
    sleep(time * 3 / 2).await;
    let cpu_before_s = cluster.sum(Process::cpu_s)?;
    sleep(idle_time).await;
    let cpu_s = cluster.sum(Process::cpu_s)? - cpu_before_s;
    turn.set("idle_cpu_percent", 100.0 * cpu_s / idle_time.as_secs_f64());
    footprint(cluster, turn)?;
    turn.set("restart_idle_s", restart(cluster, &topic, load.partitions, acked).await?);
    if row.kind == Kind::Scale {
        return Ok(());
    }
    for (figure, adds_bulk) in [("restart_busy_s", false), ("restart_busy_10gb_s", true)] {
        if adds_bulk {
            store_bulk(cluster, turn).await?;
        }
        let report = write(cluster, &topic, load, busy_time).await?;
        acked += report.acked;
        turn.keep_if_faulty(report);
        turn.set(figure, restart(cluster, &topic, load.partitions, acked).await?);
    }
    Ok(())
}

async fn store_bulk(cluster: &mut Cluster, turn: &mut Turn) -> Result<()> {
    let (topic, mut stored_bytes) = (cluster.new_topic(16, &[]).await?, 0);
    for _ in 0..MAX_BULK_ROUNDS {
        let report = write(cluster, &topic, rows::full_speed(16), BULK_TIME).await?;
        stored_bytes += report.acked * report.record_bytes as u64;
        turn.keep_if_faulty(report);
        if stored_bytes >= STORED_BYTES {
            return Ok(());
        }
    }
    Err(failure(format_args!("only {} MB of 10 GB could be stored", stored_bytes / 1_000_000)))
}

/// The seconds from a start after SIGKILL until every partition of the topic tells its end.
async fn restart(cluster: &mut Cluster, topic: &str, partitions: u32, acked: u64) -> Result<f64> {
    cluster.kill(1);
    let began = Instant::now();
    cluster.start().await?;
    let ends = cluster.kafka_admin().await?.end_offsets(&Topics::one(topic, partitions)).await?;
    match ends.iter().sum::<i64>() as u64 {
        kept if kept < acked => Err(failure(format_args!("{kept} of {acked} records survived"))),
        _ => Ok(began.elapsed().as_secs_f64()),
    }
}
