//! The world of a snapshot, for the questions that are about all its connections.

use engine::compile::Form;
use model::objects::Family;

use super::caveats::{caveats, doubts_about_pod, unfollowed_routes};
use super::is_listed;
use super::names::stand_in_for_answers;
use super::unknown_labels::asks_for_labels;
use super::world::World;
use crate::{Diagnostic, Extent, Gap, Snapshot};

pub struct Present {
    pub world: World,
    pub notes: Vec<Diagnostic>,
    pub gaps: Vec<Gap>,
}

impl Present {
    /// `namespaces` are those that the question is about, if it names any. `families` are judged even if not in use.
    pub fn of(
        snapshot: &Snapshot,
        namespaces: &[String],
        enforces_staged: bool,
        families: &[Family],
    ) -> anyhow::Result<Self> {
        let mut cluster = snapshot.cluster.clone();
        let staged = snapshot.settle_staged(&mut cluster, enforces_staged)?;
        let mut notes = Diagnostic::of_unknown_namespaces(&cluster, namespaces);
        notes.extend(staged.note(enforces_staged, |id| is_listed(namespaces, &id.namespace)));
        notes.extend(stand_in_for_answers(std::slice::from_mut(&mut cluster), snapshot.names.wildcards));
        let world = World::with_cni_acls(&cluster, snapshot, Form::Plain, families, Some(&|row| !row.is_ours));
        notes.extend(caveats(&world, |_| true));
        notes.extend(Diagnostic::of_problems(world.index.shortfalls()));

        let unread = snapshot.unread_namespaces();
        let is_in_doubt = !unread.is_empty() && world.policies().any(|(_, it)| it.selections().any(asks_for_labels));
        let mut gaps = Vec::from_iter(is_in_doubt.then_some(Gap::UnknownLabels(unread)));
        gaps.extend(world.doubts().into_iter().chain(unfollowed_routes(&cluster, |_| true)));
        let are_files = snapshot.extent == Extent::Files;
        gaps.extend(cluster.pods().flat_map(|(id, pod)| doubts_about_pod(&cluster, id, pod, are_files)));
        Ok(Self { world, notes, gaps })
    }
}
