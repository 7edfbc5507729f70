//! Decides which conditions a controller writes into a policy's status.
//!
//! With a database on each node, each node has its own result. If all of them wrote
//! it, one edit would cause a write by every node, and an event from each write to
//! every node. So a status holds the conditions of only a few nodes. A node updates
//! its own. It replaces another's only if that one is outdated, or reports success
//! where this node has failed.

use std::time::Duration;

use model::objects::{Cluster, Condition, Enforcement, Id, Kind, Name, Status, shortened};

/// How many nodes have a condition in one status.
const MAX_NODE_CONDITIONS: usize = 10;
/// In characters. The API server refuses a message of more than 32,768 bytes.
const LONGEST_MESSAGE: usize = 4000;
/// A node with no condition gives the others this long to bring theirs up to date.
const REPLACEMENT_DELAY: Duration = Duration::from_secs(2);
/// It then waits this long for each node before it by name, so that they do not all write at once.
const DELAY_PER_NODE: Duration = Duration::from_millis(5);

/// One edit of a status. It applies only to the version that it was worked out from.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusUpdate {
    pub policy: Id,
    pub status: Status,
    /// Our condition. Its time is empty if its status has just changed.
    pub condition: Condition,
    /// The indexes of the conditions to remove, in ascending order.
    pub remove: Vec<usize>,
    pub urgency: StatusUrgency,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StatusUrgency {
    After(Duration),
    /// It only removes conditions beyond the limit. An earlier version writes those again at once.
    Tidying,
}

pub struct Reporter<'a> {
    /// `None` for the controller of a central database.
    node: Option<&'a Name>,
    cluster: &'a Cluster,
}

impl<'a> Reporter<'a> {
    pub fn new(node: Option<&'a Name>, cluster: &'a Cluster) -> Self {
        Self { node, cluster }
    }

    /// `None` if the status says all that this controller has to say.
    pub fn update(
        &self,
        Enforcement { policy, mode, generation, status, enforced, reason, message }: &Enforcement,
    ) -> Option<StatusUpdate> {
        let r#type = mode.condition_type();
        let mut condition = Condition {
            r#type: self.node.map_or(r#type.into(), |node| format!("{type}-{node}").into()),
            status: if *enforced { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: shortened(message, LONGEST_MESSAGE).into_owned(),
            observed_generation: *generation,
            last_transition_time: Name::default(),
        };
        let old = status.ours.iter().map(|(_, old)| old).find(|old| old.r#type == condition.r#type);
        if let Some(old) = old.filter(|old| old.status == condition.status) {
            condition.last_transition_time = old.last_transition_time.clone();
        }
        let is_current = old == Some(&condition);
        let (remove, urgency) = match self.node {
            Some(node) => self.make_room(node, &condition, old.is_some(), is_current, status)?,
            None if is_current => return None,
            None => (Vec::new(), StatusUrgency::After(Duration::ZERO)),
        };
        Some(StatusUpdate { policy: policy.id(), status: status.clone(), condition, remove, urgency })
    }

    /// The conditions that must make room for ours, and when to write it.
    fn make_room(
        &self,
        node: &Name,
        ours: &Condition,
        has_condition: bool,
        is_current: bool,
        status: &Status,
    ) -> Option<(Vec<usize>, StatusUrgency)> {
        let exists = |node: &str| self.cluster.node(&Id::global(Kind::Node, node)).is_some();
        let others = status.ours.iter().filter(|(_, other)| other.node().is_some_and(|other| other != node));
        let (mut present, departed): (Vec<_>, Vec<_>) = others.partition(|(_, other)| other.node().is_some_and(exists));
        // The other nodes would remove the condition of one that has no Node object.
        if !exists(node) && !present.is_empty() {
            return None;
        }
        // A current condition says more than an outdated one, and a failure more than a success.
        let worth = |condition: &Condition| {
            (condition.observed_generation >= ours.observed_generation, condition.status == "False")
        };
        present.sort_by_key(|(_, other)| std::cmp::Reverse(worth(other)));
        let surplus = present.split_off(present.len().min(MAX_NODE_CONDITIONS - 1));
        let departed = if exists(node) { departed } else { Vec::new() };
        let urgency = match surplus.first() {
            _ if has_condition && (!is_current || !departed.is_empty()) => StatusUrgency::After(Duration::ZERO),
            Some(_) if has_condition => StatusUrgency::Tidying,
            None if has_condition => return None,
            Some((_, weakest)) if worth(weakest) >= worth(ours) => return None,
            weakest => StatusUrgency::After(self.wait_for_turn(node, weakest.is_none())),
        };
        let mut remove: Vec<_> = surplus.into_iter().chain(departed).map(|(index, _)| *index).collect();
        remove.sort_unstable();
        Some((remove, urgency))
    }

    fn wait_for_turn(&self, node: &Name, has_room: bool) -> Duration {
        let before = self.cluster.of_kind(Kind::Node).take_while(|(id, _)| id.name < *node).count();
        if has_room && before < MAX_NODE_CONDITIONS {
            Duration::ZERO
        } else {
            REPLACEMENT_DELAY + DELAY_PER_NODE * before as u32
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use model::objects::{Object, PolicyKind, PolicyRef, Scope};

    use super::*;

    const KIND: &PolicyKind = &PolicyKind { name: "Policy", scope: Scope::Cluster { tag: "" }, rank: 0 };

    /// One policy's status, and the nodes whose controllers write it.
    struct Fleet {
        cluster: Cluster,
        generation: i64,
        conditions: Vec<Condition>,
        failing: Vec<Name>,
    }

    impl Fleet {
        fn new(nodes: usize) -> Self {
            let mut cluster = Cluster::default();
            cluster
                .extend((0..nodes).map(|n| (Id::global(Kind::Node, format!("n{n:04}")), Object::Node(Arc::default()))));
            Self { cluster, generation: 1, conditions: Vec::new(), failing: Vec::new() }
        }

        /// Lets each node write, the last first, until none has more to say. Returns the number of writes.
        fn settle(&mut self) -> usize {
            let nodes: Vec<_> = self.cluster.of_kind(Kind::Node).map(|(id, _)| id.name.clone()).collect();
            let mut writes = 0;
            for node in nodes.iter().rev().chain(&nodes) {
                let ours = self.conditions.iter().cloned().enumerate().collect();
                let enforcement = Enforcement {
                    policy: PolicyRef { kind: KIND, namespace: Name::default(), name: "p".into() },
                    mode: model::objects::Mode::Enforced,
                    generation: self.generation,
                    status: Status { ours, ..Status::default() },
                    enforced: !self.failing.contains(node),
                    reason: String::new(),
                    message: String::new(),
                };
                let Some(update) = Reporter::new(Some(node), &self.cluster).update(&enforcement) else { continue };
                update.remove.iter().rev().for_each(|index| drop(self.conditions.remove(*index)));
                self.conditions.retain(|old| old.r#type != update.condition.r#type);
                self.conditions.push(update.condition);
                writes += 1;
            }
            writes
        }

        fn says(&self, node: &str) -> Option<&str> {
            self.conditions.iter().find(|condition| condition.node() == Some(node)).map(|found| found.status.as_str())
        }
    }

    #[test]
    fn at_5000_nodes_a_change_costs_ten_writes_and_the_status_keeps_ten_conditions() {
        let mut fleet = Fleet::new(5000);
        assert_eq!((fleet.settle(), fleet.conditions.len()), (MAX_NODE_CONDITIONS, MAX_NODE_CONDITIONS));
        assert_eq!(fleet.settle(), 0);
        fleet.generation += 1;
        assert_eq!((fleet.settle(), fleet.conditions.len()), (MAX_NODE_CONDITIONS, MAX_NODE_CONDITIONS));
        assert!(fleet.conditions.iter().all(|condition| condition.observed_generation == 2));
    }

    #[test]
    fn a_failing_node_gets_a_condition_and_a_departed_one_loses_it() {
        let mut fleet = Fleet::new(100);
        fleet.settle();
        fleet.failing.push("n0050".into());
        assert_eq!((fleet.settle(), fleet.says("n0050")), (1, Some("False")));
        fleet.cluster.set(Id::global(Kind::Node, "n0050"), None);
        fleet.settle();
        assert_eq!((fleet.says("n0050"), fleet.conditions.len()), (None, MAX_NODE_CONDITIONS));
    }

    #[test]
    fn the_conditions_that_an_earlier_version_wrote_for_every_node_are_cut_down() {
        let mut fleet = Fleet::new(100);
        let condition = |n| Condition {
            r#type: format!("Enforced-n{n:04}").into(),
            status: "True".into(),
            observed_generation: 1,
            ..Condition::default()
        };
        fleet.conditions = (0..100).map(condition).collect();
        assert_eq!((fleet.settle(), fleet.conditions.len()), (1, MAX_NODE_CONDITIONS));
    }
}
