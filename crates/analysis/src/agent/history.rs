//! The flows that a node has logged, in bounded memory. The lines of one workload to another on one port are one record,
//! unless their pods differ in a label, as a primary does from its replicas.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;

use jiff::Timestamp;
use model::objects::{Labels, Name};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{FlowRecord, SeenEnd};
use crate::logs::{LoggedTraffic, Verdict};

/// A namespace that must make room gives up this fraction of its records, so that it seldom has to.
const EVICTED_SHARE: usize = 10;

/// What the lines of one record have in common.
#[derive(PartialEq, Eq, Hash)]
struct FlowKey {
    acl: Name,
    verdict: Verdict,
    traffic: LoggedTraffic,
    is_midstream: bool,
    ends: [EndKey; 2],
}

#[derive(PartialEq, Eq, Hash)]
enum EndKey {
    /// By the UID of its namespace, its name and the labels of the pod.
    Workload(Name, Name, Labels),
    Other(IpAddr),
}

impl FlowKey {
    fn of(FlowRecord { line, ends: [from, to], .. }: &FlowRecord) -> Self {
        let key = |end: &SeenEnd, address| match end.pod() {
            Some(pod) => {
                EndKey::Workload(pod.namespace_uid.clone(), pod.workload_or_name().clone(), pod.shared_labels())
            }
            None => EndKey::Other(address),
        };
        Self {
            acl: line.name.clone(),
            verdict: line.verdict(),
            traffic: line.traffic.clone(),
            is_midstream: line.is_midstream,
            ends: [key(from, line.from), key(to, line.to)],
        }
    }
}

/// Lines for which there was no room.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub lines: u64,
    /// The time of the newest of them.
    pub until: Timestamp,
}

pub struct FlowHistory {
    capacity: usize,
    len: usize,
    /// By `FlowRecord::owner`.
    records: BTreeMap<Name, FxHashMap<Box<FlowKey>, Box<FlowRecord>>>,
    losses: BTreeMap<Name, Loss>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SavedHistory {
    records: Vec<FlowRecord>,
    losses: BTreeMap<Name, Loss>,
}

impl FlowHistory {
    pub fn new(capacity: usize, SavedHistory { records, losses }: SavedHistory) -> Self {
        let mut history = Self { capacity, len: 0, records: BTreeMap::new(), losses };
        for record in records {
            history.add(record);
        }
        history
    }

    pub fn save(&self) -> SavedHistory {
        SavedHistory { records: self.records().cloned().collect(), losses: self.losses.clone() }
    }

    /// Returns how many earlier lines had to make room.
    pub fn add(&mut self, mut record: FlowRecord) -> u64 {
        match self.records.entry(record.owner()).or_default().entry(Box::new(FlowKey::of(&record))) {
            Entry::Vacant(entry) => {
                entry.insert(Box::new(record));
                self.len += 1;
            }
            Entry::Occupied(mut entry) => {
                let known = entry.get_mut();
                for (new, old) in record.ends.iter_mut().zip(&known.ends) {
                    if new.pod().zip(old.pod()).is_some_and(|(new, old)| old.is_confirmed && !new.is_confirmed) {
                        *new = old.clone();
                    }
                }
                let (first, last) = (known.first.min(record.first), known.last.max(record.last));
                **known = FlowRecord { count: known.count + record.count, first, last, ..record };
            }
        }
        if self.len > self.capacity { self.evict() } else { 0 }
    }

    /// The namespace with the most records loses its oldest. So a port scan in one does not push out another's.
    fn evict(&mut self) -> u64 {
        let Some((owner, records)) = self.records.iter_mut().max_by_key(|(_, records)| records.len()) else { return 0 };
        let mut times: Vec<_> = records.values().map(|record| record.last).collect();
        let count = times.len().div_ceil(EVICTED_SHARE);
        let until = *times.select_nth_unstable(count - 1).1;
        let evicted = records.extract_if(|_, record| record.last <= until).take(count);
        let lines = evicted.map(|(_, record)| record.count).sum();
        records.shrink_to(records.len() * 2);
        self.len -= count;
        let loss = self.losses.entry(owner.clone()).or_insert(Loss { lines: 0, until });
        *loss = Loss { lines: loss.lines + lines, until: loss.until.max(until) };
        self.records.retain(|_, records| !records.is_empty());
        lines
    }

    /// Drops what is known of the losses of namespaces that are gone.
    pub fn retain_losses(&mut self, exists: impl Fn(&Name) -> bool) {
        self.losses.retain(|namespace, _| namespace.is_empty() || exists(namespace));
    }

    pub fn records(&self) -> impl Iterator<Item = &FlowRecord> {
        self.records.values().flat_map(|records| records.values().map(Box::as_ref))
    }

    /// By `FlowRecord::owner`.
    pub fn losses(&self) -> &BTreeMap<Name, Loss> {
        &self.losses
    }

    pub fn size(&self) -> usize {
        self.len
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use model::objects::{Action, Direction, L4Port, Protocol};

    use super::*;
    use crate::agent::SeenPod;
    use crate::logs::Line;

    fn record(namespace: &str, port: u16, second: i64) -> FlowRecord {
        let (time, address) = (Timestamp::from_second(second).unwrap(), IpAddr::from([203, 0, 113, 1]));
        let pod = SeenPod {
            namespace: namespace.into(),
            namespace_uid: namespace.into(),
            name: format!("web-{second}").into(),
            workload: Some("deployment/web".into()),
            labels: Default::default(),
            ports: Arc::default(),
            is_confirmed: true,
        };
        let line = Line {
            time: Some(time),
            name: "acl".into(),
            action: Action::Deny,
            direction: Some(Direction::Ingress),
            from: address,
            to: address,
            traffic: LoggedTraffic::Port(L4Port { protocol: Protocol::Tcp, port }),
            is_midstream: false,
        };
        FlowRecord { line, ends: [SeenEnd::Outside, SeenEnd::Pod(pod.into())], count: 1, first: time, last: time }
    }

    #[test]
    fn a_scan_in_one_namespace_pushes_out_only_its_own_records_and_each_lost_line_is_counted() {
        let mut history = FlowHistory::new(100, SavedHistory::default());
        history.add(record("shop", 80, 1));
        history.add(record("shop", 80, 2));

        let evicted: u64 = (1..=1000).map(|port| history.add(record("lab", port, 10 + i64::from(port) / 50))).sum();

        let history = FlowHistory::new(100, history.save());
        let (of_shop, of_lab): (Vec<_>, Vec<_>) = history.records().partition(|record| record.owner() == "shop");
        assert_eq!(
            Vec::from_iter(of_shop.iter().map(|it| (it.count, it.first.as_second(), it.last.as_second()))),
            [(2, 1, 2)]
        );
        assert!(history.size() <= 100 && history.size() == of_lab.len() + 1);
        assert_eq!((evicted + of_lab.len() as u64, history.losses()["lab"].lines), (1000, evicted));
        assert!(!history.losses().contains_key("shop"));
    }
}
