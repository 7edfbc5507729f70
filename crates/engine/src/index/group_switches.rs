//! Knows which port groups have ports on several switches, since their ACLs are written differently.

use std::collections::BTreeMap;

use uuid::Uuid;

use crate::northbound::Step;
use crate::northbound::rows::RowId;

/// How often each switch has been counted into each group.
#[derive(Default)]
pub struct GroupSwitches(BTreeMap<(RowId, Uuid), u32>);

impl GroupSwitches {
    pub fn spans_switches(&self, group: &RowId) -> bool {
        self.0.range((group.clone(), Uuid::nil())..=(group.clone(), Uuid::max())).nth(1).is_some()
    }

    /// Counts a port's switch in or out. Returns whether that changes `spans_switches`.
    pub fn count(&mut self, group: &RowId, switch: Uuid, step: Step) -> bool {
        let key = (group.clone(), switch);
        match (self.0.get_mut(&key), step) {
            (Some(count), Step::Join) => *count += 1,
            (Some(count @ 2..), Step::Leave) => *count -= 1,
            _ => {
                let spanned = self.spans_switches(group);
                if self.0.remove(&key).is_none() {
                    self.0.insert(key, 1);
                }
                return spanned != self.spans_switches(group);
            }
        }
        false
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.0.len()
    }
}
