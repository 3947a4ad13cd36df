//! What an operator does to a cluster under load, with no client error and nothing lost.

use chiplog_client::Client;
use serde_json::{Value, json};

use crate::commands::{fail, json_of, succeed};
use crate::harness::{Broker, Cluster, wait_until};
use crate::load::{Load, PARTITIONS, await_isr_size, create};

/// Not yet started. The first three vote.
fn cluster_of(shards: &[usize]) -> Cluster {
    let mut cluster = Cluster::new(shards, 3);
    // The tests' own disk may be nearly full.
    cluster.set("auto.move.max.disk.percent", 100);
    cluster
}

fn of_each_broker(through: &Broker, field: &str) -> Value {
    let status = json_of(through, "cluster status");
    status["brokers"].as_array().unwrap().iter().map(|broker| broker[field].clone()).collect()
}

fn await_counts(through: &Broker, field: &str, counts: Value) {
    wait_until(&format!("the brokers' {field} are {counts}"), || {
        of_each_broker(through, field) == counts
    });
}

fn has_log(broker: &Broker) -> bool {
    let mut names = broker.data_dir().read_dir().unwrap().map(|it| it.unwrap().file_name());
    names.any(|name| name.to_string_lossy().starts_with("t-"))
}

#[test]
fn a_rolling_restart_drains_each_broker_and_waits_until_it_is_safe_to_stop() {
    let mut cluster = cluster_of(&[1, 2, 3]);
    cluster.start_all();
    create(&cluster[1], &[]);
    let load = Load::start(&cluster);
    for id in 1..=3 {
        let other = id % 3 + 1;
        await_isr_size(&cluster[other], 3);
        succeed(&cluster[other], &format!("cluster drain {id}"), b"");
        assert_eq!(of_each_broker(&cluster[other], "leaders")[id - 1], 0);
        let is_safe = || of_each_broker(&cluster[other], "safe_to_stop")[id - 1] == true;
        wait_until("it is safe to stop", is_safe);
        succeed(&cluster[other], &format!("cluster safe-to-stop {id}"), b"");
        cluster[id].stop();
        load.await_progress();
        wait_until("the other is needed", || {
            of_each_broker(&cluster[other], "safe_to_stop")[other - 1] == false
        });
        fail(
            &cluster[other].bootstrap(),
            &format!("cluster safe-to-stop {other}"),
            b"",
            1,
            "no majority",
        );
        cluster[id].start();
        await_isr_size(&cluster[other], 3);
        succeed(&cluster[other], &format!("cluster resume {id}"), b"");
    }
    load.finish();
}

#[test]
fn a_fourth_broker_takes_its_share_and_is_decommissioned_again() {
    let mut cluster = cluster_of(&[1, 2, 3, 2]);
    cluster.brokers[..3].iter_mut().for_each(Broker::spawn);
    cluster.brokers[..3].iter_mut().for_each(Broker::wait_until_ready);
    create(&cluster[1], &["--replication-factor", "2"]);
    let load = Load::start(&cluster);
    load.await_progress();
    cluster[4].start();
    assert_eq!(json_of(&cluster[4], "cluster rebalance --dry-run").as_array().unwrap().len(), 3);
    assert_eq!(of_each_broker(&cluster[4], "replicas"), json!([4, 4, 4, 0]));
    succeed(&cluster[4], "cluster config auto.balance.delay.ms=0", b"");
    await_counts(&cluster[1], "replicas", json!([3, 3, 3, 3]));
    load.await_progress();

    fail(&cluster[1].bootstrap(), "cluster decommission 3", b"", 1, "is a voter");
    assert_eq!(json_of(&cluster[1], "cluster decommission 4")["outcome"], "empty");
    cluster[4].stop();
    await_counts(&cluster[1], "replicas", json!([4, 4, 4]));
    load.await_progress();
    load.finish();
}

#[test]
fn a_replication_factor_goes_from_one_to_three_and_a_killed_brokers_replicas_are_rebuilt() {
    let mut cluster = cluster_of(&[1, 2, 3, 2]);
    cluster.set("auto.replace.dead.broker.ms", 500).start_all();
    await_counts(&cluster[1], "replicas", json!([0, 0, 0, 0]));
    create(&cluster[1], &["--replication-factor", "1"]);
    let load = Load::start(&cluster);
    load.await_progress();
    succeed(&cluster[1], "topic alter t --replication-factor 3", b"");
    await_isr_size(&cluster[1], 3);
    cluster[2].kill();
    await_counts(&cluster[1], "replicas", json!([PARTITIONS, 0, PARTITIONS, PARTITIONS]));
    load.await_progress();
    load.finish();
}

#[test]
fn a_throttled_move_is_listed_and_cancelled_and_a_finished_one_removes_the_old_files() {
    let mut cluster = cluster_of(&[1, 2, 1]);
    cluster.start_all();
    let (broker, input) = (&cluster[1], format!("{}\n", "x".repeat(200_000)));
    succeed(broker, "topic create t --replica-assignment 1", b"");
    succeed(broker, "produce t", input.as_bytes());
    succeed(broker, "cluster config --broker 2 follower.replication.throttled.rate=1", b"");
    succeed(broker, "cluster move t 0 --to 2 --no-wait", b"");
    wait_until("every broker knows", || json_of(&cluster[3], "cluster moves") != json!([]));
    let listed = &json_of(&cluster[3], "cluster moves")[0];
    assert_eq!(
        ["from", "to", "copied_bytes"].map(|it| &listed[it]),
        [&json!([1]), &json!([2]), &json!(0)]
    );
    succeed(broker, "cluster moves --cancel", b"");
    assert_eq!(json_of(broker, "cluster moves"), json!([]));

    assert!(has_log(broker));
    succeed(broker, "cluster move t 0 --to 3", b"");
    wait_until("the old files are gone", || !has_log(broker));
    assert_eq!(succeed(broker, "consume t --until-end", b""), input.as_bytes());
    fail(
        &broker.bootstrap(),
        "cluster move t 0 --to 3:9",
        b"",
        1,
        "broker 9, which does not exist",
    );
}

#[test]
fn a_changed_setting_counts_at_once_and_after_a_restart() {
    let mut broker = Broker::started(2);
    succeed(&broker, "cluster config num.partitions=4", b"");
    fail(&broker.bootstrap(), "cluster config cores=4", b"", 1, "needs a restart");
    broker.kill();
    broker.start();
    succeed(&broker, "topic create t", b"");
    assert_eq!(json_of(&broker, "cluster status")["partitions"]["total"], 4);
    let shown = json_of(&broker, "cluster config");
    for (key, value, source, needs_restart) in
        [("num.partitions", "4", "cluster", false), ("cores", "2", "file", true)]
    {
        let row =
            json!({ "key": key, "value": value, "source": source, "needs_restart": needs_restart });
        assert!(shown.as_array().unwrap().contains(&row), "{shown}");
    }
}

#[tokio::test]
async fn a_brokers_load_counts_what_it_took_and_refused() {
    let broker = Broker::started(2);
    succeed(&broker, "topic create t --partitions 2", b"");
    succeed(&broker, "produce t", b"a\nb\nc\n");
    succeed(&broker, "topic create keyed --config cleanup.policy=compact", b"");
    fail(&broker.bootstrap(), "produce keyed", b"a\n", 1, "key");
    let load = Client::connect(&broker.bootstrap()).await.unwrap().broker_load(1).await.unwrap();
    assert_eq!(
        load.shards
            .iter()
            .map(|it| (it.records_in, it.leaders))
            .fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1)),
        (3, 3)
    );
    assert!((1..=3).contains(&load.commit_lag.buckets.iter().map(|it| it.1).sum::<u64>()));
    assert!(!load.sync_time.sum.is_zero() && load.log_dirs[0].free_bytes > 0);
    assert_eq!(load.refusals, [("InvalidRecord".to_owned(), 1)]);
}

#[test]
fn a_replica_moves_to_another_disk_and_is_found_there_after_a_crash() {
    let mut broker = Broker::new(2);
    let (first, second) = (broker.data_dir(), broker.dir.path().join("second"));
    broker.set("log.dirs", format!("{},{}", first.display(), second.display())).start();
    let input = format!("{}\n", "x".repeat(999)).repeat(5000);
    succeed(&broker, "topic create t --config segment.bytes=1048576", b"");
    succeed(&broker, "produce t", input.as_bytes());
    let order = "cluster move t 0 --broker 1 --log-dir";
    fail(&broker.bootstrap(), &format!("{order} /elsewhere"), b"", 1, "log.dirs");
    broker.run(
        &[&order.split(' ').collect::<Vec<_>>()[..], &[second.to_str().unwrap()]].concat(),
        b"",
    );
    assert!(second.join("t-0").exists() && !first.join("t-0").exists());
    broker.kill();
    broker.start();
    assert_eq!(succeed(&broker, "consume t --until-end", b""), input.as_bytes());
}

#[tokio::test]
async fn quotas_outlast_a_restart_and_one_address_gets_only_its_share_of_connections() {
    let mut broker = Broker::started(1);
    succeed(&broker, "cluster quota --client-default producer_byte_rate=1000", b"");
    fail(
        &broker.bootstrap(),
        "cluster quota --client a request_percentage=5",
        b"",
        1,
        "is no quota",
    );
    broker.kill();
    broker.set("max.connections.per.ip", 1).start();
    let client = Client::connect(&broker.bootstrap()).await.unwrap();
    let quotas = client.list_quotas().await.unwrap();
    assert_eq!(
        (&quotas[0].scope.client_id, quotas[0].producer_byte_rate),
        (&Some(None), Some(1000))
    );
    assert!(Client::connect(&broker.bootstrap()).await.is_err());
    assert!(broker.log().contains("from 127.0.0.1 beyond 1"));
}
