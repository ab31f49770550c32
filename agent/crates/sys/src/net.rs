//! Opens the agent's TCP ports.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
};

use socket2::{Domain, Socket, Type};

/// How many connections may wait to be accepted.
const BACKLOG: i32 = 128;

/// Listens on an address. `0.0.0.0` and `[::]` both stand for every address of both families, since
/// the pod's address may be of either.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    if !address.ip().is_unspecified() {
        return TcpListener::bind(address);
    }
    let Ok(socket) = Socket::new(Domain::IPV6, Type::STREAM, None) else {
        // This kernel has no IPv6.
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port()));
    };
    socket.set_only_v6(false)?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, address.port())).into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
