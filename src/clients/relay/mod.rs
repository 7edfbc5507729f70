//! How a command asks every node a question, with nothing but a kubeconfig.
//!
//! ```text
//! command --> the API server's proxy --> one pod of a Service --> each of its peers, and itself
//! ```
//!
//! The request is one JSON object. The reply is a stream of lines, each a `Reply`. docs/agent.md gives the reasons.

mod command;
mod replies;

pub use command::{Asker, Replies};
use model::objects::Name;
pub use replies::{HEARTBEAT, Lines, post_to};
use serde::{Deserialize, Serialize};

use super::kubernetes::Tickets;

/// A set of pods that answer questions.
pub struct Responders {
    /// In words, for one of them.
    pub noun: &'static str,
    /// Their label `app.kubernetes.io/name`.
    pub label: &'static str,
    pub service: &'static str,
    pub route: &'static str,
    /// What to do if there are none.
    pub advice: &'static str,
}

pub const CONTROLLERS: Responders = Responders {
    noun: "controller",
    label: "ovn-netpol",
    service: "ovn-netpol-metrics",
    route: "/v1/wait",
    advice: "install or upgrade it as docs/deploy.md says, or give its --address",
};

pub const AGENTS: Responders = Responders {
    noun: "agent",
    label: "ovn-netpol-agent",
    service: "ovn-netpol-agent",
    route: "/v1/observe",
    advice: "install the agents with the chart's agent.enabled=true, or give the --address of one",
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<Question> {
    pub tickets: Tickets,
    /// Whether it comes from a peer, and so goes no further.
    pub is_relayed: bool,
    pub question: Question,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply<Part> {
    /// A part of one node's answer.
    Part(Name, Part),
    /// That node's answer is missing or cut short, for this cause.
    Failed(Name, String),
    /// A stream without this line was cut short.
    End,
}

impl<Part: Serialize> Reply<Part> {
    pub fn to_line(&self) -> bytes::Bytes {
        let mut line = serde_json::to_vec(self).unwrap_or_default();
        line.push(b'\n');
        line.into()
    }
}
