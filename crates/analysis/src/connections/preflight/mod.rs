//! Foretells a move: the connections that the database allows now, against those that it would allow with our ACLs in
//! place of the CNI's.

mod outcomes;
mod participants;

use std::collections::BTreeMap;

use engine::compile::Form;
use fixedbitset::FixedBitSet;
use ipnet::IpNet;
use model::objects::{Direction, Family, Name, PortSet};
use outcomes::{Flip, Outcomes};
use participants::{Participant, participants};
use serde::Serialize;

use super::foreign::doubts;
use super::stored_acls::AclWithOrigin;
use super::world::World;
use super::{is_listed, on_two_cores};
use crate::{Answer, Snapshot};

#[derive(Default, Serialize)]
pub struct Preflight {
    pub connections: Vec<VerdictChange>,
    /// The addresses behind each name in those. Of two ranges that hold an address, the smaller has it.
    pub ends: Vec<NamedRange>,
}

#[derive(Serialize)]
pub struct NamedRange {
    name: Name,
    range: IpNet,
}

/// What changes from each of some sources to each of some destinations. A pod's traffic to itself never does.
#[derive(Serialize)]
pub struct VerdictChange {
    pub change: VerdictShift,
    pub from: Vec<Name>,
    pub to: Vec<Name>,
    /// 4 or 6.
    pub family: u8,
    #[serde(serialize_with = "as_parts")]
    pub ports: PortSet,
    /// What decides them now.
    pub now: Name,
    /// What will decide them.
    pub after: Name,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum VerdictShift {
    Opens,
    Closes,
}

fn as_parts<S: serde::Serializer>(ports: &PortSet, serializer: S) -> Result<S::Ok, S::Error> {
    ports.parts().serialize(serializer)
}

impl Preflight {
    /// For the connections with an end in one of these namespaces, if any are given. It is empty once the move is over.
    pub fn of(snapshot: &Snapshot, namespaces: &[String]) -> anyhow::Result<Answer<Self>> {
        let mut later = snapshot.cluster.clone();
        snapshot.settle_staged(&mut later, false)?;
        // OpenShift's operator lets no support for policies be turned off.
        let is_ours = |kind: &str| snapshot.settings.kinds.iter().any(|enforced| enforced.to_string() == kind);
        let is_removed = |row: &AclWithOrigin| row.origin.policy_kind.is_some_and(is_ours) && !later.is_openshift();
        let has_cni_rows =
            snapshot.acl_tables.iter().flat_map(|it| it.rows(&*snapshot.settings.cni)).any(|row| is_removed(&row));
        if !has_cni_rows && snapshot.replica.as_ref().is_some_and(|replica| replica.has_port_groups()) {
            return Ok(Answer::new(Self::default(), Vec::new(), Vec::new()));
        }
        // Now only the database counts, with whatever rows of ours it has.
        let mut now = later.clone();
        later.policies().for_each(|(id, _)| drop(now.set(id.clone(), None)));
        let worlds = on_two_cores([(&now, true), (&later, false)], |(cluster, is_now)| {
            World::with_cni_acls(
                cluster,
                snapshot,
                Form::Plain,
                &[],
                Some(&|row| is_now || !(row.is_ours || is_removed(row))),
            )
        });

        let mut preflight = Self::default();
        for family in Family::BOTH {
            let everyone = participants(worlds.each_ref(), &snapshot.services, family);
            let outcomes =
                on_two_cores(Direction::BOTH, |direction| Outcomes::of(worlds.each_ref(), &everyone, direction));
            let changes = changes(&everyone, &outcomes, family, namespaces);
            let ends = everyone.iter().map(|it| NamedRange { name: it.name.clone(), range: it.range });
            preflight.ends.extend(ends.filter(|_| !changes.is_empty()));
            preflight.connections.extend(changes);
        }
        Ok(Answer::new(preflight, Vec::new(), doubts(worlds.iter().flat_map(|world| world.foreign.iter()))))
    }
}

/// What flips at one end of a connection changes it only as far as the other end allows.
fn changes(
    everyone: &[Participant],
    outcomes: &[Outcomes; 2],
    family: Family,
    namespaces: &[String],
) -> Vec<VerdictChange> {
    let is_shown = |at: usize| is_listed(namespaces, &everyone[at].namespace);
    let mut subjects_by_change = BTreeMap::<_, Vec<_>>::new();
    for (direction, subject) in Direction::BOTH.into_iter().flat_map(|it| (0..everyone.len()).map(move |at| (it, at))) {
        let other_end = &outcomes[direction.opposite() as usize];
        for (peers, flips) in outcomes[direction as usize].flips_of(subject) {
            let mut by_verdicts = BTreeMap::<_, FixedBitSet>::new();
            for peer in peers.ones().filter(|peer| is_shown(subject) || is_shown(*peer)) {
                let verdicts = other_end.verdicts_for(peer, subject);
                by_verdicts.entry(verdicts).or_insert_with(|| FixedBitSet::with_capacity(everyone.len())).insert(peer);
            }
            for Flip { change, ports, now, after } in flips {
                let mut by_ports = BTreeMap::<_, FixedBitSet>::new();
                for (verdicts, peers) in &by_verdicts {
                    let [allowed_now, allowed_after] = other_end.ports_of(*verdicts);
                    let passing = match (direction, change) {
                        (Direction::Egress, VerdictShift::Opens) => allowed_after.clone(),
                        (Direction::Egress, VerdictShift::Closes) => allowed_now.clone(),
                        // What flips at both ends is told of the source.
                        (Direction::Ingress, _) => allowed_now.intersection(allowed_after),
                    };
                    by_ports.entry(ports.intersection(&passing)).or_default().union_with(peers);
                }
                by_ports.retain(|ports, peers| !ports.is_empty() && peers.ones().any(|peer| peer != subject));
                for (ports, peers) in by_ports {
                    subjects_by_change.entry((*change, now, after, direction, ports, peers)).or_default().push(subject);
                }
            }
        }
    }
    let names = |some: &mut dyn Iterator<Item = usize>| some.map(|at| everyone[at].name.clone()).collect();
    let changes = subjects_by_change.into_iter().map(|((change, now, after, direction, ports, peers), subjects)| {
        let (subjects, peers) = (names(&mut subjects.into_iter()), names(&mut peers.ones()));
        let (from, to) = if direction == Direction::Egress { (subjects, peers) } else { (peers, subjects) };
        VerdictChange { change, from, to, family: family.number(), ports, now: now.clone(), after: after.clone() }
    });
    changes.collect()
}
