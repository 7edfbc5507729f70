//! JSON-RPC over one stream, with echoes and an inactivity probe.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use smol_str::SmolStr;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep_until};

use super::remote::Stream;
use crate::clients::json_stream::Framer;

/// Large enough for the first monitor reply of the largest clusters.
const MAX_MESSAGE: usize = 1 << 30;

#[derive(Debug, PartialEq)]
pub enum Message {
    /// The answer to a request: its result, or the server's error.
    Reply {
        id: u64,
        result: Result<Bytes, String>,
    },
    Update {
        monitor: SmolStr,
        tables: Bytes,
    },
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(default)]
    id: serde_json::Value,
    method: Option<SmolStr>,
    #[serde(borrow, default)]
    params: Vec<&'a RawValue>,
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct Request<'a, I, P> {
    id: I,
    method: &'a str,
    params: P,
}

pub struct RpcConnection {
    reader: ReadHalf<Box<dyn Stream>>,
    writer: WriteHalf<Box<dyn Stream>>,
    framer: Framer,
    outgoing: BytesMut,
    unflushed: bool,
    /// Updates that arrived while `call` waited for its reply.
    held: VecDeque<Message>,
    probe_after: Duration,
    /// When to send a probe or, if one is out, to give up.
    deadline: Instant,
    is_probing: bool,
}

impl RpcConnection {
    /// After `probe_after` of silence the server is sent an echo, and after as long again it is given up.
    pub fn new(stream: Box<dyn Stream>, probe_after: Duration) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self {
            reader,
            writer,
            framer: Framer::messages(MAX_MESSAGE),
            outgoing: BytesMut::new(),
            unflushed: false,
            held: VecDeque::new(),
            probe_after,
            deadline: Instant::now() + probe_after,
            is_probing: false,
        }
    }

    /// Queues a request. It is written while `recv` runs.
    pub fn send(&mut self, id: u64, method: &str, params: impl Serialize) -> anyhow::Result<()> {
        self.write(&Request { id, method, params })
    }

    /// Sends a request and waits for its result. No other may be outstanding.
    pub async fn call(&mut self, method: &str, params: impl Serialize) -> anyhow::Result<Bytes> {
        self.send(0, method, params)?;
        loop {
            match self.read().await? {
                Message::Reply { result, .. } => {
                    return result.map_err(|error| anyhow!("the server refused {method}: {error}"));
                }
                update => self.held.push_back(update),
            }
        }
    }

    /// The updates of one monitor that arrived during `call`, in their order.
    pub fn take_updates(&mut self, of: &str) -> Vec<Bytes> {
        let mut updates = Vec::new();
        self.held.retain(|message| match message {
            Message::Update { monitor, tables } if monitor == of => {
                updates.push(tables.clone());
                false
            }
            _ => true,
        });
        updates
    }

    /// Loses nothing if it is cancelled.
    pub async fn recv(&mut self) -> anyhow::Result<Message> {
        match self.held.pop_front() {
            Some(message) => Ok(message),
            None => self.read().await,
        }
    }

    async fn read(&mut self) -> anyhow::Result<Message> {
        loop {
            while let Some(frame) = self.framer.next()? {
                if let Some(message) = self.decode(&frame)? {
                    return Ok(message);
                }
            }
            let Self { writer, outgoing, unflushed, .. } = self;
            let writing = *unflushed;
            let write = async {
                if outgoing.has_remaining() {
                    ensure!(writer.write_buf(outgoing).await? > 0, "the server closed the connection");
                } else {
                    writer.flush().await?;
                    (*outgoing, *unflushed) = (BytesMut::new(), false);
                }
                Ok(())
            };
            tokio::select! {
                biased;
                written = write, if writing => written?,
                read = self.reader.read_buf(self.framer.buffer()) => {
                    ensure!(read? > 0, "the server closed the connection");
                    (self.deadline, self.is_probing) = (Instant::now() + self.probe_after, false);
                }
                () = sleep_until(self.deadline) => {
                    ensure!(!self.is_probing, "the server did not answer an inactivity probe within {:?}", self.probe_after);
                    self.write(&Request { id: "probe", method: "echo", params: [(); 0] })?;
                    (self.deadline, self.is_probing) = (Instant::now() + self.probe_after, true);
                }
            }
        }
    }

    fn decode(&mut self, frame: &Bytes) -> anyhow::Result<Option<Message>> {
        let Envelope { id, method, params, result, error } =
            serde_json::from_slice(frame).context("the server sent malformed JSON-RPC")?;
        let slice = |raw: &RawValue| frame.slice_ref(raw.get().as_bytes());
        Ok(match (method.as_deref(), &params[..]) {
            (Some("echo"), _) => {
                self.write(&serde_json::json!({"id": id, "result": params, "error": null}))?;
                None
            }
            (Some("update2"), [monitor, tables]) => {
                Some(Message::Update { monitor: serde_json::from_str(monitor.get())?, tables: slice(tables) })
            }
            // Nothing depends on who holds a lock.
            (Some("locked" | "stolen"), _) => None,
            // Anything else that the server might announce, such as a cancelled monitor, would leave us stale.
            (Some(method), _) => bail!("the server sent an unexpected {method:.40?}"),
            (None, _) => {
                let result = match (result, error) {
                    (Some(result), None) => Ok(slice(result)),
                    (_, Some(error)) => Err(error.get().to_owned()),
                    (None, None) => bail!("the server sent a reply with no result"),
                };
                id.as_u64().map(|id| Message::Reply { id, result })
            }
        })
    }

    fn write(&mut self, message: &impl Serialize) -> anyhow::Result<()> {
        self.unflushed = true;
        Ok(serde_json::to_writer((&mut self.outgoing).writer(), message)?)
    }
}

#[cfg(test)]
mod tests {
    use engine::ovsdb::{for_each_row, outcome};
    use proptest::prelude::*;
    use serde_json::json;
    use tokio::io::DuplexStream;

    use super::*;
    use crate::clients::json_stream::tests::any_json;

    fn pair() -> (RpcConnection, DuplexStream) {
        let (client, server) = tokio::io::duplex(1 << 16);
        (RpcConnection::new(Box::new(client), Duration::from_secs(5)), server)
    }

    #[tokio::test(start_paused = true)]
    async fn it_answers_echoes_then_probes_a_silent_server_and_gives_up() {
        let (mut connection, mut server) = pair();
        server.write_all(br#"{"id":"e","method":"echo","params":[1]}"#).await.unwrap();
        let error = connection.recv().await.unwrap_err();
        assert_eq!(error.to_string(), "the server did not answer an inactivity probe within 5s");
        drop(connection);
        let mut sent = String::new();
        server.read_to_string(&mut sent).await.unwrap();
        assert_eq!(sent, r#"{"error":null,"id":"e","result":[1]}{"id":"probe","method":"echo","params":[]}"#);
    }

    proptest! {
        /// A panic anywhere in decoding fails the case.
        #[test]
        fn any_input_ends_in_messages_or_an_error(value in any_json(), noise in prop::collection::vec(any::<u8>(), 0..40)) {
            let row = json!({"T": {uuid::Uuid::nil().to_string(): {"modify": {"c": value}}}});
            let stream = [json!({"method": "update2", "params": ["m", row]}), json!({"id": 1, "result": [value]}), json!({"params": value})];
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            let decoded = runtime.block_on(async {
                let (mut connection, mut server) = pair();
                server.write_all(&[stream.map(|m| m.to_string()).concat().as_bytes(), &noise].concat()).await.unwrap();
                drop(server);
                let mut decoded = 0;
                while let Ok(message) = connection.recv().await {
                    match message {
                        Message::Update { tables, .. } => drop(for_each_row(&tables, |_, _, _| ())),
                        Message::Reply { result, .. } => drop(outcome(result.as_deref())),
                    }
                    decoded += 1;
                }
                decoded
            });
            prop_assert_eq!(decoded, 2);
        }
    }
}
