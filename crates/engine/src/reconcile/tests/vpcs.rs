//! However pods, ports and routes move among VPCs, the rows are those of a fresh compile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use model::cni::CniName;
use model::kinds::known::*;
use model::objects::{Change, Cluster, Id, Kind, Network, NextHop, Object, Port, Router, parse_addresses};
use serde_json::json;
use uuid::Uuid;

use crate::index::{Index, Settings};
use crate::northbound::DatabaseFacts;
use crate::simulation::objects::*;

const ADDRESSES: [&str; 3] = ["10.0.0.2", "10.0.0.3", "10.1.0.2"];

fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

fn random_change(rng: &mut Rng) -> Change {
    let spaces = [Network::DEFAULT, Network::separate("red"), Network::separate("blue")];
    let path = format!("{}/{}", pick(rng, &["a", "b"]), pick(rng, &["x", "y"]));
    let (space, address, label) = (pick(rng, &spaces), pick(rng, &ADDRESSES), pick(rng, &["web", "db"]));
    let under_kube_ovn = |kind, path, body| object_under(CniName::KubeOvn, kind, path, body);
    let spec = json!({"podSelector": app(label), "ingress": [{"from": [{"namespaceSelector": {}}]}]});
    let (id, object) = match rng.u8(..9) {
        0 | 1 => {
            let mut body = pod_body(label, &[address]);
            body["metadata"]["annotations"] = json!({"ovn.kubernetes.io/logical_router": space.name().unwrap_or("")});
            under_kube_ovn(Kind::Pod, &path, body)
        }
        2 | 3 => {
            let (uuid, addresses) = (Uuid::from_u128(rng.u128(..)), parse_addresses([address]));
            let port = Port { uuid, addresses, address_space: space, ..Port::default() };
            (id(Kind::PodSwitchPort, &path), Some(Object::Port(Arc::new(port))))
        }
        4 => {
            let metadata = json!({"annotations": {"ovn.kubernetes.io/enable_log": rng.bool().to_string()}});
            let body = json!({"metadata": metadata, "spec": spec});
            under_kube_ovn(pick(rng, &[NETWORK_POLICY, STAGED_NETWORK_POLICY]), &path, body)
        }
        5 => {
            let to = json!([{"nodes": {}}, {"pods": {"podSelector": app(label)}}, {"domainNames": ["api.example"]}]);
            let spec = json!({"tier": "Admin", "priority": 1, "subject": {"namespaces": {}}, "egress": [{"action": "Accept", "to": to}]});
            under_kube_ovn(CLUSTER_NETWORK_POLICY, label, json!({"spec": spec}))
        }
        6 if rng.bool() => dns_answer("api.example", &[address]),
        6 => under_kube_ovn(
            Kind::Node,
            "n1",
            json!({"status": {"addresses": [{"type": "InternalIP", "address": address}]}}),
        ),
        _ => {
            let [own, routed] = [(); 2].map(|()| pick(rng, &["10.0.0.0/24", "10.1.0.0/24"]).parse().unwrap());
            let routes = [(routed, if rng.bool() { NextHop::Vpc(pick(rng, &spaces)) } else { NextHop::Host })].into();
            let underlay = rng.bool().then_some(own).into_iter().collect();
            let router = Router { space: space.clone(), subnets: [own].into(), underlay, routes, ..Router::default() };
            (Id::global(Kind::Router, space.to_string()), Some(Object::Router(Arc::new(router))))
        }
    };
    (id, object.filter(|_| rng.u8(..4) > 0))
}

fn rows(index: &Index) -> impl PartialEq + std::fmt::Debug + use<> {
    let rows = index.desired().shapes().map(|(id, shape)| {
        let acls: Vec<_> = shape.acls.iter().map(|acl| (acl.priority, acl.r#match.to_string())).collect();
        (id.clone(), (acls, index.desired().members(id).collect::<BTreeSet<_>>()))
    });
    rows.collect::<BTreeMap<_, _>>()
}

#[test]
fn the_rows_follow_every_move_and_nothing_outlives_its_object() {
    let settings = Settings { cni: CniName::KubeOvn.bare(), ..test_settings() };
    let fresh = |cluster: &Cluster| Index::new(settings.clone(), DatabaseFacts::default(), cluster);
    for seed in 0..20 {
        let (rng, mut index) = (&mut Rng::with_seed(seed), fresh(&Cluster::default()));
        index.load(["a", "b"].map(|name| namespace(name, "team", "")));
        for step in 0..40 {
            index.apply((0..rng.u8(1..5)).map(|_| random_change(rng)).collect::<Vec<_>>());
            assert_eq!(rows(&index), rows(&fresh(index.cluster())), "seed {seed}, step {step}");
        }
        index.apply(index.cluster().iter().map(|(id, _)| (id.clone(), None)).collect::<Vec<_>>());
        assert_eq!(index.footprint(), fresh(&Cluster::default()).footprint(), "seed {seed}");
    }
}
