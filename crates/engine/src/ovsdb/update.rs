//! Reads a monitor's `update2` row by row, so that a first reply of any size
//! needs no second copy.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};
use smol_str::SmolStr;
use uuid::Uuid;

use super::Datum;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RowUpdate {
    /// Columns that differ from their defaults. For a new row that is the same as a difference.
    #[serde(alias = "initial")]
    Insert(Columns),
    /// New values of scalars, and differences of sets and maps.
    Modify(Columns),
    Delete(()),
}

#[derive(Debug)]
pub struct Columns(pub Vec<(SmolStr, Datum)>);

impl RowUpdate {
    /// `None` for a deletion.
    pub fn columns(self) -> Option<Columns> {
        match self {
            Self::Insert(columns) | Self::Modify(columns) => Some(columns),
            Self::Delete(()) => None,
        }
    }
}

pub fn for_each_row(json: &[u8], mut visit: impl FnMut(&str, Uuid, RowUpdate)) -> serde_json::Result<()> {
    serde_json::Deserializer::from_slice(json).deserialize_map(Tables(&mut visit))
}

struct Tables<'a, F>(&'a mut F);

impl<'de, F: FnMut(&str, Uuid, RowUpdate)> Visitor<'de> for Tables<'_, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("updates by table")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(table) = map.next_key::<SmolStr>()? {
            map.next_value_seed(Entries(|uuid, update| self.0(&table, uuid, update), Default::default()))?;
        }
        Ok(())
    }
}

/// Hands each entry of a JSON object to a function.
struct Entries<F, K, V>(F, std::marker::PhantomData<(K, V)>);

impl<'de, F: FnMut(K, V), K: Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for Entries<F, K, V> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, value)) = map.next_entry()? {
            self.0(key, value);
        }
        Ok(())
    }
}

impl<'de, F: FnMut(K, V), K: Deserialize<'de>, V: Deserialize<'de>> DeserializeSeed<'de> for Entries<F, K, V> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Deserialize<'de> for Columns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut columns = Vec::new();
        Entries(|name, datum| columns.push((name, datum)), Default::default()).deserialize(deserializer)?;
        Ok(Self(columns))
    }
}
