//! Listeners: what is bound, what is advertised, and the protocol of each.

use std::net::IpAddr;

use super::catalog::{self, Setting};
use super::security::ListenerSecurity;
use super::sources::{SettingsError, Values};
use super::value::items;
use crate::metadata::Address;
use crate::quoted;
use crate::security::SecurityProtocol;

const MAX_LISTENERS: usize = 16;
const ADMIN: &str = "ADMIN";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In capitals.
    pub name: String,
    pub bind: Address,
    pub advertised: Address,
    pub security: ListenerSecurity,
}

impl Listener {
    /// It is advertised where it is bound. `setting` names it.
    pub(super) fn new(
        values: &Values,
        setting: &Setting,
        name: String,
        bind: Address,
    ) -> Result<Self, SettingsError> {
        let security = ListenerSecurity::read(values, &name, protocol_of(values, setting, &name)?)?;
        if security.tls.as_ref().is_some_and(|tls| tls.settings.identity.is_empty()) {
            let is_mapped = mapped_protocol(values, &name)?.is_some();
            let problem = format!(
                "listener {name} uses TLS: name its key and certificates in ssl.keystore.location"
            );
            return Err(
                values.error(if is_mapped { catalog::PROTOCOL_MAP } else { setting }, problem)
            );
        }
        Ok(Self { name, advertised: bind.clone(), bind, security })
    }
}

pub(super) struct Listeners {
    pub native: Vec<Listener>,
    /// Kafka's `listeners`: those for its clients, and the controller's.
    pub kafka: Vec<Listener>,
    pub admin: Option<Listener>,
}

impl Listeners {
    pub(super) fn read(values: &Values, host_name: &str) -> Result<Self, SettingsError> {
        let read = |bound, advertised| read_listeners(values, bound, advertised, host_name);
        let native = read(catalog::NATIVE_LISTENERS, catalog::NATIVE_ADVERTISED)?;
        if native.is_empty() {
            return Err(values.error(catalog::NATIVE_LISTENERS, "name at least one listener"));
        }
        let kafka = read(catalog::KAFKA_LISTENERS, catalog::KAFKA_ADVERTISED)?;
        let (setting, text) = (catalog::ADMIN_LISTENER, values.text(catalog::ADMIN_LISTENER));
        let admin = match text.split_once("://").unwrap_or((ADMIN, &text)) {
            _ if text.is_empty() => None,
            (name, rest) => {
                let bind = address(rest).map_err(|problem| values.error(setting, problem))?;
                Some(Listener::new(values, setting, name.to_ascii_uppercase(), bind)?)
            }
        };
        let listeners = Self { native, kafka, admin };
        listeners.check_ports_differ(values)?;
        Ok(listeners)
    }

    fn check_ports_differ(&self, values: &Values) -> Result<(), SettingsError> {
        let mut bound: Vec<_> =
            (self.admin.iter().map(|admin| (catalog::ADMIN_LISTENER, &admin.bind)))
                .chain(self.native.iter().map(|native| (catalog::NATIVE_LISTENERS, &native.bind)))
                .chain(self.kafka.iter().map(|kafka| (catalog::KAFKA_LISTENERS, &kafka.bind)))
                .collect();
        // Defaults first, so that a clash is blamed on a line that someone wrote.
        bound.sort_by_key(|(setting, _)| values.is_set(setting));
        for (index, (setting, address)) in bound.iter().enumerate() {
            let clash = bound[..index].iter().find(|(_, other)| {
                other.port == address.port
                    && (other.host == address.host
                        || other.host.is_empty()
                        || address.host.is_empty())
            });
            if let Some((other, _)) = clash {
                let problem =
                    format!("port {} is also in {}: change one", address.port, other.name);
                return Err(values.error(setting, problem));
            }
        }
        Ok(())
    }
}

fn is_controller(values: &Values, name: &str) -> bool {
    items(&values.text(catalog::CONTROLLER_NAMES)).any(|item| item.eq_ignore_ascii_case(name))
}

pub(super) fn address(text: &str) -> Result<Address, String> {
    match text.parse::<Address>()? {
        Address { port: 0, .. } => Err(format!("{} needs a port other than 0", quoted(text))),
        address => Ok(address),
    }
}

fn read_listeners(
    values: &Values,
    bound: &Setting,
    advertised: &Setting,
    host_name: &str,
) -> Result<Vec<Listener>, SettingsError> {
    let mut listeners: Vec<_> = named_addresses(values, bound)?
        .into_iter()
        .map(|(name, bind)| Listener::new(values, bound, name, bind))
        .collect::<Result<_, _>>()?;
    for (name, address) in named_addresses(values, advertised)? {
        if is_unspecified(&address.host) {
            let problem = format!("no client can connect to {address}: name this machine");
            return Err(values.error(advertised, problem));
        }
        match listeners.iter_mut().find(|listener| listener.name == name) {
            Some(listener) => listener.advertised = address,

            None => {
                let problem = format!("{name} is not in {}: add it there", bound.name);
                return Err(values.error(advertised, problem));
            }
        }
    }
    for Listener { advertised, .. } in &mut listeners {
        if is_every_interface(&advertised.host) {
            host_name.clone_into(&mut advertised.host);
        }
    }
    Ok(listeners)
}

pub(super) fn is_every_interface(host: &str) -> bool {
    host.is_empty() || is_unspecified(host)
}

fn is_unspecified(host: &str) -> bool {
    host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
}

fn named_addresses(
    values: &Values,
    setting: &Setting,
) -> Result<Vec<(String, Address)>, SettingsError> {
    let error = |problem: String| values.error(setting, problem);
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c))
    };
    let mut found: Vec<(String, Address)> = Vec::new();
    for item in items(&values.text(setting)) {
        let Some((name, rest)) = item.split_once("://").filter(|(name, _)| is_name(name)) else {
            return Err(error(format!("{} is not like PLAINTEXT://HOST:PORT", quoted(item))));
        };
        let name = name.to_ascii_uppercase();
        if found.iter().any(|(other, _)| *other == name) {
            return Err(error(format!("two listeners are named {name}: rename one")));
        }
        if found.len() == MAX_LISTENERS {
            return Err(error(format!("there may be at most {MAX_LISTENERS} listeners")));
        }
        found.push((name, address(rest).map_err(error)?));
    }
    Ok(found)
}

fn protocol_of(
    values: &Values,
    setting: &Setting,
    name: &str,
) -> Result<SecurityProtocol, SettingsError> {
    let needs_no_entry = is_controller(values, name) || ["CONTROLLER", ADMIN].contains(&name);
    let protocol = mapped_protocol(values, name)?.or(SecurityProtocol::named(name));
    protocol.or(needs_no_entry.then(SecurityProtocol::default)).ok_or_else(|| {
        let map = catalog::PROTOCOL_MAP.name;
        values.error(setting, format!("{name} has no protocol: add {name}:PLAINTEXT to {map}"))
    })
}

fn mapped_protocol(values: &Values, name: &str) -> Result<Option<SecurityProtocol>, SettingsError> {
    let mut found = None;
    for item in items(&values.text(catalog::PROTOCOL_MAP)) {
        let error =
            |problem| values.error(catalog::PROTOCOL_MAP, format!("{} {problem}", quoted(item)));
        let (mapped, protocol) = item.split_once(':').unwrap_or((item, ""));
        let protocol =
            SecurityProtocol::named(protocol).ok_or_else(|| error("is not like NAME:PLAINTEXT"))?;
        if mapped.trim().eq_ignore_ascii_case(name) && found.replace(protocol).is_some() {
            return Err(error("maps its name a second time"));
        }
    }
    Ok(found)
}
