//! The program in the pods of the cluster tests.
//!
//! With no argument it echoes on some ports, in each protocol and both families. `probe ask` makes the attempts
//! on each line of its input side by side, so that one `kubectl exec` serves a whole test.

mod messages;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Mutex;
use std::thread;

use messages::{Attempt, Outcome, Protocol};
use socket2::{Domain, Socket, Type};

static HELD: Mutex<BTreeMap<(u8, SocketAddr), Socket>> = Mutex::new(BTreeMap::new());

fn main() -> io::Result<()> {
    if std::env::args().nth(1).is_none() {
        return serve();
    }
    for line in io::stdin().lines() {
        let attempts: Vec<Attempt> = serde_json::from_str(&line?)?;
        let threads: Vec<_> = attempts.into_iter().map(|attempt| thread::spawn(move || outcome(&attempt))).collect();
        let outcomes: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
        println!("{}", serde_json::to_string(&outcomes)?);
    }
    Ok(())
}

fn open(protocol: Protocol, address: SocketAddr) -> io::Result<Socket> {
    let (kind, protocol) = match protocol {
        Protocol::Tcp => (Type::STREAM, socket2::Protocol::TCP),
        Protocol::Udp => (Type::DGRAM, socket2::Protocol::UDP),
        Protocol::Sctp => (Type::STREAM, socket2::Protocol::SCTP),
    };
    let socket = Socket::new(Domain::for_address(address), kind, Some(protocol))?;
    // SCTP would otherwise fall back on the other family.
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    Ok(socket)
}

fn serve() -> io::Result<()> {
    for any in [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()] {
        for (protocol, port) in Protocol::ALL.into_iter().flat_map(|it| (80..=84).map(move |port| (it, port))) {
            let address = SocketAddr::new(any, port);
            let socket = open(protocol, address)?;
            socket.bind(&address.into())?;
            if protocol == Protocol::Udp {
                thread::spawn(|| echo_datagrams(&socket.into()));
            } else {
                socket.listen(64)?;
                thread::spawn(move || echo_streams(&socket));
            }
        }
    }
    loop {
        thread::park();
    }
}

fn echo_datagrams(socket: &UdpSocket) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok((size, peer)) = socket.recv_from(&mut buffer) {
        let _ = socket.send_to(&buffer[..size], peer);
    }
}

fn echo_streams(listener: &Socket) {
    loop {
        let Ok((stream, _)) = listener.accept() else { continue };
        thread::spawn(move || io::copy(&mut &stream, &mut &stream));
    }
}

fn outcome(attempt: &Attempt) -> Outcome {
    match exchange(attempt) {
        Ok(()) => Outcome::Echoed,
        Err(error) if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock) => Outcome::Dropped,
        Err(error) if error.raw_os_error() == Some(nix::libc::EMSGSIZE) => Outcome::TooBig,
        Err(error) => Outcome::Failed(error.to_string()),
    }
}

fn exchange(&Attempt { protocol, to, size, patience, holds_connection }: &Attempt) -> io::Result<()> {
    let key = (protocol as u8, to);
    let held = HELD.lock().unwrap().get(&key).filter(|_| holds_connection).map(Socket::try_clone);
    let mut socket = held.unwrap_or_else(|| {
        let socket = open(protocol, to)?;
        socket.connect_timeout(&to.into(), patience).map(|()| socket)
    })?;
    if holds_connection {
        HELD.lock().unwrap().insert(key, socket.try_clone()?);
    }
    socket.set_read_timeout(Some(patience))?;
    socket.write_all(&vec![b'?'; size])?;
    socket.read_exact(&mut vec![0; size])
}
