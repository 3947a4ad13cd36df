//! Who votes on the metadata, and where other brokers reach this one.

use super::catalog::{self, Setting};
use super::listeners::{self, Listener, is_every_interface};
use super::sources::{SettingsError, Values};
use super::value::items;
use crate::controller::MAX_VOTERS;
use crate::metadata::Address;
use crate::{BrokerId, quoted};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voter {
    /// `None` where only addresses are listed, and the node has to be asked.
    pub id: Option<BrokerId>,
    pub address: Address,
}

pub(super) struct Quorum {
    pub voters: Vec<Voter>,
    pub peer_listener: Option<Listener>,
    pub replication_listener: Option<Listener>,
}

impl Quorum {
    pub(super) fn read(values: &Values, kafka: &[Listener]) -> Result<Self, SettingsError> {
        check_roles(values)?;
        let with_ids = read_voters(values, catalog::VOTERS, voter_with_id)?;
        let without_ids = read_voters(values, catalog::BOOTSTRAP_VOTERS, voter_without_id)?;
        let (setting, voters) = match with_ids.is_empty() {
            true => (catalog::BOOTSTRAP_VOTERS, without_ids),
            false => (catalog::VOTERS, with_ids),
        };
        let peer_listener = peer_listener(values, kafka, &voters)?;
        if peer_listener.is_none() && !voters.is_empty() {
            let problem = format!(
                "every node of a cluster has a controller listener: add {}://HOST:PORT to listeners",
                controller_names(values)[0]
            );
            return Err(values.error(setting, problem));
        }
        let replication_listener = replication_listener(values, kafka, peer_listener.as_ref())?;
        Ok(Self { voters, peer_listener, replication_listener })
    }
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

fn read_voters(
    values: &Values,
    setting: &Setting,
    parse: fn(&str) -> Result<Voter, String>,
) -> Result<Vec<Voter>, SettingsError> {
    let error = |problem: String| values.error(setting, problem);
    let mut voters: Vec<Voter> = Vec::new();
    for item in items(&values.text(setting)) {
        let voter = parse(item).map_err(error)?;
        let repeats = |v: &Voter| v.address == voter.address || v.id.is_some() && v.id == voter.id;
        if voters.iter().any(repeats) {
            let item = quoted(item);
            return Err(error(format!("{item} repeats an id or an address: list each voter once")));
        }
        if voters.len() == MAX_VOTERS {
            return Err(error(format!(
                "there may be at most {MAX_VOTERS} voters: list 3 or 5, and the other nodes follow them"
            )));
        }
        voters.push(voter);
    }
    Ok(voters)
}

fn voter_with_id(text: &str) -> Result<Voter, String> {
    let (id, address) = (text.split_once('@'))
        .and_then(|(id, address)| Some((id.trim().parse::<i32>().ok()?, address.trim())))
        .filter(|(id, _)| *id >= 0)
        .ok_or_else(|| format!("{} is not ID@HOST:PORT", quoted(text)))?;
    Ok(Voter { id: Some(BrokerId(id)), ..voter_without_id(address)? })
}

fn voter_without_id(text: &str) -> Result<Voter, String> {
    let address = listeners::address(text)?;
    if address.host.contains('@') {
        return Err(format!("{} is not HOST:PORT", quoted(text)));
    }
    if is_every_interface(&address.host) {
        return Err(format!("no node can connect to {}: name the voter's machine", quoted(text)));
    }
    Ok(Voter { id: None, address })
}

/// In capitals, and never empty.
pub(super) fn controller_names(values: &Values) -> Vec<String> {
    let text = values.text(catalog::CONTROLLER_NAMES).to_ascii_uppercase();
    let names: Vec<_> = items(&text).map(str::to_owned).collect();
    if names.is_empty() { vec!["CONTROLLER".to_owned()] } else { names }
}

/// This node's entry among the voters stands in for whatever the listeners leave out.
fn peer_listener(
    values: &Values,
    kafka: &[Listener],
    voters: &[Voter],
) -> Result<Option<Listener>, SettingsError> {
    let own_id = BrokerId(values.number(catalog::NODE_ID) as i32);
    let listed = voters.iter().find(|voter| voter.id == Some(own_id)).map(|own| &own.address);
    let names = controller_names(values);
    let Some(named) = names.iter().find_map(|name| kafka.iter().find(|l| l.name == *name)) else {
        let listen = |address: &Address| {
            Listener::new(values, catalog::VOTERS, names[0].clone(), address.clone())
        };
        return listed.map(listen).transpose();
    };
    let advertised = values.text(catalog::KAFKA_ADVERTISED).to_ascii_uppercase();
    let is_advertised = items(&advertised).any(|a| a.starts_with(&format!("{}://", named.name)));
    let advertised = listed.filter(|_| !is_advertised).unwrap_or(&named.advertised).clone();
    Ok(Some(Listener { advertised, ..named.clone() }))
}

/// The peer listener under the inter-broker listener's host, if it can be reached there too.
fn replication_listener(
    values: &Values,
    kafka: &[Listener],
    peer: Option<&Listener>,
) -> Result<Option<Listener>, SettingsError> {
    let name = values.text(catalog::INTER_BROKER_NAME).to_ascii_uppercase();
    let Some(named) = kafka.iter().find(|listener| listener.name == name) else {
        if ["", "PLAINTEXT"].contains(&name.as_str()) {
            return Ok(None);
        }
        let problem = format!("{} is not in listeners: add it there", quoted(&name));
        return Err(values.error(catalog::INTER_BROKER_NAME, problem));
    };
    let is_bound_there =
        |peer: &&Listener| is_every_interface(&peer.bind.host) || peer.bind.host == named.bind.host;
    let elsewhere = peer.filter(|peer| peer.advertised.host != named.advertised.host);
    Ok(elsewhere.filter(is_bound_there).map(|peer| {
        let advertised = Address { host: named.advertised.host.clone(), ..peer.advertised };
        Listener { name, advertised, ..peer.clone() }
    }))
}
