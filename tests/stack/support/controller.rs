//! The program under test, as a process.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use nix::sys::signal::Signal;

use super::binary;
use super::process::{Daemon, wait_until};
use super::site::Site;

pub struct Controller {
    pub daemon: Daemon,
    pub port: u16,
}

/// The status and body of a page on loopback.
pub fn http_get(port: u16, path: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    Some((response.get(9..12)?.parse().ok()?, response.split_once("\r\n\r\n")?.1.to_owned()))
}

impl Controller {
    /// Does not wait for it.
    pub fn spawn(site: &Site, args: &[&str]) -> Self {
        Self::spawn_binary(site, binary().as_ref(), args)
    }

    /// The same for another build, such as that of an earlier release.
    pub fn spawn_binary(site: &Site, binary: &Path, args: &[&str]) -> Self {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(20000);
        let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        Self::from_command(
            site,
            site.command(binary).args(["run", "--listen", &format!("127.0.0.1:{port}")]).args(args),
            port,
        )
    }

    pub fn from_command(site: &Site, command: &mut Command, port: u16) -> Self {
        Self { daemon: Daemon::start(command, site.path(&format!("controller-{port}.log"))), port }
    }

    #[track_caller]
    pub fn ready(mut self) -> Self {
        let port = self.port;
        self.daemon.wait_until("the controller is ready", || {
            http_get(port, "/readyz").is_some_and(|(status, _)| status == 200)
        });
        self
    }

    pub fn status(&self, path: &str) -> Option<u16> {
        http_get(self.port, path).map(|(status, _)| status)
    }

    pub fn metrics(&self) -> String {
        http_get(self.port, "/metrics").unwrap().1
    }

    /// A series, by its name without the prefix and with any labels.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let metrics = self.metrics();
        let value = metrics.lines().find_map(|line| line.strip_prefix(&format!("ovn_netpol_{series} ")));
        value.unwrap_or_else(|| panic!("no series {series}")).parse().unwrap()
    }

    #[track_caller]
    pub fn wait_for_metric(&self, series: &str, value: u32) {
        wait_until(&format!("{series} is {value}"), || self.metric(series) == f64::from(value));
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log says {text:?}"), || self.daemon.log().contains(text));
    }

    pub fn warnings(&self) -> Vec<String> {
        self.daemon
            .log()
            .lines()
            .filter(|line| line.contains(" WARN ") || line.contains(" ERROR "))
            .map(str::to_owned)
            .collect()
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.daemon.signal(Signal::SIGTERM);
        assert_eq!(self.daemon.exit_status().code(), Some(0));
    }
}
