//! Users, and what they may do.

use chiplog_core::request::{ControlRequest, Request, Response};
use chiplog_core::security::{Acl, Mechanism, Scram};
use chiplog_net::security::sasl::new_credential;

use crate::{Client, Error, ErrorKind, Result};

/// A user whose credentials the cluster keeps.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserInfo {
    /// Without `User:`.
    pub name: String,
    /// The SCRAM mechanisms that it has credentials for. `PLAIN` works with either.
    pub mechanisms: Vec<&'static str>,
}

impl Client {
    /// In order of name. Those of the brokers' `sasl.jaas.config` are not among them.
    pub async fn list_users(&self) -> Result<Vec<UserInfo>> {
        let response = self.retry_read(|| self.call_any(Request::ListUsers)).await?;
        let Response::Users(all) = response else { return Err(Error::unexpected_reply()) };
        let users = all.into_iter().map(|(name, known)| UserInfo {
            name,
            mechanisms: known.iter().map(|(hash, _)| Mechanism::Scram(*hash).name()).collect(),
        });
        Ok(users.collect())
    }

    /// Creates the user if need be. Only salted credentials are sent, for both SCRAM mechanisms.
    pub async fn set_password(&self, user: &str, password: &str) -> Result<()> {
        if password.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "a password cannot be empty"));
        }
        let set = Scram::BOTH.map(|hash| new_credential(hash, password)).into();
        self.change(ControlRequest::AlterUser { name: user.to_owned(), set, removed: Vec::new() })
            .await
    }

    /// Its open connections and its ACLs stay.
    pub async fn delete_user(&self, user: &str) -> Result<()> {
        let (name, removed) = (user.to_owned(), Scram::BOTH.into());
        self.change(ControlRequest::AlterUser { name, set: Vec::new(), removed }).await
    }

    /// Every access rule.
    pub async fn list_acls(&self) -> Result<Vec<Acl>> {
        match self.retry_read(|| self.call_any(Request::ListAcls)).await? {
            Response::Acls(all) => Ok(all),
            _ => Err(Error::unexpected_reply()),
        }
    }

    /// Makes all of these changes, or none. Adding a rule that exists is no error, nor is removing
    /// one that does not.
    pub async fn alter_acls(&self, added: Vec<Acl>, removed: Vec<Acl>) -> Result<()> {
        self.change(ControlRequest::AlterAcls { added, removed }).await
    }
}
