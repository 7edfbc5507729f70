//! The pods that probe each other.

use std::io::{BufRead, BufReader, Write};
use std::net::IpAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::{Value, json};

use crate::messages::{Attempt, Outcome, Protocol};
use crate::tools::{get, kubectl};

/// What is allowed gets this long, so a slow machine cannot fail it.
const ALLOWED: Duration = Duration::from_secs(100);
/// What is denied is watched for this long.
const DENIED: Duration = Duration::from_secs(2);

/// Its kubelet probes a port that no policy opens.
pub fn pod(name: &str, app: &str, node: &str) -> Value {
    let ready = json!({"tcpSocket": {"port": 81}, "periodSeconds": 3, "timeoutSeconds": 30});
    let container = json!({"name": "probe", "image": "registry.example/probe:1", "readinessProbe": ready});
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": "shop", "name": name, "labels": {"app": app, "name": name}},
        "spec": {"nodeSelector": {"kubernetes.io/hostname": node}, "containers": [container], "terminationGracePeriodSeconds": 1},
    })
}

/// The namespace and name in `namespace/name`. A name alone is in `shop`.
fn locate(pod: &str) -> (&str, &str) {
    pod.split_once('/').unwrap_or(("shop", pod))
}

/// In both families.
pub fn addresses(pod: &str) -> Vec<IpAddr> {
    let (namespace, pod) = locate(pod);
    kubectl(&format!("-n {namespace} wait pod/{pod} --for=jsonpath={{.status.phase}}=Running --timeout=400s"));
    let status = get(&format!("-n {namespace} pod/{pod}"))["status"].take();
    let addresses = [0, 1].map(|family| status["podIPs"][family]["ip"].as_str().unwrap().parse().unwrap());
    addresses.into()
}

/// An attempt, and what must come of it.
#[derive(Clone, Debug)]
pub struct Expectation {
    pub attempt: Attempt,
    pub outcome: Outcome,
}

/// One for each protocol and address.
pub fn expect(outcome: &Outcome, protocols: &[Protocol], addresses: &[IpAddr], port: u16) -> Vec<Expectation> {
    let patience = if *outcome == Outcome::Dropped { DENIED } else { ALLOWED };
    let pairs = protocols.iter().flat_map(|protocol| addresses.iter().map(move |address| (*protocol, *address)));
    let attempt = |(protocol, address)| Attempt {
        protocol,
        to: (address, port).into(),
        size: 1,
        patience,
        holds_connection: false,
    };
    pairs.map(|pair| Expectation { attempt: attempt(pair), outcome: outcome.clone() }).collect()
}

/// A `kubectl exec` of the probe in one pod.
pub struct Prober {
    pod: String,
    exec: Child,
    answers: BufReader<ChildStdout>,
}

impl Prober {
    pub fn new(pod: &str) -> Self {
        let (mut kubectl, (namespace, name)) = (Command::new("kubectl"), locate(pod));
        kubectl
            .args(["-n", namespace, "exec", "-i", name, "--", "probe", "ask"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut exec = kubectl.spawn().unwrap();
        Self { pod: pod.to_owned(), answers: BufReader::new(exec.stdout.take().unwrap()), exec }
    }

    /// Describes each attempt that ends otherwise than expected.
    pub fn surprises(&mut self, expectations: &[Expectation]) -> Vec<String> {
        let attempts: Vec<_> = expectations.iter().map(|it| &it.attempt).collect();
        writeln!(self.exec.stdin.as_ref().unwrap(), "{}", json!(attempts)).unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let outcomes: Vec<Outcome> = serde_json::from_str(&line).unwrap();
        assert_eq!(outcomes.len(), expectations.len());
        let wrong = expectations.iter().zip(outcomes).filter(|(expected, outcome)| expected.outcome != *outcome);
        let describe = |(Expectation { attempt, outcome: expected }, outcome): (&Expectation, _)| {
            format!(
                "{} sent {} bytes of {:?} to {}: {outcome:?}, not {expected:?}",
                self.pod, attempt.size, attempt.protocol, attempt.to
            )
        };
        wrong.map(describe).collect()
    }

    /// Returns how many verdicts that was.
    #[track_caller]
    pub fn assert(&mut self, expectations: &[Expectation]) -> usize {
        let surprises = self.surprises(expectations);
        assert!(surprises.is_empty(), "{surprises:#?}");
        expectations.len()
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        let _ = self.exec.kill();
        let _ = self.exec.wait();
    }
}

/// Makes the same attempts again and again, in the background.
pub struct Watch {
    is_over: Arc<AtomicBool>,
    thread: JoinHandle<usize>,
}

impl Watch {
    /// Returns once the first round has passed.
    pub fn start(pod: &str, expectations: Vec<Expectation>) -> Self {
        let (mut prober, is_over) = (Prober::new(pod), Arc::new(AtomicBool::new(false)));
        let (mut verdicts, told_to_stop) = (prober.assert(&expectations), is_over.clone());
        let thread = std::thread::spawn(move || {
            while !told_to_stop.load(Ordering::Relaxed) {
                verdicts += prober.assert(&expectations);
            }
            verdicts
        });
        Self { is_over, thread }
    }

    /// Fails if any verdict was wrong. Returns how many there were.
    pub fn stop(self) -> usize {
        self.is_over.store(true, Ordering::Relaxed);
        self.thread.join().expect("a probe got a wrong verdict")
    }
}
