//! Access rules, with Kafka's model and numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Identity;
use crate::{ErrorCode, Refusal, quoted};

const MAX_ACLS: usize = 100_000;
const MAX_NAME_BYTES: usize = 1024;
const ANY: &str = "*";

macro_rules! coded {
    ($(#[$doc:meta])* $type:ident { $($(#[$each:meta])* $name:ident = $code:literal $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$each])* $name = $code,)*
        }

        impl $type {
            /// The one with that number in Kafka's protocol.
            pub fn from_code(code: i8) -> Option<Self> {
                [$(Self::$name,)*].into_iter().find(|it| *it as i8 == code)
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$name => $text,)* })
            }
        }

        /// Takes Kafka's spellings too.
        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let plain = |text: &str| text.replace(['-', '_'], "").to_ascii_lowercase();
                let found = [$(Self::$name,)*].into_iter().find(|it| plain(&it.to_string()) == plain(text));
                found.ok_or_else(|| format!("give one of {}", [$($text,)*].join(", ")))
            }
        }
    };
}

coded! {
    /// What an access rule is about.
    ResourceKind {
        /// A topic.
        Topic = 2 "topic",
        /// A consumer group.
        Group = 3 "group",
        /// The cluster, whose name is `kafka-cluster`.
        Cluster = 4 "cluster",
        /// A transactional id.
        TransactionalId = 5 "transactional-id",
    }
}

coded! {
    /// What an access rule allows or denies.
    Operation {
        /// Every other one.
        All = 2 "all",
        /// Reading a topic, or being in a group.
        Read = 3 "read",
        /// Writing to a topic, or under a transactional id.
        Write = 4 "write",
        /// Creating a topic.
        Create = 5 "create",
        /// Deleting or trimming.
        Delete = 6 "delete",
        /// Adding partitions. On the cluster: moves, users and access rules.
        Alter = 7 "alter",
        /// Seeing it. It comes with `Read`, `Write`, `Delete` and `Alter`.
        Describe = 8 "describe",
        /// Being a broker.
        ClusterAction = 9 "cluster-action",
        /// Seeing its settings. It comes with `AlterConfigs`.
        DescribeConfigs = 10 "describe-configs",
        /// Changing its settings.
        AlterConfigs = 11 "alter-configs",
        /// Getting a producer id. It comes with `Write` on any topic.
        IdempotentWrite = 12 "idempotent-write",
    }
}

impl Operation {
    fn includes(self, other: Self) -> bool {
        self == other || self == Self::All
    }

    fn implies(self, other: Self) -> bool {
        self.includes(other)
            || matches!(
                (self, other),
                (Self::Read | Self::Write | Self::Delete | Self::Alter, Self::Describe)
                    | (Self::AlterConfigs, Self::DescribeConfigs)
            )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    Cluster,
    Transaction(&'a str),
}

impl<'a> Resource<'a> {
    pub fn parts(self) -> (ResourceKind, &'a str) {
        match self {
            Self::Topic(name) => (ResourceKind::Topic, name),
            Self::Group(name) => (ResourceKind::Group, name),
            Self::Cluster => (ResourceKind::Cluster, Acl::CLUSTER),
            Self::Transaction(id) => (ResourceKind::TransactionalId, id),
        }
    }

    pub fn refusal(self, who: &Identity, operation: Operation) -> Refusal {
        let (code, what) = match self {
            Self::Topic(name) => {
                (ErrorCode::TopicAuthorizationFailed, format!("topic {}", quoted(name)))
            }
            Self::Group(name) => {
                (ErrorCode::GroupAuthorizationFailed, format!("group {}", quoted(name)))
            }
            Self::Cluster => (ErrorCode::ClusterAuthorizationFailed, "the cluster".to_owned()),
            Self::Transaction(id) => (
                ErrorCode::TransactionalIdAuthorizationFailed,
                format!("transactional id {}", quoted(id)),
            ),
        };
        Refusal::new(
            code,
            format!("user {} lacks the permission `{operation}` on {what}", quoted(&who.user)),
        )
    }
}

/// One access rule. A rule that denies counts over any that allows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    /// What it is about.
    pub resource: ResourceKind,
    /// The resource's name, or `*` for all.
    pub name: String,
    /// It is about every name that begins with `name`.
    pub is_prefix: bool,
    /// `User:NAME`, or `User:*` for all.
    pub principal: String,
    /// The IP address that the user connects from, or `*` for all.
    pub host: String,
    /// What is allowed or denied.
    pub operation: Operation,
    /// Otherwise it denies.
    pub allows: bool,
}

impl Acl {
    /// The `name` of a rule about the cluster.
    pub const CLUSTER: &str = "kafka-cluster";

    fn is_for(&self, who: &Identity) -> bool {
        let user = self.principal.strip_prefix("User:");
        // Java writes IPv6 addresses out in full.
        let is_same_host =
            || self.host.parse::<IpAddr>().is_ok_and(|ip| Ok(ip) == who.host.parse());
        user.is_some_and(|user| user == ANY || user == who.user)
            && (self.host == ANY || is_same_host())
    }

    /// A rule that could never match would be a denial that denies nothing.
    fn check(&self) -> Result<(), String> {
        Err(if self.name.is_empty() || self.name.len().max(self.principal.len()) > MAX_NAME_BYTES {
            format!("a name in an ACL has 1 to {MAX_NAME_BYTES} bytes")
        } else if self.resource == ResourceKind::Cluster
            && (self.name != Self::CLUSTER || self.is_prefix)
        {
            format!("the cluster's name in an ACL is {}", Self::CLUSTER)
        } else if self.principal.strip_prefix("User:").is_none_or(str::is_empty) {
            format!("{} is not like User:NAME", quoted(&self.principal))
        } else if self.host != ANY && self.host.parse::<IpAddr>().is_err() {
            format!("{} is not an IP address or *", quoted(&self.host))
        } else {
            return Ok(());
        })
    }
}

/// By kind of resource and whether they are prefixes, and then by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acls(BTreeMap<(ResourceKind, bool), BTreeMap<String, BTreeSet<Acl>>>);

impl Acls {
    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.0.values().flat_map(BTreeMap::values).flatten()
    }

    /// `None` if no rule is about that resource, for anyone.
    pub fn verdict(
        &self,
        who: &Identity,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Option<bool> {
        let (kind, name) = resource.parts();
        let (literal, prefixed) = (self.0.get(&(kind, false)), self.0.get(&(kind, true)));
        let exact = [name, ANY].into_iter().filter_map(|name| literal?.get(name));
        let starts =
            (1..=name.len().min(MAX_NAME_BYTES)).filter_map(|end| prefixed?.get(name.get(..end)?));
        let mut verdict = None;
        for acl in exact.chain(starts).flatten() {
            let is_allowed = verdict.get_or_insert(false);
            if acl.is_for(who) && acl.allows {
                *is_allowed |= acl.operation.implies(operation);
            } else if acl.is_for(who) && acl.operation.includes(operation) {
                return Some(false);
            }
        }
        verdict
    }

    pub(super) fn lets_write_somewhere(&self, who: &Identity) -> bool {
        let mut own =
            self.iter().filter(|acl| acl.resource == ResourceKind::Topic && acl.is_for(who));
        own.any(|acl| self.verdict(who, Operation::Write, Resource::Topic(&acl.name)) == Some(true))
    }

    pub(crate) fn check_additions(&self, added: &[Acl]) -> Result<(), Refusal> {
        let invalid = |message| Refusal::new(ErrorCode::InvalidRequest, message);
        added.iter().try_for_each(Acl::check).map_err(invalid)?;
        match !added.is_empty() && self.iter().count() + added.len() > MAX_ACLS {
            true => Err(invalid(format!("a cluster has at most {MAX_ACLS} ACLs"))),
            false => Ok(()),
        }
    }

    pub(crate) fn change(&mut self, added: Vec<Acl>, removed: &[Acl]) {
        for acl in removed {
            let by_name = self.0.entry((acl.resource, acl.is_prefix)).or_default();
            if by_name.get_mut(&acl.name).is_some_and(|all| all.remove(acl) && all.is_empty()) {
                by_name.remove(&acl.name);
            }
        }
        for acl in added {
            let by_name = self.0.entry((acl.resource, acl.is_prefix)).or_default();
            by_name.entry(acl.name.clone()).or_default().insert(acl);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(name: &str, principal: &str, operation: Operation, allows: bool) -> Acl {
        let (resource, host) = (ResourceKind::Topic, ANY.to_owned());
        let (name, is_prefix) = name.strip_suffix('…').map_or((name, false), |start| (start, true));
        Acl {
            resource,
            name: name.into(),
            is_prefix,
            principal: principal.into(),
            host,
            operation,
            allows,
        }
    }

    fn verdict(rules: &[Acl], operation: Operation, topic: &str) -> Option<bool> {
        let (mut acls, who) =
            (Acls::default(), Identity { user: "ann".into(), host: "::1".into() });
        acls.change(rules.to_vec(), &[]);
        acls.verdict(&who, operation, Resource::Topic(topic))
    }

    #[test]
    fn a_denial_counts_over_any_rule_that_allows_and_implies_nothing() {
        let rules = [
            rule("*", "User:ann", Operation::All, true),
            rule("pay…", "User:*", Operation::Read, false),
        ];
        assert_eq!(verdict(&rules, Operation::Read, "payroll"), Some(false));
        assert_eq!(verdict(&rules, Operation::Read, "pay"), Some(false));
        assert_eq!(verdict(&rules, Operation::Read, "pa"), Some(true));
        assert_eq!(verdict(&rules, Operation::Describe, "payroll"), Some(true));
    }

    #[test]
    fn a_rule_for_another_user_or_host_closes_a_resource_that_had_none() {
        let from =
            |host: &str| Acl { host: host.into(), ..rule("t", "User:ann", Operation::Write, true) };
        assert_eq!(verdict(&[from("0:0:0:0:0:0:0:1")], Operation::Describe, "t"), Some(true));
        assert_eq!(verdict(&[from("::1")], Operation::Read, "t"), Some(false));
        assert_eq!(verdict(&[from("10.0.0.1")], Operation::Write, "t"), Some(false));
        assert_eq!(
            verdict(&[rule("t", "User:Ann", Operation::All, true)], Operation::Write, "t"),
            Some(false)
        );
        assert_eq!(verdict(&[from("::1")], Operation::Write, "té"), None);
    }

    #[test]
    fn a_rule_that_could_match_nobody_is_refused() {
        let good = rule("t", "User:ann", Operation::Read, false);
        assert_eq!(good.check(), Ok(()));
        assert!(Acl { principal: "ann".into(), ..good.clone() }.check().is_err());
        assert!(Acl { host: "laptop".into(), ..good.clone() }.check().is_err());
        assert!(Acl { resource: ResourceKind::Cluster, ..good }.check().is_err());
    }
}
