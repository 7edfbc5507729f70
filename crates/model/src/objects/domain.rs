//! Domain names, and what DNS has said of them.

use derive_more::Display;
use std::net::IpAddr;
use std::time::Duration;

use super::{EndpointKind, Id, Kind, Labels, Name, Operator, Problem, ProblemKind, Requirement, Selection, Selector};

/// The label by which a selection finds the endpoint of a name.
const LABEL: &str = "domain-name";

/// In lower case, and with no dot at the end. It may start with the wildcard `*.`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct DomainName(Name);

impl DomainName {
    pub fn parse(text: &str) -> Option<Self> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
                && !(label.starts_with('-') || label.ends_with('-'))
        };
        let fixed = name.strip_prefix("*.").unwrap_or(&name);
        let is_valid = name.len() <= 253 && fixed.contains('.') && fixed.split('.').all(is_label);
        (is_valid && name.parse::<IpAddr>().is_err()).then(|| Self(name.into()))
    }

    /// The name that an answer's id has.
    pub fn of_id(id: &Id) -> Self {
        Self(id.name.clone())
    }

    /// The name that a selection stands for, if it stands for one.
    pub fn selected_by(selection: &Selection) -> Option<Self> {
        match (selection.kind, selection.labels.requirements()) {
            (EndpointKind::DomainName, [Requirement { operator: Operator::In(names), .. }]) if names.len() == 1 => {
                names.first().cloned().map(Self)
            }
            _ => None,
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// That of its answer.
    pub fn id(&self) -> Id {
        Id::global(Kind::DnsAnswer, self.0.clone())
    }

    pub fn labels(&self) -> Labels {
        std::collections::BTreeMap::from([(LABEL.into(), self.0.clone())]).into()
    }

    pub fn selection(&self) -> Selection {
        Self::selection_of_all([self.clone()])
    }

    pub fn selection_of_all(names: impl IntoIterator<Item = Self>) -> Selection {
        let operator = Operator::In(names.into_iter().map(|name| name.0).collect());
        let labels = Selector::new([Requirement { key: LABEL.into(), operator }]);
        Selection { labels, ..Selection::all(EndpointKind::DomainName) }
    }

    pub fn is_wildcard(&self) -> bool {
        self.0.starts_with('*')
    }

    /// Whether it is a wildcard that takes every name that the other does.
    pub fn covers(&self, other: &Self, wildcards: Wildcards) -> bool {
        let stands_for = self.0.strip_prefix('*').and_then(|suffix| other.0.strip_suffix(suffix));
        stands_for.is_some_and(|labels| match wildcards {
            Wildcards::AnyDepth => true,
            Wildcards::OneLabel => !labels.contains('.'),
            Wildcards::Unsupported(_) => false,
        })
    }
}

/// What `*` can stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wildcards {
    /// Nothing, for this reason.
    Unsupported(&'static str),
    /// This is all that the plugins behind DNSNameResolver offer.
    #[default]
    OneLabel,
    /// This is what the API defines.
    AnyDepth,
}

impl Wildcards {
    pub const NO_RESOLVER: &str = "no DNSNameResolver CRD is installed";
    pub const ON_OPENSHIFT: &str = "OpenShift's DNS fills only the DNSNameResolver objects of its own CNI";
}

/// The addresses that a name has, or had lately enough for a pod to use them.
#[derive(Clone, Debug, PartialEq)]
pub struct DnsAnswer {
    /// Sorted.
    pub addresses: Box<[IpAddr]>,
    pub resolution: Resolution,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Resolution {
    /// No server has answered yet.
    Pending,
    Resolved,
    /// The name does not exist, or has no address.
    NotFound,
    /// The last lookup failed, for this reason.
    Failing(Name),
    /// It is a wildcard, and no DNSNameResolver serves it, for this reason.
    Unserved(Name),
    TooManyAddresses,
    TooManyNames,
}

impl Resolution {
    /// The values of a metric's label.
    pub const STATES: [&str; 6] = ["pending", "resolved", "not-found", "failing", "unserved", "over-limit"];

    pub fn state(&self) -> &'static str {
        Self::STATES[match self {
            Self::Pending => 0,
            Self::Resolved => 1,
            Self::NotFound => 2,
            Self::Failing(_) => 3,
            Self::Unserved(_) => 4,
            Self::TooManyAddresses | Self::TooManyNames => 5,
        }]
    }

    /// `None` if a rule with the name works as written.
    pub fn problem(&self, name: &DomainName) -> Option<Problem> {
        let (kind, message) = match self {
            Self::Pending | Self::Resolved => return None,
            Self::NotFound => (ProblemKind::UnresolvedName, "does not exist or has no address".to_owned()),
            Self::Failing(reason) => (
                ProblemKind::UnresolvedName,
                format!("cannot be resolved, since {reason}. Any earlier addresses stay for --dns-outage"),
            ),
            Self::Unserved(reason) => (
                ProblemKind::UnservedWildcard,
                format!("matches nothing, since {reason}. The rule's other peers count"),
            ),
            Self::TooManyAddresses => (
                ProblemKind::DnsLimit,
                "has more addresses than --dns-max-addresses, so the oldest are dropped".to_owned(),
            ),
            Self::TooManyNames => {
                (ProblemKind::DnsLimit, "matches nothing, since older policies have used up --dns-max-names".to_owned())
            }
        };
        Some(Problem { kind, field: String::new(), message: format!("The name {name} {message}.") })
    }
}

/// A DNSNameResolver, which a plugin of CoreDNS fills with the answers that pods get.
#[derive(Clone, Debug, PartialEq)]
pub struct NameResolver {
    pub name: DomainName,
    /// Whether ovn-netpol made it.
    pub is_ours: bool,
    pub records: Box<[SeenRecord]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SeenRecord {
    /// The name that a pod asked for.
    pub name: DomainName,
    pub address: IpAddr,
    pub ttl: Duration,
    /// In seconds since 1970.
    pub seen: Option<i64>,
    /// Whether the plugin's last lookup of the name has failed.
    pub follows_failure: bool,
}
