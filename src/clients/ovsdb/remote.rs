//! Where a server listens, in the syntax of `ovn-nbctl --db`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::Context;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use uuid::Uuid;

use super::TlsFiles;

const DEFAULT_PORT: u16 = 6641;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Clone, Debug, PartialEq)]
pub enum Remote {
    Unix(PathBuf),
    Tcp { host: String, port: u16, tls: bool },
}

impl Remote {
    pub async fn dial(&self, files: Option<&TlsFiles>) -> anyhow::Result<Box<dyn Stream>> {
        let (host, port, tls) = match self {
            Self::Unix(path) => return Ok(Box::new(UnixStream::connect(find_socket(path)).await?)),
            Self::Tcp { host, port, tls } => (host.as_str(), *port, *tls),
        };
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        if !tls {
            return Ok(Box::new(stream));
        }
        Ok(Box::new(files.context("no certificates are configured")?.handshake(host, stream).await?))
    }
}

/// A relative path is looked for in the working folder, and then in the run folders of Open vSwitch and OVN.
fn find_socket(path: &Path) -> PathBuf {
    let folders = [("OVS_RUNDIR", "/var/run/openvswitch"), ("OVN_RUNDIR", "/var/run/ovn")]
        .map(|(variable, default)| std::env::var_os(variable).map_or_else(|| default.into(), PathBuf::from));
    let mut candidates = [path.to_owned()].into_iter().chain(folders.map(|folder| folder.join(path)));
    candidates.find(|candidate| candidate.exists()).unwrap_or_else(|| path.to_owned())
}

impl FromStr for Remote {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let usage = || {
            format!(
                "{text:?} is not a remote; write unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT, with an IPv6 address in brackets"
            )
        };
        let (scheme, rest) = text.split_once(':').filter(|(_, rest)| !rest.is_empty()).ok_or_else(usage)?;
        let tls = match scheme {
            "unix" => return Ok(Self::Unix(rest.into())),
            "tcp" => false,
            "ssl" => true,
            _ => return Err(usage()),
        };
        let (host, port) = match rest.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']').ok_or_else(usage)?,
            None => rest.split_at(rest.find(':').unwrap_or(rest.len())),
        };
        let port = if port.is_empty() {
            Some(DEFAULT_PORT)
        } else {
            port.strip_prefix(':').and_then(|port| port.parse().ok())
        };
        let port = port.filter(|port| *port != 0 && !host.is_empty() && !host.contains('/')).ok_or_else(usage)?;
        Ok(Self::Tcp { host: host.to_owned(), port, tls })
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp { host, port, tls } => {
                let scheme = if *tls { "ssl" } else { "tcp" };
                if host.contains(':') {
                    write!(f, "{scheme}:[{host}]:{port}")
                } else {
                    write!(f, "{scheme}:{host}:{port}")
                }
            }
        }
    }
}

/// The members of one database cluster. Never empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Remotes {
    members: Vec<Remote>,
    /// The ID that the cluster must have, if the list holds `cid:UUID`.
    pub cluster: Option<Uuid>,
}

impl Remotes {
    pub fn iter(&self) -> std::slice::Iter<'_, Remote> {
        self.members.iter()
    }

    /// Where the southbound database is by convention, if these are the northbound one's: on the next port, or in the same folder.
    pub fn southbound(&self) -> Self {
        let beside = |remote: &Remote| match remote.clone() {
            Remote::Unix(path) => Remote::Unix(path.with_file_name("ovnsb_db.sock")),
            Remote::Tcp { host, port, tls } => Remote::Tcp { host, port: port.saturating_add(1), tls },
        };
        Self { members: self.iter().map(beside).collect(), cluster: None }
    }

    pub fn use_tls(&self) -> bool {
        self.iter().any(|remote| matches!(remote, Remote::Tcp { tls: true, .. }))
    }
}

impl FromStr for Remotes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut remotes = Self { members: Vec::new(), cluster: None };
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            match item.strip_prefix("cid:") {
                Some(id) => remotes.cluster = Some(id.parse().map_err(|_| format!("{id:?} is not a cluster's UUID"))?),
                None => remotes.members.push(item.parse()?),
            }
        }
        if remotes.members.is_empty() {
            return Err("no server is named; write unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT".to_owned());
        }
        Ok(remotes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remotes_are_read_as_ovn_nbctl_reads_them() {
        let remotes: Remotes =
            format!("unix:/my run/nb.sock, tcp:10.0.0.1,ssl:[fd00::1]:9641,cid:{},", Uuid::max()).parse().unwrap();
        let texts: Vec<_> = remotes.iter().map(Remote::to_string).collect();
        assert_eq!(texts, ["unix:/my run/nb.sock", "tcp:10.0.0.1:6641", "ssl:[fd00::1]:9641"]);
        assert_eq!(remotes.cluster, Some(Uuid::max()));
        for bad in [
            "",
            "/run/nb.sock",
            "ptcp:6641",
            "tcp:",
            "tcp::1",
            "tcp:fd00::1:6641",
            "tcp:h:99999",
            "tcp://h:1",
            ",",
            "cid:1,tcp:h:1",
        ] {
            assert!(bad.parse::<Remotes>().is_err(), "{bad}");
        }
    }
}
