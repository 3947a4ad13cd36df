//! Every metric's name, help and value. Each name gets `chiplog_` in front, and a counter's `_total`
//! behind.

use std::fmt;
use std::sync::Arc;

use chiplog_client::{BrokerLoad, BrokerState, ClusterInfo, ShardLoad};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::exposition::Writer;
use super::group_lag::GroupLag;

#[derive(Debug)]
pub(super) struct Scrape {
    pub(super) node_id: i32,
    pub(super) cluster: ClusterInfo,
    pub(super) load: BrokerLoad,
    pub(super) group_lag: Option<Arc<GroupLag>>,
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut Writer(encoder);
        write_path(out, &self.load)?;
        cores(out, &self.load.shards)?;
        replication(out, &self.load)?;
        log_dirs(out, &self.load)?;
        cluster(out, &self.cluster, self.node_id)?;
        self.group_lag.as_ref().map_or(Ok(()), |lag| groups(out, lag))
    }
}

fn gauge(value: impl TryInto<i64>) -> ConstGauge {
    ConstGauge::new(value.try_into().unwrap_or(i64::MAX))
}

fn write_path(out: &mut Writer, load: &BrokerLoad) -> fmt::Result {
    out.histogram(
        "commit_lag_seconds",
        "From the leader's append to the commit, of each batch at acks=all.",
        &load.commit_lag,
    )?;
    out.histogram("sync_seconds", "How long each write to a journal took.", &load.sync_time)?;
    let refusals = load.refusals.iter().map(|(error, count)| (error, ConstCounter::new(*count)));
    out.family("refused_batches", "Batches that were refused.", "error", refusals)
}

fn cores(out: &mut Writer, shards: &[ShardLoad]) -> fmt::Result {
    let cores = || shards.iter().enumerate();
    let cpu = cores().map(|(core, it)| (core, ConstCounter::new(it.cpu_time.as_secs_f64())));
    out.family("cpu_seconds", "CPU time of the core's thread.", "core", cpu)?;
    let leaders = cores().map(|(core, it)| (core, gauge(it.leaders)));
    out.family("leaders", "Partitions that the core leads.", "core", leaders)?;
    let replicas = cores().map(|(core, it)| (core, gauge(it.replicas)));
    out.family("replicas", "Partitions that the core holds.", "core", replicas)?;

    let mut counter = |name, help, count: fn(&ShardLoad) -> u64| {
        out.family(
            name,
            help,
            "core",
            cores().map(|(core, it)| (core, ConstCounter::new(count(it)))),
        )
    };
    counter("produced_records", "Records appended as a leader.", |it| it.records_in)?;
    counter("produced_bytes", "Bytes appended as a leader.", |it| it.bytes_in)?;
    counter("copied_bytes", "Bytes appended as a follower.", |it| it.bytes_copied)?;
    counter("sent_bytes", "Bytes written to clients' connections.", |it| it.bytes_out)
}

fn replication(out: &mut Writer, load: &BrokerLoad) -> fmt::Result {
    let [shrinks, expands] = [load.isr_shrinks, load.isr_expands].map(ConstCounter::new);
    out.single("isr_shrinks", "Replicas that left the ISR of a partition led here.", shrinks)?;
    out.single("isr_expands", "Replicas that joined the ISR of a partition led here.", expands)?;
    let open = load.pipelines.iter().map(|it| (it.follower, gauge(it.count)));
    out.family("pipelines", "Open pipelines to the follower.", "follower", open)?;
    out.family(
        "pipeline_window_bytes",
        "What the fullest pipeline may still send before it waits for the follower.",
        "follower",
        load.pipelines.iter().map(|it| (it.follower, gauge(it.least_credit_bytes))),
    )
}

fn log_dirs(out: &mut Writer, load: &BrokerLoad) -> fmt::Result {
    let states = load.log_dirs.iter().map(|it| (&it.path, gauge(it.is_online)));
    out.family("log_dir_online", "0 once the log directory has failed.", "path", states)?;
    // One that has failed has no sizes, and must not pass for a full one.
    let online = || load.log_dirs.iter().filter(|it| it.is_online);
    let used = online().map(|it| (&it.path, gauge(it.used_bytes)));
    out.family("log_dir_used_bytes", "Used space of its file system.", "path", used)?;
    let free = online().map(|it| (&it.path, gauge(it.free_bytes)));
    out.family("log_dir_free_bytes", "Free space of its file system.", "path", free)
}

fn cluster(out: &mut Writer, cluster: &ClusterInfo, node_id: i32) -> fmt::Result {
    let ClusterInfo { partitions, under_replicated, below_minimum, offline, moving, .. } = *cluster;
    for (name, help, count) in [
        ("cluster_partitions", "Partitions of all topics.", partitions),
        (
            "cluster_under_replicated_partitions",
            "Partitions with a replica out of sync.",
            under_replicated,
        ),
        (
            "cluster_below_minimum_partitions",
            "Partitions below min.insync.replicas.",
            below_minimum,
        ),
        ("cluster_offline_partitions", "Partitions with no leader.", offline),
        ("cluster_moving_partitions", "Partitions whose replicas are moving.", moving),
    ] {
        out.single(name, help, gauge(count))?;
    }
    let states = [BrokerState::Live, BrokerState::Fenced, BrokerState::Stopped].into_iter();
    let count = |state| gauge(cluster.brokers.iter().filter(|it| it.state == state).count());
    out.family(
        "cluster_brokers",
        "Registered brokers.",
        "state",
        states.map(|it| (it, count(it))),
    )?;
    let controller = cluster.controller;
    out.single(
        "cluster_has_controller",
        "0 while nothing can fail over.",
        gauge(controller.is_some()),
    )?;
    out.single("is_controller", "1 on the controller.", gauge(controller == Some(node_id)))
}

fn groups(out: &mut Writer, lag: &GroupLag) -> fmt::Result {
    let records = lag.records.iter().map(|(group, records)| (group, gauge(*records)));
    out.family("group_lag_records", "Records that the group has yet to read.", "group", records)?;
    out.single(
        "group_lag_up",
        "0 if the groups could not be listed.",
        gauge(lag.left_out.is_some()),
    )?;
    let left_out = gauge(lag.left_out.unwrap_or(0));
    out.single(
        "group_lag_left_out_groups",
        "Groups past the cap, or not measured in time.",
        left_out,
    )
}
