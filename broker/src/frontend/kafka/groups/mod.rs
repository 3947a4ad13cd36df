//! Consumer groups: `classic` and `assigned` have the members' requests in the two protocols,
//! `offsets` those about commits, and `admin` an operator's.

mod admin;
mod assigned;
mod classic;
mod offsets;

use chiplog_core::group::OFFSETS_TOPIC;
use chiplog_core::request::{
    BrokerDescription, GroupAction, GroupReply, GroupRequest, MemberRef, Request, Response,
};
use chiplog_core::transaction::TRANSACTIONS_TOPIC;
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::find_coordinator_response::Coordinator;
use chiplog_net::kafka::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use chiplog_net::kafka::protocol::StrBytes;

use super::Connection;
use super::failure::{Failure, code, code_and_message, distinct};
use super::partitions::refusal_in;
use crate::runtime::Env;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const SHARE_KEY: i8 = 2;
const FIRST_WITH_SEVERAL_KEYS: i16 = 4;

fn member(id: &str, instance: &Option<StrBytes>, epoch: i32) -> MemberRef {
    MemberRef { id: id.to_owned(), instance: instance.as_ref().map(ToString::to_string), epoch }
}

/// For the requests in which Kafka refuses an empty name.
fn check_named(group: &str) -> Result<(), Failure> {
    if group.is_empty() {
        Err(Failure::new(ResponseError::InvalidGroupId, "a group's name cannot be empty"))
    } else {
        Ok(())
    }
}

/// The outcome for each of `count` parts, or the refusal of all.
fn each(reply: Result<GroupReply, Failure>) -> Result<impl FnMut() -> i16, Failure> {
    let GroupReply::Each(results) = reply? else {
        unreachable!("a request gets its own kind of reply")
    };
    let mut results = results.into_iter();
    Ok(move || code(&results.next().expect("there is one for each").map_err(Failure::from)))
}

impl<E: Env> Connection<E> {
    async fn ask_group(&self, group: &str, action: GroupAction) -> Result<GroupReply, Failure> {
        match self
            .ask(Request::Group(Box::new(GroupRequest { group: group.to_owned(), action })))
            .await
        {
            Response::Group(reply) => Ok(reply),
            refused => Err(refusal_in(refused)),
        }
    }

    async fn coordinator_of(&self, key_type: i8, key: &str) -> Result<BrokerDescription, Failure> {
        let request = match key_type {
            GROUP_KEY => Request::FindCoordinator { group: key.to_owned() },
            TRANSACTION_KEY => Request::FindTransactionCoordinator { id: key.to_owned() },
            SHARE_KEY => {
                let message = "this release has no share groups";
                return Err(Failure::new(ResponseError::CoordinatorNotAvailable, message));
            }
            _ => {
                return Err(Failure::new(
                    ResponseError::InvalidRequest,
                    "there is no such kind of key",
                ));
            }
        };
        match self.ask(request).await {
            Response::Coordinator(broker) => Ok(broker),
            refused => Err(refusal_in(refused)),
        }
    }

    pub(super) async fn find_coordinator(
        &self,
        request: FindCoordinatorRequest,
        version: i16,
    ) -> FindCoordinatorResponse {
        let has_several = version >= FIRST_WITH_SEVERAL_KEYS;
        let topic = if request.key_type == GROUP_KEY { OFFSETS_TOPIC } else { TRANSACTIONS_TOPIC };
        let (mut coordinators, mut stuck) = (Vec::new(), None);
        for key in if has_several { request.coordinator_keys } else { vec![request.key] } {
            let result = match stuck.clone() {
                Some(why) => Err(why),
                None => self.coordinator_of(request.key_type, &key).await,
            };
            // Asking again would wait for the controller again.
            stuck = result.clone().err().filter(|why| {
                why.is(ResponseError::CoordinatorNotAvailable)
                    && self.view().topic_named(topic).is_none()
            });
            let mut found =
                Coordinator::default().with_key(key).with_node_id((-1).into()).with_port(-1);
            (found.error_code, found.error_message) = code_and_message(&result);
            if let Ok(BrokerDescription { id, address, .. }) = result {
                (found.node_id, found.host, found.port) =
                    (id.0.into(), address.host.into(), address.port.into());
            }
            coordinators.push(found);
        }
        if has_several {
            return FindCoordinatorResponse::default().with_coordinators(coordinators);
        }
        let Coordinator { node_id, host, port, error_code, error_message, .. } =
            coordinators.remove(0);
        let reply = FindCoordinatorResponse::default()
            .with_node_id(node_id)
            .with_host(host)
            .with_port(port);
        reply.with_error_code(error_code).with_error_message(error_message)
    }
}
