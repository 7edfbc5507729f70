//! Turns the name of an ACL back into the rule that it stands for.

use std::fmt;
use std::sync::Arc;

use engine::compile::{LogName, Purpose};
use model::cni::log_names;
use model::objects::{Cluster, Direction, DomainName, Id, Kind, Name, Policy, first_few};
use rustc_hash::FxHashMap;

/// What an ACL is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    Rule {
        policy: Id,
        direction: Direction,
        index: usize,
        name: Option<Name>,
        /// The one of its domain names that the ACL is for.
        domain: Option<DomainName>,
    },
    /// A pod is isolated, or would be, and no rule matches. The policies are those that isolate it, if they are known.
    Isolation { namespace: Name, direction: Direction, policies: Arc<[Id]> },
    /// The name of an ACL that stands for no rule that we know, or for several.
    Unknown(Name),
}

impl Reason {
    pub fn direction(&self) -> Option<Direction> {
        match self {
            Self::Rule { direction, .. } | Self::Isolation { direction, .. } => Some(*direction),
            Self::Unknown(_) => None,
        }
    }

    pub fn namespace(&self) -> Option<&Name> {
        match self {
            Self::Rule { policy, .. } => Some(&policy.namespace).filter(|namespace| !namespace.is_empty()),
            Self::Isolation { namespace, .. } => Some(namespace),
            Self::Unknown(_) => None,
        }
    }

    pub fn policies(&self) -> &[Id] {
        match self {
            Self::Rule { policy, .. } => std::slice::from_ref(policy),
            Self::Isolation { policies, .. } => policies,
            Self::Unknown(_) => &[],
        }
    }

    fn isolation(namespace: &Name, direction: Direction) -> Self {
        Self::Isolation { namespace: namespace.clone(), direction, policies: Arc::default() }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Rule { policy, direction, index, name, .. } => {
                write!(f, "{policy}, {direction}[{index}]")?;
                name.iter().try_for_each(|name| write!(f, " {name:?}"))
            }
            Self::Isolation { namespace, direction, policies } if policies.is_empty() => {
                write!(f, "no {direction} rule in {namespace}")
            }
            Self::Isolation { direction, policies, .. } => {
                let names: Vec<_> = policies.iter().map(Id::path).collect();
                write!(f, "no {direction} rule in {}", first_few(&names))
            }
            Self::Unknown(name) => write!(f, "ACL {name:?}"),
        }
    }
}

/// Every name that we or a CNI would give the ACLs of a cluster's policies.
#[derive(Default)]
pub struct Reasons(FxHashMap<Name, Vec<Reason>>);

impl Reasons {
    pub fn new(cluster: &Cluster) -> Self {
        let mut reasons = Self::default();
        for direction in Direction::BOTH {
            for (id, _) in cluster.of_kind(Kind::Namespace) {
                let ours = [Purpose::DefaultDeny, Purpose::StagedDeny]
                    .map(|it| LogName::new(id, direction, it.as_str()).fitted());
                let names = ours.into_iter().chain([log_names::of_default_deny(&id.name, direction).into()]);
                reasons.add(names, &Reason::isolation(&id.name, direction));
            }
            cluster.policies().for_each(|(id, policy)| reasons.add_policy(id, policy, direction));
        }
        reasons
    }

    fn add_policy(&mut self, id: &Id, policy: &Policy, direction: Direction) {
        if policy.is_allow_list() && policy.governs(direction) {
            let ours = LogName::new(id, direction, Purpose::DefaultDeny.as_str()).fitted();
            self.add(
                [ours, log_names::of_policy_deny(&policy.source).into()],
                &Reason::isolation(&id.namespace, direction),
            );
        }
        for (index, rule) in policy.rules(direction).iter().enumerate() {
            let ours = LogName::new(id, direction, &index.to_string()).fitted();
            let of_cnis = log_names::of_rule(&policy.source, direction, index).into_iter().map(Name::from);
            let reason =
                |domain| Reason::Rule { policy: id.clone(), direction, index, name: rule.name.clone(), domain };
            self.add(of_cnis.chain([ours]), &reason(None));
            for (position, domain) in rule.domain_names().enumerate() {
                self.add([LogName::new(id, direction, &format!("{index}.{position}")).fitted()], &reason(Some(domain)));
            }
        }
    }

    fn add(&mut self, names: impl IntoIterator<Item = Name>, reason: &Reason) {
        for name in names {
            let reasons = self.0.entry(name).or_default();
            // Two are enough in each direction to know that a name is ambiguous.
            let alike = reasons.iter().filter(|known| known.direction() == reason.direction()).count();
            if alike < 2 && !reasons.contains(reason) {
                reasons.push(reason.clone());
            }
        }
    }

    pub fn find(&self, name: &Name, direction: Option<Direction>) -> Reason {
        if let Some((namespace, index)) = log_names::egress_firewall(name) {
            // A namespace has at most one, and it must have this name.
            let policy = Id::new(Kind::EgressFirewall, namespace, "default");
            return Reason::Rule { policy, direction: Direction::Egress, index, name: None, domain: None };
        }
        let candidates = self.0.get(name).into_iter().flatten();
        let mut candidates = candidates.filter(|reason| direction.is_none() || reason.direction() == direction);
        match (candidates.next(), candidates.next()) {
            (Some(reason), None) => reason.clone(),
            _ => Reason::Unknown(name.clone()),
        }
    }
}
