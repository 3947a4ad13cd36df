//! DescribeAcls, CreateAcls and DeleteAcls.

use chiplog_core::request::{ControlRequest, Request, Response};
use chiplog_core::security::{Acl, Operation, Resource, ResourceKind};
use chiplog_net::kafka::messages::create_acls_request::AclCreation;
use chiplog_net::kafka::messages::create_acls_response::AclCreationResult;
use chiplog_net::kafka::messages::delete_acls_request::DeleteAclsFilter;
use chiplog_net::kafka::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use chiplog_net::kafka::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use chiplog_net::kafka::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use chiplog_net::kafka::protocol::StrBytes;

use super::Connection;
use super::failure::{Failure, code_and_message, invalid, text};
use super::partitions::refusal_in;
use crate::runtime::Env;

/// In a filter, for any of the four numbers.
const ANY: i8 = 1;
// Kinds of pattern.
const MATCHING: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
// Kinds of permission.
const DENY: i8 = 2;
const ALLOW: i8 = 3;
// The highest of Kafka's numbers. A filter may name those that no rule here has.
const LAST_RESOURCE: i8 = 7;
const LAST_OPERATION: i8 = 15;

fn pattern(acl: &Acl) -> i8 {
    if acl.is_prefix { PREFIXED } else { LITERAL }
}

fn permission(acl: &Acl) -> i8 {
    if acl.allows { ALLOW } else { DENY }
}

/// A deletion that silently matched nothing would leave a rule that its sender takes to be gone.
fn check_codes(filter: &DeleteAclsFilter) -> Result<(), Failure> {
    let codes = [
        (filter.resource_type_filter, LAST_RESOURCE),
        (filter.pattern_type_filter, PREFIXED),
        (filter.operation, LAST_OPERATION),
        (filter.permission_type, ALLOW),
    ];
    if codes.iter().all(|&(code, last)| (ANY..=last).contains(&code)) {
        return Ok(());
    }
    let why = "the filter has an unknown resource, pattern, operation or permission";
    Err(invalid(why))
}

fn is_matched(acl: &Acl, filter: &DeleteAclsFilter) -> bool {
    let is = |wanted: i8, own: i8| wanted == ANY || wanted == own;
    let is_text =
        |wanted: &Option<StrBytes>, own: &str| wanted.as_deref().is_none_or(|it| it == own);
    let is_named = match (filter.pattern_type_filter, filter.resource_name_filter.as_deref()) {
        (MATCHING, None) => true,
        (MATCHING, Some(name)) if acl.is_prefix => name.starts_with(&acl.name),
        (MATCHING, Some(name)) => [name, "*"].contains(&&*acl.name),
        (wanted, _) => is(wanted, pattern(acl)) && is_text(&filter.resource_name_filter, &acl.name),
    };
    is_named
        && is(filter.resource_type_filter, acl.resource as i8)
        && is_text(&filter.principal_filter, &acl.principal)
        && is_text(&filter.host_filter, &acl.host)
        && is(filter.operation, acl.operation as i8)
        && is(filter.permission_type, permission(acl))
}

fn new_acl(wanted: &AclCreation) -> Option<Acl> {
    Some(Acl {
        resource: ResourceKind::from_code(wanted.resource_type)?,
        name: wanted.resource_name.to_string(),
        is_prefix: [LITERAL, PREFIXED].iter().position(|it| *it == wanted.resource_pattern_type)?
            == 1,
        principal: wanted.principal.to_string(),
        host: wanted.host.to_string(),
        operation: Operation::from_code(wanted.operation)?,
        allows: [DENY, ALLOW].iter().position(|it| *it == wanted.permission_type)? == 1,
    })
}

fn describe(same: &[Acl]) -> DescribeAclsResource {
    let entry = |acl: &Acl| {
        (AclDescription::default().with_principal(text(&acl.principal)).with_host(text(&acl.host)))
            .with_operation(acl.operation as i8)
            .with_permission_type(permission(acl))
    };
    DescribeAclsResource::default()
        .with_resource_type(same[0].resource as i8)
        .with_resource_name(text(&same[0].name))
        .with_pattern_type(pattern(&same[0]))
        .with_acls(same.iter().map(entry).collect())
}

fn deleted(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource as i8)
        .with_resource_name(text(&acl.name))
        .with_pattern_type(pattern(acl))
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation as i8)
        .with_permission_type(permission(acl))
}

impl<E: Env> Connection<E> {
    async fn find_acls(&self, filter: &DeleteAclsFilter) -> Result<Vec<Acl>, Failure> {
        self.shard.env.yield_if_needed().await;
        match self.ask(Request::ListAcls).await {
            Response::Acls(all) => {
                Ok(all.into_iter().filter(|acl| is_matched(acl, filter)).collect())
            }
            refused => Err(refusal_in(refused)),
        }
    }

    pub(super) async fn describe_acls(&self, request: DescribeAclsRequest) -> DescribeAclsResponse {
        let filter = DeleteAclsFilter::default()
            .with_resource_type_filter(request.resource_type_filter)
            .with_resource_name_filter(request.resource_name_filter)
            .with_pattern_type_filter(request.pattern_type_filter)
            .with_principal_filter(request.principal_filter)
            .with_host_filter(request.host_filter)
            .with_operation(request.operation)
            .with_permission_type(request.permission_type);
        let (found, mut reply) = (self.find_acls(&filter).await, DescribeAclsResponse::default());
        (reply.error_code, reply.error_message) = code_and_message(&found);
        let is_same = |a: &Acl, b: &Acl| {
            (a.resource, a.is_prefix, &a.name) == (b.resource, b.is_prefix, &b.name)
        };
        reply.with_resources(found.unwrap_or_default().chunk_by(is_same).map(describe).collect())
    }

    /// All of them, or none.
    pub(super) async fn create_acls(&self, request: CreateAclsRequest) -> CreateAclsResponse {
        let outcome = match request.creations.iter().map(new_acl).collect() {
            Some(added) => {
                self.change(ControlRequest::AlterAcls { added, removed: Vec::new() }, false).await
            }
            None => {
                Err(invalid("an ACL has a resource, pattern or operation that there is not here"))
            }
        };
        let mut result = AclCreationResult::default();
        (result.error_code, result.error_message) = code_and_message(&outcome);
        CreateAclsResponse::default().with_results(vec![result; request.creations.len()])
    }

    pub(super) async fn delete_acls(&self, request: DeleteAclsRequest) -> DeleteAclsResponse {
        let mut results = Vec::new();
        for filter in &request.filters {
            let delete = async {
                self.need(Operation::Alter, Resource::Cluster)?;
                check_codes(filter)?;
                let found = self.find_acls(filter).await?;
                let change =
                    ControlRequest::AlterAcls { added: Vec::new(), removed: found.clone() };
                self.change(change, found.is_empty()).await.map(|()| found)
            };
            let (outcome, mut result) = (delete.await, DeleteAclsFilterResult::default());
            (result.error_code, result.error_message) = code_and_message(&outcome);
            results
                .push(result.with_matching_acls(outcome.iter().flatten().map(deleted).collect()));
        }
        DeleteAclsResponse::default().with_filter_results(results)
    }
}
