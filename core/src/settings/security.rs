//! Each listener's TLS and SASL, and the authorizer. A security setting that nothing would act on is
//! refused.

use super::catalog::{self, Setting};
use super::listeners::Listener;
use super::sources::{SettingsError, Values, dotted};
use super::value::items;
use crate::quoted;
use crate::security::{
    Authorizer, ClientAuth, Jaas, Mechanism, NameRules, SecurityProtocol, TlsSettings,
};

const IDENTITY: &[&Setting] = &[
    catalog::KEYSTORE,
    catalog::CERTIFICATE_FILE,
    catalog::KEY_FILE,
    catalog::CERTIFICATE_TEXT,
    catalog::KEY_TEXT,
];
const TRUST: &[&Setting] = &[catalog::TRUSTSTORE, catalog::TRUST_TEXT];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListenerSecurity {
    pub tls: Option<ListenerTls>,
    /// Empty without SASL.
    pub mechanisms: Vec<Mechanism>,
    pub jaas: Jaas,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerTls {
    pub settings: TlsSettings,
    pub client_auth: ClientAuth,
    pub name_rules: NameRules,
}

impl ListenerSecurity {
    pub(super) fn read(
        general: &Values,
        name: &str,
        protocol: SecurityProtocol,
    ) -> Result<Self, SettingsError> {
        let (values, mut security) = (general.under(name)?, Self::default());
        if protocol.has_tls {
            security.tls = Some(read_tls(&values, name, protocol)?);
        }
        if !protocol.has_sasl {
            return Ok(security);
        }
        security
            .mechanisms
            .extend(items(&values.text(catalog::MECHANISMS)).filter_map(Mechanism::named));
        if security.mechanisms.is_empty() {
            return Err(values.error(catalog::MECHANISMS, format!("listener {name} needs one")));
        }
        for mechanism in &security.mechanisms {
            let values = values.under(&format!("{name}.{}", mechanism.name()))?;
            if let text = values.text(catalog::JAAS)
                && !text.is_empty()
            {
                let Jaas { login, users } =
                    text.parse().map_err(|problem| values.error(catalog::JAAS, problem))?;
                security.jaas.login = security.jaas.login.or(login);
                security.jaas.users.extend(users);
            }
        }
        Ok(security)
    }

    /// Whether every connection has to say who it is.
    pub fn authenticates(&self) -> bool {
        !self.mechanisms.is_empty()
            || self.tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Required)
    }
}

fn read_tls(
    values: &Values,
    name: &str,
    protocol: SecurityProtocol,
) -> Result<ListenerTls, SettingsError> {
    let named = |key: &str| catalog::TLS.iter().copied().find(|it| it.name == key);
    // A listener's own key or trust replaces the general one, in whichever form either is given.
    let is_replaced = |setting: &Setting| {
        let mut same = [IDENTITY, TRUST]
            .into_iter()
            .filter(|all| all.iter().any(|it| it.name == setting.name));
        !values.is_scoped(setting) && same.any(|all| all.iter().any(|it| values.is_scoped(it)))
    };
    let settings = TlsSettings::read(|key| {
        Some(values.get(named(key).filter(|it| !is_replaced(it))?)?.text().to_owned())
    });
    let settings = settings
        .map_err(|(key, problem)| values.error(named(key).expect("it was read"), problem))?;
    let client_auth = match &*values.text(catalog::CLIENT_AUTH) {
        _ if protocol.has_sasl && !values.is_scoped(catalog::CLIENT_AUTH) => ClientAuth::None,
        "required" => ClientAuth::Required,
        "requested" => ClientAuth::Requested,
        _ => ClientAuth::None,
    };
    if client_auth != ClientAuth::None && settings.trust.is_empty() {
        let problem =
            format!("listener {name} needs the clients' authorities: set ssl.truststore.location");
        return Err(values.error(catalog::CLIENT_AUTH, problem));
    }
    let name_rules = values.text(catalog::NAME_RULES).parse();
    let name_rules = name_rules.map_err(|problem| values.error(catalog::NAME_RULES, problem))?;
    Ok(ListenerTls { settings, client_auth, name_rules })
}

pub(super) fn check_all_are_used(
    values: &Values,
    listeners: &[&Listener],
) -> Result<(), SettingsError> {
    let is_for_tls = |setting: &Setting| setting.name.starts_with("ssl.");
    let uses = |listener: &Listener, setting: &Setting| match is_for_tls(setting) {
        true => listener.security.tls.is_some(),
        false => !listener.security.mechanisms.is_empty(),
    };
    let unused = |setting: &Setting, which: &str| {
        let (what, protocol) =
            if is_for_tls(setting) { ("TLS", "SSL") } else { ("SASL", "SASL_SSL") };
        format!("no listener{which} uses {what}: make one {protocol}, or remove this")
    };
    for setting in catalog::TLS.iter().chain(catalog::SASL) {
        let is_given = values.is_set(setting) && !values.text(setting).is_empty();
        if is_given && !listeners.iter().any(|listener| uses(listener, setting)) {
            return Err(values.error(setting, unused(setting, "")));
        }
    }
    let asks = |it: &&Listener| {
        it.security.tls.as_ref().is_some_and(|tls| tls.client_auth != ClientAuth::None)
    };
    if values.text(catalog::CLIENT_AUTH) != "none" && !listeners.iter().any(asks) {
        let problem =
            "no listener takes it: one with SASL needs listener.name.NAME.ssl.client.auth";
        return Err(values.error(catalog::CLIENT_AUTH, problem));
    }
    for (scope, setting, written) in values.sources.for_listeners() {
        let is_meant = |listener: &Listener| {
            let mechanisms =
                listener.security.mechanisms.iter().filter(|_| setting.name == catalog::JAAS.name);
            let mut scopes = mechanisms.map(|it| format!("{}.{}", listener.name, it.name()));
            scope == dotted(&listener.name) || scopes.any(|it| scope == dotted(&it))
        };
        if !listeners.iter().any(|listener| is_meant(listener) && uses(listener, setting)) {
            return Err(written.error(unused(setting, " of that name and mechanism")));
        }
    }
    Ok(())
}

/// Replication uses the controller listener, whatever Kafka's settings name for it.
pub(super) fn check_peer(
    values: &Values,
    peer: &Listener,
    kafka: &[Listener],
) -> Result<(), SettingsError> {
    let own = &peer.security;
    if !own.mechanisms.is_empty() && own.jaas.login.is_none() {
        let problem = format!(
            "give it the username and password with which brokers log in to listener {}",
            peer.name
        );
        return Err(values.error(catalog::JAAS, problem));
    }
    let name = values.text(catalog::INTER_BROKER_NAME).to_ascii_uppercase();
    let named = kafka.iter().find(|listener| listener.name == name).map(|it| &it.security);
    let protocol =
        SecurityProtocol::named(&values.text(catalog::INTER_BROKER_PROTOCOL)).unwrap_or_default();
    let (setting, needs_tls, needs_login) = match named {
        Some(named) => (catalog::INTER_BROKER_NAME, named.tls.is_some(), named.authenticates()),
        None => (catalog::INTER_BROKER_PROTOCOL, protocol.has_tls, protocol.has_sasl),
    };
    if needs_tls && own.tls.is_none() || needs_login && !own.authenticates() {
        let problem = format!(
            "replication uses listener {}, which is less secure: give it the same protocol in \
             listener.security.protocol.map",
            peer.name
        );
        return Err(values.error(setting, problem));
    }
    Ok(())
}

pub(super) fn read_authorizer(values: &Values) -> Result<Option<Authorizer>, SettingsError> {
    let listed = values.text(catalog::SUPER_USERS);
    let user = |item: &str| match item.strip_prefix("User:").filter(|name| !name.contains("User:"))
    {
        Some(name) => Ok(name.to_owned()),
        None => Err(values.error(
            catalog::SUPER_USERS,
            format!("{} is not like User:NAME;User:OTHER", quoted(item)),
        )),
    };
    let super_users: Vec<_> = listed
        .split(';')
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .map(user)
        .collect::<Result<_, _>>()?;
    let allows_unlisted = values.flag(catalog::ALLOW_UNLISTED);
    if !values.text(catalog::AUTHORIZER).is_empty() {
        return Ok(Some(Authorizer { super_users, allows_unlisted }));
    }
    let closes_unlisted = values.is_set(catalog::ALLOW_UNLISTED) && !allows_unlisted;
    if super_users.is_empty() && !closes_unlisted {
        return Ok(None);
    }
    let problem = "with no authorizer everyone may do anything: add \
                   authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer, or remove this";
    Err(values.error(
        if closes_unlisted { catalog::ALLOW_UNLISTED } else { catalog::SUPER_USERS },
        problem,
    ))
}

/// Why the broker must not start, if anyone who can reach it could act as a broker or an operator.
pub(super) fn exposure(
    values: &Values,
    peer: Option<&Listener>,
    admin: Option<&Listener>,
) -> Option<String> {
    let is_exposed = |it: &&Listener| !it.bind.is_loopback() && !it.security.authenticates();
    let listeners = [("admin", admin), ("controller", peer)].into_iter();
    let exposed: Vec<_> =
        listeners.filter_map(|(kind, it)| Some((kind, it.filter(is_exposed)?))).collect();
    let meant = values.text(catalog::UNAUTHENTICATED);
    let (kind, listener) = exposed.iter().find(|(kind, _)| !items(&meant).any(|it| it == *kind))?;
    let all = Vec::from_iter(exposed.iter().map(|(kind, _)| *kind)).join(",");
    Some(format!(
        "the {kind} listener is bound to {}, beyond loopback, and authenticates nobody, so whoever \
         reaches it can read and delete everything: give it SASL or required client certificates, or \
         if the network is trusted add the line {}={all}",
        listener.bind,
        catalog::UNAUTHENTICATED.name
    ))
}

#[cfg(test)]
mod tests {
    use crate::security::{Pem, Secret};
    use crate::settings::BrokerSettings;

    const SECURED: [(&str, &str); 3] = [
        ("listeners", "SASL_SSL://localhost:1"),
        ("ssl.keystore.location", "all.pem"),
        ("ssl.truststore.location", "clients.pem"),
    ];

    fn read(more: &[(&str, &str)]) -> Result<BrokerSettings, String> {
        BrokerSettings::from_pairs(&[&SECURED, more].concat()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_listeners_own_key_and_trust_replace_the_general_ones_in_any_form() {
        let own = [
            ("listener.name.sasl_ssl.ssl.key.location", "own.pem"),
            ("listener.name.sasl_ssl.ssl.truststore.certificates", "text"),
        ];
        let tls = read(&own).unwrap().kafka_listeners.remove(0).security.tls.unwrap().settings;
        assert_eq!(tls.identity, [Pem::File("own.pem".into())]);
        assert_eq!(tls.trust, [Pem::Text(Secret("text".into()))]);
    }

    #[test]
    fn a_setting_that_would_protect_nothing_is_refused() {
        for (key, value, cause) in [
            ("ssl.client.auth", "required", "listener.name.NAME.ssl.client.auth"),
            ("super.users", "User:ann", "authorizer.class.name="),
            ("listener.name.other.ssl.client.auth", "required", "no listener of that name"),
            ("ssl.cipher.suites", "NULL", "never ignored"),
            ("security.inter.broker.protocol", "TLS", "not supported"),
        ] {
            let message = read(&[(key, value)]).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn a_key_that_is_pasted_over_several_lines_is_refused_and_not_repeated() {
        let message = read(&[("MIIEvQIBADAN", ""), ("-----END", "PRIVATE KEY-----")]).unwrap_err();
        assert!(message.contains("backslash") && !message.contains("MIIE"), "{message}");
    }
}
