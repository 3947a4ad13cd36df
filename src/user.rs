//! `chiplog user`

use std::io::{self, IsTerminal, Read};

use serde_json::{Value, json};

use crate::client_options::{ClientOptions, block_on};
use crate::failure::Failure;
use crate::output;

const MAX_PASSWORD_BYTES: usize = 1024;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the cluster's users
    List,
    /// Create a user, or change its password, which is read from standard input
    Set { name: String },
    /// Delete a user. Its ACLs and its open connections stay
    Delete { name: String },
}

/// Never from the command line, which other users of the machine can see.
fn read_password(name: &str) -> Result<String, Failure> {
    if io::stdin().is_terminal() {
        let password =
            rpassword::prompt_password(format!("Password for {}: ", output::printable(name)))?;
        let is_same = password == rpassword::prompt_password("Again: ")?;
        return is_same.then_some(password).ok_or_else(|| Failure::new("the two passwords differ"));
    }
    let text = io::read_to_string(io::stdin().take(2 * MAX_PASSWORD_BYTES as u64));
    let text =
        text.map_err(|cause| Failure::new(format_args!("cannot read the password: {cause}")))?;
    let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if password.len() > MAX_PASSWORD_BYTES || password.contains(char::is_control) {
        return Err(Failure::usage(format_args!(
            "a password is one line of at most {MAX_PASSWORD_BYTES} bytes"
        )));
    }
    Ok(password.to_owned())
}

pub(crate) fn run(Args { action, client }: Args) -> Result<(), Failure> {
    let (settings, json) = (client.settings()?, client.json);
    block_on(async {
        let client = settings.connect().await?;
        let (name, outcome) = match action {
            Action::Set { name } => {
                client.set_password(&name, &read_password(&name)?).await.map(|()| (name, "set"))?
            }
            Action::Delete { name } => {
                client.delete_user(&name).await.map(|()| (name, "deleted"))?
            }
            Action::List => {
                let users = client.list_users().await?;
                let rows =
                    users.iter().map(|it| json!({ "name": it.name, "mechanisms": it.mechanisms }));
                let columns = [("USER", "name"), ("MECHANISMS", "mechanisms")];
                return Ok(if json {
                    output::line(rows.collect::<Value>())
                } else {
                    output::fields(columns, rows)
                }?);
            }
        };
        Ok(output::line(match json {
            true => json!({ "user": name, "outcome": outcome }).to_string(),
            false => format!("{outcome} user {}", output::printable(&name)),
        })?)
    })
}
