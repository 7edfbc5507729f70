//! Merges the `ipBlock`s of the policies of a namespace that have the same pods and the same ports.
//!
//! A pod that joins a group makes its node expand that group's ACLs again, for every pod in it. With one shared rule
//! in place of one for each policy, a new pod joins one group and not many.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::objects::{Direction, Peer, Policy, PolicyRef};

use super::sharing::has_mergeable_blocks;

/// With more than this in all, each policy keeps its own, so that an edit of one rewrites little.
const MAX_CIDRS: usize = 128;

/// For each rule whose blocks are merged with those of another policy, all of those blocks.
#[derive(Debug, Default, PartialEq)]
pub struct MergedBlocks(BTreeMap<(PolicyRef, Direction, usize), Arc<[Peer]>>);

impl MergedBlocks {
    pub const NONE: Self = Self(BTreeMap::new());

    /// For the policies of a namespace that are in force and may share, if none of them logs what it allows.
    pub fn of<'a>(policies: impl Iterator<Item = &'a Policy>) -> Self {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for (policy, direction) in policies.flat_map(|policy| Direction::BOTH.map(|direction| (policy, direction))) {
            for (_, index, rule) in policy.indexed_rules(direction) {
                if has_mergeable_blocks(policy, direction, rule) {
                    let key = (&policy.subject, policy.is_lax(), direction, &rule.ports, &rule.named_ports);
                    alike.entry(key).or_default().push((&policy.source, index, rule));
                }
            }
        }
        let mut merged = BTreeMap::new();
        for ((_, _, direction, ..), rules) in alike {
            let has_several_policies = rules.iter().any(|(source, ..)| *source != rules[0].0);
            if has_several_policies && rules.iter().map(|(.., rule)| rule.count_cidrs()).sum::<usize>() <= MAX_CIDRS {
                let blocks: Arc<[_]> =
                    rules.iter().flat_map(|(.., rule)| rule.blocks()).cloned().map(Peer::Block).collect();
                merged.extend(
                    rules.iter().map(|&(source, index, _)| ((source.clone(), direction, index), blocks.clone())),
                );
            }
        }
        Self(merged)
    }

    pub(super) fn get(&self, policy: &Policy, direction: Direction, index: usize) -> Option<&[Peer]> {
        self.0.get(&(policy.source.clone(), direction, index)).map(Arc::as_ref)
    }
}
