//! Whether anything keeps strangers from a pod, or the pod from strangers.

use std::collections::BTreeMap;

use engine::compile::Purpose;
use model::objects::{Direction, Network, PortSet};
use serde::Serialize;

use super::end::End;
use super::evaluate::{Flow, Judge};
use super::parties::{Class, Parties};
use super::possible::{PossiblePod, Sketch, usual_addresses};
use super::world::World;

/// A pod is isolated if a NetworkPolicy selects it, or if other rules deny it most traffic with a pod that nothing names.
#[derive(Clone, Copy, Serialize)]
pub struct IsolatedDirections {
    pub ingress: bool,
    pub egress: bool,
}

impl IsolatedDirections {
    /// `None` for a class that is not pods of this world.
    pub fn of_classes(world: &World, parties: &Parties) -> Vec<Option<Self>> {
        let (usual, mut strangers) = (usual_addresses(&[world]), BTreeMap::new());
        let of_class = |class: &Class| {
            let subject = class.ends(world).into_iter().next()?;
            let stranger = strangers.entry(subject.pod?.space().clone()).or_insert_with_key(|space: &Network| {
                PossiblePod::new(&Sketch { network: space.clone(), ..Sketch::default() }, Vec::new(), &usual, &[world])
            });
            let stranger = stranger.ends(world).find(|it| it.address.is_ipv4() == subject.address.is_ipv4());
            let [ingress, egress] = Direction::BOTH.map(|it| is_isolated(world, &subject, stranger.as_ref(), it));
            Some(Self { ingress, egress })
        };
        parties.classes.iter().map(of_class).collect()
    }
}

fn is_isolated(world: &World, subject: &End, stranger: Option<&End>, direction: Direction) -> bool {
    let acls = world.acls(subject, direction);
    let is_mostly_denied = |stranger| {
        let [from, to] = if direction == Direction::Ingress { [stranger, subject] } else { [subject, stranger] };
        Flow::between(from, to).allowed(&acls).size() < PortSet::all().size() / 2
    };
    acls.iter().filter_map(|acl| acl.ours()).any(|it| it.acl.purpose == Purpose::DefaultDeny)
        || stranger.is_some_and(is_mostly_denied)
}
