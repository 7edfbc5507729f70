//! Real packets, on Open vSwitch's userspace datapath.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::sched::{CloneFlags, setns};

use super::objects::{ips, mac};
use super::process::{Daemon, try_run, wait_until};
use super::site::{Site, enter_new_network};

/// A connection that is allowed gets this long, so a slow machine cannot fail it.
const ALLOWED: Duration = Duration::from_secs(20);
/// One that is denied is watched for this long.
const DENIED: Duration = Duration::from_millis(400);
/// Every host echoes on these TCP and UDP ports.
const PORTS: [u16; 3] = [80, 8080, 9090];

pub struct Datapath<'a> {
    site: &'a Site,
    pub ovn_controller: Daemon,
    _switch: [Daemon; 2],
}

/// A network namespace on a switch port.
pub struct Host<'a> {
    site: &'a Site,
    network: File,
    pub addresses: [IpAddr; 2],
}

impl<'a> Datapath<'a> {
    pub fn start(site: &'a Site) -> Self {
        let (database, mut switch) = (site.serve_database("db", &[]), site.serve("vswitchd", &[]));
        switch.wait_until("the bridge exists", || site.path("br-int.mgmt").exists());
        Self { site, ovn_controller: site.serve("ovn-controller", &[]), _switch: [database, switch] }
    }

    /// Host `n` of the pod network, whose gateway is host 1.
    pub fn plug(&self, port: &str, n: u32) -> Host<'a> {
        let [v4, v6] = ips(n);
        self.plug_at(port, &mac(n), [&format!("{v4}/16"), &format!("{v6}/64")], ips(1).each_ref().map(String::as_str))
    }

    pub fn plug_at(&self, port: &str, mac: &str, [v4, v6]: [&str; 2], [gateway4, gateway6]: [&str; 2]) -> Host<'a> {
        let network = std::thread::spawn(|| {
            enter_new_network();
            File::open("/proc/thread-self/ns/net").unwrap()
        });
        let addresses = [v4, v6].map(|cidr| cidr.split('/').next().unwrap().parse().unwrap());
        let host = Host { site: self.site, network: network.join().unwrap(), addresses };
        let (veth, fd) = (format!("veth{}", host.network.as_raw_fd()), host.network.as_raw_fd());
        self.site.shell(&format!(
            "ip link add {veth} up type veth peer name eth0 address {mac} netns /proc/{}/fd/{fd}
             ovs-vsctl add-port br-int {veth} -- set Interface {veth} external_ids:iface-id={port}",
            std::process::id()
        ));
        host.inside(|| {
            // The userspace datapath does not finish checksums that the kernel leaves to hardware.
            self.site.shell(&format!(
                "ip link set lo up; ip link set eth0 up; ethtool -K eth0 tx off
                 ip address add {v4} dev eth0; ip address add {v6} dev eth0 nodad
                 ip route add default via {gateway4}; ip -6 route add default via {gateway6}"
            ));
            PORTS.into_iter().for_each(|port| echo(addresses, port));
        });
        wait_until("the port is bound", || self.site.nbctl(&format!("lsp-get-up {port}")) == "up");
        host
    }

    /// Makes these ports this node's whenever they exist, with no host behind them.
    pub fn claim(&self, ports: &[String]) {
        let add = |(n, port)| {
            format!(" -- add-port br-int p{n} -- set Interface p{n} type=internal external_ids:iface-id={port}")
        };
        self.site.shell(&format!("ovs-vsctl{}", ports.iter().enumerate().map(add).collect::<String>()));
    }

    /// Waits until the switch enforces what the database holds.
    pub fn sync(&self) {
        self.wait_for_flows();
        self.site.shell("ovs-appctl revalidator/purge");
    }

    /// Fails as soon as `ovn-controller` has died.
    pub fn wait_for_flows(&self) {
        wait_until("the node has installed its flows", || {
            let is_installed = try_run(self.site.command("ovn-nbctl").args(["--timeout=3", "--wait=hv", "sync"]));
            assert!(self.ovn_controller.is_running(), "ovn-controller has died");
            is_installed.status.success()
        });
    }

    pub fn log(&self) -> String {
        self.ovn_controller.log()
    }
}

impl Drop for Datapath<'_> {
    fn drop(&mut self) {
        let log = self.log();
        let errors: Vec<_> = log.lines().filter(|line| line.contains("error parsing")).collect();
        assert!(errors.is_empty() || std::thread::panicking(), "{errors:#?}");
    }
}

fn echo(addresses: [IpAddr; 2], port: u16) {
    for address in addresses {
        let (tcp, udp) = (TcpListener::bind((address, port)).unwrap(), UdpSocket::bind((address, port)).unwrap());
        std::thread::spawn(move || {
            for stream in tcp.incoming().flatten() {
                std::thread::spawn(move || std::io::copy(&mut &stream, &mut &stream));
            }
        });
        std::thread::spawn(move || {
            while let Ok((_, peer)) = udp.recv_from(&mut [0]) {
                let _ = udp.send_to(b"!", peer);
            }
        });
    }
}

pub fn round_trip(stream: &mut TcpStream) -> std::io::Result<()> {
    stream.write_all(b"?")?;
    stream.read_exact(&mut [0])
}

impl Host<'_> {
    pub fn inside<T: Send>(&self, task: impl FnOnce() -> T + Send) -> T {
        let enter = || setns(&self.network, CloneFlags::CLONE_NEWNET).unwrap();
        std::thread::scope(|scope| scope.spawn(|| (enter(), task()).1).join().unwrap())
    }

    /// A connection that has carried a byte each way.
    fn dial(&self, to: SocketAddr, patience: Duration) -> std::io::Result<TcpStream> {
        let mut stream = self.inside(|| TcpStream::connect_timeout(&to, patience))?;
        stream.set_read_timeout(Some(patience))?;
        round_trip(&mut stream).map(|()| stream)
    }

    #[track_caller]
    pub fn connect(&self, address: IpAddr, port: u16) -> TcpStream {
        match self.dial((address, port).into(), ALLOWED) {
            Ok(stream) => stream,
            Err(error) => panic!("{address} port {port} should be reachable: {error}"),
        }
    }

    /// Asserts that TCP works to each of the addresses.
    #[track_caller]
    pub fn reaches(&self, addresses: [IpAddr; 2], port: u16) {
        for address in addresses {
            self.connect(address, port);
        }
    }

    /// Asserts that TCP to each of the addresses is dropped, which a refusal is not.
    #[track_caller]
    pub fn misses(&self, addresses: [IpAddr; 2], port: u16) {
        let outcomes = std::thread::scope(|scope| {
            addresses
                .map(|address| scope.spawn(move || self.dial((address, port).into(), DENIED)))
                .map(|dial| dial.join().unwrap())
        });
        for (address, outcome) in addresses.iter().zip(outcomes) {
            assert_eq!(
                outcome.map(drop).map_err(|error| error.kind()),
                Err(std::io::ErrorKind::TimedOut),
                "{address} port {port} should be dropped"
            );
        }
    }

    #[track_caller]
    pub fn reaches_by_udp(&self, addresses: [IpAddr; 2], port: u16) {
        for (own, address) in self.addresses.into_iter().zip(addresses) {
            let socket = self.inside(|| UdpSocket::bind((own, 0)).unwrap());
            socket.set_read_timeout(Some(DENIED)).unwrap();
            wait_until("a datagram is echoed", || {
                socket.send_to(b"?", (address, port)).is_ok() && socket.recv(&mut [0]).is_ok()
            });
        }
    }

    /// Asserts whether an echo request is answered.
    #[track_caller]
    pub fn pings(&self, address: &str, expected: bool) {
        let deadline = if expected { ALLOWED.as_secs() } else { 1 }.to_string();
        let output =
            self.inside(|| try_run(self.site.command("ping").args(["-n", "-c1", "-i0.3", "-w", &deadline, address])));
        assert_eq!(output.status.code(), Some(i32::from(!expected)), "ping {address}");
    }
}
