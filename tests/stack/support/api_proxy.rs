//! Stands between the controller and the real API server, to make it misbehave on cue.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::json;

use super::process::Daemon;
use super::site::Site;

const PORT: u16 = 8002;
const UPSTREAM: u16 = 8001;

#[derive(Clone)]
pub enum Fault {
    /// Answers with this status, these header lines and this body.
    Refuse(u16, &'static str, &'static str),
    /// Answers as a watch would begin, and then says nothing.
    Silence,
}

#[derive(Default)]
struct State {
    /// The fault for each request whose first line holds this text.
    fault: Option<(&'static str, Fault)>,
    requests: Vec<(Instant, String)>,
    connections: Vec<TcpStream>,
}

pub struct ApiProxy {
    state: Arc<Mutex<State>>,
    pub kubeconfig: String,
    _plain_http: Daemon,
}

impl ApiProxy {
    pub fn start(site: &Site) -> Self {
        let mut plain_http = Daemon::start(
            site.command("kubectl").args(["proxy", &format!("--port={UPSTREAM}")]),
            site.path("proxy.log"),
        );
        plain_http.wait_until("kubectl proxy listens", || TcpStream::connect(("127.0.0.1", UPSTREAM)).is_ok());
        let (listener, state) = (TcpListener::bind(("127.0.0.1", PORT)).unwrap(), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                shared.lock().unwrap().connections.push(client.try_clone().unwrap());
                let state = shared.clone();
                std::thread::spawn(move || relay(&client, &state));
            }
        });
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://127.0.0.1:{PORT}")}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "namespace": "ovn-netpol"}}],
        });
        Self { state, kubeconfig: site.write("proxied", config.to_string()), _plain_http: plain_http }
    }

    /// Also cuts every open connection, and forgets the requests so far.
    pub fn set(&self, fault: Option<(&'static str, Fault)>) {
        let old = std::mem::replace(&mut *self.state.lock().unwrap(), State { fault, ..State::default() });
        old.connections.iter().for_each(|connection| drop(connection.shutdown(Shutdown::Both)));
    }

    /// Ends the fault, and cuts no connection.
    pub fn mend(&self) {
        self.state.lock().unwrap().fault = None;
    }

    /// When each request came whose first line holds this text.
    pub fn requests(&self, text: &str) -> Vec<Instant> {
        self.state.lock().unwrap().requests.iter().filter(|(_, line)| line.contains(text)).map(|(at, _)| *at).collect()
    }
}

/// Serves one request.
fn relay(mut client: &TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let mut reader = BufReader::new(client);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some(first) = head.first() else { return Ok(()) };
    let fault = {
        let mut state = state.lock().unwrap();
        state.requests.push((Instant::now(), first.clone()));
        state.fault.clone().filter(|(text, _)| first.contains(text))
    };
    match fault {
        Some((_, Fault::Refuse(code, headers, body))) => {
            write!(client, "HTTP/1.1 {code} No\r\nconnection: close\r\n{headers}\r\n{body}")?;
        }
        Some((_, Fault::Silence)) => return write!(client, "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"),
        None => {
            let mut server = TcpStream::connect(("127.0.0.1", UPSTREAM))?;
            // HTTP/1.0 has no chunks, so events that have waited in the socket are read as one batch.
            write!(server, "{}\r\n\r\n", head.join("\r\n").replace(" HTTP/1.1", " HTTP/1.0"))?;
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            std::io::copy(&mut reader.take(length.unwrap_or(0)), &mut server)?;
            std::io::copy(&mut server, &mut client)?;
        }
    }
    client.shutdown(Shutdown::Both)
}
