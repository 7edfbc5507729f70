//! Reads the counters of OpenFlow flows from a bridge's management socket. It changes nothing there.
//!
//! `ovs-vswitchd` has one thread for this and for installing flows, and a dump of the whole table would occupy it for
//! long. So each request is for one cookie, which it looks up in an index, and only a few are outstanding at a time.

use std::path::Path;
use std::time::Duration;

use analysis::agent::FlowCounter;
use anyhow::{Context, bail};
use bytes::{Buf, BufMut};
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

/// OpenFlow 1.3, which every bridge that OVN manages speaks.
const VERSION: u8 = 4;
const HELLO: u8 = 0;
const ERROR: u8 = 1;
const MULTIPART_REQUEST: u8 = 18;
const MULTIPART_REPLY: u8 = 19;
const FLOW_STATISTICS: u16 = 1;
const MORE_REPLIES_FOLLOW: u16 = 1;
const HEADER_BYTES: usize = 8;
const OUTSTANDING: usize = 16;
const PATIENCE: Duration = Duration::from_secs(30);

/// The flows with these cookies that have matched any packet.
pub async fn read_counters(socket: &Path, cookies: &[u32]) -> anyhow::Result<Vec<FlowCounter>> {
    let read = async {
        let (mut stream, mut flows) =
            (BufReader::with_capacity(1 << 16, UnixStream::connect(socket).await?), Vec::new());
        stream.write_all(&message(HELLO, &[])).await?;
        for batch in cookies.chunks(OUTSTANDING) {
            stream.write_all(&batch.iter().flat_map(|cookie| request(*cookie)).collect::<Vec<_>>()).await?;
            let replies = read_replies(&mut stream, batch.len(), &mut flows);
            tokio::time::timeout(PATIENCE, replies).await.context("ovs-vswitchd does not answer")??;
        }
        anyhow::Ok(flows)
    };
    read.await.with_context(|| format!("cannot read the flows' counters from {}", socket.display()))
}

fn message(r#type: u8, body: &[u8]) -> Vec<u8> {
    let mut message = vec![VERSION, r#type];
    message.put_u16((HEADER_BYTES + body.len()) as u16);
    // Replies come in order, so the transaction id is of no use.
    message.put_u32(0);
    message.put_slice(body);
    message
}

fn request(cookie: u32) -> Vec<u8> {
    let mut body = Vec::new();
    body.put_u16(FLOW_STATISTICS);
    body.put_bytes(0, 6);
    // Any table, any output port and any group, with their padding.
    body.put_slice(&[0xff, 0, 0, 0]);
    body.put_bytes(0xff, 8);
    body.put_bytes(0, 4);
    body.put_u64(cookie.into());
    body.put_u64(u64::MAX);
    // A match with no field.
    body.put_slice(&[0, 1, 0, 4, 0, 0, 0, 0]);
    message(MULTIPART_REQUEST, &body)
}

async fn read_replies(
    stream: &mut BufReader<UnixStream>,
    mut awaited: usize,
    flows: &mut Vec<FlowCounter>,
) -> anyhow::Result<()> {
    let (mut header, mut body) = ([0; HEADER_BYTES], Vec::new());
    while awaited > 0 {
        stream.read_exact(&mut header).await?;
        body.resize(usize::from(u16::from_be_bytes([header[2], header[3]])).saturating_sub(HEADER_BYTES), 0);
        stream.read_exact(&mut body).await?;
        match header[1] {
            ERROR => bail!("the bridge refuses the request; its `protocols` must include OpenFlow13"),
            MULTIPART_REPLY => {
                let is_last = read_reply(&body, flows).context("the bridge sent a malformed reply")?;
                awaited -= usize::from(is_last);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Returns whether it is the last reply to its request.
fn read_reply(body: &[u8], flows: &mut Vec<FlowCounter>) -> Option<bool> {
    let (flags, mut entries) = (body.get(2..4)?.get_u16(), body.get(8..)?);
    while !entries.is_empty() {
        let entry = entries.split_off(..usize::from(entries.get(..2)?.get_u16()))?;
        let (table, priority, packets) = (entry.get(2..3)?, entry.get(12..14)?, entry.get(32..40)?.get_u64());
        if packets > 0 {
            let r#match = entry.get(48..48 + usize::from(entry.get(50..52)?.get_u16()))?;
            let identity = Sha256::digest([table, priority, r#match].concat()).as_slice().get_u64();
            let age = Duration::new(entry.get(4..8)?.get_u32().into(), entry.get(8..12)?.get_u32());
            let installed = Timestamp::now().checked_sub(age).ok()?;
            flows.push(FlowCounter { cookie: entry.get(28..32)?.get_u32(), identity, installed, packets });
        }
    }
    Some(flags & MORE_REPLIES_FOLLOW == 0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        /// A panic or an endless loop fails the case.
        #[test]
        fn any_reply_gives_at_most_the_flows_that_fit_in_it(body in prop::collection::vec(prop_oneof![Just(0u8), Just(56), any::<u8>()], 0..200)) {
            let mut flows = Vec::new();
            super::read_reply(&body, &mut flows);
            prop_assert!(flows.len() * 52 <= body.len());
        }
    }
}
