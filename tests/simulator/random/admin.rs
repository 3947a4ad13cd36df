//! An operator who trims a partition, one who deletes a topic and makes it again, and one who
//! moves replicas.

use chiplog_core::request::{
    ControlRequest, Destination, MoveOrder, Request, Response, TrimPartition,
};
use chiplog_core::{BrokerId, Offset};
use futures::future::join;

use super::plan::{Stakes, TopicPlan};
use super::run::{Run, Subject};
use crate::cluster::harness::topic_request;

pub async fn trim(run: &Run<'_>, subject: &Subject) {
    let trim = async || {
        let (broker, partition) = (run.likely_leader(subject)?, subject.id);
        let epoch = run.cluster.broker(broker)?.leader_epoch(partition);
        let end = subject.history.borrow().promised_end(run.last_loss(partition));
        let before = Offset((end.0 - run.below(12) as i64).max(0));
        let asked = subject.history.borrow().trim_asked;
        subject.history.borrow_mut().trim_asked = asked.max(before);
        let request = Request::Trim(vec![TrimPartition { partition, before: Some(before) }]);
        let Response::Trim(mut outcomes) = run.call(broker, request).await? else { panic!() };
        let start = outcomes.remove(0).result.ok()?;
        tracing::debug!("{subject}: trimmed to {start}");
        assert!(start >= before, "{subject}: a trim to {before} has stopped at {start}");
        subject.history.borrow_mut().trim_acked = (before, epoch);
        Some(())
    };
    while !run.is_calm() {
        run.pause(4000).await;
        trim().await;
    }
}

/// Each topic of that name gets clients of its own, which go on while it is being deleted.
pub async fn delete_and_create(run: &Run<'_>, topic: &TopicPlan) {
    let current = || run.cluster.quorum.view().topic_named(&topic.name).map(|topic| topic.id);
    let replicas: Vec<_> = topic.replicas.iter().map(Vec::as_slice).collect();
    let create = ControlRequest::CreateTopic(topic_request(&topic.name, &replicas, &topic.configs));
    let ask = async |request: &ControlRequest| {
        run.call(run.any_broker(), Request::Control(request.clone())).await;
        run.pause(100).await;
    };
    loop {
        while current().is_none() {
            ask(&create).await;
        }
        let id = current();
        let delete = async {
            run.cluster.sleep_ms(run.below(6000)).await;
            while !run.is_calm() && current() == id {
                ask(&ControlRequest::DeleteTopic { topic: topic.name.clone() }).await;
            }
        };
        join(run.exercise(topic), delete).await;
        if current() == id {
            return;
        }
        tracing::info!("{} has been deleted, and is made again", topic.name);
    }
}

/// For about half of all partitions, those of the coordinators too.
pub fn any_moves(run: &Run<'_>) -> ControlRequest {
    let (view, mut destinations) = (run.cluster.quorum.view(), Vec::new());
    let least = if run.plan.stakes == Stakes::OneCopy { 2 } else { 1 };
    for (id, _) in view.partitions_by_id().filter(|_| run.one_in(2)) {
        let mut brokers = Vec::from_iter(run.cluster.ids().map(BrokerId));
        brokers.sort_by_cached_key(|_| run.below(1000));
        brokers.truncate(run.any(&[0, least, 2, 3, 3]));
        let topic = view.topic(id.topic).unwrap().name.clone();
        destinations.push(Destination { topic, index: id.index, brokers });
    }
    ControlRequest::Move(MoveOrder::Assign(destinations))
}
