//! The JSON API. Its routes and fields are a promise to scripts: `docs/console.md` lists them.

mod brokers;
mod field;
mod groups;
mod load;
mod moves;
mod page;
mod partitions;
mod records;
mod settings;
mod topics;

use axum::routing::{get, post, put};

use crate::node::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new()
        .route("/cluster", get(brokers::describe_cluster))
        .route("/safe-to-stop", get(brokers::is_this_safe_to_stop))
        .route("/load", get(load::of_live_brokers))
        .route("/settings", get(settings::of_this_broker).patch(settings::alter_cluster))
        .route("/brokers", get(brokers::list))
        .route("/brokers/{id}/safe-to-stop", get(brokers::is_safe_to_stop))
        .route("/brokers/{id}/drain", post(brokers::drain))
        .route("/brokers/{id}/resume", post(brokers::resume))
        .route("/brokers/{id}/settings", get(settings::of_broker).patch(settings::alter_broker))
        .route("/topics", get(topics::list).post(topics::create))
        .route("/topics/{topic}", get(topics::describe).delete(topics::delete))
        .route("/topics/{topic}/configs", get(settings::of_topic).patch(settings::alter_topic))
        .route("/topics/{topic}/partition-count", put(topics::grow))
        .route("/topics/{topic}/replication-factor", put(moves::set_replication_factor))
        .route("/topics/{topic}/partitions", get(partitions::list))
        .route("/topics/{topic}/partitions/{partition}/records", get(records::read))
        .route("/groups", get(groups::list))
        .route("/groups/{group}", get(groups::describe).delete(groups::delete))
        .route("/groups/{group}/members", get(groups::members))
        .route("/groups/{group}/offsets", get(groups::offsets))
        .route("/moves", get(moves::list).post(moves::reassign))
        .route("/moves/cancel", post(moves::cancel))
        .route("/moves/rebalance", post(moves::rebalance))
        .route("/leaders/elect-preferred", post(moves::elect_preferred_leaders))
}
