use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A host and port. A name stays a name, to be resolved at each connect.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    /// Without the brackets of an IPv6 address. In a listener, empty means every interface.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub(crate) fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) =
            text.rsplit_once(':').ok_or_else(|| format!("{text:?} is not HOST:PORT"))?;
        let port = port.parse().map_err(|_| format!("{text:?} has no port between 0 and 65535"))?;
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(ipv6) => ipv6,
            None if host.contains([':', '/', '[', ']', ' ']) => {
                return Err(format!("{text:?} is not HOST:PORT (write IPv6 as [::1]:PORT)"));
            }
            None => host,
        };
        Ok(Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_ipv6_and_an_empty_host_come_back_as_written() {
        for text in ["broker-1.example:9192", "[::1]:9192", ":9192"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn an_ambiguous_address_is_refused() {
        for text in ["::1:9192", "host", "host:99999", "PLAINTEXT://host:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
