//! Checks that the settings describe a cluster of this node alone.
//!
//! A node that was meant to join others must not quietly form a cluster of its own.

use std::net::IpAddr;

use super::catalog::{self, Setting};
use super::listeners::{self, Listener, is_controller};
use super::sources::{SettingsError, Values};
use super::value::items;
use crate::quoted;

pub(super) fn check(values: &Values, kafka: &[Listener]) -> Result<(), SettingsError> {
    check_roles(values)?;
    check_voters(values)?;
    check_bootstrap_voters(values, kafka)?;
    let name = values.text(catalog::INTER_BROKER_NAME).to_ascii_uppercase();
    if !["", "PLAINTEXT"].contains(&name.as_str()) && kafka.iter().all(|other| other.name != name) {
        let problem = format!("{} is not in listeners: add it there", quoted(&name));
        return Err(values.error(catalog::INTER_BROKER_NAME, problem));
    }
    Ok(())
}

fn check_roles(values: &Values) -> Result<(), SettingsError> {
    let text = values.text(catalog::PROCESS_ROLES).to_ascii_lowercase();
    let problem = match items(&text).collect::<Vec<_>>()[..] {
        [] | ["broker"] | ["broker", "controller"] | ["controller", "broker"] => return Ok(()),
        ["controller"] => "every Chiplog node is a broker: use broker,controller".to_owned(),
        _ => format!("{} is not valid: use broker or broker,controller", quoted(&text)),
    };
    Err(values.error(catalog::PROCESS_ROLES, problem))
}

fn check_voters(values: &Values) -> Result<(), SettingsError> {
    let Some(voter) = only_voter(values, catalog::VOTERS)? else { return Ok(()) };
    let error = |problem: String| values.error(catalog::VOTERS, problem);
    let (id, address) = (voter.split_once('@'))
        .and_then(|(id, address)| Some((id.trim().parse::<i64>().ok()?, address.trim())))
        .ok_or_else(|| error(format!("{} is not ID@HOST:PORT", quoted(&voter))))?;
    listeners::address(address).map_err(error)?;
    let own = values.number(catalog::NODE_ID);
    if id != own {
        return Err(error(format!(
            "this is node {own}, and joining node {id} is not supported in this release: \
             name node {own}, or remove the setting"
        )));
    }
    Ok(())
}

fn check_bootstrap_voters(values: &Values, kafka: &[Listener]) -> Result<(), SettingsError> {
    let Some(voter) = only_voter(values, catalog::BOOTSTRAP_VOTERS)? else { return Ok(()) };
    let error = |problem: String| values.error(catalog::BOOTSTRAP_VOTERS, problem);
    let voter = listeners::address(&voter).map_err(error)?;
    let is_this_machine = voter.host.eq_ignore_ascii_case("localhost")
        || voter.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
        || (kafka.iter().flat_map(|listener| [&listener.bind, &listener.advertised]))
            .any(|own| own.host.eq_ignore_ascii_case(&voter.host));
    let is_controller_port =
        (kafka.iter().filter(|listener| is_controller(values, &listener.name)))
            .any(|own| [own.bind.port, own.advertised.port].contains(&voter.port));
    if !(is_this_machine && is_controller_port) {
        return Err(error(format!(
            "{voter} is not this node's own controller listener, and joining another node is not \
             supported in this release: remove the setting"
        )));
    }
    Ok(())
}

fn only_voter(values: &Values, setting: &Setting) -> Result<Option<String>, SettingsError> {
    let text = values.text(setting);
    match items(&text).count() {
        0 | 1 => Ok(items(&text).next().map(str::to_owned)),
        count => Err(values.error(
            setting,
            format!("{count} voters are not supported in this release: name this node alone"),
        )),
    }
}
