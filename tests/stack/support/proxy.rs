//! Stands between the controller and the real database, to make it misbehave on cue.

use std::io::{BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::process::wait_until;

#[derive(Clone, Default, PartialEq)]
pub enum Mode {
    #[default]
    Forward,
    /// Makes the server abort each transaction that holds this text.
    Refuse(&'static str),
    /// Keeps the next transaction back until the mode changes.
    Hold,
    /// Cuts the connection at the next transaction, before or after the server has it.
    Cut { delivered: bool },
    /// Passes nothing more from the server on the connections that are open.
    Silence,
}

#[derive(Default)]
struct State {
    mode: Mode,
    /// How often a mode has struck.
    hits: usize,
    /// Transactions that the server has refused since the mode was set.
    refusals: usize,
}

pub struct Proxy {
    state: Arc<Mutex<State>>,
    pub remote: String,
}

impl Proxy {
    pub fn start(socket: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { state: Arc::default(), remote: format!("tcp:{}", listener.local_addr().unwrap()) };
        let state = proxy.state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = UnixStream::connect(&socket) else { continue };
                client.set_nodelay(true).unwrap();
                let ends = (client.try_clone().unwrap(), server.try_clone().unwrap(), state.clone());
                std::thread::spawn(move || requests(ends.0, ends.1, &ends.2));
                let state = state.clone();
                std::thread::spawn(move || replies(client, server, &state));
            }
        });
        proxy
    }

    pub fn set(&self, mode: Mode) {
        *self.state.lock().unwrap() = State { mode, ..State::default() };
    }

    #[track_caller]
    pub fn wait_for_refusal(&self) {
        wait_until("the server has refused a transaction", || self.state.lock().unwrap().refusals > 0);
    }

    #[track_caller]
    pub fn wait_for_hits(&self, count: usize) {
        wait_until("the proxy has struck", || self.state.lock().unwrap().hits >= count);
    }
}

fn messages(stream: impl std::io::Read) -> impl Iterator<Item = Value> {
    serde_json::Deserializer::from_reader(BufReader::new(stream)).into_iter().map_while(Result::ok)
}

fn requests(client: TcpStream, mut server: UnixStream, state: &Mutex<State>) {
    let strike = || state.lock().unwrap().hits += 1;
    let mode = || state.lock().unwrap().mode.clone();
    for mut request in messages(&client) {
        let is_transaction = request["method"] == "transact";
        if is_transaction && mode() == Mode::Hold {
            strike();
            wait_until("the test lets the transaction go", || mode() != Mode::Hold);
        }
        match mode() {
            Mode::Refuse(text) if is_transaction && request.to_string().contains(text) => {
                request["params"].as_array_mut().unwrap().push(json!({"op": "abort"}));
                strike();
            }
            Mode::Cut { delivered } if is_transaction => {
                *state.lock().unwrap() = State { hits: 1, ..State::default() };
                let _ = client.shutdown(Shutdown::Both);
                let _ = server.write_all(if delivered { request.to_string() } else { String::new() }.as_bytes());
                return;
            }
            _ => {}
        }
        if server.write_all(request.to_string().as_bytes()).is_err() {
            break;
        }
    }
    let _ = server.shutdown(Shutdown::Both);
}

fn replies(mut client: TcpStream, server: UnixStream, state: &Mutex<State>) {
    let mut silenced = false;
    for reply in messages(server) {
        let mut state = state.lock().unwrap();
        if state.mode == Mode::Silence {
            (silenced, *state) = (true, State { hits: 1, ..State::default() });
        }
        state.refusals +=
            reply["result"].as_array().into_iter().flatten().filter_map(|result| result.get("error")).count();
        drop(state);
        if !silenced && client.write_all(reply.to_string().as_bytes()).is_err() {
            break;
        }
    }
    let _ = client.shutdown(Shutdown::Both);
}
