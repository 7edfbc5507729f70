//! An end of a connection that the solver chooses: one of some known classes, or a pod or a node with any labels.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use engine::compile::{Feed, Sink};
use ipnet::IpNet;
use model::acls::Ends;
use model::objects::{
    Block, EndpointKind, Family, Labels, NAMESPACE_LABEL, Name, Network, Networks, Peer, PeerSet, Selection, Selector,
};
use rustc_hash::FxHashMap;

use super::circuit::{Choice, Circuit, Lit};
use super::unknowns::{UnknownLabels, UnknownPort};
use crate::connections::end::End;
use crate::connections::near_matches::ANY_VALUE;
use crate::connections::parties::Class;
use crate::connections::possible::Sketch;

/// The values that the ends can have, in one address space and one family.
#[derive(Clone)]
pub struct SearchSpace<'a> {
    pub space: Network,
    pub family: Family,
    /// The classes that no possible pod stands for, each with its end before and after.
    pub classes: Vec<(&'a Class, [Option<End<'a>>; 2])>,
    /// The most usual comes first.
    pub addresses: Vec<PossibleAddress>,
    /// Whether a possible pod has that one unless it is given another. Where there are Subnets, its namespace decides.
    pub has_usual_address: bool,
    pub networks: BTreeSet<Network>,
    /// False for a user-defined network, on which only a namespace that we know can be.
    pub takes_any_namespace: bool,
    /// Those whose labels we know, with the labels before and after.
    pub namespaces: &'a BTreeMap<Name, [Labels; 2]>,
    /// Those of any world that are in the address space.
    pub namespaces_in_space: &'a [Name],
}

/// One that a possible pod or node can have.
#[derive(Clone)]
pub struct PossibleAddress {
    pub address: IpAddr,
    /// The smallest that holds it.
    pub cidr: IpNet,
    pub is_for_pods: bool,
    /// Whether we know that pods get such addresses. Otherwise it is only in a private block that some rule names.
    pub is_in_pod_range: bool,
    pub is_for_nodes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    /// By its index in the search space's classes.
    Known(usize),
    /// By the index of its address in the search space.
    Possible(usize),
}

pub struct UnknownEnd<'a> {
    circuit: &'a Circuit,
    choices: &'a SearchSpace<'a>,
    identity: Choice<Identity>,
    pub is_possible: Lit,
    /// Whether what is possible is a node, and not a pod.
    pub is_node: Lit,
    /// For each world, the choices that have each address.
    by_address: [BTreeMap<IpAddr, Vec<Lit>>; 2],
    /// For each world, the known classes that a selection can take.
    selectable: [Vec<(Lit, &'a End<'a>)>; 2],
    network: Choice<&'a Network>,
    labels: UnknownLabels<'a>,
    /// The labels of its namespace. For a namespace that we know, only the name label is used.
    pub namespace: UnknownLabels<'a>,
    is_in_known_namespace: Lit,
    /// The answers of `is_in_namespaces`.
    namespace_tests: RefCell<FxHashMap<(Selector, usize), Lit>>,
}

impl<'a> UnknownEnd<'a> {
    pub fn new(circuit: &'a Circuit, choices: &'a SearchSpace<'a>) -> Self {
        let known = (0..choices.classes.len()).map(Identity::Known);
        let identity = Choice::among(circuit, known.chain((0..choices.addresses.len()).map(Identity::Possible)));
        let (mut by_address, mut selectable) = ([0, 1].map(|_| BTreeMap::<_, Vec<_>>::new()), [Vec::new(), Vec::new()]);
        for ((choice, is_chosen), world) in identity.values.iter().flat_map(|it| [(it, 0), (it, 1)]) {
            let address = match *choice {
                Identity::Possible(index) => choices.addresses[index].address,
                Identity::Known(index) => {
                    let Some(end) = &choices.classes[index].1[world] else { continue };
                    selectable[world].extend((!end.holders.is_empty()).then_some((*is_chosen, end)));
                    end.address
                }
            };
            by_address[world].entry(address).or_default().push(*is_chosen);
        }
        let namespace = UnknownLabels::new(circuit);
        circuit.require([namespace.has(NAMESPACE_LABEL, None)]);
        let is_in_space = circuit.any(choices.namespaces_in_space.iter().map(|name| namespace.is_named(name)));
        let is_in_known_namespace = circuit.any(choices.namespaces.keys().map(|name| namespace.is_named(name)));
        circuit.require([
            is_in_space,
            circuit.all([!is_in_known_namespace, circuit.constant(choices.takes_any_namespace)]),
        ]);
        let is_node = circuit.variable();
        for (index, PossibleAddress { is_for_pods, is_for_nodes, .. }) in choices.addresses.iter().enumerate() {
            let is_elsewhere = !identity.values[&Identity::Possible(index)];
            circuit.require([is_elsewhere, is_node, circuit.constant(*is_for_pods)]);
            circuit.require([is_elsewhere, !is_node, circuit.constant(*is_for_nodes)]);
        }
        Self {
            is_possible: identity.satisfies(circuit, |it| matches!(it, Identity::Possible(_))),
            is_node,
            network: Choice::among(circuit, &choices.networks),
            labels: UnknownLabels::new(circuit),
            namespace_tests: RefCell::default(),
            circuit,
            choices,
            identity,
            by_address,
            selectable,
            namespace,
            is_in_known_namespace,
        }
    }

    pub fn is_known_and(&self, test: impl Fn(&Class, &[Option<End>; 2]) -> bool) -> Lit {
        self.identity.satisfies(self.circuit, |identity| {
            matches!(identity, Identity::Known(at) if test(self.choices.classes[*at].0, &self.choices.classes[*at].1))
        })
    }

    pub fn is_pod(&self) -> Lit {
        self.is_pod_in(&[])
    }

    /// Whether it is a pod of one of these namespaces or, given none, of any.
    pub fn is_pod_in(&self, namespaces: &[Name]) -> Lit {
        let circuit = self.circuit;
        let names = namespaces.iter().map(|name| self.namespace.is_named(name));
        let is_there = circuit.any(names.chain([circuit.constant(namespaces.is_empty())]));
        let is_listed = |name| namespaces.is_empty() || namespaces.contains(&name);
        let known = self.is_known_and(|class, _| class.kind.is_pod() && is_listed(class.namespace.clone()));
        circuit.any([known, circuit.all([self.is_possible, !self.is_node, is_there])])
    }

    pub fn is_within(&self, nets: &[IpNet], world: usize) -> Lit {
        let within = nets.iter().flat_map(|net| self.by_address[world].range(net.network()..=net.broadcast()));
        self.circuit.any(within.flat_map(|(_, choices)| choices).copied())
    }

    pub fn has_address_that(&self, world: usize, test: impl Fn(IpAddr) -> bool) -> Lit {
        let fitting = self.by_address[world].iter().filter(|(address, _)| test(**address));
        self.circuit.any(fitting.flat_map(|(_, choices)| choices).copied())
    }

    pub fn is_among_foreign(&self, ends: &Ends, world: usize) -> Lit {
        let known =
            self.selectable[world].iter().filter(|(_, end)| end.is_among(ends)).map(|(is_chosen, _)| *is_chosen);
        let possible =
            if let Ends::Selected(selection) = ends { Some(self.is_possible_in(selection, world)) } else { None };
        self.circuit.any(known.chain(possible))
    }

    pub fn is_among(&self, feed: &Feed, port: &UnknownPort, world: usize) -> Lit {
        let circuit = self.circuit;
        let has_port = match &feed.sink {
            Sink::Addresses(Some(name)) => port.is_named(name),
            sink => circuit.constant(!matches!(sink, Sink::OverBudget(_))),
        };
        let known =
            self.selectable[world].iter().map(|(is, end)| circuit.all([*is, port.is_in(&end.traffic_in(feed))]));
        circuit.any(known.chain([circuit.all([self.is_possible_in(&feed.selection, world), has_port])]))
    }

    /// As `End::is_in` has it, in the first world. A block among the exceptions also tells that pods get no
    /// addresses in a rule's block with that very CIDR, unless we know that they do.
    pub fn is_in(&self, PeerSet { peers, except }: &PeerSet) -> Lit {
        let circuit = self.circuit;
        let is_guessed_in = |block: &Block| {
            self.identity.satisfies(circuit, |identity| {
                let Identity::Possible(at) = identity else { return false };
                !self.choices.addresses[*at].is_in_pod_range && self.choices.addresses[*at].cidr == block.cidr
            })
        };
        let is_taken_by = |peer: &Peer, is_exception: bool| {
            let known = self.is_known_and(|_, [end, _]| end.as_ref().is_some_and(|end| end.is_taken_by(peer)));
            let possible = match peer {
                Peer::Any => self.is_possible,
                Peer::Service(_) => circuit.constant(false),
                Peer::Selected(selection) => self.is_possible_in(&selection.on(&Networks::All), 0),
                Peer::Block(block) => circuit.all([
                    self.is_possible,
                    circuit.any([self.is_node, circuit.all([is_guessed_in(block), circuit.constant(is_exception)])]),
                    self.has_address_that(0, |address| block.contains(address)),
                ]),
            };
            circuit.any([known, possible])
        };
        let is_excepted = circuit.any(except.iter().map(|peer| is_taken_by(peer, true)));
        circuit.all([circuit.any(peers.iter().map(|peer| is_taken_by(peer, false))), !is_excepted])
    }

    fn is_possible_in(&self, Selection { kind, networks, namespaces, labels }: &Selection, world: usize) -> Lit {
        self.circuit.all([
            self.is_possible,
            if *kind == EndpointKind::Node {
                self.is_node
            } else {
                self.circuit.all([!self.is_node, self.circuit.constant(kind.includes_pods())])
            },
            self.network.satisfies(self.circuit, |network| {
                !kind.includes_pods() || networks.contains(&network.moved_to(networks.address_space()))
            }),
            self.labels.matches(labels),
            self.is_in_namespaces(namespaces, world),
        ])
    }

    fn is_in_namespaces(&self, selector: &Selector, world: usize) -> Lit {
        *self.namespace_tests.borrow_mut().entry((selector.clone(), world)).or_insert_with(|| {
            let known = match selector.only_namespace() {
                Some(name) => self.choices.namespaces.range::<Name, _>(name..=name),
                None => self.choices.namespaces.range::<Name, _>(..),
            };
            let selected = known.filter(|(_, labels)| selector.matches(&labels[world]));
            let unknown = self.circuit.all([!self.is_in_known_namespace, self.namespace.matches(selector)]);
            self.circuit.any(selected.map(|(name, _)| self.namespace.is_named(name)).chain([unknown]))
        })
    }

    /// Moves to a solution in which it is as ordinary as it can be.
    pub fn minimise(&self) {
        let usual = [self.identity.values[&Identity::Possible(0)], self.network.values[&self.choices.space]];
        [!self.is_possible, !self.is_node].into_iter().chain(usual).for_each(|wish| self.circuit.prefer(wish));
        self.labels.minimise();
        self.namespace.minimise();
    }

    /// `None` if it is a known class.
    pub fn solution(&self) -> Option<Sketch> {
        let Identity::Possible(index) = *self.identity.chosen(self.circuit)? else { return None };
        let PossibleAddress { address, cidr, .. } = self.choices.addresses[index];
        let mut namespace = self.namespace.solution();
        let is_node = self.circuit.holds(self.is_node);
        namespace.retain(|key, value| !is_node && (key != NAMESPACE_LABEL || *value != ANY_VALUE));
        let network = self.network.chosen(self.circuit).filter(|_| !is_node);
        Some(Sketch {
            is_node,
            namespace,
            labels: self.labels.solution(),
            port: None,
            address: (index > 0 || !self.choices.has_usual_address).then_some((address, cidr)),
            network: network.copied().cloned().unwrap_or_default(),
        })
    }
}
