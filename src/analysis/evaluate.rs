//! Evaluates ACLs as OVN would, for all ports at once.

use super::world::{End, Entry};
use crate::compile::{Expr, SetRef, Side};
use crate::objects::{Action, Family, Name, PortSet, Stage};

/// The new connections that get through. `None` stands for an end that no ACL names.
pub fn allowed(acls: &[Entry], family: Family, from: Option<End>, to: Option<End>) -> PortSet {
    let (mut allowed, mut undecided) = (PortSet::default(), PortSet::all());
    for stage in [Stage::Admin, Stage::Namespace, Stage::Baseline] {
        let mut passed = PortSet::default();
        for (group, acl) in acls.iter().filter(|(_, acl)| acl.stage == stage) {
            let matched = matching(&acl.when, &group.id.name, family, from, to);
            if matched.is_empty() {
                continue;
            }
            let decided = matched.intersection(&undecided);
            undecided = undecided.difference(&decided);
            match acl.action {
                Action::Allow => allowed = allowed.union(&decided),
                Action::Pass => passed = passed.union(&decided),
                Action::Deny => {}
            }
        }
        undecided = undecided.union(&passed);
    }
    allowed.union(&undecided)
}

/// The traffic between two ends that satisfies a match on this group.
pub fn matching(expr: &Expr<SetRef>, group: &Name, family: Family, from: Option<End>, to: Option<End>) -> PortSet {
    let holds =
        |side: &Side, test: &dyn Fn(End) -> bool| if *side == Side::Source { from } else { to }.is_some_and(test);
    let everything = match expr {
        Expr::All(terms) => {
            let mut terms = terms.iter().map(|term| matching(term, group, family, from, to));
            return terms
                .try_fold(PortSet::all(), |all, term| (!term.is_empty()).then(|| all.intersection(&term)))
                .unwrap_or_default();
        }
        Expr::Any(terms) => {
            return terms.iter().map(|term| matching(term, group, family, from, to)).collect();
        }
        Expr::Ports(_, ports) => return ports.clone(),
        Expr::Ip => true,
        Expr::InGroup(side) => holds(side, &|end| end.groups.binary_search(group).is_ok()),
        Expr::Among(side, set) => {
            holds(side, &|end| end.sets.binary_search(&set.name).is_ok() || end.masked_sets.contains(&set.name))
        }
        Expr::Nets(_, of, nets) if nets.iter().any(|net| net.prefix_len() == 0) => *of == family,
        Expr::Nets(side, _, nets) => holds(side, &|end| nets.iter().any(|net| net.contains(&end.address))),
        Expr::Special(_) => false,
    };
    if everything { PortSet::all() } else { PortSet::default() }
}
