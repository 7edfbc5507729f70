//! Says in the user's terms why an ACL is there.

use engine::compile::{AclSpec, Purpose, RuleRef};
use model::acls::ForeignAcl;
use model::objects::{Direction, Id, PortSet, Side};
use serde::Serialize;

use super::evaluate::{Flow, Judge, Seen};
use super::governing::{GoverningAcl, OurAcl};
use super::world::World;

/// Why one end lets a connection through, or stops it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Cause {
    pub direction: Direction,
    pub policy: Option<Id>,
    /// Its index in the policy.
    pub rule: Option<usize>,
    pub reason: String,
}

impl Cause {
    pub(super) fn of(world: &World, hit: GoverningAcl, direction: Direction, flow: Flow, traffic: &PortSet) -> Self {
        let rule = hit.ours().and_then(OurAcl::rule);
        let (policy, rule) = rule.map(|rule| (rule.policy.id(), rule.index)).unzip();
        Self { direction, policy, rule, reason: reason(world, hit, flow, traffic) }
    }
}

/// For an ACL that takes this traffic of a flow.
pub fn reason(world: &World, hit: GoverningAcl, flow: Flow, traffic: &PortSet) -> String {
    match hit {
        GoverningAcl::Ours(hit) => of_ours(world, hit, traffic),
        GoverningAcl::Foreign(hit) => predicted(world, hit, flow, traffic).unwrap_or(hit).origin.cause.clone(),
    }
}

/// A row does not say which rule of an object it stands for. The ACL that the object leads us to expect does.
fn predicted<'a>(world: &'a World, hit: &ForeignAcl, flow: Flow, traffic: &PortSet) -> Option<&'a ForeignAcl> {
    let (Seen::End(subject), Some(_)) = (flow.ends[Side::of_subject(hit.direction) as usize], hit.row) else {
        return None;
    };
    world.foreign.by_objects(subject, hit.direction).find(|acl| {
        (GoverningAcl::Foreign(acl).rank(), acl.action) == (GoverningAcl::Foreign(hit).rank(), hit.action)
            && !flow.matching_foreign(&acl.when).intersection(traffic).is_empty()
    })
}

fn of_ours(world: &World, hit: OurAcl, traffic: &PortSet) -> String {
    let AclSpec { purpose, direction, domain, .. } = hit.acl;
    let Some(RuleRef { policy, index }) = hit.rule() else {
        return String::from(match purpose {
            Purpose::DefaultDeny => "the pod is isolated and no rule matches",
            Purpose::AllowPassed => "the pod is isolated, and another ACL has passed the connection over its rules",
            Purpose::OwnNode | Purpose::Probes => "the source is the pod's own node",
            _ if *traffic == PortSet::ping() => "a ping like this one passes whatever the policies say",
            _ => "the source is the address of a pod's own call through a Service",
        });
    };
    let id = policy.id();
    if *purpose == Purpose::OverBudget {
        return format!("{id}, {direction}[{index}], on every port, since the pod's named port is past the budget");
    }
    let name = world.cluster().policy(&id).and_then(|it| it.rules(*direction).get(*index)?.name.as_ref());
    let name = name.map(|name| format!(" {name:?}")).unwrap_or_default();
    let domain = domain.as_ref().map(|domain| format!(", for {}", domain.name)).unwrap_or_default();
    format!("{id}, {direction}[{index}]{name}{domain}")
}
