//! What the commands make of staged policies. An answer about verdicts either leaves them out or takes them as enforced.

use std::sync::Arc;

use clap::Args;
use model::kinds::{NETWORK_POLICY, STAGED_NETWORK_POLICY};
use model::objects::{Cluster, Created, Id, Kind, Mode, Object, Policy, first_few};

#[derive(Args)]
pub struct StagedOption {
    /// Answer as if every StagedNetworkPolicy were enforced
    #[arg(long)]
    pub staged: bool,
}

/// The staged policies that have been taken out of a cluster.
pub struct StagedPolicies(pub Vec<Arc<Policy>>);

impl StagedPolicies {
    pub fn take_from(cluster: &mut Cluster) -> Self {
        let staged = cluster.of_kind(STAGED_NETWORK_POLICY.kind).filter_map(|(_, object)| object.as_policy());
        let staged: Vec<_> = staged.cloned().collect();
        staged.iter().for_each(|policy| drop(cluster.set(policy.source.id(), None)));
        Self(staged)
    }

    /// For a comparison that leaves the staged policies out, if some are new or changed.
    pub fn note_on_changes(&self, new: &Self) -> Option<String> {
        let is_unchanged = |policy: &Policy| {
            let old = self.0.binary_search_by_key(&&policy.source, |old| &old.source).map(|at| &self.0[at]);
            old.is_ok_and(|old| old.subject == policy.subject && old.rules == policy.rules)
        };
        let names: Vec<_> = new.0.iter().filter(|it| !is_unchanged(it)).map(|it| it.source.id().path()).collect();
        (!names.is_empty()).then(|| {
            format!(
                "Staging {} changes no connection. `plan --staged` shows what enforcing would do.",
                first_few(&names)
            )
        })
    }

    /// The same policies, which only isolate their pods.
    pub fn without_rules(&self) -> Self {
        let bare = |policy: &Arc<Policy>| {
            let rules = policy.rules.each_ref().map(|rules| rules.as_ref().map(|_| Box::default()));
            Arc::new(Policy { rules, ..Policy::clone(policy) })
        };
        Self(self.0.iter().map(bare).collect())
    }

    /// Does what applying each as a NetworkPolicy would.
    pub fn enforce_in(&self, cluster: &mut Cluster) {
        let Kind::Policy(kind) = NETWORK_POLICY.kind else { return };
        for staged in &self.0 {
            let mut policy = Policy { mode: Mode::Enforced, status: None, ..Policy::clone(staged) };
            policy.source.kind = kind;
            let id = policy.source.id();
            policy.created = cluster.policy(&id).map_or(Created::NOT_YET, |old| old.created);
            cluster.set(id, Some(Object::Policy(Arc::new(policy))));
        }
    }
}

impl StagedOption {
    /// Leaves only enforced policies in the cluster, and returns those that were staged.
    pub fn apply(&self, cluster: &mut Cluster) -> StagedPolicies {
        let policies = StagedPolicies::take_from(cluster);
        if self.staged {
            policies.enforce_in(cluster);
        }
        policies
    }

    /// Says what became of those staged policies that bear on the answer.
    pub fn note(&self, policies: &StagedPolicies, bears_on_it: impl Fn(&Id) -> bool) -> Option<String> {
        let ids = policies.0.iter().map(|policy| policy.source.id()).filter(bears_on_it);
        let names: Vec<_> = ids.map(|id| id.path()).collect();
        let some = first_few(&names);
        match self.staged {
            _ if names.is_empty() => None,
            true => Some(format!("This answer takes the staged {some} as enforced.")),
            false => {
                Some(format!("This answer leaves out the staged {some}. Give --staged to see what enforcing would do."))
            }
        }
    }
}
