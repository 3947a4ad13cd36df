//! A login in Kafka's protocol. After version 0 of SaslHandshake, tokens travel with only a length.

use bytes::Bytes;
use chiplog_core::security::Mechanism;
use chiplog_net::SendQueue;
use chiplog_net::kafka::messages::{SaslAuthenticateResponse, SaslHandshakeResponse};
use chiplog_net::kafka::protocol::{Encodable, HeaderVersion};
use chiplog_net::kafka::{self, Body, Incoming, ResponseError, encode_reply};

use super::cluster::{api_versions, try_an_older_version};
use super::failure::text;
use crate::frontend::login::{Failure, Stranger};
use crate::runtime::Env;

/// Two of ApiVersions, the handshake and SCRAM's two, with some to spare.
const MAX_REQUESTS: usize = 8;
const NO_LOGIN: &str = "it has sent a request before its login: check its security.protocol";

async fn reply<E: Env>(
    stranger: &Stranger<'_, E>,
    (correlation, version): (i32, i16),
    reply: impl Encodable + HeaderVersion,
) -> Result<(), Failure> {
    let mut queue = SendQueue::default();
    encode_reply(correlation, version, &reply, &mut queue)?;
    Ok(stranger.send(queue).await?)
}

pub(in crate::frontend) async fn log_in<E: Env>(
    stranger: &mut Stranger<'_, E>,
) -> Result<String, Failure> {
    let mut chosen = None;
    for _ in 0..MAX_REQUESTS {
        let (to, body) = match kafka::decode(stranger.frame(kafka::frame_size).await?)? {
            Incoming::Request(header, body) => {
                ((header.correlation_id, header.request_api_version), body)
            }
            Incoming::NewerApiVersions { correlation } => {
                reply(stranger, (correlation, 0), try_an_older_version()).await?;
                continue;
            }
        };
        match (*body, chosen) {
            (Body::ApiVersions(_), None) => reply(stranger, to, api_versions()).await?,
            (Body::SaslHandshake(request), None) => {
                let mechanism = stranger.door.mechanism(&request.mechanism);
                let code = if mechanism.is_ok() {
                    0
                } else {
                    ResponseError::UnsupportedSaslMechanism.code()
                };
                let known = stranger.door.mechanisms().iter().map(|it| text(it.name())).collect();
                reply(
                    stranger,
                    to,
                    SaslHandshakeResponse::default().with_error_code(code).with_mechanisms(known),
                )
                .await?;
                let mechanism = mechanism.map_err(Failure::Refused)?;
                if to.1 == 0 {
                    return exchange_bare_tokens(stranger, mechanism).await;
                }
                chosen = Some(mechanism);
            }
            (Body::SaslAuthenticate(request), Some(mechanism)) => {
                let (outcome, blank) = (
                    stranger.step(mechanism, &request.auth_bytes).await,
                    SaslAuthenticateResponse::default(),
                );
                let answer = match &outcome {
                    Ok((token, _)) => blank
                        .with_error_message(None)
                        .with_auth_bytes(Bytes::copy_from_slice(token)),
                    Err(why) => (blank.with_error_message(Some(text(why))))
                        .with_error_code(ResponseError::SaslAuthenticationFailed.code()),
                };
                reply(stranger, to, answer).await?;
                if let (_, Some(user)) = outcome.map_err(Failure::Refused)? {
                    return Ok(user);
                }
            }
            _ => break,
        }
    }
    Err(Failure::Refused(NO_LOGIN.to_owned()))
}

async fn exchange_bare_tokens<E: Env>(
    stranger: &mut Stranger<'_, E>,
    mechanism: Mechanism,
) -> Result<String, Failure> {
    loop {
        let frame = stranger.frame(kafka::frame_size).await?;
        let (token, user) =
            stranger.step(mechanism, &frame[size_of::<u32>()..]).await.map_err(Failure::Refused)?;
        let mut queue = SendQueue::default();
        queue.copy(&(token.len() as u32).to_be_bytes());
        queue.copy(&token);
        stranger.send(queue).await?;
        if let Some(user) = user {
            return Ok(user);
        }
    }
}

/// For a connection that has logged in, or whose listener has no SASL.
pub(super) fn no_handshake() -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code())
}

pub(super) fn no_authentication() -> SaslAuthenticateResponse {
    (SaslAuthenticateResponse::default().with_error_code(ResponseError::IllegalSaslState.code()))
        .with_error_message(Some(text("this connection takes no login")))
}
