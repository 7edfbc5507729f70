//! The cluster, as far as a log is about it.

use model::objects::{Labels, Mode, Name, Object, Pod};

use super::{LineDecoder, Suggester};
use crate::connections::World;
use crate::files::FinishedPod;
use crate::staged::StagedPolicies;
use crate::{Answer, Diagnostic, Snapshot};

pub struct ClusterView {
    pub snapshot: Snapshot,
    /// It has only the enforced policies.
    world: World,
    staged: StagedPolicies,
}

impl ClusterView {
    pub fn of(snapshot: Snapshot) -> Answer<Self> {
        let mut cluster = snapshot.cluster.clone();
        let staged = StagedPolicies::take_from(&mut cluster);
        // The next run of a job has the same labels and ports, and some other address.
        for FinishedPod { id, pod, .. } in &snapshot.documents.finished_pods {
            let pod = Pod { addresses: Box::default(), attachments: Box::default(), ..Pod::clone(pod) };
            cluster.set(id.clone(), Some(Object::Pod(pod.into())));
        }
        let notes = snapshot.services_error.clone().map(|cause| Diagnostic::ServicesUnnamed { cause });
        let Answer { result: world, diagnostics, completeness } = snapshot.answer(
            World::plain(&cluster, &snapshot, &[]),
            Vec::from_iter(notes),
            Vec::from_iter(snapshot.unread_staged()),
        );
        Answer { result: Self { snapshot, world, staged }, diagnostics, completeness }
    }

    pub fn decoder(&self) -> LineDecoder<'_> {
        LineDecoder::new(&self.world.index, &self.staged.0, &self.snapshot)
    }

    /// Those of a namespace's pods, and of the pods that stand for its workloads.
    pub fn pod_labels(&self, namespace: &Name) -> Vec<Labels> {
        self.world.cluster().pods_in(namespace).map(|(_, pod)| pod.labels.clone()).collect()
    }

    /// `mode` is that of the policies to suggest.
    pub fn suggester(&self, mode: Mode) -> Suggester<'_> {
        let mut cluster = self.world.cluster().clone();
        match mode {
            Mode::Staged => self.staged.enforce_in(&mut cluster),
            Mode::Enforced => self.staged.without_rules().enforce_in(&mut cluster),
        }
        Suggester::new(&self.world, World::plain(&cluster, &self.snapshot, &[]), mode)
    }
}
