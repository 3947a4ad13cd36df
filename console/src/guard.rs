//! Keeps another site's page from reading the console or making it act.
//!
//! Such a page has two ways in. It can send a request across origins, which its `Origin` gives
//! away. Or it can point a name of its own at this address, which its `Host` gives away.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{CONTENT_TYPE, HOST, ORIGIN};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::{Error, Result};

const PROTECTIVE_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(Clone)]
pub(crate) struct AllowedHosts(Arc<[String]>);

impl AllowedHosts {
    pub(crate) fn new(mut names: Vec<String>) -> Self {
        names.retain(|name| !name.is_empty());
        names.push("localhost".to_owned());
        Self(names.into())
    }

    /// Any IP address will do, since no other site can make one its own.
    fn contains(&self, authority: &str) -> bool {
        let host = match authority.rsplit_once(':') {
            Some((host, port)) if port.parse::<u16>().is_ok() => host,
            _ => authority,
        };
        let bracketed = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        bracketed.is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok())
            || host.parse::<Ipv4Addr>().is_ok()
            || self.0.iter().any(|name| name.eq_ignore_ascii_case(host))
    }
}

pub(crate) async fn protect(
    State(allowed): State<AllowedHosts>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match admit(&allowed, request.method(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in PROTECTIVE_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn admit(allowed: &AllowedHosts, method: &Method, headers: &HeaderMap) -> Result<()> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let forbidden = |message: String| Err(Error::new(StatusCode::FORBIDDEN, message));
    let host = text(HOST).unwrap_or_default();
    // Every browser names a host. A load balancer's probe may not.
    if headers.contains_key(HOST) && !allowed.contains(&host) {
        return forbidden(format!(
            "the host {host:?} is not allowed: add its name to admin.allowed.hosts"
        ));
    }
    if let Some(origin) = text(ORIGIN).filter(|origin| !is_origin_of(origin, &host)) {
        return forbidden(format!(
            "a page from {origin:?} may not use the console at {host:?}; a proxy must pass the \
             Host header on, and its name be in admin.allowed.hosts"
        ));
    }
    // No page can send this type across origins without asking first, and the answer is no.
    if !method.is_safe() && !text(CONTENT_TYPE).is_some_and(|it| is_json(&it)) {
        let message = "a change needs Content-Type: application/json";
        return Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    Ok(())
}

/// The scheme is `https` behind a proxy that ends TLS.
fn is_origin_of(origin: &str, host: &str) -> bool {
    matches!(origin.split_once("://"), Some(("http" | "https", it)) if it.eq_ignore_ascii_case(host))
}

fn is_json(content_type: &str) -> bool {
    let (essence, _) = content_type.split_once(';').unwrap_or((content_type, ""));
    essence.trim().eq_ignore_ascii_case("application/json")
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN_HOST: (&str, &str) = ("host", "localhost:9292");

    fn status(method: Method, headers: &[(&str, &str)]) -> u16 {
        let allowed = AllowedHosts::new(vec!["Broker.Example".to_owned(), String::new()]);
        let headers = headers.iter().map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap()));
        admit(&allowed, &method, &headers.collect()).map_or_else(|it| it.status.as_u16(), |()| 200)
    }

    #[test]
    fn listed_names_localhost_and_addresses_are_allowed_on_any_port() {
        for host in
            ["broker.example", "BROKER.example:1", "localhost", "192.0.2.1:80", "[::1]", "[::1]:80"]
        {
            assert_eq!(status(Method::GET, &[("host", host)]), 200, "{host}");
        }
    }

    #[test]
    fn a_host_that_only_looks_like_an_allowed_one_is_forbidden() {
        for host in [
            "",
            ":80",
            "other.example",
            "sub.broker.example",
            "localhost.other.example",
            "127.0.0.1.other.example",
            "localhost:80@other.example",
            "[other.example]",
        ] {
            assert_eq!(status(Method::GET, &[("host", host)]), 403, "{host}");
        }
    }

    #[test]
    fn a_request_that_names_no_host_is_let_in_unless_a_page_sent_it() {
        assert_eq!(status(Method::GET, &[]), 200);
        assert_eq!(status(Method::GET, &[("origin", "http://localhost")]), 403);
    }

    #[test]
    fn only_this_very_origin_is_let_in() {
        let from = |origin| status(Method::GET, &[OWN_HOST, ("origin", origin)]);
        assert_eq!(["http://localhost:9292", "https://localhost:9292"].map(from), [200; 2]);
        for origin in [
            "null",
            "",
            "http://localhost",
            "http://localhost:9293",
            "http://127.0.0.1:9292",
            "http://broker.example:9292",
            "ftp://localhost:9292",
        ] {
            assert_eq!(from(origin), 403, "{origin}");
        }
    }

    #[test]
    fn a_change_must_be_json_which_no_form_can_send() {
        let post = |content_type| status(Method::POST, &[OWN_HOST, ("content-type", content_type)]);
        assert_eq!(["application/json", "Application/JSON; charset=utf-8"].map(post), [200; 2]);
        assert_eq!(["text/plain; application/json", "multipart/form-data"].map(post), [415; 2]);
        assert_eq!(status(Method::DELETE, &[OWN_HOST]), 415);
    }
}
