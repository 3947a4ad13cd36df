//! SASL's PLAIN (RFC 4616) and SCRAM (RFC 5802), with no I/O. As in Kafka, names and passwords are
//! taken as the UTF-8 that they are, and there is no channel binding.

mod client;
mod keys;
mod server;

pub use client::{Attempt, Login};
pub use keys::{Decoys, credential_from_salted, is_password_of, new_credential};
pub use server::{Exchange, read_plain};

/// A failed login is told no more than this.
pub const WRONG_LOGIN: &str = "the user's name or password is wrong";

const MALFORMED: &str = "a message of the login is malformed";

/// The value of the attribute `name` in a SCRAM message, where it must come at `place`.
fn attribute<'a>(message: &'a str, place: usize, name: &str) -> Result<&'a str, &'static str> {
    let found =
        message.split(',').nth(place).and_then(|it| it.strip_prefix(name)?.strip_prefix('='));
    found.ok_or(MALFORMED)
}

fn text(token: &[u8]) -> Result<&str, &'static str> {
    str::from_utf8(token).map_err(|_| MALFORMED)
}

#[cfg(test)]
mod tests {
    use chiplog_core::security::{Credential, Mechanism, Scram, Secret};

    use super::*;

    const NAME: &str = "a,n=n é";

    /// `tamper` gets each message in turn. The server's verdict comes first, then the client's.
    fn converse(
        credential: &Credential,
        password: &str,
        tamper: impl Fn(usize, Vec<u8>) -> Vec<u8>,
    ) -> Result<String, &'static str> {
        let login =
            Login::new(Mechanism::Scram(credential.hash), NAME.into(), Secret(password.into()));
        let (mut attempt, first) = login.begin();
        let (exchange, challenge) = Exchange::begin(&tamper(0, first), |_| credential.clone())?;
        let proof = attempt.answer(&tamper(1, challenge))?.ok_or("it ended early")?;
        let (user, signature) = exchange.finish(&tamper(2, proof))?;
        assert_eq!(attempt.answer(&tamper(3, signature))?, None);
        Ok(user)
    }

    #[test]
    fn only_the_right_password_logs_in() {
        for hash in Scram::BOTH {
            let credential = new_credential(hash, "right");
            assert_eq!(converse(&credential, "right", |_, it| it).as_deref(), Ok(NAME));
            assert_eq!(converse(&credential, "wrong", |_, it| it), Err(WRONG_LOGIN));
            assert!(is_password_of(&credential, "right") && !is_password_of(&credential, "wrong"));
            assert_eq!(
                converse(&Decoys::default().of(NAME, hash), "", |_, it| it),
                Err(WRONG_LOGIN)
            );
        }
    }

    #[test]
    fn any_message_that_is_cut_or_changed_fails_the_login() {
        let credential = new_credential(Scram::Sha256, "right");
        for (step, place) in (0..4).flat_map(|step| [0, 3, 8, 20, 30].map(|place| (step, place))) {
            let change = |edit: fn(&mut Vec<u8>, usize)| {
                converse(&credential, "right", |at, mut token| {
                    if at == step {
                        edit(&mut token, place);
                    }
                    token
                })
            };
            assert!(change(|token, place| token[place] ^= 1).is_err(), "{step} {place}");
            assert!(change(Vec::truncate).is_err(), "{step} {place}");
        }
    }

    #[test]
    fn plain_lets_nobody_act_as_another() {
        assert_eq!(read_plain(b"\0ann\0pass"), Ok(("ann", "pass")));
        assert_eq!(read_plain(b"ann\0ann\0pass"), Ok(("ann", "pass")));
        assert!(read_plain(b"root\0ann\0pass").is_err() && read_plain(b"ann\0pass").is_err());
    }
}
