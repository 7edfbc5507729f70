//! `compare`, `prove` and `lint` say what trying every pod does. `reference` has the truth.

mod reference;

use std::collections::BTreeSet;

use engine::compile::Form;
use engine::index::Settings;
use fastrand::Rng;
use model::cni::CniName;
use ovn_netpol_analysis::Snapshot;
use ovn_netpol_analysis::connections::{LintCheck, Outcome, Proposal, compare, lint, prove};
use ovn_netpol_analysis::files::{Manifests, Reading};
use reference::{Connection, POD_KEYS, Pod, Pods, Policy, Port, Rule, allows, changes, every_connection};
use serde_json::{Value, json};

const ROUNDS: u64 = 300;

fn settings(seed: u64) -> Settings {
    Settings {
        cni: if seed.is_multiple_of(2) { CniName::OvnKubernetes } else { CniName::KubeOvn }.bare(),
        kinds: model::kinds::all().map(|descriptor| descriptor.kind).collect(),
        strict_admission: false,
        log_rate: 1,
        budget: Default::default(),
        form: Form::Optimised,
        dns: Default::default(),
    }
}

fn documents(policies: &[Policy]) -> Vec<Value> {
    let shop = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": {"team": "x"}}});
    policies.iter().enumerate().map(|(number, policy)| policy.json(number)).chain([shop]).collect()
}

fn read(documents: &[Value], seed: u64) -> Manifests {
    let Settings { kinds, cni, .. } = &settings(seed);
    Reading { kinds, cni: &**cni, namespace: "shop", keeps_details: true }.live_objects(documents).unwrap()
}

fn random_policies(rng: &mut Rng, most: usize) -> Vec<Policy> {
    (0..rng.usize(2..=most)).map(|_| Policy::random(rng)).collect()
}

fn edit(policies: &mut Vec<Policy>, rng: &mut Rng) {
    let (at, key) = (rng.usize(..policies.len()), rng.usize(..POD_KEYS.len()));
    let (donor, policy) = (Pods::random(rng, true).labels[key], &mut policies[at]);
    match rng.u8(..6) {
        0 => policy.subject.labels[key] = donor,
        1 | 2 => policy.rules[0].peer.labels[key] = donor,
        3 => policy.rules[0].port = Rule::random(rng, None).port,
        4 => policy.rules.push(Rule::random(rng, policy.tier)),
        _ => drop(policies.pop()),
    }
}

#[test]
fn a_change_is_found_exactly_when_some_pod_would_see_it() {
    let mut seen = BTreeSet::new();
    for seed in 0..ROUNDS {
        let rng = &mut Rng::with_seed(seed);
        let base = random_policies(rng, 6);
        let mut versions = [base.clone(), base];
        edit(&mut versions[1], rng);
        let documents = versions.each_ref().map(|policies| documents(policies));
        let [base, files] = documents.each_ref().map(|objects| read(objects, seed));
        let proposal = Proposal {
            files: &files,
            replaces: true,
            prunes: false,
            enforces_staged: false,
            namespaces: &[],
            wants_reasons: false,
        };
        let answer = compare(&Snapshot::of_files(base, settings(seed)), &proposal).unwrap();
        let found = [&answer.result.opened, &answer.result.closed].map(|set| set.count(&answer.result.parties) > 0);
        assert_eq!(
            (found, answer.completeness.gaps()),
            (changes(&versions), &[][..]),
            "seed {seed}: {}",
            json!(documents)
        );
        seen.insert(found);
    }
    assert_eq!(seen.len(), 4, "the edits do not have every outcome");
}

/// The files have no workload, so the solver alone must find each counterexample.
#[test]
fn a_denial_is_proved_exactly_when_no_pod_could_break_it() {
    let mut proved = 0;
    for seed in 0..ROUNDS {
        let rng = &mut Rng::with_seed(seed);
        let policies = random_policies(rng, 6);
        // An assertion that has nothing to do with the policies would nearly always fail.
        let Policy { subject, is_ingress, rules, .. } = rng.choice(&policies).unwrap();
        let mut exceptions: Vec<_> = rules.iter().map(|rule| rule.peer).filter(|_| rng.u8(..5) > 0).collect();
        exceptions.extend(rng.bool().then(|| Pods::random(rng, true)));
        let (peers, port) = (rng.bool().then(|| Pods::random(rng, false)), Rule::random(rng, None).port);
        let [own, other, except] = if *is_ingress { ["to", "from", "exceptFrom"] } else { ["from", "to", "exceptTo"] };
        let ports = match port {
            Port::Any => json!([]),
            Port::Number(number) => json!([{"port": number}]),
            Port::Named => json!([{"port": "web"}]),
        };
        let list = |some: &[Pods]| some.iter().map(Pods::json).collect::<Value>();
        let assertion = json!({own: [subject.json()], other: list(peers.as_slice()), except: list(&exceptions),
            "ports": ports, "expect": "Denied"});
        let mut documents = documents(&policies);
        documents.push(json!({"apiVersion": "ovn-netpol.io/v1alpha1", "kind": "ConnectivityTest",
            "metadata": {"name": "t"}, "spec": {"assertions": [assertion]}}));

        let is_peer = |end: Option<Pod>| peers.is_none_or(|it| it.has(end)) && !exceptions.iter().any(|it| it.has(end));
        let connections = every_connection(policies.iter(), &[&exceptions, peers.as_slice()].concat());
        let is_asserted = |(connection, is_tcp): &&(Connection, bool)| {
            let has_port = match port {
                Port::Any => true,
                Port::Number(number) => *is_tcp && connection.port == number,
                Port::Named => *is_tcp && connection.is_named,
            };
            let [subject_end, peer_end] = [*is_ingress, !is_ingress].map(|side| connection.ends[usize::from(side)]);
            has_port && subject.has(subject_end) && is_peer(peer_end)
        };
        let asserted: Vec<_> = connections.iter().filter(is_asserted).collect();
        let is_broken = asserted.iter().any(|(connection, is_tcp)| allows(&policies, connection, *is_tcp));
        let snapshot = Snapshot::of_files(read(&documents, seed), settings(seed));
        let answer = prove(&snapshot, &[&snapshot.documents.tests[0].test.assertions[0]], false).unwrap();
        match &answer.result[0] {
            Outcome::Empty(_) if asserted.is_empty() => {}
            Outcome::Holds if !is_broken && !asserted.is_empty() => proved += 1,
            Outcome::Broken(example) if is_broken => assert!(example.explain.is_some(), "seed {seed}: no command"),
            _ => panic!("seed {seed}, which is broken: {is_broken}. {}", json!(documents)),
        }
    }
    assert!((ROUNDS / 5..ROUNDS * 4 / 5).contains(&proved), "{proved} are proved");
}

#[test]
fn deleting_every_rule_that_lint_calls_redundant_or_shadowed_changes_no_verdict() {
    let mut seen = BTreeSet::new();
    for seed in 0..ROUNDS {
        let rng = &mut Rng::with_seed(seed);
        let mut policies = random_policies(rng, 5);
        // Near copies make rules that cover each other, or just fail to.
        for _ in 0..2 {
            let mut copy = vec![rng.choice(&policies).unwrap().clone()];
            edit(&mut copy, rng);
            policies.extend(copy);
        }
        let snapshot = Snapshot::of_files(read(&documents(&policies), seed), settings(seed));
        let mut findings = lint(&snapshot, &[], false).unwrap().result;
        findings.retain(|it| matches!(it.check, LintCheck::RedundantRule | LintCheck::ShadowedRule));
        let mut lean = policies.clone();
        for finding in findings.iter().rev() {
            let number: usize = finding.object.rsplit_once("/p").unwrap().1.parse().unwrap();
            lean[number].rules.remove(finding.rule.unwrap().1);
            seen.insert((finding.check.to_string(), policies[number].tier));
        }
        let documents = documents(&policies);
        assert_eq!(
            changes(&[policies, lean]),
            [false; 2],
            "seed {seed}: {}",
            json!({"findings": findings, "files": documents})
        );
    }
    assert_eq!(seen.len(), 6, "not each check was met in each tier: {seen:?}");
}
