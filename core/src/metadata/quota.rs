//! Limits on the bytes a second that clients write to, and read from, each broker.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{ErrorCode, Refusal, quoted};

const MAX_QUOTAS: usize = 10_000;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    Produce,
    Consume,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Produce, Self::Consume];

    /// Kafka's name for its quota.
    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Consume => "consumer_byte_rate",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Whom {
    /// Each that has no quota of its own gets one of this size.
    Default,
    Named(String),
}

/// Connections that agree in the parts that it has share one allowance.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QuotaEntity {
    pub user: Option<Whom>,
    pub client: Option<Whom>,
}

/// Bytes a second, by [`Direction`].
pub type Rates = [Option<u64>; 2];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas(BTreeMap<QuotaEntity, Rates>);

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn list(&self) -> Vec<(QuotaEntity, Rates)> {
        self.0.clone().into_iter().collect()
    }

    /// Who shares the allowance that applies, and its rate. The order of search is Kafka's.
    pub fn find(
        &self,
        user: &str,
        client: &str,
        direction: Direction,
    ) -> Option<(QuotaEntity, u64)> {
        let named = |name: &str| Whom::Named(name.to_owned());
        let choices = |name| [Some(named(name)), Some(Whom::Default), None];
        let mut entities = choices(user).into_iter().flat_map(|user| {
            choices(client).map(|client| QuotaEntity { user: user.clone(), client })
        });
        entities.find_map(|entity| {
            let rate = self.0.get(&entity)?[direction as usize]?;
            let (user, client) =
                (entity.user.map(|_| named(user)), entity.client.map(|_| named(client)));
            Some((QuotaEntity { user, client }, rate))
        })
    }

    pub(super) fn set(&mut self, entity: QuotaEntity, rates: Rates) {
        match rates {
            [None, None] => self.0.remove(&entity),
            _ => self.0.insert(entity, rates),
        };
    }

    /// The entity's rates after `changes`, in which `None` removes one.
    pub(crate) fn changed(
        &self,
        entity: &QuotaEntity,
        changes: &[(String, Option<u64>)],
    ) -> Result<Rates, Refusal> {
        let invalid = |message: String| Err(Refusal::new(ErrorCode::InvalidRequest, message));
        let is_too_long =
            |whom: &Whom| matches!(whom, Whom::Named(name) if name.len() > MAX_NAME_BYTES);
        if *entity == QuotaEntity::default() {
            return invalid("a quota is for a user, a client id or both".to_owned());
        } else if entity.user == Some(Whom::Named(String::new())) {
            return invalid("a user's name cannot be empty".to_owned());
        } else if entity.user.iter().chain(&entity.client).any(is_too_long) {
            return invalid(format!("a name in a quota has at most {MAX_NAME_BYTES} bytes"));
        } else if self.0.len() >= MAX_QUOTAS && !self.0.contains_key(entity) {
            return invalid(format!("a cluster has at most {MAX_QUOTAS} quotas"));
        }
        let mut rates = self.0.get(entity).copied().unwrap_or_default();
        for (place, (key, rate)) in changes.iter().enumerate() {
            let Some(direction) = Direction::BOTH.into_iter().find(|it| it.key() == key) else {
                let known = Direction::BOTH.map(Direction::key).join(" and ");
                return invalid(format!("{} is no quota here: there are {known}", quoted(key)));
            };
            if changes[..place].iter().any(|(earlier, _)| earlier == key) {
                return invalid(format!("{key} is given twice"));
            } else if *rate == Some(0) {
                return invalid(format!("{key} is a whole number of bytes a second, from 1"));
            }
            rates[direction as usize] = *rate;
        }
        Ok(rates)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_quota_counts_and_a_default_gives_each_its_own_allowance() {
        let named = |name: &str| Some(Whom::Named(name.into()));
        let (user, client, any) = (named("u"), named("c"), Some(Whom::Default));
        let closest_first = [
            (&user, &client),
            (&user, &any),
            (&user, &None),
            (&any, &client),
            (&any, &any),
            (&any, &None),
            (&None, &client),
            (&None, &any),
        ];
        let mut quotas = Quotas::default();
        for (rate, (for_user, for_client)) in (1..).zip(closest_first.into_iter().rev()) {
            let entity = QuotaEntity { user: for_user.clone(), client: for_client.clone() };
            let sharers = QuotaEntity {
                user: for_user.clone().and(user.clone()),
                client: for_client.clone().and(client.clone()),
            };
            quotas.set(entity, [Some(rate), None]);
            assert_eq!(quotas.find("u", "c", Direction::Produce), Some((sharers, rate)));
            assert_eq!(quotas.find("u", "c", Direction::Consume), None);
        }
    }

    #[test]
    fn an_unknown_key_a_rate_of_nothing_and_an_entity_of_nobody_are_refused() {
        let entity = QuotaEntity { user: None, client: Some(Whom::Default) };
        let change =
            |entity, key: &str, rate| Quotas::default().changed(entity, &[(key.into(), rate)]);
        assert_eq!(change(&entity, "consumer_byte_rate", Some(5)), Ok([None, Some(5)]));
        assert!(change(&entity, "request_percentage", Some(5)).is_err());
        assert!(change(&entity, "consumer_byte_rate", Some(0)).is_err());
        let nameless = QuotaEntity { user: Some(Whom::Named(String::new())), client: None };
        for nobody in &[QuotaEntity::default(), nameless] {
            assert!(change(nobody, "consumer_byte_rate", Some(5)).is_err());
        }
    }
}
