//! Who is asking, and whether they may. Every decision on access is made here.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use chiplog_core::metadata::{Address, Broker, Protocol};
use chiplog_core::security::{Acls, Identity, Operation, Resource};
use chiplog_core::settings::BrokerSettings;
use chiplog_core::{ErrorCode, Refusal, TopicId, quoted};
use chiplog_net::pipeline::Vouched;
use chiplog_storage::Slots;
use rustc_hash::FxHashSet;

use crate::frontend::{Quota, Reader, report};
use crate::runtime::Env;
use crate::shard::Shard;

/// Requests other than writes that one connection may have open.
const OPEN_REQUESTS: usize = 4;
const MAX_REMEMBERED_GRANTS: usize = 1024;

/// What has been allowed under some rules, so that a write does not search them.
#[derive(Default)]
struct Grants {
    acls: Option<Arc<Acls>>,
    topics: FxHashSet<(TopicId, Operation)>,
}

/// What a connection's requests have in common.
pub(crate) struct Caller {
    pub(super) who: Identity,
    /// It is a super user, or the broker has no authorizer.
    pub(super) is_unrestricted: bool,
    pub(super) is_at_console: bool,
    pub(super) protocol: Protocol,
    /// The name of the listener that it came in on.
    listener: String,
    grants: RefCell<Grants>,
    pub(super) open_requests: Slots,
    pub(crate) reader: Rc<Reader>,
    pub(crate) quota: Quota,
}

impl Caller {
    pub(crate) fn new(
        settings: &BrokerSettings,
        who: Identity,
        protocol: Protocol,
        listener: String,
    ) -> Self {
        Self {
            is_unrestricted: settings.authorizer.as_ref().is_none_or(|it| it.is_super(&who)),
            is_at_console: false,
            quota: Quota::of_user(&who.user),
            who,
            protocol,
            listener,
            grants: RefCell::default(),
            open_requests: Slots::new(OPEN_REQUESTS),
            reader: Rc::default(),
        }
    }

    pub(crate) fn at_console(
        settings: &BrokerSettings,
        Vouched { who, listener }: Vouched,
    ) -> Self {
        Self { is_at_console: true, ..Self::new(settings, who, Protocol::Native, listener) }
    }

    /// What that broker advertises for a listener like this caller's.
    pub(crate) fn address_of<'a>(&self, broker: &'a Broker) -> Option<&'a Address> {
        let mut endpoints = broker.profile.endpoints.iter();
        Some(
            &endpoints
                .find(|e| e.protocol == self.protocol && e.listener == self.listener)?
                .address,
        )
    }

    pub(crate) fn may<E: Env>(
        &self,
        shard: &Shard<E>,
        operation: Operation,
        resource: Resource<'_>,
    ) -> bool {
        let authorizer = shard.node.settings.authorizer.as_ref();
        authorizer.is_none_or(|it| {
            it.allows(&shard.topics.borrow().latest.acls, &self.who, operation, resource)
        })
    }

    /// A refusal is logged.
    pub(crate) fn authorize<E: Env>(
        &self,
        shard: &Shard<E>,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), Refusal> {
        if self.may(shard, operation, resource) {
            return Ok(());
        }
        let refusal = resource.refusal(&self.who, operation);
        report(shard, format_args!("refused a request from {}: {refusal}", self.who.host));
        Err(refusal)
    }

    pub(crate) fn authorize_topic<E: Env>(
        &self,
        shard: &Shard<E>,
        operation: Operation,
        id: TopicId,
    ) -> Result<(), Refusal> {
        if self.is_unrestricted {
            return Ok(());
        }
        let (topics, mut grants) = (shard.topics.borrow(), self.grants.borrow_mut());
        let is_current =
            grants.acls.as_ref().is_some_and(|acls| Arc::ptr_eq(acls, &topics.latest.acls));
        if is_current && grants.topics.contains(&(id, operation)) {
            return Ok(());
        } else if !is_current || grants.topics.len() == MAX_REMEMBERED_GRANTS {
            *grants = Grants { acls: Some(topics.latest.acls.clone()), ..Grants::default() };
        }
        let unknown =
            || Refusal::new(ErrorCode::UnknownTopicId, format!("no topic has the id {id}"));
        let topic = Resource::Topic(&topics.latest.topic(id).ok_or_else(unknown)?.name);
        match self.authorize(shard, operation, topic) {
            Ok(()) => {
                grants.topics.insert((id, operation));
                Ok(())
            }
            Err(refusal) if self.may(shard, Operation::Describe, topic) => Err(refusal),
            Err(Refusal { code, .. }) => {
                let user = quoted(&self.who.user);
                Err(Refusal::new(
                    code,
                    format!("user {user} lacks the permission `{operation}` on that topic"),
                ))
            }
        }
    }
}
