use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use chiplog_core::metadata::Address;
use socket2::{Domain, Socket, Type};

use crate::error::Error;

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// Listens on the first of the host's addresses that this machine has. The port is never shared.
pub fn bind(address: &Address) -> Result<TcpListener, Error> {
    let refuse = |problem: String| Error::Bind { address: address.clone(), problem };
    let is_taken = |error: &io::Error| error.kind() == ErrorKind::AddrInUse;
    let mut problem = "the name has no address".to_owned();
    for candidate in resolve(address).map_err(|error| refuse(error.to_string()))? {
        match super::outwait_dead_process(|| listen(candidate), is_taken) {
            Ok(listener) => return Ok(listener),
            // To try the name's next address would let a second broker start beside the first.
            Err(error) if is_taken(&error) => {
                let port = address.port;
                return Err(refuse(format!(
                    "port {port} is in use: stop what has it, or choose another"
                )));
            }
            Err(error) => problem = error.to_string(),
        }
    }
    Err(refuse(problem))
}

fn resolve(Address { host, port }: &Address) -> io::Result<Vec<SocketAddr>> {
    if host.is_empty() {
        return Ok(vec![
            (Ipv6Addr::UNSPECIFIED, *port).into(),
            (Ipv4Addr::UNSPECIFIED, *port).into(),
        ]);
    }
    let mut addresses: Vec<_> = (host.as_str(), *port).to_socket_addrs()?.collect();
    // IPv4 first, so that `localhost` is where clients look by default.
    addresses.sort_by_key(SocketAddr::is_ipv6);
    Ok(addresses)
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taken_port_is_named_and_never_shared() {
        let first = bind(&Address { host: "127.0.0.1".to_owned(), port: 0 }).unwrap();
        let port = first.local_addr().unwrap().port();
        let error = bind(&Address { host: "localhost".to_owned(), port }).unwrap_err();
        assert!(error.to_string().contains(&format!("port {port} is in use")), "{error}");
    }
}
