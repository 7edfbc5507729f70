//! Our rows as the database has them, kept current from monitor updates.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use internment::ArcIntern;
use model::cni::{Cni, DetectedSettings, Setting, SettingMarker};
use model::objects::{Change, DomainName, Kind, Name};
use rustc_hash::{FxHashMap, FxHashSet};
use uuid::Uuid;

use super::columns::read_acl_column;
use super::owner::is_for_kind;
use super::rows::{Acl, FENCE, FORMAT, Member, PREFIX, Pairs, RowId, SIGNATURE, Table, key};
use super::topology::Topology;
use super::{Release, TouchedRows, VERSION_OPTION};
use crate::ovsdb::{Columns, Datum, for_each_row};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Monitor {
    /// Our rows, and the ports.
    Main,
    /// The names of other owners' rows.
    Foreign,
    /// The rows that show the CNI's settings and OVN's release.
    Markers,
}

impl Monitor {
    pub fn named(name: &str) -> Self {
        [Self::Foreign, Self::Markers].into_iter().find(|monitor| monitor.name() == name).unwrap_or(Self::Main)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Main => "main",
            Self::Foreign => "foreign",
            Self::Markers => "markers",
        }
    }
}

/// A port group, address set or meter of ours.
#[derive(Debug, Default)]
pub struct StoredRow {
    pub uuid: Uuid,
    pub external_ids: Pairs,
    pub members: FxHashSet<Member>,
    /// The entries of an address set that are not single addresses as we write them.
    pub masked_addresses: BTreeSet<Name>,
    /// A group's ACLs or a meter's bands.
    pub children: Vec<Uuid>,
    per_packet: bool,
    fair: bool,
}

#[derive(Default)]
struct Band {
    rate: u32,
    burst: u32,
}

/// What a database contributes to deciding which rows there are.
#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseFacts {
    /// Whether it has ACL tiers.
    pub tiers: bool,
    /// Whether its OVN can log a `pass`. One that has not told its release is taken to.
    pub logs_pass: bool,
    /// Whether its OVN has told a release that always keeps the tiers apart.
    pub keeps_tiers_apart: bool,
    /// Whether it has rows of cluster policies that stay as they are, since we may not read their kind.
    pub has_frozen_policies: bool,
    /// Other owners' rows with names that we might want.
    pub taken: BTreeSet<RowId>,
    pub cni_settings: DetectedSettings,
}

impl DatabaseFacts {
    /// Whether staged policies can work.
    pub fn can_stage(&self) -> bool {
        self.tiers && self.logs_pass
    }
}

/// What to assume without a database.
impl Default for DatabaseFacts {
    fn default() -> Self {
        let (taken, cni_settings) = Default::default();
        Self { tiers: true, logs_pass: true, keeps_tiers_apart: true, has_frozen_policies: false, taken, cni_settings }
    }
}

/// How far the nodes have come, as `NB_Global` tells.
#[derive(Clone, Copy, Default)]
pub struct SequenceNumbers {
    /// `nb_cfg`, which any client may increment.
    pub requested: i64,
    /// `hv_cfg`, the last value of that for which every node has installed the flows.
    pub installed: i64,
}

/// What one update touched.
#[derive(Default)]
pub struct ReplicaChanges {
    pub touched: TouchedRows,
    pub objects: Vec<Change>,
}

pub struct Replica {
    facts: DatabaseFacts,
    pub topology: Topology,
    pub sequence: SequenceNumbers,
    rows: FxHashMap<RowId, Box<StoredRow>>,
    ids: FxHashMap<Uuid, RowId>,
    acls: FxHashMap<Uuid, ArcIntern<Acl>>,
    bands: FxHashMap<Uuid, Band>,
    /// (child, parent)
    parents: BTreeSet<(Uuid, Uuid)>,
    /// How many of our ACLs name each set and meter.
    named: FxHashMap<RowId, usize>,
    foreign: FxHashMap<Uuid, RowId>,
    known_markers: &'static [SettingMarker],
    /// The rows that are such markers.
    markers: FxHashMap<Uuid, Setting>,
    /// Those of `NB_Global`.
    global_options: Pairs,
    frozen: BTreeSet<Kind>,
}

impl Replica {
    pub fn new(cni: Arc<dyn Cni>, tiers: bool) -> Self {
        Self {
            facts: DatabaseFacts { tiers, keeps_tiers_apart: false, ..DatabaseFacts::default() },
            known_markers: cni.profile().markers,
            markers: FxHashMap::default(),
            topology: Topology::new(cni),
            sequence: SequenceNumbers::default(),
            rows: FxHashMap::default(),
            ids: FxHashMap::default(),
            acls: FxHashMap::default(),
            bands: FxHashMap::default(),
            parents: BTreeSet::new(),
            named: FxHashMap::default(),
            foreign: FxHashMap::default(),
            global_options: Pairs::default(),
            frozen: BTreeSet::new(),
        }
    }

    /// Keeps the rows of these kinds from being deleted, since we cannot see which of them are still wanted.
    pub fn freeze(&mut self, kinds: BTreeSet<Kind>) {
        self.frozen = kinds;
        let is_of_cluster = |row: &StoredRow| row.external_ids.get(key::NAMESPACE).is_none();
        self.facts.has_frozen_policies = self.rows.values().any(|row| self.is_frozen(row) && is_of_cluster(row));
    }

    pub fn is_frozen(&self, row: &StoredRow) -> bool {
        self.frozen.iter().any(|kind| is_for_kind(&row.external_ids, *kind))
    }

    pub fn row(&self, id: &RowId) -> Option<&StoredRow> {
        self.rows.get(id).map(|row| &**row)
    }

    pub fn rows(&self) -> impl Iterator<Item = (&RowId, &StoredRow)> {
        self.rows.iter().map(|(id, row)| (id, &**row))
    }

    /// `None` for an ACL that someone else hung on a group of ours.
    pub fn acl(&self, uuid: Uuid) -> Option<&Acl> {
        self.acls.get(&uuid).map(|acl| &**acl)
    }

    /// A port that has just been deleted is among the desired members until its namespace's turn comes.
    pub(super) fn can_hold(&self, member: Member) -> bool {
        match member {
            Member::Port(uuid) => self.topology.has_port(uuid),
            Member::Address(_) => true,
        }
    }

    pub fn has_port_groups(&self) -> bool {
        self.rows.keys().any(|id| id.table == Table::PortGroup)
    }

    /// Whether a release from before format 3 has written some row.
    pub fn has_rows_of_early_formats(&self) -> bool {
        let mut groups = self.rows.iter().filter(|(id, _)| id.table == Table::PortGroup);
        groups.any(|(_, row)| matches!(row.external_ids.get(FORMAT.0), Some("1" | "2")))
    }

    pub fn has_rows_of_separate_networks(&self) -> bool {
        self.rows.values().any(|row| row.external_ids.get(key::NETWORK).is_some())
    }

    /// The addresses that our sets hold for each domain name.
    pub fn domain_addresses(&self) -> BTreeMap<DomainName, BTreeSet<IpAddr>> {
        let mut names = BTreeMap::<_, BTreeSet<_>>::new();
        for row in self.rows.values() {
            let Some(name) = row.external_ids.get(key::DOMAIN_NAME).and_then(DomainName::parse) else { continue };
            let addresses = row
                .members
                .iter()
                .filter_map(|member| if let Member::Address(address) = member { Some(*address) } else { None });
            names.entry(name).or_default().extend(addresses);
        }
        names
    }

    pub fn acl_count(&self) -> usize {
        self.acls.len()
    }

    pub fn times_named(&self, id: &RowId) -> usize {
        self.named.get(id).copied().unwrap_or(0)
    }

    /// A meter's rate, if the meter is as we make them.
    pub fn rate(&self, meter: &StoredRow) -> Option<u32> {
        let [band] = meter.children[..] else { return None };
        self.bands.get(&band).filter(|band| meter.per_packet && meter.fair && band.burst == 0).map(|band| band.rate)
    }

    pub fn facts(&self) -> &DatabaseFacts {
        &self.facts
    }

    /// Takes in rows that arrive before the replica is in use.
    pub fn load(&mut self, monitor: Monitor, json: &[u8]) -> serde_json::Result<()> {
        self.read(monitor, json, None)?;
        self.topology.finish_update(None);
        Ok(())
    }

    pub fn update(&mut self, monitor: Monitor, json: &[u8]) -> serde_json::Result<ReplicaChanges> {
        let mut changes = ReplicaChanges::default();
        self.read(monitor, json, Some(&mut changes.touched))?;
        self.topology.finish_update(Some(&mut changes.objects));
        Ok(changes)
    }

    fn read(&mut self, monitor: Monitor, json: &[u8], mut touched: Option<&mut TouchedRows>) -> serde_json::Result<()> {
        // A name can pass from one row to another within an update, in either order.
        let mut arrivals = Vec::new();
        for_each_row(json, |table, uuid, update| {
            let columns = update.columns();
            let touched = touched.as_deref_mut();
            match (monitor, Table::ALL.into_iter().find(|named| named.as_str() == table)) {
                (Monitor::Foreign, Some(table)) => self.update_foreign(table, uuid, columns),
                (Monitor::Foreign, None) => {}
                (Monitor::Markers, _) if table == "NB_Global" => self.update_global(columns),
                (Monitor::Markers, _) => self.update_marker(table, uuid, columns.is_some()),
                (Monitor::Main, Some(table)) => arrivals.extend(self.update_row(table, uuid, columns, touched)),
                (Monitor::Main, None) if table == "ACL" => self.update_acl(uuid, columns, touched),
                (Monitor::Main, None) if table == "Meter_Band" => self.update_band(uuid, columns, touched),
                (Monitor::Main, None) => self.topology.update(table, uuid, columns),
            }
        })?;
        match monitor {
            Monitor::Foreign => self.facts.taken = self.foreign.values().cloned().collect(),
            Monitor::Markers => self.facts.cni_settings = self.markers.values().copied().collect(),
            Monitor::Main => {}
        }
        self.rows.reserve(arrivals.len());
        for (id, row) in arrivals {
            if let Some(touched) = &mut touched {
                touched.touch_whole_row(&id);
            }
            self.ids.insert(row.uuid, id.clone());
            self.rows.insert(id, row);
        }
        Ok(())
    }

    fn update_global(&mut self, columns: Option<Columns>) {
        if columns.is_none() {
            (self.global_options, self.sequence) = Default::default();
        }
        for (column, datum) in columns.into_iter().flat_map(|columns| columns.0) {
            match column.as_str() {
                "nb_cfg" => self.sequence.requested = datum.integer(),
                "hv_cfg" => self.sequence.installed = datum.integer(),
                _ => self.global_options.patch(datum),
            }
        }
        let release = self.global_options.get(VERSION_OPTION).and_then(Release::parse);
        self.facts.logs_pass = !release.is_some_and(Release::loses_a_logged_pass);
        self.facts.keeps_tiers_apart = release.is_some_and(|release| release > *Release::IGNORING_TIERS.end());
    }

    fn update_marker(&mut self, table: &str, uuid: Uuid, exists: bool) {
        match self.known_markers.iter().find(|marker| exists && marker.table == table) {
            Some(marker) => drop(self.markers.insert(uuid, marker.setting)),
            None => drop(self.markers.remove(&uuid)),
        }
    }

    fn update_foreign(&mut self, table: Table, uuid: Uuid, columns: Option<Columns>) {
        let Some(Columns(columns)) = columns else {
            self.foreign.remove(&uuid);
            return;
        };
        // When only its `external_ids` change, a row arrives as a `modify` with no column.
        let Some((_, name)) = columns.into_iter().find(|(column, _)| column == "name") else { return };
        let name = name.text();
        if name.starts_with(PREFIX) {
            self.foreign.insert(uuid, RowId { table, name });
        } else {
            self.foreign.remove(&uuid);
        }
    }

    /// Returns the row if it is new or has a new name, for the caller to file.
    fn update_row(
        &mut self,
        table: Table,
        uuid: Uuid,
        columns: Option<Columns>,
        mut touched: Option<&mut TouchedRows>,
    ) -> Option<(RowId, Box<StoredRow>)> {
        let stays = columns.as_ref().is_some_and(|columns| columns.0.iter().all(|(column, _)| column != "name"));
        if let (true, Some(id)) = (stays, self.ids.get(&uuid)) {
            let row = self.rows.get_mut(id)?;
            for (column, datum) in columns?.0 {
                let had_masked = !row.masked_addresses.is_empty();
                let toggled = row.apply(&column, datum, &mut self.parents);
                if let Some(touched) = touched.as_deref_mut().map(|touched| touched.row(id)) {
                    touched.shape |= toggled.is_empty() || had_masked || !row.masked_addresses.is_empty();
                    touched.members.extend(toggled);
                }
            }
            return None;
        }
        let old = self.ids.remove(&uuid).and_then(|id| {
            if let Some(touched) = touched {
                touched.touch_whole_row(&id);
            }
            self.rows.remove(&id)
        });
        let mut row = old.unwrap_or_else(|| Box::new(StoredRow { uuid, ..StoredRow::default() }));
        let Some(Columns(columns)) = columns else {
            for child in row.children {
                self.parents.remove(&(child, uuid));
            }
            return None;
        };
        let mut name = Name::default();
        for (column, datum) in columns {
            match column.as_str() {
                "name" => name = datum.text(),
                column => drop(row.apply(column, datum, &mut self.parents)),
            }
        }
        Some((RowId { table, name }, row))
    }

    fn update_acl(&mut self, uuid: Uuid, columns: Option<Columns>, mut touched: Option<&mut TouchedRows>) {
        let old = self.acls.remove(&uuid);
        for id in old.iter().flat_map(|acl| acl.dependencies()) {
            match self.named.get_mut(&id) {
                Some(count) if *count > 1 => *count -= 1,
                _ => {
                    self.named.remove(&id);
                    // It may have been kept for this ACL's sake alone.
                    if let Some(touched) = &mut touched {
                        touched.row(&id).shape = true;
                    }
                }
            }
        }
        if let Some(Columns(columns)) = columns {
            let mut acl = old.as_deref().cloned().unwrap_or_default();
            for (column, datum) in columns {
                read_acl_column(&mut acl, &column, datum);
            }
            for id in acl.dependencies() {
                *self.named.entry(id).or_default() += 1;
            }
            self.acls.insert(uuid, ArcIntern::new(acl));
        }
        self.touch_parents(uuid, touched);
    }

    fn update_band(&mut self, uuid: Uuid, columns: Option<Columns>, touched: Option<&mut TouchedRows>) {
        let mut band = self.bands.remove(&uuid).unwrap_or_default();
        if let Some(Columns(columns)) = columns {
            for (column, datum) in columns {
                match column.as_str() {
                    "rate" => band.rate = datum.integer(),
                    "burst_size" => band.burst = datum.integer(),
                    _ => {}
                }
            }
            self.bands.insert(uuid, band);
        }
        self.touch_parents(uuid, touched);
    }

    fn touch_parents(&self, child: Uuid, touched: Option<&mut TouchedRows>) {
        let Some(touched) = touched else { return };
        for id in self
            .parents
            .range((child, Uuid::nil())..=(child, Uuid::max()))
            .filter_map(|(_, parent)| self.ids.get(parent))
        {
            touched.row(id).shape = true;
        }
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.rows.len()
            + self.ids.len()
            + self.acls.len()
            + self.bands.len()
            + self.parents.len()
            + self.named.len()
            + self.topology.footprint()
    }
}

impl StoredRow {
    /// Whether controllers keep the row for each other, and not for any policy.
    pub fn is_bookkeeping(&self) -> bool {
        matches!(self.external_ids.get(key::PURPOSE), Some(FENCE | SIGNATURE))
    }

    /// Applies one column's difference, and returns the members that came or went.
    fn apply(&mut self, column: &str, datum: Datum, parents: &mut BTreeSet<(Uuid, Uuid)>) -> Vec<Member> {
        let mut toggled = Vec::new();
        match column {
            "ports" => toggled.extend(datum.uuids().map(Member::Port)),
            "addresses" => {
                for text in datum.texts() {
                    match text.parse::<IpAddr>() {
                        Ok(address) if address.is_ipv4() || address.to_string() == text => {
                            toggled.push(Member::Address(address))
                        }
                        _ if self.masked_addresses.remove(&text) => {}
                        _ => drop(self.masked_addresses.insert(text)),
                    }
                }
            }
            "acls" | "bands" => {
                for child in datum.uuids() {
                    if parents.insert((child, self.uuid)) {
                        self.children.push(child);
                    } else {
                        parents.remove(&(child, self.uuid));
                        self.children.retain(|other| *other != child);
                    }
                }
            }
            "external_ids" => self.external_ids.patch(datum),
            "unit" => self.per_packet = datum.text() == "pktps",
            "fair" => self.fair = datum.boolean(),
            _ => {}
        }
        if self.members.is_empty() {
            self.members.reserve(toggled.len());
        }
        for member in &toggled {
            if !self.members.remove(member) {
                self.members.insert(*member);
            }
        }
        toggled
    }
}
