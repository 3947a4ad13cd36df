//! `chiplog cluster config`

use chiplog_client::{Client, Setting, SettingSource};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::{output, values};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Settings to change. With none, it prints those that are set
    #[arg(value_name = "KEY=VALUE", value_parser = values::key_value)]
    changes: Vec<(String, String)>,
    /// Take an earlier change back, so that each broker's file counts again
    #[arg(long, value_name = "KEY")]
    delete: Vec<String>,
    /// For this broker alone
    #[arg(long, value_name = "ID")]
    broker: Option<i32>,
    /// Print the defaults too
    #[arg(long, conflicts_with_all = ["changes", "delete"])]
    all: bool,
}

pub(super) async fn run(client: &Client, args: Args, json: bool) -> Result<(), Failure> {
    let set = args.changes.iter().map(|(key, value)| (&**key, Some(&**value)));
    let changes: Vec<_> = set.chain(args.delete.iter().map(|key| (&**key, None))).collect();
    if !changes.is_empty() {
        client.alter_settings(args.broker, &changes).await?;
        let scope = args.broker.map_or("the cluster".to_owned(), |id| format!("broker {id}"));
        return Ok(output::line(match json {
            true => json!({ "broker": args.broker, "changed": changes.len() }).to_string(),
            false => format!("changed {} setting(s) of {scope}, with no restart", changes.len()),
        })?);
    }
    let settings = client.broker_settings(args.broker).await?;
    let shown = settings.iter().filter(|it| args.all || it.source != SettingSource::Default);
    let rows = shown.map(|Setting { key, value, source, needs_restart, .. }| {
        json!({ "key": key, "value": value, "source": source.to_string(), "needs_restart": needs_restart })
    });
    let columns = [
        ("KEY", "key"),
        ("SOURCE", "source"),
        ("NEEDS-RESTART", "needs_restart"),
        ("VALUE", "value"),
    ];
    Ok(if json { output::line(rows.collect::<Value>()) } else { output::fields(columns, rows) }?)
}
