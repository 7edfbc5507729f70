//! What is wrong with an object.

use std::fmt;

use super::{MAX_BACKEND_PORTS, PolicyKind, ServiceName, shortened};

/// A field and a message can quote a user's text, so each is shown up to this many characters.
const LONGEST_PART: usize = 500;

/// The label by which an operator says that a controller runs on a node's DPU.
pub const ENFORCED_ON_DPU: &str = "ovn-netpol.io/enforced-on-dpu";

/// Something in an object that could not be used as written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub kind: ProblemKind,
    /// Empty if the whole object is at fault.
    pub field: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProblemKind {
    DnsLimit,
    IgnoredAnnotation,
    IgnoredAnswer,
    InvalidAnnotation,
    InvalidLogAnnotation,
    InvalidPolicy,
    NoControllerOnDpu,
    OverBudget,
    StagingUnsupported,
    TierFull,
    TiersUnsupported,
    TooManyPorts,
    UnknownField,
    UnknownNetwork,
    UnknownService,
    UnresolvedName,
    UnservedWildcard,
    UnsupportedPeer,
}

impl Problem {
    pub fn of_annotation(kind: ProblemKind, key: &str, message: String) -> Self {
        Self { kind, field: format!("annotation {key}"), message }
    }

    pub fn over_budget(message: String) -> Self {
        Self { kind: ProblemKind::OverBudget, field: String::new(), message }
    }

    pub fn tiers_unsupported(kind: &PolicyKind) -> Self {
        let message = format!("This OVN has no ACL tiers. {} needs OVN 23.06 or later.", kind.name);
        Self { kind: ProblemKind::TiersUnsupported, field: String::new(), message }
    }

    pub fn staging_unsupported() -> Self {
        let message = "This OVN cannot log a connection without deciding it, so the policy logs nothing. That needs OVN \
                       23.06.4, 23.09.4, 24.03.2 or a later release.";
        Self { kind: ProblemKind::StagingUnsupported, field: String::new(), message: message.to_owned() }
    }

    pub fn ignored_answer(name: &str) -> Self {
        let message = format!(
            "The name {name} has an address inside the cluster, which is ignored unless --dns-allow-cidr has it."
        );
        Self { kind: ProblemKind::IgnoredAnswer, field: String::new(), message }
    }

    pub fn unknown_service(service: &ServiceName) -> Self {
        let message = format!("No EndpointSlice is known for {service}, so that peer matches nothing. Does it exist?");
        Self { kind: ProblemKind::UnknownService, field: String::new(), message }
    }

    pub fn too_many_ports(service: &ServiceName) -> Self {
        let message = format!("Only the first {MAX_BACKEND_PORTS} target ports of {service} are allowed.");
        Self { kind: ProblemKind::TooManyPorts, field: String::new(), message }
    }

    pub fn tier_full() -> Self {
        let message = "The policies before this one use up the tier's ACL priorities.".to_owned();
        Self { kind: ProblemKind::TierFull, field: String::new(), message }
    }

    pub fn unknown_network(namespace: &str) -> Self {
        let message = format!(
            "The pods of namespace {namespace} are on a user-defined network, which is not governed, since its \
             NetworkAttachmentDefinition is missing or cannot be read."
        );
        Self { kind: ProblemKind::UnknownNetwork, field: String::new(), message }
    }

    pub fn no_controller_on_dpu(node: &str) -> Self {
        let message = format!(
            "It has no effect on a node whose database is on a DPU, such as {node}. Run a controller on the DPU, and \
             give the node the label {ENFORCED_ON_DPU}."
        );
        Self { kind: ProblemKind::NoControllerOnDpu, field: String::new(), message }
    }

    pub fn affects_enforcement(&self) -> bool {
        !matches!(self.kind, ProblemKind::IgnoredAnnotation | ProblemKind::InvalidLogAnnotation)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [field, message] = [&self.field, &self.message].map(|part| shortened(part, LONGEST_PART));
        if field.is_empty() { f.write_str(&message) } else { write!(f, "{field}: {message}") }
    }
}
