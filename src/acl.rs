//! `chiplog acl`

use chiplog_client::{Acl, Operation, ResourceKind};
use serde_json::{Value, json};

use crate::client_options::{ClientOptions, block_on};
use crate::failure::Failure;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the rules
    List {
        /// Only those that apply to this user
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
    },
    /// Add a rule for each resource and operation
    Add(Rules),
    /// Remove the rules that `add` makes of the same options
    Remove(Rules),
}

#[derive(clap::Args)]
struct Rules {
    /// The user, or * for all
    #[arg(long, value_name = "NAME")]
    user: String,
    /// read, write, create, delete, alter, describe, describe-configs, alter-configs, idempotent-write,
    /// cluster-action or all
    #[arg(
        long = "operation",
        value_name = "OPERATION,...",
        required = true,
        value_delimiter = ','
    )]
    operations: Vec<Operation>,
    #[command(flatten)]
    resources: Resources,
    /// For every name that begins with those given
    #[arg(long, conflicts_with = "cluster")]
    prefixed: bool,
    /// Deny instead, which counts over any rule that allows
    #[arg(long)]
    deny: bool,
    /// Only from this IP address
    #[arg(long, value_name = "IP", default_value = "*")]
    host: String,
}

#[derive(clap::Args)]
#[group(required = true)]
struct Resources {
    /// A topic, or * for all
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// A consumer group, or * for all
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
}

fn principal(user: &str) -> String {
    format!("User:{}", user.strip_prefix("User:").unwrap_or(user))
}

impl Rules {
    fn acls(self) -> Vec<Acl> {
        let Resources { topic, group, transactional_id, cluster } = self.resources;
        let by_kind = [
            (ResourceKind::Topic, topic),
            (ResourceKind::Group, group),
            (ResourceKind::TransactionalId, transactional_id),
            (ResourceKind::Cluster, Vec::from_iter(cluster.then(|| Acl::CLUSTER.to_owned()))),
        ];
        let mut acls = Vec::new();
        for (resource, names) in by_kind {
            for name in names {
                acls.extend(self.operations.iter().map(|&operation| Acl {
                    resource,
                    name: name.clone(),
                    is_prefix: self.prefixed,
                    principal: principal(&self.user),
                    host: self.host.clone(),
                    operation,
                    allows: !self.deny,
                }));
            }
        }
        acls
    }
}

fn print(acls: &[Acl], json: bool) -> Result<(), Failure> {
    let rows = acls.iter().map(|acl| {
        json!({
            "principal": acl.principal,
            "permission": if acl.allows { "allow" } else { "deny" },
            "operation": acl.operation.to_string(),
            "resource": acl.resource.to_string(),
            "name": acl.name,
            "prefixed": acl.is_prefix,
            "host": acl.host,
        })
    });
    let columns = [
        ("PRINCIPAL", "principal"),
        ("PERMISSION", "permission"),
        ("OPERATION", "operation"),
        ("RESOURCE", "resource"),
        ("NAME", "name"),
        ("PREFIXED", "prefixed"),
        ("HOST", "host"),
    ];
    Ok(if json { output::line(rows.collect::<Value>()) } else { output::fields(columns, rows) }?)
}

pub(crate) fn run(Args { action, client }: Args) -> Result<(), Failure> {
    let (settings, json) = (client.settings()?, client.json);
    block_on(async {
        let client = settings.connect().await?;
        let shown = match action {
            Action::List { user } => {
                let applies = |acl: &Acl| {
                    user.as_ref()
                        .is_none_or(|user| [&principal(user), "User:*"].contains(&&*acl.principal))
                };
                client.list_acls().await?.into_iter().filter(applies).collect()
            }
            Action::Add(rules) => {
                let acls = rules.acls();
                client.alter_acls(acls.clone(), Vec::new()).await.map(|()| acls)?
            }
            Action::Remove(rules) => {
                let (existing, mut acls) = (client.list_acls().await?, rules.acls());
                client.alter_acls(Vec::new(), acls.clone()).await?;
                acls.retain(|acl| existing.contains(acl));
                if acls.is_empty() {
                    return Err(Failure::new(
                        "there was no such rule: `chiplog acl list` shows them",
                    ));
                }
                acls
            }
        };
        print(&shown, json)
    })
}
