//! What an answer says beside its result, and the words for each.

use std::net::IpAddr;

use derive_more::Display;
use ipnet::IpNet;
use model::objects::{
    Cluster, Direction, DomainName, Id, Kind, Name, Network, PortRef, Problem, Selection, Selector, first_few,
    shortened,
};

use crate::files::ACCEPT_ANNOTATION;

/// How many problems an answer spells out.
const SHOWN_PROBLEMS: usize = 10;
/// How many characters of a selector it does.
const SHOWN_OF_SELECTOR: usize = 120;

/// A `cause` is the error of a server. A `workload` or a `pod` is its path, such as `shop/deployment/web`.
#[derive(Clone, Debug, PartialEq, Display)]
pub enum Diagnostic {
    // What was read.
    #[display("{origin}: {remark}")]
    OfDocument { origin: String, remark: String },
    #[display("{_0} holds no document")]
    NoDocument(String),
    #[display("{_0} holds no Kubernetes object.")]
    NoObject(String),
    #[display("There is no namespace {_0:?}.")]
    NoSuchNamespace(Name),
    #[display("{_0} is left to the CNI by --enforce, so this answer ignores the policies of that kind.")]
    LeftToCni(Kind),
    #[display("{_0} is left to the CNI and cannot be listed, so this answer leaves it out.")]
    LeftToCniAndUnread(Kind),
    #[display("The controller leaves {_0} to the CNI. This answer assumes that the CNI enforces it.")]
    EnforcedByCni(Kind),
    #[display("You may not read the whole cluster, so this answer sees only {}. The address of a pod or a Service in any other namespace is judged as an outside address.", _0.join(" and "))]
    OnlyNamespaces(Vec<Name>),
    #[display("You may not read the labels of the namespace {}. No selector for them changes this verdict.", _0.join(" and "))]
    LabelsDoNotMatter(Vec<Name>),
    #[display("You may not get {plural}, so a label that the files remove from one is taken to stay.")]
    CurrentVersionsUnread { plural: String },
    #[display("You may not list {plural}, so those that have no pod now count only as pods that could exist.")]
    IdleWorkloadsUnread { plural: String },
    #[display("The destination is taken not to be a Service, since {cause}.")]
    TakenForNoService { cause: String },
    #[display("No Service is named, since {cause}.")]
    ServicesUnnamed { cause: String },
    #[display("The backends are found by the Service's selector, since {cause}.")]
    SlicesUnread { cause: String },
    #[display("there is no pod or workload to show")]
    NothingToShow,

    // What applying files does.
    #[display(
        "The listed pods of {workload} lack labels of its template, so both they and the template are evaluated."
    )]
    PodsLackLabels { workload: String },
    #[display("The listed pods of {workload} are replaced, since its template has changed.")]
    PodsReplaced { workload: String },
    #[display(
        "The current template of {workload} is not known. Its pods are taken to keep these labels, which the new one lacks: {}.",
        first_few(keys)
    )]
    LabelsKept { workload: String, keys: Vec<Name> },
    #[display("Staging {} changes no connection. `plan --staged` shows what enforcing would do.", paths(_0))]
    StagedChange(Vec<Id>),
    #[display("This answer takes the staged {} as enforced.", paths(_0))]
    StagedAsEnforced(Vec<Id>),
    #[display("This answer leaves out the staged {}. Give --staged to see what enforcing would do.", paths(_0))]
    StagedLeftOut(Vec<Id>),
    #[display("Only a part of the effect of {} is shown, since --namespace leaves it out.", first_few(_0))]
    OutsideNamespaces(Vec<Id>),

    // The policies.
    #[display("{_0}: {_1}")]
    NotAsWritten(Id, Problem),
    #[display("There are {_0} more such problems.")]
    MoreProblems(usize),
    #[display("{_0}: {_1}")]
    Mistake(Id, Mistake),
    #[display("Namespace {namespace}: egress isolation cuts off DNS for {}; allow {needed}", first_few(parties))]
    DnsCutOff { namespace: Name, parties: Vec<Name>, needed: String },
    #[display(
        "In {}, no NetworkAttachmentDefinition was found for the primary network, so this answer takes the pods to be on the default network.",
        namespaces(_0)
    )]
    UndefinedNetwork(Vec<Name>),
    #[display(
        "In {}, an EgressFirewall has DNS names. An address is taken to be none of theirs, unless the database has it.",
        namespaces(_0)
    )]
    FirewallNames(Vec<Name>),
    #[display(
        "In {}, the CNI has a further say, since a MultiNetworkPolicy governs secondary networks, which this answer leaves out.",
        namespaces(_0)
    )]
    MultiNetworkPolicies(Vec<Name>),

    #[display("{object}: {ACCEPT_ANNOTATION} has {item:?}, which is no check of lint.")]
    UnknownCheck { object: String, item: String },

    // Assertions.
    #[display(
        "No policy can stop these, so no assertion counts them: what a pod gets from its own node, and so from the \
         host-network pods there; a pod's calls to itself; replies; and what the CNI needs in order to work."
    )]
    NeverStopped,
    #[display("Rules allow {}. No assertion sees it if such a name resolves into one of its blocks.", first_few(_0))]
    NamesMayBeInBlocks(Vec<DomainName>),
    #[display("No assertion counts ICMP of isolated pods, since the CNI lets it through.")]
    IcmpNeverStopped,
    #[display(
        "No policy governs these workloads on the host network, so assertions leave them out: {}.",
        first_few(_0)
    )]
    AssertedOnHostNetwork(Vec<String>),
    #[display(
        "{assertion}: no workload that we see is among {}. It is judged for those that could exist.",
        brief(peer)
    )]
    PeerUnseen { assertion: String, peer: Selection },

    // The ends of a connection.
    #[display("A pod with no address is taken to be in 10.0.0.0/8 and fd00::/8, but in no smaller block.")]
    AssumedPodAddress,
    #[display("A pod with no address is taken to be in its Subnet, where that is known, but in no smaller block.")]
    AssumedSubnetAddress,
    #[display("A domain name is taken to have public addresses, in no block of any policy but the widest.")]
    AssumedNameAddress,
    #[display(
        "{_0} has an address in {_1}, so this answer may not hold for all of its addresses. Ask explain about each."
    )]
    NameInBlock(DomainName, IpNet),
    #[display(
        "The database has no address for {_0}. It matches nothing until a DNSNameResolver reports a pod's lookup."
    )]
    EmptyWildcard(DomainName),
    #[display("Over IPv6 the verdict is the opposite; see it with --ipv6.")]
    FamiliesDiffer,
    #[display("The pods of this workload differ in their labels. The verdict is that of {_0}.")]
    ReplicasDiffer(Name),
    #[display("A pod's traffic to itself always passes, through a Service too.")]
    ToItself,
    #[display("No pod has {_0} now, but only a pod can get it. So a rule for all pods matches it.")]
    VacantAddress(IpAddr),
    #[display("{pod} names the address {address}, but {} owns it, so no rule takes it for this pod's.", owner.as_deref().unwrap_or("a node or another port"))]
    LostAddress { pod: String, address: IpAddr, owner: Option<String> },
    #[display("The pods are on the separate networks {_0} and {_1}. No policy can connect them.")]
    SeparateNetworks(Network, Network),
    #[display("The pods are in the VPCs {_0} and {_1}, and these VPCs are not connected for their addresses.")]
    UnconnectedVpcs(Network, Network),
    #[display(
        "Under ovn-kubernetes a node reaches its pods from its management port, such as 10.128.0.2, and not from this address."
    )]
    ManagementPort,
    #[display("{pod} has no port in this database, so its rules are not enforced here.")]
    NoPort { pod: String },

    // Services.
    #[display("The address is taken for a plain host's. {reason}.")]
    NotItsServicePort { reason: String },
    #[display(
        "The source's subnet has no OVN load balancer, so its egress rules see the Service's address and port. The node may also replace the source by an address of its own."
    )]
    NoLoadBalancer,
    #[display(
        "This verdict holds only if the source's subnet has OVN load balancers. Without them, egress rules see the Service's address and not its backend."
    )]
    UnknownLoadBalancer,
    #[display("The backends differ: {allowed} of {all} can be reached, so only some connections work.")]
    BackendsDiffer { allowed: usize, all: usize },
    #[display(
        "This verdict is for the source as given. A node replaces a source outside the cluster by an address of its own, unless the Service has externalTrafficPolicy: Local."
    )]
    SourceMayBeReplaced,
    #[display("{} is on the host network, and is left out. Ask about its node's address.", _0.path())]
    HostNetworkBackend(Id),
    #[display(
        "The Service has no backends, so the call fails whatever the policies say. {}.",
        why_no_backends(selector, port_name)
    )]
    NoBackends { selector: Option<Selector>, port_name: Option<Name> },
    #[display(
        "The files hold no pod that the Service selects, as when an operator makes them. The verdict is for a pod that has only the labels of its selector, and only the port name that it gives."
    )]
    AssumedBackend,
    #[display("Its port {_0} is taken to have the Service's own number.")]
    AssumedPortNumber(Name),
}

/// What is valid in a policy, and probably not meant. A rule goes by its direction and its index.
#[derive(Clone, Debug, PartialEq, Display)]
pub enum Mistake {
    #[display("it selects only workloads on the host network, which no policy governs: {}", first_few(_0))]
    GovernsHostNetwork(Vec<String>),
    #[display("the selector of the pods it governs matches nothing: {}", brief(_0))]
    GovernsNothing(Selection),
    #[display("{_0}[{_1}] has a selector that matches nothing: {}", brief(_2))]
    PeerMatchesNothing(Direction, usize, Selection),
    #[display(
        "{_0}[{_1}] has a selector that matches only workloads on the host network, which have their node's address: {}",
        first_few(_2)
    )]
    PeerOnHostNetwork(Direction, usize, Vec<String>),
    #[display("{_0}[{_1}] has an undefined named port: no destination pod defines {_2}")]
    UndefinedPort(Direction, usize, PortRef),
}

impl Mistake {
    /// `None` if it is in the policy's subject.
    pub fn rule(&self) -> Option<(Direction, usize)> {
        match self {
            Self::GovernsHostNetwork(_) | Self::GovernsNothing(_) => None,
            Self::PeerMatchesNothing(direction, index, _)
            | Self::PeerOnHostNetwork(direction, index, _)
            | Self::UndefinedPort(direction, index, _) => Some((*direction, *index)),
        }
    }
}

impl Diagnostic {
    /// One for each of the first few problems, and one that counts the rest.
    pub fn of_problems<'a>(mut problems: impl Iterator<Item = (&'a Id, Problem)>) -> Vec<Self> {
        let first = problems.by_ref().take(SHOWN_PROBLEMS).map(|(id, problem)| Self::NotAsWritten(id.clone(), problem));
        let (first, more): (Vec<_>, _) = (first.collect(), problems.count());
        first.into_iter().chain((more > 0).then_some(Self::MoreProblems(more))).collect()
    }

    /// A misspelt namespace would otherwise give a clean answer.
    pub fn of_unknown_namespaces(cluster: &Cluster, asked: &[String]) -> Vec<Self> {
        asked
            .iter()
            .map(Name::from)
            .filter(|name| cluster.namespace(name).is_none())
            .map(Self::NoSuchNamespace)
            .collect()
    }
}

fn paths(ids: &[Id]) -> String {
    first_few(&ids.iter().map(Id::path).collect::<Vec<_>>())
}

fn namespaces(names: &[Name]) -> String {
    format!("{} {}", if names.len() == 1 { "namespace" } else { "namespaces" }, first_few(names))
}

pub(crate) fn brief(selection: &Selection) -> String {
    shortened(&selection.to_string(), SHOWN_OF_SELECTOR).into_owned()
}

fn why_no_backends(selector: &Option<Selector>, port_name: &Option<Name>) -> String {
    match (selector, port_name) {
        (None, _) => "It has no selector, and no EndpointSlice has a ready address".to_owned(),
        (Some(selector), None) => format!("No pod that has {selector} is ready"),
        (Some(selector), Some(name)) => format!("No ready pod has {selector} and a port named {name}"),
    }
}
