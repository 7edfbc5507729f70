//! The readable part of a row's name.

use model::objects::{EndpointKind, Operator, Selection, Selector};

use super::key::RowKey;
use crate::northbound::rows::PREFIX;

const WORD_LIMIT: usize = 24;

pub fn hashed_name(words: &[&str], key: RowKey) -> String {
    let mut text = PREFIX.to_owned();
    for word in words {
        text.extend(word.chars().take(WORD_LIMIT).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }));
        text.push('_');
    }
    text.extend(key.hash());
    text
}

/// A few words for where a selection looks, and a few for its labels.
pub fn gist_of_selection(selection: &Selection) -> [String; 2] {
    let scope = match selection.kind {
        EndpointKind::Pod | EndpointKind::HostNetworkPod | EndpointKind::Host => gist(&selection.namespaces),
        EndpointKind::Node | EndpointKind::SendingNode => "nodes".to_owned(),
        EndpointKind::Backends => "service".to_owned(),
        EndpointKind::DomainName => "dns".to_owned(),
        EndpointKind::Gateway | EndpointKind::NonPodPorts | EndpointKind::Vip => "gateways".to_owned(),
    };
    [scope, gist(&selection.labels)]
}

/// A few words that remind a reader of a selector.
fn gist(selector: &Selector) -> String {
    let words: Vec<_> = (selector.requirements().iter())
        .map(|requirement| match &requirement.operator {
            Operator::In(values) => values.join("_"),
            Operator::NotIn(values) => format!("not_{}", values.join("_")),
            Operator::Exists => requirement.key.to_string(),
            Operator::Absent => format!("no_{}", requirement.key),
        })
        .collect();
    if words.is_empty() { "all".to_owned() } else { words.join("_") }
}
