//! The least JSON-RPC that talks to an OVSDB server or a control socket.

use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

pub struct Rpc(BufReader<UnixStream>);

impl Rpc {
    pub fn connect(socket: &Path) -> Self {
        Self(BufReader::with_capacity(1 << 16, UnixStream::connect(socket).unwrap()))
    }

    pub fn stream(&self) -> UnixStream {
        self.0.get_ref().try_clone().unwrap()
    }

    /// `None` once the connection has ended.
    pub fn receive(&mut self) -> Option<Value> {
        Value::deserialize(&mut serde_json::Deserializer::from_reader(&mut self.0)).ok()
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.0
            .get_mut()
            .write_all(json!({"id": 0, "method": method, "params": params}).to_string().as_bytes())
            .unwrap();
        let mut reply = self.receive().unwrap();
        assert!(reply["error"].is_null(), "{method}: {reply}");
        reply["result"].take()
    }

    #[track_caller]
    pub fn transact(&mut self, operations: impl IntoIterator<Item = Value>) -> Value {
        let results = self.call("transact", [json!("OVN_Northbound")].into_iter().chain(operations).collect());
        assert!(results.as_array().unwrap().iter().all(|result| result.get("error").is_none()), "{results}");
        results
    }
}

/// The atoms of an OVSDB set, with UUIDs as their text.
pub fn atoms(datum: &Value) -> Vec<&str> {
    match datum[0].as_str() {
        Some("set") => datum[1].as_array().unwrap().iter().flat_map(atoms).collect(),
        Some("uuid") => vec![datum[1].as_str().unwrap()],
        _ => datum.as_str().into_iter().collect(),
    }
}

pub fn lookup<'a>(map: &'a Value, key: &str) -> Option<&'a str> {
    map[1].as_array()?.iter().find(|pair| pair[0] == key)?[1].as_str()
}
