//! Finds a connection that one world allows and the other does not.

use model::objects::Name;

use super::Search;
use super::circuit::Circuit;
use super::connection::{Judged, UnknownConnection};
use super::end::SearchSpace;
use crate::connections::changes::Changes;
use crate::connections::parties::Class;
use crate::connections::possible::Sketches;

impl Search<'_> {
    /// The possible pods at the ends of a connection that only the world at position `gainer` allows, if there is one.
    /// It must have a pod of one of the `shown` namespaces at an end. An empty list means all.
    pub fn find_gain(&self, gainer: usize, changes: &Changes, shown: &[Name]) -> Option<Sketches> {
        // Unless a peer has changed, a verdict can change only where policies have.
        let is_gaining_peer = |class: &Class| class.has_changed() && class.fingerprints[gainer].is_some();
        let peers_are_same =
            !self.parties.classes.iter().any(is_gaining_peer) && self.namespaces.values().all(|[a, b]| a == b);
        let changed = changes.namespaces.as_ref().filter(|_| peers_are_same);
        let solve = |choices: [&SearchSpace; 2], judged: Judged| {
            let circuit = &Circuit::new();
            let connection = UnknownConnection::new(circuit, choices);
            let is_allowed_in = |position: usize| connection.is_allowed(self.worlds[position], position, [judged; 2]);
            connection.solve(circuit.all([
                is_allowed_in(gainer),
                !is_allowed_in(1 - gainer),
                circuit.any(connection.ends.iter().map(|end| end.is_pod_in(shown))),
                circuit.any([0, 1].map(|side| connection.is_judged(side, judged))),
            ]))
        };
        self.try_everywhere(gainer, |choices| {
            if let Some(changed) = changed {
                let in_space = choices[0].namespaces_in_space.iter();
                let changed: Vec<_> = in_space.filter(|name| changed.contains(*name)).cloned().collect();
                if changed.is_empty() || solve(choices, Some(&changed)).is_none() {
                    return None;
                }
            }
            solve(choices, None)
        })
    }
}
