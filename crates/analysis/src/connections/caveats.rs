//! What bears on an answer and is not evaluated.

use std::collections::BTreeSet;

use model::cni::PrimaryNetwork;
use model::objects::{Kind, Name, first_few};

use super::world::World;

/// The warnings for the pods of the namespaces that are `meant`.
pub fn caveats(world: &World, meant: impl Fn(&Name) -> bool) -> Vec<String> {
    let (cluster, cni) = (world.cluster(), &world.index.settings().cni);
    let with_policy = |kind| cluster.of_kind(kind).map(|(id, _)| &id.namespace).collect::<BTreeSet<_>>();
    let namespaces = cluster.of_kind(Kind::Namespace).map(|(id, _)| &id.name);
    let undefined = namespaces.filter(|name| matches!(cni.primary_network(cluster, name), PrimaryNetwork::Unknown));
    let caveats = [
        (
            undefined.collect(),
            "no NetworkAttachmentDefinition was found for the primary network, so this answer takes the pods to be \
             on the default network",
        ),
        (
            with_policy(Kind::EgressFirewall),
            "the CNI has a further say, since an EgressFirewall can drop traffic to the outside that policy allows",
        ),
        (
            with_policy(Kind::MultiNetworkPolicy),
            "the CNI has a further say, since a MultiNetworkPolicy governs secondary networks, which this answer \
             leaves out",
        ),
    ];
    let warnings = caveats.into_iter().filter_map(|(namespaces, caveat)| {
        let names: Vec<_> = namespaces.into_iter().filter(|name| meant(name)).collect();
        let noun = if names.len() == 1 { "namespace" } else { "namespaces" };
        (!names.is_empty()).then(|| format!("In {noun} {}, {caveat}.", first_few(&names)))
    });
    warnings.collect()
}
