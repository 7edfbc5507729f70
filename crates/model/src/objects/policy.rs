//! The one record that every kind of policy is read into.

use std::borrow::Cow;

use super::{
    Action, Block, Created, Direction, DomainName, LogLevels, Mode, Name, Network, PolicyRef, PortRef, PortSet,
    Problem, Selection, Semantics, Status, Tier, Uid,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    Any,
    Selected(Selection),
    Block(Block),
}

impl Peer {
    pub fn selection(&self) -> Option<&Selection> {
        if let Self::Selected(selection) = self { Some(selection) } else { None }
    }

    pub fn block(&self) -> Option<&Block> {
        if let Self::Block(block) = self { Some(block) } else { None }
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
        for peer in self.rules.iter_mut().flatten().flatten().flat_map(|rule| &mut rule.peers) {
            if let Peer::Selected(selection) = peer {
                *selection = change(selection);
            }
        }
        self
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
        [&self.subject].into_iter().chain(self.all_rules().flat_map(Rule::selections))
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.all_rules().flat_map(Rule::blocks)
    }
}
