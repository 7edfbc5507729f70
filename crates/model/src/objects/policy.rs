//! The one record that every kind of policy is read into.

use std::borrow::Cow;

use super::{
    Action, Block, Created, Direction, DomainName, LogLevels, Mode, Name, Network, PolicyRef, PortRef, PortSet,
    Problem, SERVICE_ACCOUNT_LABEL, Selection, Semantics, ServiceName, ServicePeer, ServiceTarget, Status, Tier, Uid,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    Any,
    Selected(Selection),
    Block(Block),
    /// Its backends, each only on its own target ports.
    Service(Box<ServicePeer>),
}

impl Peer {
    pub fn selection(&self) -> Option<&Selection> {
        if let Self::Selected(selection) = self { Some(selection) } else { None }
    }

    pub fn block(&self) -> Option<&Block> {
        if let Self::Block(block) = self { Some(block) } else { None }
    }

    pub fn service(&self) -> Option<&ServicePeer> {
        if let Self::Service(service) = self { Some(service) } else { None }
    }

    /// Whether a NetworkPolicy has no way to say it.
    pub fn is_extended(&self) -> bool {
        let asks_for_account =
            |it: &Selection| it.labels.requirements().iter().any(|it| it.key == SERVICE_ACCOUNT_LABEL);
        self.service().is_some() || self.selection().is_some_and(|it| !it.kind.includes_pods() || asks_for_account(it))
    }

    fn map_selections(&mut self, change: &impl Fn(&Selection) -> Selection) {
        match self {
            Self::Selected(selection) => *selection = change(selection),
            Self::Service(service) => {
                service.targets.iter_mut().flatten().for_each(|it| it.peer.map_selections(change))
            }
            Self::Any | Self::Block(_) => {}
        }
    }
}

/// Matches traffic that has one of the peers and one of the ports. An empty
/// list matches nothing, so leaving out what is not understood fails closed.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub action: Action,
    pub name: Option<Name>,
    pub peers: Box<[Peer]>,
    pub ports: PortSet,
    pub named_ports: Box<[PortRef]>,
}

impl Rule {
    pub fn domain_names(&self) -> impl Iterator<Item = DomainName> {
        self.selections().filter_map(DomainName::selected_by)
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.peers.iter().filter_map(Peer::block)
    }

    /// How many CIDRs its blocks come to, once their exceptions are subtracted.
    pub fn count_cidrs(&self) -> usize {
        self.blocks().map(|block| block.size as usize).sum()
    }

    pub fn selections(&self) -> impl Iterator<Item = &Selection> {
        self.peers.iter().filter_map(Peer::selection)
    }

    pub fn services(&self) -> impl Iterator<Item = &ServicePeer> {
        self.peers.iter().filter_map(Peer::service)
    }

    /// Those of its Services.
    pub fn targets(&self) -> impl Iterator<Item = &ServiceTarget> {
        self.services().flat_map(|peer| peer.targets.iter().flatten())
    }

    /// Its peers, and those that its Services lead to.
    fn all_peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter().chain(self.targets().map(|target| &target.peer))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub source: PolicyRef,
    pub uid: Uid,
    pub created: Created,
    pub generation: i64,
    pub mode: Mode,
    pub tier: Tier,
    pub semantics: Semantics,
    pub subject: Selection,
    /// By direction. `None` where the policy does not govern that direction.
    pub rules: [Option<Box<[Rule]>>; 2],
    /// For a policy in a namespace, the namespace's levels count where these are off.
    pub log: LogLevels,
    pub problems: Vec<Problem>,
    /// `None` if its kind has no conditions.
    pub status: Option<Box<Status>>,
}

/// One rule of a policy, and its index.
pub type IndexedRule<'a> = (&'a Policy, usize, &'a Rule);

impl Policy {
    /// The policy as it applies to the pods of an address space.
    pub fn in_space(&self, space: &Network) -> Cow<'_, Self> {
        if space.is_separate() {
            Cow::Owned(self.clone().map_selections(|it| it.in_space(space)))
        } else {
            Cow::Borrowed(self)
        }
    }

    /// Changes its subject and each peer that it selects.
    pub fn map_selections(mut self, change: impl Fn(&Selection) -> Selection) -> Self {
        self.subject = change(&self.subject);
        self.peers_mut().for_each(|peer| peer.map_selections(&change));
        self
    }

    /// Gives targets to each Service among its peers that has none yet.
    pub fn with_targets(&self, targets_of: impl Fn(&ServiceName) -> Box<[ServiceTarget]>) -> Cow<'_, Self> {
        if self.all_rules().flat_map(Rule::services).all(|peer| peer.targets.is_some()) {
            return Cow::Borrowed(self);
        }
        let mut policy = self.clone();
        for peer in policy.peers_mut() {
            if let Peer::Service(peer) = peer {
                peer.targets.get_or_insert_with(|| targets_of(&peer.service));
            }
        }
        Cow::Owned(policy)
    }

    fn peers_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.rules.iter_mut().flatten().flatten().flat_map(|rule| &mut rule.peers)
    }

    pub fn has_extended_peers(&self) -> bool {
        self.all_rules().flat_map(|rule| &rule.peers).any(Peer::is_extended)
    }

    pub fn services(&self) -> impl Iterator<Item = &ServiceName> {
        self.all_rules().flat_map(Rule::services).map(|peer| &peer.service)
    }

    pub fn is_allow_list(&self) -> bool {
        matches!(self.semantics, Semantics::AllowList { .. })
    }

    /// Whether it has a default deny of its own, which logs under its name.
    pub fn logs_its_deny(&self) -> bool {
        self.is_allow_list() && self.log.of(Action::Deny).is_some()
    }

    pub fn is_lax(&self) -> bool {
        self.semantics == Semantics::AllowList { is_lax: true }
    }

    pub fn is_staged(&self) -> bool {
        self.mode == Mode::Staged
    }

    pub fn governs(&self, direction: Direction) -> bool {
        self.rules[direction as usize].is_some()
    }

    pub fn rules(&self, direction: Direction) -> &[Rule] {
        self.rules[direction as usize].as_deref().unwrap_or_default()
    }

    pub fn indexed_rules(&self, direction: Direction) -> impl Iterator<Item = IndexedRule<'_>> {
        self.rules(direction).iter().enumerate().map(move |(index, rule)| (self, index, rule))
    }

    /// The rules of both directions.
    pub fn all_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().flatten().flatten()
    }

    pub fn domain_names(&self) -> impl Iterator<Item = DomainName> {
        self.all_rules().flat_map(Rule::domain_names)
    }

    /// Its subject, and then the peers that it selects.
    pub fn selections(&self) -> impl Iterator<Item = &Selection> {
        [&self.subject].into_iter().chain(self.all_rules().flat_map(Rule::all_peers).filter_map(Peer::selection))
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.all_rules().flat_map(Rule::all_peers).filter_map(Peer::block)
    }
}
