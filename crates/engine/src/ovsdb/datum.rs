//! The value of a column.

use std::fmt;

use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use smol_str::SmolStr;
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Atom {
    Text(SmolStr),
    Integer(i64),
    Boolean(bool),
    Uuid(Uuid),
    /// A row inserted in the same transaction.
    Named(SmolStr),
}

/// A scalar is a set of one, as it is in the protocol.
#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    Set(Vec<Atom>),
    Map(Vec<(SmolStr, SmolStr)>),
}

impl Datum {
    pub fn set<T: Into<Atom>>(atoms: impl IntoIterator<Item = T>) -> Self {
        Self::Set(atoms.into_iter().map(Into::into).collect())
    }

    pub fn one(atom: impl Into<Atom>) -> Self {
        Self::set([atom])
    }

    fn atoms(self) -> impl Iterator<Item = Atom> {
        match self {
            Self::Set(atoms) => atoms.into_iter(),
            Self::Map(_) => Vec::new().into_iter(),
        }
    }

    pub fn texts(self) -> impl Iterator<Item = SmolStr> {
        self.atoms().filter_map(|atom| if let Atom::Text(text) = atom { Some(text) } else { None })
    }

    pub fn uuids(self) -> impl Iterator<Item = Uuid> {
        self.atoms().filter_map(|atom| if let Atom::Uuid(uuid) = atom { Some(uuid) } else { None })
    }

    pub fn text(self) -> SmolStr {
        self.texts().next().unwrap_or_default()
    }

    pub fn integer<T: TryFrom<i64> + Default>(self) -> T {
        match self.atoms().next() {
            Some(Atom::Integer(number)) => T::try_from(number).unwrap_or_default(),
            _ => T::default(),
        }
    }

    pub fn boolean(self) -> bool {
        self.atoms().next() == Some(Atom::Boolean(true))
    }

    /// Applies this map as an `update2` difference: a pair that is there goes, any other is set.
    pub fn patch(self, map: &mut Vec<(SmolStr, SmolStr)>) {
        let Self::Map(difference) = self else { return };
        for (key, value) in difference {
            match map.iter().position(|(k, _)| *k == key) {
                Some(at) if map[at].1 == value => drop(map.remove(at)),
                Some(at) => map[at].1 = value,
                None => map.push((key, value)),
            }
        }
    }
}

impl From<&str> for Atom {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<&SmolStr> for Atom {
    fn from(text: &SmolStr) -> Self {
        Self::Text(text.clone())
    }
}

impl From<u32> for Atom {
    fn from(number: u32) -> Self {
        Self::Integer(number.into())
    }
}

impl From<bool> for Atom {
    fn from(value: bool) -> Self {
        Self::Boolean(value)
    }
}

impl From<Uuid> for Atom {
    fn from(uuid: Uuid) -> Self {
        Self::Uuid(uuid)
    }
}

impl Serialize for Atom {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) => text.serialize(serializer),
            Self::Integer(number) => number.serialize(serializer),
            Self::Boolean(value) => value.serialize(serializer),
            Self::Uuid(uuid) => ("uuid", uuid).serialize(serializer),
            Self::Named(name) => ("named-uuid", name).serialize(serializer),
        }
    }
}

impl Serialize for Datum {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Set(atoms) if atoms.len() == 1 => atoms[0].serialize(serializer),
            Self::Set(atoms) => ("set", atoms).serialize(serializer),
            Self::Map(pairs) => ("map", pairs).serialize(serializer),
        }
    }
}

/// What either an atom or a datum looks like on the wire.
enum Wire {
    Atom(Atom),
    Datum(Datum),
}

struct WireVisitor;

impl<'de> Visitor<'de> for WireVisitor {
    type Value = Wire;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an OVSDB atom, set or map")
    }

    fn visit_str<E>(self, text: &str) -> Result<Wire, E> {
        Ok(Wire::Atom(text.into()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Wire, E> {
        Ok(Wire::Atom(value.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Wire, E> {
        Ok(Wire::Atom(Atom::Integer(number)))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Wire, E> {
        self.visit_i64(number.try_into().map_err(E::custom)?)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Wire, A::Error> {
        let wire = match seq.next_element::<SmolStr>()?.as_deref() {
            Some("uuid") => seq.next_element()?.map(Atom::Uuid).map(Wire::Atom),
            Some("set") => seq.next_element()?.map(Datum::Set).map(Wire::Datum),
            Some("map") => seq.next_element()?.map(Datum::Map).map(Wire::Datum),
            _ => None,
        };
        wire.ok_or_else(|| de::Error::invalid_value(de::Unexpected::Seq, &self))
    }
}

impl<'de> Deserialize<'de> for Atom {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_any(WireVisitor)? {
            Wire::Atom(atom) => Ok(atom),
            Wire::Datum(_) => Err(de::Error::custom("a set holds something other than atoms")),
        }
    }
}

impl<'de> Deserialize<'de> for Datum {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match deserializer.deserialize_any(WireVisitor)? {
            Wire::Atom(atom) => Self::Set(vec![atom]),
            Wire::Datum(datum) => datum,
        })
    }
}
