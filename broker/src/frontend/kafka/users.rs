//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::BTreeMap;

use chiplog_core::request::{ControlRequest, Request, Response};
use chiplog_core::security::{Credential, Scram};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use chiplog_net::kafka::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use chiplog_net::kafka::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use chiplog_net::security::sasl::credential_from_salted;

use super::Connection;
use super::failure::{Failure, code_and_message, text};
use super::partitions::refusal_in;
use crate::runtime::Env;

#[derive(Default)]
struct Change {
    set: Vec<Credential>,
    removed: Vec<Scram>,
    has_unknown_mechanism: bool,
}

fn describe(name: &str, known: Option<&Vec<(Scram, u32)>>) -> DescribeUserScramCredentialsResult {
    let found =
        known.ok_or_else(|| Failure::new(ResponseError::ResourceNotFound, "there is no such user"));
    let mut result = DescribeUserScramCredentialsResult::default().with_user(text(name));
    (result.error_code, result.error_message) = code_and_message(&found);
    let info = |&(hash, iterations): &(Scram, u32)| {
        CredentialInfo::default().with_mechanism(hash as i8).with_iterations(iterations as i32)
    };
    result.with_credential_infos(known.into_iter().flatten().map(info).collect())
}

impl<E: Env> Connection<E> {
    pub(super) async fn describe_users(
        &self,
        request: DescribeUserScramCredentialsRequest,
    ) -> DescribeUserScramCredentialsResponse {
        let all = match self.ask(Request::ListUsers).await {
            Response::Users(all) => Ok(BTreeMap::from_iter(all)),
            refused => Err(refusal_in(refused)),
        };
        let mut reply = DescribeUserScramCredentialsResponse::default();
        (reply.error_code, reply.error_message) = code_and_message(&all);
        let Ok(all) = all else { return reply };
        reply.with_results(match &request.users.unwrap_or_default()[..] {
            [] => all.iter().map(|(name, known)| describe(name, Some(known))).collect(),
            asked => asked.iter().map(|user| describe(&user.name, all.get(&*user.name))).collect(),
        })
    }

    pub(super) async fn alter_users(
        &self,
        request: AlterUserScramCredentialsRequest,
    ) -> AlterUserScramCredentialsResponse {
        let mut changes = BTreeMap::<&str, Change>::new();
        for deletion in &request.deletions {
            let (change, hash) =
                (changes.entry(&deletion.name).or_default(), Scram::from_code(deletion.mechanism));
            change.has_unknown_mechanism |= hash.is_none();
            change.removed.extend(hash);
        }
        for new in &request.upsertions {
            let (change, hash) =
                (changes.entry(&new.name).or_default(), Scram::from_code(new.mechanism));
            let credential = |hash| {
                credential_from_salted(hash, &new.salted_password, &new.salt, new.iterations as u32)
            };
            change.has_unknown_mechanism |= hash.is_none();
            change.set.extend(hash.map(credential));
            self.shard.env.yield_if_needed().await;
        }
        let mut results = Vec::new();
        for (name, Change { set, removed, has_unknown_mechanism }) in changes {
            let outcome = match has_unknown_mechanism {
                true => Err(Failure::new(
                    ResponseError::UnsupportedSaslMechanism,
                    "use SCRAM-SHA-256 or SCRAM-SHA-512",
                )),
                false => {
                    self.change(
                        ControlRequest::AlterUser { name: name.to_owned(), set, removed },
                        false,
                    )
                    .await
                }
            };
            let mut result = AlterUserScramCredentialsResult::default().with_user(text(name));
            (result.error_code, result.error_message) = code_and_message(&outcome);
            results.push(result);
        }
        AlterUserScramCredentialsResponse::default().with_results(results)
    }
}
