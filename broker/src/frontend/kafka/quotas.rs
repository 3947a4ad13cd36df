//! DescribeClientQuotas and AlterClientQuotas.

use chiplog_core::metadata::{Direction, QuotaEntity, Rates, Whom};
use chiplog_core::quoted;
use chiplog_core::request::{ControlRequest, Request, Response};
use chiplog_net::kafka::messages::describe_client_quotas_response::{
    EntityData, EntryData, ValueData,
};
use chiplog_net::kafka::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_request, alter_client_quotas_response,
};
use chiplog_net::kafka::protocol::StrBytes;

use super::Connection;
use super::failure::{Failure, code_and_message, invalid, text};
use super::partitions::refusal_in;
use crate::runtime::Env;

const USER: &str = "user";
const CLIENT: &str = "client-id";
/// Kafka has quotas for these too. Here there are none to list.
const ADDRESS: &str = "ip";
// How a filter matches.
const EXACTLY: i8 = 0;
const THE_DEFAULT: i8 = 1;
const ANY: i8 = 2;

fn whom(name: &Option<StrBytes>) -> Whom {
    name.as_ref().map_or(Whom::Default, |name| Whom::Named(name.to_string()))
}

fn parts(entity: &QuotaEntity) -> impl Iterator<Item = (&'static str, &Whom)> {
    let named = [(USER, &entity.user), (CLIENT, &entity.client)].into_iter();
    named.filter_map(|(kind, whom)| Some((kind, whom.as_ref()?)))
}

fn check_filter(request: &DescribeClientQuotasRequest) -> Result<(), Failure> {
    let mut kinds = vec![USER, CLIENT, ADDRESS];
    request.components.iter().try_for_each(|it| {
        if !matches!((it.match_type, &it._match), (EXACTLY, Some(_)) | (THE_DEFAULT | ANY, None)) {
            return Err(invalid("a filter matches a name that it gives, the default, or any"));
        }
        let place = kinds.iter().position(|kind| *kind == &*it.entity_type);
        let unknown = || invalid(format!("{} is unknown, or named twice", quoted(&it.entity_type)));
        place.map(|place| _ = kinds.remove(place)).ok_or_else(unknown)
    })
}

/// For a filter that has been checked, in which only the default and any have no name.
fn is_asked(request: &DescribeClientQuotasRequest, entity: &QuotaEntity) -> bool {
    let are_met = request.components.iter().all(|wanted| {
        parts(entity).any(|(kind, own)| {
            kind == &*wanted.entity_type
                && (wanted.match_type == ANY || *own == whom(&wanted._match))
        })
    });
    are_met && (!request.strict || parts(entity).count() == request.components.len())
}

fn entry((entity, rates): (QuotaEntity, Rates)) -> EntryData {
    let part = |(kind, whom): (&str, &Whom)| {
        let name = if let Whom::Named(name) = whom { Some(text(name)) } else { None };
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name)
    };
    let values = Direction::BOTH.into_iter().zip(rates).filter_map(|(direction, rate)| {
        Some(ValueData::default().with_key(text(direction.key())).with_value(rate? as f64))
    });
    EntryData::default()
        .with_entity(parts(&entity).map(part).collect())
        .with_values(values.collect())
}

fn change(entry: &alter_client_quotas_request::EntryData) -> Result<ControlRequest, Failure> {
    let mut entity = QuotaEntity::default();
    for part in &entry.entity {
        let place = match &*part.entity_type {
            USER => &mut entity.user,
            CLIENT => &mut entity.client,
            other => return Err(invalid(format!("there are no quotas for {}", quoted(other)))),
        };
        if place.replace(whom(&part.entity_name)).is_some() {
            return Err(invalid("a part of the entity is named twice"));
        }
    }
    // A fraction becomes 0, which is refused.
    let whole = |rate: f64| if rate.fract() == 0.0 { rate as u64 } else { 0 };
    let changes =
        entry.ops.iter().map(|op| (op.key.to_string(), (!op.remove).then(|| whole(op.value))));
    Ok(ControlRequest::AlterQuota { entity, changes: changes.collect() })
}

impl<E: Env> Connection<E> {
    /// Returns what the reply is to give as its `throttle_time_ms`.
    pub(super) fn charge(&self, direction: Direction, bytes: usize) -> i32 {
        self.caller.quota.charge(&self.shard, direction, bytes).as_millis() as i32
    }

    pub(super) async fn describe_quotas(
        &self,
        request: DescribeClientQuotasRequest,
    ) -> DescribeClientQuotasResponse {
        let found = match self.ask(Request::DescribeQuotas).await {
            Response::Quotas(all) => check_filter(&request).map(|()| all),
            refused => Err(refusal_in(refused)),
        };
        let mut reply = DescribeClientQuotasResponse::default();
        (reply.error_code, reply.error_message) = code_and_message(&found);
        reply.with_entries(found.ok().map(|all| {
            all.into_iter().filter(|(entity, _)| is_asked(&request, entity)).map(entry).collect()
        }))
    }

    pub(super) async fn alter_quotas(
        &self,
        request: AlterClientQuotasRequest,
    ) -> AlterClientQuotasResponse {
        let mut entries = Vec::new();
        for entry in request.entries {
            let outcome = async { self.change(change(&entry)?, request.validate_only).await }.await;
            let mut result = alter_client_quotas_response::EntryData::default();
            (result.error_code, result.error_message) = code_and_message(&outcome);
            let parts = entry.entity.into_iter().map(|part| {
                let named = alter_client_quotas_response::EntityData::default();
                named.with_entity_type(part.entity_type).with_entity_name(part.entity_name)
            });
            entries.push(result.with_entity(parts.collect()));
        }
        AlterClientQuotasResponse::default().with_entries(entries)
    }
}
