//! What the compiler puts out.

use std::collections::{BTreeMap, BTreeSet};

use model::objects::{Id, LogLevels, Mode, Name, Network, PolicyRef, PortRef, Selection};
use uuid::Uuid;

use super::acl::AclSpec;
use super::expr::{Expr, SetRef, Side};
use super::{Buckets, Isolation, Nodes, Part, SharedRule};
use crate::northbound::rows::{Pairs, RowId, key};

/// What is compiled as one, into at most one port group. Compiling one can make later ones stale.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupKey {
    Admission,
    /// A policy in one address space. Its peers differ in each, and so it has a group for each.
    Policy(PolicyRef, Network),
    /// A namespace's default deny.
    Isolation(Name, Isolation, Network),
    /// What a namespace's staged policies would deny.
    Staging(Name, Isolation, Network),
    /// A node, in one address space. It reaches its own pods, whether their isolation is enforced or staged.
    Node(Name, Network, Mode),
    /// A node, which reaches all its own pods whatever the CNI's ACLs say.
    Probes(Name),
    Shared(SharedRule, Nodes),
}

impl GroupKey {
    /// No key sorts before this one.
    pub const FIRST: Self = Self::Admission;

    /// That of the group's ports. The admission gate has those of all, and gives the default one.
    pub fn address_space(&self) -> &Network {
        match self {
            Self::Policy(_, space)
            | Self::Isolation(.., space)
            | Self::Staging(.., space)
            | Self::Node(_, space, _) => space,
            Self::Shared(rule, _) => rule.networks().address_space(),
            Self::Admission | Self::Probes(_) => &Network::DEFAULT,
        }
    }
}

/// A selection, and what becomes of each endpoint in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Feed {
    pub selection: Selection,
    pub sink: Sink,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Sink {
    /// Its ports join this group, which is that key's.
    Group(RowId, Box<GroupKey>),
    /// Its ports join one of the groups of this shared rule.
    Shared(SharedRule, Buckets),
    /// Its ports join this default-deny group.
    Isolate(RowId, Isolation),
    /// Its ports join the group that lets their node reach them.
    OwnNode(Mode),
    /// Its ports join the group that lets their node past the CNI's ACLs.
    Probes,
    /// Its addresses join one set for each family and, if a port is named, for
    /// each number that the name has.
    Addresses(Option<PortRef>),
    /// Its addresses join one set for each family, which only this group names.
    PeersOf(RowId),
    /// Its addresses join one set for each family, if the budget has taken numbers of this name from it.
    OverBudget(PortRef),
}

impl Feed {
    /// Whether it fills the address sets of every pod in the cluster.
    pub fn is_of_all_pods(&self) -> bool {
        self.sink == Sink::Addresses(None) && self.selection.kind.includes_pods() && self.selection.is_all()
    }
}

impl Sink {
    pub fn fills_address_sets(&self) -> bool {
        matches!(self, Self::Addresses(_) | Self::PeersOf(_) | Self::OverBudget(_))
    }

    /// The group that the ports of a pod join. `None` if there is none for it.
    pub fn group_key(&self, namespace: &Name, node: Option<&Name>, space: &Network) -> Option<GroupKey> {
        Some(match self {
            Self::Group(_, key) => (**key).clone(),
            Self::Isolate(_, isolation) => GroupKey::Isolation(namespace.clone(), *isolation, space.clone()),
            Self::OwnNode(mode) => GroupKey::Node(node?.clone(), space.clone(), *mode),
            Self::Probes => GroupKey::Probes(node?.clone()),
            Self::Shared(rule, buckets) => {
                let nodes = match node {
                    Some(node) if rule.is_by_node() => Nodes::One(node.clone()),
                    Some(node) => buckets.of(node),
                    None => Nodes::All,
                };
                GroupKey::Shared(rule.clone(), nodes)
            }
            Self::Addresses(_) | Self::PeersOf(_) | Self::OverBudget(_) => return None,
        })
    }

    pub fn named_port(&self) -> Option<&PortRef> {
        match self {
            Self::Addresses(port) => port.as_ref(),
            Self::OverBudget(port) => Some(port),
            _ => None,
        }
    }
}

/// A port group whose ACLs name addresses by `S`.
pub struct Group<S> {
    pub id: RowId,
    /// The policy, namespace or node that the group is for.
    pub owner: Option<Id>,
    pub external_ids: Pairs,
    /// The shared rule that the group is for.
    pub shared: Option<SharedRule>,
    pub acls: Vec<AclSpec<S>>,
    /// Whether shared rules act for it.
    pub has_shared_rules: bool,
    /// Whether one node may have its ports on several switches.
    pub spans_switches: bool,
    /// The port that it holds in place of pods, if it is dormant.
    pub placeholder: Option<Uuid>,
}

impl<S> Group<S> {
    /// The levels of an ACL that logs, if one does. All in a group log at the same rate.
    pub fn logging(&self) -> Option<LogLevels> {
        self.acls.iter().find(|acl| acl.log.of(acl.action).is_some()).map(|acl| acl.log)
    }
}

impl Group<Feed> {
    pub(super) fn new(id: RowId, owner: Option<Id>, external_ids: Pairs, acls: Vec<AclSpec<Feed>>) -> Self {
        Self {
            id,
            owner,
            external_ids,
            shared: None,
            acls,
            has_shared_rules: false,
            spans_switches: false,
            placeholder: None,
        }
    }

    /// Names the shared rules that act for this group, so that an operator can follow them.
    pub fn sharing<'a>(mut self, rules: impl IntoIterator<Item = &'a SharedRule>) -> Self {
        let names: BTreeSet<_> = rules.into_iter().map(|rule| rule.name().as_str()).collect();
        self.has_shared_rules = !names.is_empty();
        if self.has_shared_rules {
            self.external_ids = self.external_ids.with(key::SHARES, &Vec::from_iter(names).join(" "));
        }
        self
    }

    /// The same for a policy's group, which also says for which of its rules each of them stands.
    pub fn sharing_parts(self, parts: &[Part]) -> Self {
        let mut rules = BTreeMap::<_, BTreeSet<_>>::new();
        for Part { shared, index, .. } in parts {
            rules.entry(shared.name().as_str()).or_default().insert(format!("{}:{index}", shared.direction()));
        }
        let mut group = self.sharing(parts.iter().map(|part| &part.shared));
        if !parts.is_empty() {
            let lists: Vec<_> = rules.into_values().map(|rules| Vec::from_iter(rules).join(",")).collect();
            group.external_ids = group.external_ids.with(key::SHARES_FOR, &lists.join(" "));
        }
        group
    }

    /// Replaces each feed by what `resolve` makes of it, and drops the ACLs that can then match nothing.
    /// `None` if the group then has no reason to exist.
    pub fn link(self, mut resolve: impl FnMut(Side, Feed) -> Expr<SetRef>) -> Option<Group<SetRef>> {
        let Self { id, owner, external_ids, shared, acls, has_shared_rules, spans_switches, placeholder } = self;
        let (serving, deciding): (Vec<_>, Vec<_>) = acls.into_iter().partition(|acl| acl.purpose.serves_a_drop());
        let mut link =
            |acl: AclSpec<Feed>| Some(acl.map(|when| when.link(&mut resolve))).filter(|acl| acl.when != Expr::FALSE);
        let mut acls: Vec<_> = deciding.into_iter().filter_map(&mut link).collect();
        // The drop that such a group serves is on a namespace's own group.
        let serves_other_groups = shared.as_ref().is_some_and(SharedRule::is_by_node);
        if acls.is_empty() && !has_shared_rules && !serves_other_groups {
            return None;
        }
        acls.extend(serving.into_iter().filter_map(link));
        Some(Group { id, owner, external_ids, shared, acls, has_shared_rules, spans_switches, placeholder })
    }
}
