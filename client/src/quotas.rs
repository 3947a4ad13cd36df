//! Limits on the bytes a second that clients write to, and read from, each broker.

use chiplog_core::metadata::{QuotaEntity, Whom};
use chiplog_core::request::{ControlRequest, Request, Response};

use crate::{Client, Error, Result};

/// Whom a quota is for: a user, a client id or both. In each part, `Some(None)` stands for each
/// one that has no quota of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QuotaScope {
    /// The user's name.
    pub user: Option<Option<String>>,
    /// As in [`crate::ClientBuilder::client_id`].
    pub client_id: Option<Option<String>>,
}

/// In bytes a second, for each broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// Whom it is for.
    pub scope: QuotaScope,
    /// For writes.
    pub producer_byte_rate: Option<u64>,
    /// For reads.
    pub consumer_byte_rate: Option<u64>,
}

impl Client {
    /// Every quota.
    pub async fn list_quotas(&self) -> Result<Vec<Quota>> {
        let response = self.retry_read(|| self.call_any(Request::DescribeQuotas)).await?;
        let Response::Quotas(all) = response else { return Err(Error::unexpected_reply()) };
        let name = |whom| if let Whom::Named(name) = whom { Some(name) } else { None };
        let quotas = all.into_iter().map(|(entity, [producer_byte_rate, consumer_byte_rate])| {
            let scope =
                QuotaScope { user: entity.user.map(name), client_id: entity.client.map(name) };
            Quota { scope, producer_byte_rate, consumer_byte_rate }
        });
        Ok(quotas.collect())
    }

    /// Sets `producer_byte_rate` or `consumer_byte_rate`. A rate of `None` removes that limit.
    pub async fn alter_quota(
        &self,
        scope: QuotaScope,
        rates: &[(&str, Option<u64>)],
    ) -> Result<()> {
        let whom = |name: Option<String>| name.map_or(Whom::Default, Whom::Named);
        let entity = QuotaEntity { user: scope.user.map(whom), client: scope.client_id.map(whom) };
        let changes = rates.iter().map(|&(key, rate)| (key.to_owned(), rate)).collect();
        self.change(ControlRequest::AlterQuota { entity, changes }).await
    }
}
