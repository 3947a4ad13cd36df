//! `chiplog cluster quota`

use chiplog_client::{Client, QuotaScope};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::{output, values};

const DEFAULT: &str = "<default>";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// producer_byte_rate or consumer_byte_rate, for each broker. With none, it prints every quota
    #[arg(value_name = "KEY=BYTES", value_parser = rate)]
    changes: Vec<(String, u64)>,
    /// Remove that limit
    #[arg(long, value_name = "KEY")]
    delete: Vec<String>,
    /// For the clients with this client.id
    #[arg(long, value_name = "ID")]
    client: Option<String>,
    /// For each client.id that has no quota of its own
    #[arg(long, conflicts_with = "client")]
    client_default: bool,
    /// For this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// For each user that has no quota of its own
    #[arg(long, conflicts_with = "user")]
    user_default: bool,
}

fn rate(text: &str) -> Result<(String, u64), String> {
    let (key, value) = values::key_value(text)?;
    Ok((key, value.parse().map_err(|_| "give a whole number of bytes a second")?))
}

pub(super) async fn run(client: &Client, args: Args, json: bool) -> Result<(), Failure> {
    let part = |name: Option<String>, is_default| (name.is_some() || is_default).then_some(name);
    let scope = QuotaScope {
        user: part(args.user, args.user_default),
        client_id: part(args.client, args.client_default),
    };
    let is_for_all = scope == QuotaScope::default();
    let set = args.changes.iter().map(|(key, rate)| (&**key, Some(*rate)));
    let changes: Vec<_> = set.chain(args.delete.iter().map(|key| (&**key, None))).collect();
    if !changes.is_empty() && is_for_all {
        return Err(Failure::usage("say whom it is for, with --client or --user"));
    } else if !changes.is_empty() {
        client.alter_quota(scope.clone(), &changes).await?;
    }
    let mut quotas = client.list_quotas().await?;
    quotas.retain(|quota| is_for_all || quota.scope == scope);
    let name = |part: &Option<Option<String>>| part.clone().map(|it| it.unwrap_or(DEFAULT.into()));
    let rows = quotas.iter().map(|quota| {
        json!({
            "user": name(&quota.scope.user),
            "client_id": name(&quota.scope.client_id),
            "producer_byte_rate": quota.producer_byte_rate,
            "consumer_byte_rate": quota.consumer_byte_rate,
        })
    });
    let columns = [
        ("USER", "user"),
        ("CLIENT", "client_id"),
        ("PRODUCE", "producer_byte_rate"),
        ("CONSUME", "consumer_byte_rate"),
    ];
    Ok(match &quotas[..] {
        _ if json => output::line(rows.collect::<Value>()),
        [] => output::line("no quotas"),
        _ => output::fields(columns, rows),
    }?)
}
