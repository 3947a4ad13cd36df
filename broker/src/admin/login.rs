//! Who asks the admin listener: by HTTP's Basic scheme where it has SASL, or else by a certificate.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use chiplog_core::security::Identity;
use serde_json::json;
use tokio::sync::Mutex;

use super::Gateway;
use crate::frontend::FAILED_LOGIN_PAUSE;
use crate::runtime::work_aside;
use crate::security::Door;

#[derive(Clone)]
pub(super) struct Visitor {
    pub(super) host: String,
    /// Of its certificate.
    pub(super) subject: Option<String>,
}

fn basic_login(headers: &HeaderMap) -> Option<String> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = BASE64_STANDARD
        .decode(encoded.trim())
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"));
    String::from_utf8(decoded?).ok()
}

/// At most a line a second.
fn report(line: std::fmt::Arguments<'_>) {
    static QUIET: Mutex<()> = Mutex::const_new(());
    if let Ok(quiet) = QUIET.try_lock() {
        tracing::warn!("{line}");
        tokio::spawn(async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            drop(quiet);
        });
    }
}

pub(super) async fn identify(
    State((door, gateway)): State<(Arc<Door>, Gateway)>,
    Extension(Visitor { host, subject }): Extension<Visitor>,
    mut request: Request,
    next: Next,
) -> Response {
    let login = basic_login(request.headers());
    let user = match login.as_ref().and_then(|login| login.split_once(':')) {
        _ if door.mechanisms().is_empty() => door.user_of(subject),
        Some((user, password)) => {
            let check = door.password_check(&gateway.users(), user, password);
            work_aside(|| check.run()).await.unwrap_or_else(|error| Err(error.to_string()))
        }
        None => Err("give a user's name and password".to_owned()),
    };
    match user {
        Ok(user) => {
            request.extensions_mut().insert(Identity { user, host });
            next.run(request).await
        }
        Err(message) => {
            if login.is_some() {
                tokio::time::sleep(FAILED_LOGIN_PAUSE).await;
                report(format_args!("listener {} has turned {host} away: {message}", door.name));
            }
            let body = json!({ "error": { "code": "unauthenticated", "message": message } });
            let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="Chiplog", charset="UTF-8""#)];
            (StatusCode::UNAUTHORIZED, challenge, Json(body)).into_response()
        }
    }
}
