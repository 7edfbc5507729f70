//! Knows who has each address, and who had it a short while ago.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use engine::index::{ClusterRanges, Settings};
use jiff::{SignedDuration, Timestamp};
use model::objects::{Change, Cluster, Direction, Id, Kind, Name, Network, Object, Pod};
use rustc_hash::FxHashMap;
use smol_str::ToSmolStr;

use super::{SeenEnd, SeenPod};
use crate::logs::{Line, neighbourhood};

/// How long a pod is remembered, for the lines that are read late.
const MEMORY: SignedDuration = SignedDuration::from_mins(10);
/// A watch that keeps up delivers an event within this time.
const WATCH_DELAY: SignedDuration = SignedDuration::from_secs(2);

struct Holder {
    namespace: Name,
    name: Name,
    pod: Arc<Pod>,
    /// When we learnt that it has the address, and that it no longer has.
    since: Timestamp,
    until: Option<Timestamp>,
}

pub struct AddressBook {
    settings: Settings,
    /// The agent's own.
    node: Name,
    cluster: Cluster,
    holders: BTreeMap<IpAddr, Vec<Holder>>,
    /// The nodes' addresses, and the ranges inside the cluster. `None` after a change, until a line needs them.
    places: Option<(FxHashMap<IpAddr, Name>, ClusterRanges)>,
}

fn addresses(pod: &Pod) -> impl Iterator<Item = IpAddr> {
    pod.addresses.iter().chain(pod.attachments.iter().flat_map(|attachment| &attachment.addresses)).copied()
}

impl AddressBook {
    pub fn new(settings: Settings, node: Name) -> Self {
        Self { settings, node, cluster: Cluster::default(), holders: BTreeMap::new(), places: None }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn apply(&mut self, (id, object): Change, now: Timestamp) {
        let (new, old) = (object.as_ref().and_then(Object::as_pod).cloned(), self.cluster.set(id.clone(), object));
        if id.kind != Kind::Pod && id.kind != Kind::Namespace && !id.kind.is_policy() {
            self.places = None;
        }
        let is_current = |it: &&mut Holder| it.until.is_none() && it.namespace == id.namespace && it.name == id.name;
        for address in old.iter().filter_map(Object::as_pod).flat_map(|pod| addresses(pod)) {
            let Some(holder) = self.holders.get_mut(&address).and_then(|it| it.iter_mut().find(is_current)) else {
                continue;
            };
            match new.as_ref().filter(|new| new.uid == holder.pod.uid && addresses(new).any(|it| it == address)) {
                Some(new) => holder.pod = new.clone(),
                None => holder.until = Some(now),
            }
        }
        let Some(pod) = new else { return };
        for address in addresses(&pod) {
            let holders = self.holders.entry(address).or_default();
            if holders.iter_mut().find(is_current).is_none() {
                let (namespace, name) = (id.namespace.clone(), id.name.clone());
                holders.reserve_exact(1);
                holders.push(Holder { namespace, name, pod: pod.clone(), since: now, until: None });
            }
        }
    }

    pub fn forget_old_pods(&mut self, now: Timestamp) {
        self.holders.retain(|_, holders| {
            holders.retain(|holder| holder.until.is_none_or(|until| now.duration_since(until) < MEMORY));
            !holders.is_empty()
        });
    }

    /// The source and the destination of a line that this node logged at that time.
    pub fn name_ends(&mut self, line: &Line, time: Timestamp) -> [SeenEnd; 2] {
        // VPCs and networks may share addresses, but the ACL governs a pod on this node. That pod tells the address space.
        let subject = if line.direction == Some(Direction::Egress) { line.from } else { line.to };
        let mut local: Vec<_> = self.candidates(subject, time).filter(|it| it.pod.node == self.node).collect();
        if local.iter().any(|holder| line.is_of_namespace(&holder.namespace)) {
            local.retain(|holder| line.is_of_namespace(&holder.namespace));
        }
        let space = self.only_space(&local, subject).cloned();
        [line.from, line.to].map(|address| {
            let mut candidates: Vec<_> = self.candidates(address, time).collect();
            if candidates.is_empty() {
                return self.name_other(address);
            }
            candidates.retain(|holder| space.as_ref().is_none_or(|space| self.space_of(holder, address) == space));
            let holder = self.only_space(&candidates, address).and_then(|_| likeliest(candidates, address, time));
            holder.map_or(SeenEnd::Ambiguous, |holder| SeenEnd::Pod(Arc::new(self.describe(holder, address))))
        })
    }

    fn candidates(&self, address: IpAddr, time: Timestamp) -> impl Iterator<Item = &Holder> {
        let existed = move |holder: &&Holder| {
            i64::from(holder.pod.created.0) <= time.as_second() && holder.until.is_none_or(|until| time <= until)
        };
        self.holders.get(&address).into_iter().flatten().filter(existed)
    }

    /// `None` unless they are all in one.
    fn only_space<'a>(&'a self, holders: &[&'a Holder], address: IpAddr) -> Option<&'a Network> {
        let mut spaces = holders.iter().map(|holder| self.space_of(holder, address));
        spaces.next().filter(|first| spaces.all(|space| space == *first))
    }

    fn space_of<'a>(&'a self, Holder { pod, .. }: &'a Holder, address: IpAddr) -> &'a Network {
        let Some(attachment) = pod.attachments.iter().find(|it| it.addresses.contains(&address)) else {
            return &pod.address_space;
        };
        let id =
            attachment.name.split_once('/').map(|(home, name)| Id::new(Kind::NetworkAttachmentDefinition, home, name));
        let definition = id.and_then(|id| self.cluster.get(&id)?.as_network_definition());
        definition.map_or(&attachment.address_space, |definition| &definition.network)
    }

    fn describe(&self, holder: &Holder, address: IpAddr) -> SeenPod {
        SeenPod {
            namespace: holder.namespace.clone(),
            namespace_uid: self.cluster.namespace(&holder.namespace).map(|it| it.uid.to_smolstr()).unwrap_or_default(),
            name: holder.name.clone(),
            workload: holder.pod.workload.clone(),
            labels: holder.pod.labels.clone(),
            ports: holder.pod.ports.clone(),
            is_confirmed: holder.is_confirmed(address),
        }
    }

    fn name_other(&mut self, address: IpAddr) -> SeenEnd {
        let (nodes, ranges) = self.places.get_or_insert_with(|| {
            let nodes = self.cluster.of_kind(Kind::Node).filter_map(|(id, node)| Some((&id.name, node.as_node()?)));
            let by_address = nodes.flat_map(|(name, node)| {
                node.host_addresses().into_iter().chain(node.network.addresses()).map(move |it| (it, name.clone()))
            });
            (by_address.collect(), ClusterRanges::of(&self.cluster, &self.settings))
        });
        let near = neighbourhood(address);
        let is_near_a_pod = || self.holders.range(near.network()..=near.broadcast()).next().is_some();
        match nodes.get(&address) {
            Some(node) => SeenEnd::Node(node.clone()),
            None if ranges.contains(address) || is_near_a_pod() => SeenEnd::Vacant,
            None => SeenEnd::Outside,
        }
    }
}

impl Holder {
    fn is_confirmed(&self, address: IpAddr) -> bool {
        !self.pod.annotated && self.pod.addresses.contains(&address)
    }
}

/// Of the pods in one address space that may have had an address. `None` if that cannot be told.
fn likeliest(mut candidates: Vec<&Holder>, address: IpAddr, time: Timestamp) -> Option<&Holder> {
    // We heard of a change of hands long after the line, so we cannot tell on which side of it the line is.
    if candidates.len() > 1 && candidates.iter().any(|holder| holder.since.duration_since(time) > WATCH_DELAY) {
        candidates.retain(|holder| !holder.pod.terminating || holder.until.is_some());
        return if let [only] = candidates[..] { Some(only) } else { None };
    }
    // A terminating pod on a lost node still shows an address that the CNI has given to another.
    let rank = |it: &&Holder| (it.since > time, it.pod.terminating, !it.is_confirmed(address), Reverse(it.pod.created));
    candidates.into_iter().min_by_key(rank)
}

#[cfg(test)]
mod tests {
    use engine::compile::Form;
    use model::cni::OvnKubernetes;
    use model::objects::{Action, Created};

    use super::*;
    use crate::logs::LoggedTraffic;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn book() -> AddressBook {
        let (cni, (kinds, budget, dns)) = (Arc::new(OvnKubernetes::as_usually_installed()), Default::default());
        let settings =
            Settings { cni, kinds, strict_admission: false, log_rate: 1, budget, form: Form::Optimised, dns };
        AddressBook::new(settings, "n1".into())
    }

    fn pod(name: &str, address: &str, created: u32) -> Pod {
        let addresses = [address.parse().unwrap()].into();
        Pod { uid: name.into(), node: "n1".into(), addresses, created: Created(created), ..Pod::default() }
    }

    fn set(book: &mut AddressBook, path: &str, pod: Option<Pod>, second: i64) {
        let (namespace, name) = path.split_once('/').unwrap();
        book.apply((Id::new(Kind::Pod, namespace, name), pod.map(|pod| Object::Pod(pod.into()))), at(second));
    }

    /// The source of a line that the default deny of `shop` logs for 10.0.0.9.
    fn source(book: &mut AddressBook, address: &str, second: i64) -> String {
        let line = Line {
            time: None,
            name: "shop:ingress:default-deny".into(),
            action: Action::Deny,
            direction: Some(Direction::Ingress),
            from: address.parse().unwrap(),
            to: "10.0.0.9".parse().unwrap(),
            traffic: LoggedTraffic::Other("icmp".into()),
            is_midstream: false,
        };
        let [end, _] = book.name_ends(&line, at(second));
        end.pod().map_or_else(|| format!("{end:?}"), |pod| pod.name.to_string())
    }

    #[test]
    fn an_address_means_the_pod_that_had_it_at_the_time() {
        let mut book = book();
        set(&mut book, "shop/old", Some(pod("old", "10.0.0.1", 10)), 11);
        set(&mut book, "shop/old", None, 20);
        set(&mut book, "shop/new", Some(pod("new", "10.0.0.1", 30)), 32);

        let names = [5, 15, 25, 31, 40].map(|second| source(&mut book, "10.0.0.1", second));
        assert_eq!(names, ["Vacant", "old", "Vacant", "new", "new"]);
        assert_eq!(source(&mut book, "203.0.113.1", 40), "Outside");
    }

    #[test]
    fn a_change_of_hands_that_was_heard_late_names_neither_pod() {
        let mut book = book();
        set(&mut book, "shop/old", Some(pod("old", "10.0.0.1", 10)), 11);
        set(&mut book, "shop/old", None, 100);
        set(&mut book, "shop/new", Some(pod("new", "10.0.0.1", 30)), 100);

        assert_eq!([20, 50, 101].map(|second| source(&mut book, "10.0.0.1", second)), ["old", "Ambiguous", "new"]);
    }

    #[test]
    fn an_annotation_cannot_take_the_address_of_a_running_pod_but_can_that_of_a_lost_one() {
        let mut book = book();
        set(&mut book, "shop/web", Some(pod("web", "10.0.0.1", 10)), 10);
        set(&mut book, "lab/claim", Some(Pod { annotated: true, ..pod("claim", "10.0.0.1", 20) }), 20);
        assert_eq!(source(&mut book, "10.0.0.1", 25), "web");

        set(&mut book, "shop/web", Some(Pod { terminating: true, ..pod("web", "10.0.0.1", 10) }), 30);
        assert_eq!(source(&mut book, "10.0.0.1", 35), "claim");
    }

    #[test]
    fn the_governed_pod_tells_in_which_vpc_the_other_end_is() {
        let mut book = book();
        let within = |vpc, pod| Some(Pod { address_space: Network::separate(vpc), ..pod });
        for (path, vpc, address) in [
            ("shop/db", "a", "10.0.0.9"),
            ("lab/db", "b", "10.0.0.9"),
            ("shop/web", "a", "10.0.0.1"),
            ("lab/other", "b", "10.0.0.1"),
            ("lab/only", "b", "10.0.0.2"),
        ] {
            set(&mut book, path, within(vpc, pod(path, address, 10)), 10);
        }

        assert_eq!(["10.0.0.1", "10.0.0.2"].map(|address| source(&mut book, address, 20)), ["web", "Ambiguous"]);
    }
}
