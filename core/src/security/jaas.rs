//! The value of `sasl.jaas.config`. No error repeats any of it.

use std::collections::BTreeMap;
use std::str::FromStr;

use regex_lite::Regex;

use super::Secret;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Jaas {
    /// `username` and `password`: how its reader logs in to others.
    pub login: Option<(String, Secret)>,
    /// Each `user_NAME`: who may log in to its reader.
    pub users: BTreeMap<String, Secret>,
}

impl FromStr for Jaas {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let regex = |pattern| Regex::new(pattern).expect("the pattern is valid");
        let start = regex(
            r"^\s*[\w.]*(Plain|Scram)LoginModule\s+(?i:required|requisite|sufficient|optional)",
        );
        let option = regex(
            r#"^\s+([^\s=;]+)\s*=\s*(?:"((?:\\.|[^\\"])*)"|'((?:\\.|[^\\'])*)'|([^\s;"'“”‘’]+))"#,
        );
        let form = "use a line like org.apache.kafka.common.security.scram.ScramLoginModule required \
                    username=\"NAME\" password=\"PASSWORD\"; with straight quotes";
        let mut rest = &text[start.find(text).ok_or(form)?.end()..];
        let mut options = BTreeMap::new();
        while let Some(found) = option.captures(rest) {
            let value =
                found.iter().skip(2).flatten().next().expect("one of the three has matched");
            options.insert(
                found[1].to_owned(),
                regex(r"\\(.)").replace_all(value.as_str(), "$1").into_owned(),
            );
            rest = &rest[found[0].len()..];
        }
        if !["", ";"].contains(&rest.trim()) {
            return Err(form.to_owned());
        } else if options.values().any(String::is_empty) {
            return Err("a name or a password in it is empty".to_owned());
        }
        let login = match (options.remove("username"), options.remove("password")) {
            (Some(name), Some(password)) => Some((name, Secret(password))),
            (None, None) => None,
            _ => return Err("give both username and password".to_owned()),
        };
        let user = |(key, password): (String, String)| {
            Some((key.strip_prefix("user_")?.to_owned(), Secret(password)))
        };
        let users = options.into_iter().map(user).collect::<Option<_>>();
        Ok(Self {
            login,
            users: users.ok_or("its options can be username, password and user_NAME")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_may_be_quoted_in_either_way_or_not_at_all() {
        let text =
            r#"a.PlainLoginModule required username = 'ann' password="p; \"q\"" user_bob=x ;"#;
        let Jaas { login, users } = text.parse().unwrap();
        assert_eq!(login, Some(("ann".into(), Secret("p; \"q\"".into()))));
        assert_eq!(users, [("bob".into(), Secret("x".into()))].into());
    }

    #[test]
    fn what_cannot_be_read_is_refused_and_not_repeated() {
        for text in [
            "Krb5LoginModule required principal=hunter2;",
            "ScramLoginModule required username=\"a\" password=\"hunter2;",
            "ScramLoginModule required username=“a” password=“hunter2”;",
            "ScramLoginModule required password=hunter2;",
            "ScramLoginModule required hunter2=1;",
        ] {
            assert!(!text.parse::<Jaas>().unwrap_err().contains("hunter2"), "{text}");
        }
    }
}
