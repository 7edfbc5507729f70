//! Labels and a port whose values the solver chooses.

use std::cell::RefCell;
use std::collections::BTreeMap;

use model::objects::{NAMESPACE_LABEL, Name, Operator, PortRef, PortSet, Protocol, Requirement, Selector};

use super::circuit::{Choice, Circuit, Lit};
use crate::connections::near_matches::{ANY_VALUE, LabelMap};
use crate::connections::possible::BELOW_NAMED_PORTS;

/// For each key that a selector has asked about, whether it is there, and which of the named values it has.
pub struct UnknownLabels<'a> {
    circuit: &'a Circuit,
    keys: RefCell<BTreeMap<Name, (Lit, Choice<Name>)>>,
}

impl<'a> UnknownLabels<'a> {
    pub fn new(circuit: &'a Circuit) -> Self {
        Self { circuit, keys: RefCell::default() }
    }

    /// Whether the key has this value or, given none, any.
    pub fn has(&self, key: &str, value: Option<&Name>) -> Lit {
        let (circuit, mut keys) = (self.circuit, self.keys.borrow_mut());
        let (is_there, values) = keys.entry(key.into()).or_insert_with(|| (circuit.variable(), Choice::new(circuit)));
        value.map_or(*is_there, |value| circuit.all([*is_there, values.is(circuit, value.clone())]))
    }

    pub fn is_named(&self, namespace: &Name) -> Lit {
        self.has(NAMESPACE_LABEL, Some(namespace))
    }

    pub fn matches(&self, selector: &Selector) -> Lit {
        let has_one = |key, values: &[Name]| self.circuit.any(values.iter().map(|value| self.has(key, Some(value))));
        self.circuit.all(selector.requirements().iter().map(|Requirement { key, operator }| match operator {
            Operator::In(values) => has_one(key, values),
            Operator::NotIn(values) => !has_one(key, values),
            Operator::Exists => self.has(key, None),
            Operator::Absent => !self.has(key, None),
        }))
    }

    /// Each key and each value that has come up, as `has` takes them.
    fn questions(&self) -> Vec<(Name, Option<Name>)> {
        let keys = self.keys.borrow();
        let questions = keys.iter().flat_map(|(key, (_, choice))| {
            [None].into_iter().chain(choice.values.keys().cloned().map(Some)).map(|value| (key.clone(), value))
        });
        questions.collect()
    }

    /// Two namespaces with one name are one namespace, and so have the same labels.
    pub fn agree_if_named_alike(&self, other: &Self) {
        let (circuit, are_one) = (self.circuit, self.circuit.variable());
        for (key, value) in [self.questions(), other.questions()].concat() {
            let [ours, theirs] = [self, other].map(|labels| labels.has(&key, value.as_ref()));
            if key == NAMESPACE_LABEL && value.is_some() {
                circuit.require([!ours, !theirs, are_one]);
            }
            circuit.require([!are_one, !ours, theirs]);
            circuit.require([!are_one, ours, !theirs]);
        }
    }

    /// Moves to a solution in which no label could be left out, or could have just any value.
    pub fn minimise(&self) {
        let keys = self.keys.borrow();
        keys.values().for_each(|(is_there, _)| self.circuit.prefer(!*is_there));
        keys.values().for_each(|(_, values)| self.circuit.prefer(!values.is_made));
    }

    pub fn solution(&self) -> LabelMap {
        let keys = self.keys.borrow();
        let present = keys.iter().filter(|(_, (is_there, _))| self.circuit.holds(*is_there));
        present
            .map(|(key, (_, values))| (key.clone(), values.chosen(self.circuit).cloned().unwrap_or(ANY_VALUE)))
            .collect()
    }
}

/// The destination port of a connection.
pub struct UnknownPort<'a> {
    circuit: &'a Circuit,
    /// `None` is any protocol that has no ports.
    protocol: Choice<Option<Protocol>>,
    /// For such a protocol, whether it is ICMP.
    is_ping: Lit,
    /// For each number that has come up, whether the port is that or higher.
    bounds: RefCell<BTreeMap<u16, Lit>>,
    /// For each name, whether the destination, if it is a possible pod, gives it to this port.
    names: RefCell<BTreeMap<Name, Lit>>,
}

impl<'a> UnknownPort<'a> {
    pub fn new(circuit: &'a Circuit) -> Self {
        let protocol = Choice::among(circuit, Protocol::ALL.map(Some).into_iter().chain([None]));
        Self {
            circuit,
            protocol,
            is_ping: circuit.variable(),
            bounds: RefCell::new([(0, circuit.constant(true))].into()),
            names: RefCell::default(),
        }
    }

    fn is_at_least(&self, number: u16) -> Lit {
        let mut bounds = self.bounds.borrow_mut();
        if let Some(known) = bounds.get(&number) {
            return *known;
        }
        let bound = self.circuit.variable();
        bounds.range(..number).next_back().inspect(|(_, lower)| self.circuit.require([!bound, **lower]));
        bounds.range(number..).next().inspect(|(_, higher)| self.circuit.require([bound, !**higher]));
        *bounds.entry(number).or_insert(bound)
    }

    pub fn is_in(&self, ports: &PortSet) -> Lit {
        let circuit = self.circuit;
        if ports.is_all() {
            return circuit.constant(true);
        }
        let ranges = Protocol::ALL.into_iter().flat_map(|it| ports.ranges(it).map(move |range| (it, range)));
        let with_ports = ranges.map(|(protocol, range)| {
            let is_beyond = range.end().checked_add(1).map(|next| self.is_at_least(next));
            let terms = [self.protocol.values[&Some(protocol)], self.is_at_least(*range.start())];
            circuit.all(terms.into_iter().chain(is_beyond.map(|it| !it)))
        });
        let without_ports = [(self.is_ping, ports.has_ping()), (!self.is_ping, ports.has_other_protocols())]
            .map(|(is_it, is_in)| circuit.all([self.protocol.values[&None], is_it, circuit.constant(is_in)]));
        circuit.any(with_ports.chain(without_ports))
    }

    pub fn is_named(&self, PortRef { name, protocol }: &PortRef) -> Lit {
        let has_name = *self.names.borrow_mut().entry(name.clone()).or_insert_with(|| self.circuit.variable());
        let fits = self.protocol.satisfies(self.circuit, |it| it.is_some() && (protocol.is_none() || it == protocol));
        self.circuit.all([has_name, fits, self.is_at_least(1)])
    }

    /// Moves to a solution with no needless name, and with a number that no rule has if it can.
    pub fn minimise(&self) {
        self.names.borrow().values().for_each(|has_name| self.circuit.prefer(!*has_name));
        self.bounds.borrow().values().last().inspect(|highest| self.circuit.prefer(**highest));
    }

    /// The names that the destination gives to the port, and its number if that matters.
    pub fn solution(&self) -> (Vec<PortRef>, Option<u16>) {
        let (names, bounds) = (self.names.borrow(), self.bounds.borrow());
        let protocol = self.protocol.chosen(self.circuit).copied().flatten();
        let names = names.iter().filter(|(_, has_name)| self.circuit.holds(**has_name));
        let names: Vec<_> = names.map(|(name, _)| PortRef { name: name.clone(), protocol }).collect();
        let number = bounds.iter().rfind(|(_, bound)| self.circuit.holds(**bound)).map(|(number, _)| *number);
        let is_beyond_all = number.as_ref() == bounds.keys().last() && number < Some(BELOW_NAMED_PORTS);
        let matters = names.len() > 1 || (names.len() == 1 && !is_beyond_all);
        (names, number.filter(|_| matters))
    }
}
