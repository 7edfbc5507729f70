//! Finds a connection that is allowed though an assertion says that it is denied.

use std::collections::BTreeSet;

use model::objects::{Assertion, Family, Network};

use super::Search;
use super::circuit::Circuit;
use super::connection::{Judged, UnknownConnection};
use super::end::SearchSpace;
use crate::connections::possible::{Sketches, usual_addresses};

impl Search<'_> {
    /// Whether its exceptions leave it any connection with a pod at an end, allowed or not, if all were on one network.
    pub fn has_any_connection(&self, assertion: &Assertion) -> bool {
        let every_namespace = Vec::from_iter(self.namespaces.keys().cloned());
        usual_addresses(&self.worlds).into_iter().any(|usual| {
            let choices = self.search_space(&Network::DEFAULT, (usual, 0), &every_namespace);
            self.solve(assertion, [&choices; 2], [Some(&[]); 2]).is_some()
        })
    }

    /// The possible pods at the ends of a connection that breaks it, if there is one.
    pub fn find_violation(&self, assertion: &Assertion, families: &BTreeSet<Family>) -> Option<Sketches> {
        let named = assertion.sides.each_ref().map(|side| side.namespaces());
        let named = named.each_ref().map(Option::as_deref);
        // If just one end names its namespaces, the policies there are usually proof enough.
        let has_shortcut = named[0].is_some() != named[1].is_some();
        self.try_everywhere(0, |choices| {
            families.get(&choices[0].family)?;
            if has_shortcut {
                self.solve(assertion, choices, named.map(|namespaces| namespaces.or(Some(&[]))))?;
            }
            self.solve(assertion, choices, named)
        })
    }

    fn solve(&self, assertion: &Assertion, choices: [&SearchSpace; 2], judged: [Judged; 2]) -> Option<Sketches> {
        let (Assertion { sides, ports, named_ports, .. }, circuit) = (assertion, &Circuit::new());
        let connection = UnknownConnection::new(circuit, choices);
        let UnknownConnection { ends: [source, destination], port, .. } = &connection;
        let has_name = circuit.any(named_ports.iter().map(|name| port.is_named(name)));
        connection.solve(circuit.all([
            source.is_in(&sides[0]),
            destination.is_in(&sides[1]),
            circuit.any([port.is_in(ports), circuit.all([has_name, destination.is_pod()])]),
            circuit.any([source.is_pod(), destination.is_pod()]),
            connection.is_allowed(self.worlds[0], 0, judged),
        ]))
    }
}
