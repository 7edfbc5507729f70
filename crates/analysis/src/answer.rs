//! What every question gets back.

use std::collections::BTreeSet;

use derive_more::Display;
use model::kinds::Reference;
use model::objects::{Id, Kind, Name, Network, ServiceName, first_few};

use crate::Diagnostic;

pub struct Answer<T> {
    pub result: T,
    /// What the reader should know beside the result.
    pub diagnostics: Vec<Diagnostic>,
    pub completeness: Completeness,
}

pub enum Completeness {
    Exact,
    /// For at least one reason.
    Incomplete(Vec<Gap>),
}

/// Something that bears on an answer, and that was not judged. An `origin` is a place in the files.
#[derive(Clone, Debug, PartialEq, Display)]
pub enum Gap {
    #[display("{_0} changes{}. It bears on traffic, and its effect is not known.", in_fields(_1))]
    ChangedObject(Reference, Vec<String>),
    #[display("{_0} changes, and it is not known what that opens, since {_1}.")]
    UnjudgedChange(Id, &'static str),
    #[display("It is not known which addresses the namespace {_0} gives its pods, since {_1}.")]
    UnknownSubnet(Name, &'static str),
    #[display(
        "In the namespace {_0}, the addresses of an EgressFirewall's DNS names may be in ranges that other rules name."
    )]
    NamesInRanges(Name),
    #[display("The annotations that choose the network, address or security groups of {_0} change.")]
    ChangedPlacement(Reference),
    #[display("A change of the label {key} may change what {object} selects, and its effect is not known.")]
    ChangedSelection { key: Name, object: Reference },
    #[display("{origin}: it holds a {kind}, which is not read. Give the objects that it makes.")]
    NestedPolicy { origin: String, kind: Kind },
    #[display("{origin}: replaces an earlier definition of {object}. Only the later one is read.")]
    DefinedTwice { origin: String, object: Reference },
    #[display("This answer leaves out {kind}: {advice}.")]
    Forbidden { kind: Kind, advice: String },
    #[display("You may not read {}. A policy of such a kind can overrule this verdict.", listed(_0))]
    UnreadPolicies(Vec<Kind>),
    #[display("You may not read {}, so this answer assumes that there is none.", listed(_0))]
    UnreadKinds(Vec<Kind>),
    #[display(
        "A rule names {}, whose backends are not fully known. Give the Service and its EndpointSlices too.",
        first_few(_0)
    )]
    UnknownServices(Vec<ServiceName>),
    #[display(
        "A rule names the API server, whose endpoints are not known, so 192.0.2.1:6443 stands in for them. Give the \
         output of `kubectl -n default get endpointslice kubernetes -o yaml` too."
    )]
    UnknownApiServer,
    #[display("An end is an address that may be a pod's in a namespace that you may not read.")]
    UnreadEnd,
    #[display(
        "The labels of the namespace {} are not known, and a selector that asks for some bears on its pods.",
        first_few(_0)
    )]
    UnknownLabels(Vec<Name>),
    #[display("{cause}: its match is not fully judged, since {why}.")]
    UnreadAcl { cause: String, why: String },
    #[display("These have one priority, and where both match OVN may follow either: {}; and {}.", causes[0], causes[1])]
    Tie { causes: [String; 2] },
    #[display("VPC {vpc} has {what}, which we do not follow.")]
    UnfollowedRoutes { vpc: Network, what: &'static str },
    #[display("{pod} names the {object}, which the files lack.")]
    MissingObject { pod: String, object: Id },
    #[display(
        "The namespace {_0} gets another primary network, and only some of the pods that it could have are judged."
    )]
    ChangedNetwork(Name),
    #[display("--enforce leaves {_0} out, and a policy of that kind can overrule this verdict.")]
    KindLeftOut(Kind),
    #[display("{_0} may connect pods, and is not judged. If it is of another CNI, give --cni.")]
    UnjudgedObject(Reference),
    #[display("It is about namespaces that you may not read.")]
    UnreadNamespaces,
    #[display("Some pod that could exist has such a connection, but no example could be made.")]
    NoCounterexample,
    #[display("Some pod that could exist gains or loses a connection, but no example could be made.")]
    NoExample,
}

fn in_fields(fields: &[String]) -> String {
    if fields.is_empty() { String::new() } else { format!(" in {}", first_few(fields)) }
}

fn listed(kinds: &[Kind]) -> String {
    kinds.iter().map(Kind::to_string).collect::<Vec<_>>().join(", ")
}

impl Completeness {
    pub fn gaps(&self) -> &[Gap] {
        match self {
            Self::Exact => &[],
            Self::Incomplete(gaps) => gaps,
        }
    }
}

impl<T> Answer<T> {
    pub(crate) fn new(result: T, diagnostics: Vec<Diagnostic>, mut gaps: Vec<Gap>) -> Self {
        let mut seen = BTreeSet::new();
        gaps.retain(|gap| seen.insert(gap.to_string()));
        let completeness = if gaps.is_empty() { Completeness::Exact } else { Completeness::Incomplete(gaps) };
        Self { result, diagnostics, completeness }
    }
}
