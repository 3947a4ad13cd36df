//! Users and access rules, to the wire and back.

use chiplog_core::request::ControlRequest;
use chiplog_core::security::{
    Acl, Credential, Operation, ResourceKind, Scram, Secret, UserDescription,
};
use flatbuffers::{Vector, WIPOffset};

use super::decode_client::{MAX_TOPICS, each, text};
use super::fields::{Builder, Tables, put_each, put_text};
use super::wire;
use crate::WireError;

type Result<T> = std::result::Result<T, WireError>;

const UNKNOWN: WireError =
    WireError::Malformed("a hash, a resource or an operation is of no known kind");

pub(super) fn put_user(
    b: &mut Builder,
    name: &str,
    set: &[Credential],
    removed: &[Scram],
) -> WIPOffset<wire::User<'static>> {
    let credentials = put_each(b, set, |b, it| {
        let [salt, stored_key, server_key] =
            [&it.salt, &it.stored_key, &it.server_key].map(|bytes| Some(b.create_vector(&bytes.0)));
        let (hash, iterations) = (it.hash as i8, it.iterations);
        wire::Credential::create(
            b,
            &wire::CredentialArgs { hash, iterations, salt, stored_key, server_key },
        )
    });
    let removed = Some(b.create_vector_from_iter(removed.iter().map(|hash| *hash as i8)));
    let name = put_text(b, name);
    wire::User::create(b, &wire::UserArgs { name, credentials, removed })
}

pub(super) fn read_user(table: wire::User<'_>) -> Result<ControlRequest> {
    let hash = |code| Scram::from_code(code).ok_or(UNKNOWN);
    let bytes =
        |it: Option<Vector<'_, u8>>| Secret(it.map(|it| it.bytes().to_vec()).unwrap_or_default());
    let set = each(table.credentials(), "credentials", Scram::BOTH.len(), |it| {
        let [salt, stored_key, server_key] =
            [it.salt(), it.stored_key(), it.server_key()].map(bytes);
        Ok(Credential {
            hash: hash(it.hash())?,
            iterations: it.iterations(),
            salt,
            stored_key,
            server_key,
        })
    })?;
    let removed =
        table.removed().map(|all| each(all, "hashes", Scram::BOTH.len(), hash)).transpose()?;
    Ok(ControlRequest::AlterUser {
        name: text(table.name())?,
        set,
        removed: removed.unwrap_or_default(),
    })
}

pub(super) fn put_users(
    b: &mut Builder,
    all: &[UserDescription],
) -> WIPOffset<wire::UsersReply<'static>> {
    let users = put_each(b, all, |b, (name, known)| {
        let credentials = put_each(b, known, |b, &(hash, iterations)| {
            wire::Credential::create(
                b,
                &wire::CredentialArgs { hash: hash as i8, iterations, ..Default::default() },
            )
        });
        let name = put_text(b, name);
        wire::User::create(b, &wire::UserArgs { name, credentials, removed: None })
    });
    wire::UsersReply::create(b, &wire::UsersReplyArgs { users })
}

pub(super) fn read_users(reply: wire::UsersReply<'_>) -> Vec<UserDescription> {
    let known = |it: wire::Credential<'_>| Some((Scram::from_code(it.hash())?, it.iterations()));
    let user = |it: wire::User<'_>| {
        (it.name().to_owned(), it.credentials().iter().filter_map(known).collect())
    };
    reply.users().iter().map(user).collect()
}

pub(super) fn put_acls(
    b: &mut Builder,
    acls: &[Acl],
) -> Option<WIPOffset<Tables<'static, wire::Acl<'static>>>> {
    put_each(b, acls, |b, acl| {
        let args = wire::AclArgs {
            resource: acl.resource as i8,
            name: put_text(b, &acl.name),
            is_prefix: acl.is_prefix,
            principal: put_text(b, &acl.principal),
            host: put_text(b, &acl.host),
            operation: acl.operation as i8,
            allows: acl.allows,
        };
        wire::Acl::create(b, &args)
    })
}

pub(super) fn read_acl(table: wire::Acl<'_>) -> Result<Acl> {
    Ok(Acl {
        resource: ResourceKind::from_code(table.resource()).ok_or(UNKNOWN)?,
        name: text(table.name())?,
        is_prefix: table.is_prefix(),
        principal: text(table.principal())?,
        host: text(table.host())?,
        operation: Operation::from_code(table.operation()).ok_or(UNKNOWN)?,
        allows: table.allows(),
    })
}

pub(super) fn read_acl_changes(table: wire::AlterAcls<'_>) -> Result<ControlRequest> {
    let [added, removed] =
        [table.added(), table.removed()].map(|all| each(all, "ACLs", MAX_TOPICS, read_acl));
    Ok(ControlRequest::AlterAcls { added: added?, removed: removed? })
}
