//! What bears on an answer and is not evaluated.

use std::collections::BTreeSet;

use model::cni::PrimaryNetwork;
use model::objects::{Kind, Name};

use super::world::World;
use crate::Diagnostic;

/// The warnings for the pods of the namespaces that are `meant`.
pub fn caveats(world: &World, meant: impl Fn(&Name) -> bool) -> Vec<Diagnostic> {
    let (cluster, cni) = (world.cluster(), &world.index.settings().cni);
    let with_policy = |kind| cluster.of_kind(kind).map(|(id, _)| &id.namespace).collect::<BTreeSet<_>>();
    let namespaces = cluster.of_kind(Kind::Namespace).map(|(id, _)| &id.name);
    let undefined = namespaces.filter(|name| matches!(cni.primary_network(cluster, name), PrimaryNetwork::Unknown));
    let caveats: [(_, fn(_) -> _); 3] = [
        (undefined.collect(), Diagnostic::UndefinedNetwork),
        (with_policy(Kind::EgressFirewall), Diagnostic::EgressFirewalls),
        (with_policy(Kind::MultiNetworkPolicy), Diagnostic::MultiNetworkPolicies),
    ];
    let warnings = caveats.into_iter().filter_map(|(namespaces, caveat)| {
        let names: Vec<_> = namespaces.into_iter().filter(|name| meant(name)).cloned().collect();
        (!names.is_empty()).then(|| caveat(names))
    });
    warnings.collect()
}
