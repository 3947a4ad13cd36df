//! One listener's way of telling who connects.

use std::collections::BTreeMap;
use std::sync::Arc;

use chiplog_core::quoted;
use chiplog_core::security::{ANONYMOUS, Credential, Mechanism, Scram, Secret, Users};
use chiplog_core::settings::{Listener, ListenerSecurity};
use chiplog_net::security::sasl::{
    Decoys, Exchange, WRONG_LOGIN, is_password_of, new_credential, read_plain,
};

use super::certificates::{Certificates, Configs};
use crate::Error;

pub(crate) struct Door {
    pub(crate) name: String,
    security: ListenerSecurity,
    certificates: Option<Arc<Certificates>>,
    /// Those of `sasl.jaas.config`.
    users: BTreeMap<String, [Credential; 2]>,
    decoys: Decoys,
}

/// What comes of a client's SASL message.
pub(crate) enum Step {
    Challenge(Vec<u8>),
    /// With a last message.
    LoggedIn(String, Vec<u8>),
    Check(PasswordCheck),
}

/// It takes milliseconds.
pub(crate) struct PasswordCheck {
    user: String,
    password: Secret,
    credential: Credential,
}

impl PasswordCheck {
    pub(crate) fn run(self) -> Result<String, String> {
        match is_password_of(&self.credential, &self.password.0) {
            true => Ok(self.user),
            false => Err(failed_as(&self.user, WRONG_LOGIN)),
        }
    }
}

fn failed_as(user: &str, why: &str) -> String {
    format!("the login as {} has failed: {why}", quoted(user))
}

impl Door {
    /// Brokers log in to each other as the user that they themselves are.
    pub(crate) fn new(listener: &Listener, is_for_peers: bool) -> Result<Arc<Self>, Error> {
        let Listener { name, security, .. } = listener.clone();
        let certificates =
            security.tls.as_ref().map(|tls| Certificates::load(&name, tls, is_for_peers));
        let own = security.jaas.login.clone().filter(|_| is_for_peers);
        let salt = |(user, password): (String, Secret)| {
            (user, Scram::BOTH.map(|hash| new_credential(hash, &password.0)))
        };
        let users = own.into_iter().chain(security.jaas.users.clone()).map(salt).collect();
        Ok(Arc::new(Self {
            name,
            security,
            certificates: certificates.transpose()?,
            users,
            decoys: Decoys::default(),
        }))
    }

    /// It has neither TLS nor SASL.
    pub(crate) fn is_open(&self) -> bool {
        !self.has_tls() && self.mechanisms().is_empty()
    }

    pub(crate) fn has_tls(&self) -> bool {
        self.certificates.is_some()
    }

    pub(crate) fn tls(&self) -> Option<Configs> {
        self.certificates.as_ref().map(|certificates| certificates.current())
    }

    /// Empty without SASL.
    pub(crate) fn mechanisms(&self) -> &[Mechanism] {
        &self.security.mechanisms
    }

    pub(crate) fn mechanism(&self, name: &str) -> Result<Mechanism, String> {
        Mechanism::named(name).filter(|it| self.mechanisms().contains(it)).ok_or_else(|| {
            let known = Vec::from_iter(self.mechanisms().iter().map(|it| it.name())).join(" or ");
            format!("this listener takes logins by {known}, and not by {}", quoted(name))
        })
    }

    /// For a listener without SASL, from the subject of the client's certificate.
    pub(crate) fn user_of(&self, subject: Option<String>) -> Result<String, String> {
        let Some((tls, subject)) = self.security.tls.as_ref().zip(subject) else {
            return Ok(ANONYMOUS.to_owned());
        };
        let user = tls.name_rules.apply(&subject).filter(|user| !user.is_empty());
        user.ok_or_else(|| {
            format!("none of ssl.principal.mapping.rules matches {}", quoted(&subject))
        })
    }

    /// The cluster's user counts over the file's.
    fn credential(&self, users: &Users, user: &str, hash: Option<Scram>) -> Credential {
        let known = users.credentials(user).or(self.users.get(user).map(|both| &both[..]));
        let fitting =
            known.into_iter().flatten().find(|it| hash.is_none_or(|hash| hash == it.hash));
        let decoy = self.decoys.of(user, hash.unwrap_or(Scram::Sha256));
        fitting.cloned().unwrap_or(decoy)
    }

    pub(crate) fn password_check(
        &self,
        users: &Users,
        user: &str,
        password: &str,
    ) -> PasswordCheck {
        let credential = self.credential(users, user, None);
        PasswordCheck { user: user.to_owned(), password: Secret(password.to_owned()), credential }
    }

    /// `exchange` holds what one message leaves for the next.
    pub(crate) fn step(
        &self,
        users: &Users,
        mechanism: Mechanism,
        exchange: &mut Option<Exchange>,
        token: &[u8],
    ) -> Result<Step, String> {
        match (mechanism, exchange.take()) {
            (Mechanism::Plain, _) => {
                let (user, password) = read_plain(token)?;
                Ok(Step::Check(self.password_check(users, user, password)))
            }
            (Mechanism::Scram(hash), None) => {
                let (begun, challenge) =
                    Exchange::begin(token, |user| self.credential(users, user, Some(hash)))?;
                *exchange = Some(begun);
                Ok(Step::Challenge(challenge))
            }
            (Mechanism::Scram(_), Some(begun)) => {
                let claimed = begun.user().to_owned();
                let (user, proof) = begun.finish(token).map_err(|why| failed_as(&claimed, why))?;
                Ok(Step::LoggedIn(user, proof))
            }
        }
    }
}
