//! A login in Kafka's protocol.

use std::time::Duration;

use chiplog_net::kafka::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use chiplog_net::security::sasl::Login;

use super::connection::Connection;
use super::{KafkaError, Result, text};

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) async fn log_in(connection: &mut Connection, login: &Login) -> Result<()> {
    let address = connection.address.clone();
    let handshake = SaslHandshakeRequest::default().with_mechanism(text(login.mechanism.name()));
    KafkaError::check(connection.call(&handshake, PATIENCE).await?.error_code, None, &address)?;
    let (mut attempt, first) = login.begin();
    let mut next = Some(first);
    while let Some(token) = next {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
        let reply = connection.call(&request, PATIENCE).await?;
        KafkaError::check(reply.error_code, reply.error_message.as_ref(), &address)?;
        let answer = attempt.answer(&reply.auth_bytes);
        next = answer.map_err(|why| KafkaError::lasting(format_args!("{address}: {why}")))?;
    }
    Ok(())
}
