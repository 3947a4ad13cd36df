//! What a broker makes of the cluster's access rules.

use super::{Acls, Identity, Operation, Resource};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authorizer {
    pub super_users: Vec<String>,
    /// A resource that no rule is about is open to all.
    pub allows_unlisted: bool,
}

impl Authorizer {
    pub fn is_super(&self, who: &Identity) -> bool {
        self.super_users.contains(&who.user)
    }

    pub fn allows(
        &self,
        acls: &Acls,
        who: &Identity,
        operation: Operation,
        resource: Resource<'_>,
    ) -> bool {
        // Being a broker is never open to all: a broker can do anything.
        let by_default = self.allows_unlisted && operation != Operation::ClusterAction;
        self.is_super(who)
            || acls.verdict(who, operation, resource).unwrap_or(by_default)
            || operation == Operation::IdempotentWrite
                && (by_default || acls.lets_write_somewhere(who))
    }
}
