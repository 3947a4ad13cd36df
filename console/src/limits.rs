//! How large a request may be, and how long it may take.

use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;

use crate::{Error, Result};

pub(crate) const MAX_BODY_BYTES: usize = 1 << 20;
/// The admin listener cuts a connection after 5 s, without a word.
const DEADLINE: Duration = Duration::from_secs(4);
/// Within the deadline, since the client's own error names the cause.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_millis(3500);
/// For a detail that a reply can do without, such as the offsets of a leader that is in trouble.
pub(crate) const DETAIL_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) async fn enforce(request: Request, next: Next) -> Result<Response> {
    // A body that declares its size is refused before any of it is read.
    if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
        let message = format!("a body has at most {MAX_BODY_BYTES} bytes");
        return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    let doubt = match request.method().is_safe() {
        true => "",
        false => "; the change may have been made, so look before trying again",
    };
    tokio::time::timeout(DEADLINE, next.run(request)).await.map_err(|_| {
        Error::timed_out(format!("the cluster did not answer within {DEADLINE:?}{doubt}"))
    })
}
