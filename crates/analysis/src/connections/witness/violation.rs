//! Finds a connection that is allowed though an assertion says that it is denied.

use model::objects::Assertion;

use super::Search;
use super::circuit::Circuit;
use super::connection::{Judged, UnknownConnection};
use super::end::SearchSpace;
use crate::connections::possible::Sketches;

impl Search<'_> {
    /// The possible pods at the ends of such a connection, if there is one.
    pub fn find_violation(&self, Assertion { sides, ports, named_ports, .. }: &Assertion) -> Option<Sketches> {
        let solve = |choices: [&SearchSpace; 2], judged: [Judged; 2]| {
            let circuit = &Circuit::new();
            let connection = UnknownConnection::new(circuit, choices);
            let UnknownConnection { ends: [source, destination], port, .. } = &connection;
            let has_name = circuit.any(named_ports.iter().map(|name| port.is_named(name)));
            connection.solve(circuit.all([
                source.is_in(&sides[0]),
                destination.is_in(&sides[1]),
                circuit.any([port.is_in(ports), circuit.all([has_name, destination.is_pod_in(&[])])]),
                circuit.any([source.is_pod_in(&[]), destination.is_pod_in(&[])]),
                connection.is_allowed(self.worlds[0], 0, judged),
            ]))
        };
        let homes = sides.each_ref().map(|side| side.namespaces());
        let homes = homes.each_ref().map(Option::as_deref);
        // The policies at the end that names its namespaces are usually proof enough.
        let has_one_home = homes[0].is_some() != homes[1].is_some();
        self.try_everywhere(0, |choices| {
            if has_one_home {
                solve(choices, homes.map(|home| home.or(Some(&[]))))?;
            }
            solve(choices, homes)
        })
    }
}
