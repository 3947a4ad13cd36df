//! Quotas, to the wire and back.

use chiplog_core::metadata::{Direction, QuotaEntity, Rates, Whom};
use chiplog_core::request::ControlRequest;
use flatbuffers::WIPOffset;

use super::decode_client::{MAX_CONFIGS, each, text};
use super::fields::{Builder, put_each, put_text};
use super::wire;
use crate::WireError;

pub(super) fn put_quota<'a>(
    b: &mut Builder,
    entity: &QuotaEntity,
    rates: impl IntoIterator<Item = (&'a str, Option<u64>)>,
) -> WIPOffset<wire::Quota<'static>> {
    let [user, client] = [&entity.user, &entity.client].map(|whom| {
        let name = match whom.as_ref()? {
            Whom::Default => None,
            Whom::Named(name) => put_text(b, name),
        };
        Some(wire::Whom::create(b, &wire::WhomArgs { name }))
    });
    let rates = put_each(b, rates, |b, (key, bytes_per_second)| {
        let key = put_text(b, key);
        wire::Rate::create(b, &wire::RateArgs { key, bytes_per_second })
    });
    wire::Quota::create(b, &wire::QuotaArgs { user, client, rates })
}

fn entity(table: wire::Quota<'_>) -> QuotaEntity {
    let whom =
        |it: wire::Whom<'_>| it.name().map_or(Whom::Default, |name| Whom::Named(name.into()));
    QuotaEntity { user: table.user().map(whom), client: table.client().map(whom) }
}

pub(super) fn read_change(table: wire::Quota<'_>) -> Result<ControlRequest, WireError> {
    let change = |it: wire::Rate<'_>| Ok((text(it.key())?, it.bytes_per_second()));
    let changes = each(table.rates(), "rates", MAX_CONFIGS, change)?;
    Ok(ControlRequest::AlterQuota { entity: entity(table), changes })
}

pub(super) fn put(
    b: &mut Builder,
    all: &[(QuotaEntity, Rates)],
) -> WIPOffset<wire::QuotasReply<'static>> {
    let quotas = put_each(b, all, |b, (entity, rates)| {
        let keyed = Direction::BOTH.map(Direction::key).into_iter().zip(*rates);
        put_quota(b, entity, keyed.filter(|(_, rate)| rate.is_some()))
    });
    wire::QuotasReply::create(b, &wire::QuotasReplyArgs { quotas })
}

pub(super) fn read(reply: wire::QuotasReply<'_>) -> Vec<(QuotaEntity, Rates)> {
    let quota = |table: wire::Quota<'_>| {
        let rate = |of: Direction| {
            table.rates().iter().find(|it| it.key() == of.key())?.bytes_per_second()
        };
        (entity(table), Direction::BOTH.map(rate))
    };
    reply.quotas().iter().map(quota).collect()
}
