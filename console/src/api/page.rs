//! Lists come a page at a time, so that a reply is small however large the cluster.

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1000;

/// `?skip=&limit=`
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default)]
pub(super) struct Paging {
    skip: usize,
    limit: usize,
}

impl Default for Paging {
    fn default() -> Self {
        Self { skip: 0, limit: DEFAULT_LIMIT }
    }
}

impl Paging {
    /// The first page, at its largest.
    pub(super) const WIDEST: Self = Self { skip: 0, limit: MAX_LIMIT };

    pub(super) fn cut<T>(self, all: Vec<T>) -> Page<T> {
        let total = all.len();
        Page { total, items: all.into_iter().skip(self.skip).take(self.limit).collect() }
    }
}

impl<S: Sync> FromRequestParts<S> for Paging {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Query(paging) =
            Query::<Self>::try_from_uri(&parts.uri).map_err(|it| Error::invalid(it.body_text()))?;
        check_limit(paging.limit, MAX_LIMIT).map(|()| paging)
    }
}

pub(super) fn check_limit(limit: usize, most: usize) -> Result<()> {
    match (1..=most).contains(&limit) {
        true => Ok(()),
        false => Err(Error::invalid(format!("limit must be between 1 and {most}"))),
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Page<T> {
    /// On all pages.
    total: usize,
    pub(super) items: Vec<T>,
}

impl<T> Page<T> {
    pub(super) fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { total: self.total, items: self.items.into_iter().map(convert).collect() }
    }
}

/// `?filter=`
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NameFilter {
    filter: String,
}

impl NameFilter {
    pub(super) fn matches(&self, name: &str) -> bool {
        name.to_lowercase().contains(&self.filter.to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use axum::http::Request;

    use super::*;

    async fn page_of_120(query: &str) -> Result<Page<u32>> {
        let (mut parts, ()) = Request::get(format!("/?{query}")).body(()).unwrap().into_parts();
        Ok(Paging::from_request_parts(&mut parts, &()).await?.cut((0..120).collect()))
    }

    #[tokio::test]
    async fn a_page_holds_its_part_and_counts_the_whole() {
        for (query, expected) in [
            ("", 0..50),
            ("skip=100", 100..120),
            ("skip=3&limit=2&filter=x", 3..5),
            ("limit=1000", 0..120),
            ("skip=18446744073709551615", 0..0),
        ] {
            let page = page_of_120(query).await.unwrap();
            assert_eq!((page.total, page.items), (120, expected.collect()), "{query}");
        }
    }

    #[tokio::test]
    async fn a_page_that_is_empty_too_large_or_no_number_is_refused() {
        for query in ["limit=0", "limit=1001", "skip=-1", "limit=many"] {
            assert_eq!(page_of_120(query).await.unwrap_err().status, 400, "{query}");
        }
    }

    #[test]
    fn a_filter_matches_any_part_of_a_name_in_either_case() {
        let filter = NameFilter { filter: "dEr".to_owned() };
        assert_eq!(["ORDERS", "der", "dear"].map(|name| filter.matches(name)), [true, true, false]);
    }
}
