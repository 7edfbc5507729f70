//! A document as compact JSON text. A tree of values can take eighty times the memory, so only
//! the objects that we read are made into one.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

pub struct JsonText(pub String);

impl<'de> Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut text = Vec::new();
        JsonWriter { text: &mut text, is_document: true }.deserialize(deserializer)?;
        String::from_utf8(text).map(Self).map_err(de::Error::custom)
    }
}

/// Appends one value to the text.
struct JsonWriter<'a> {
    text: &'a mut Vec<u8>,
    is_document: bool,
}

impl JsonWriter<'_> {
    fn write<E: de::Error>(&mut self, scalar: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(&mut *self.text, &scalar).map_err(E::custom)
    }

    fn inner(&mut self) -> JsonWriter<'_> {
        JsonWriter { text: self.text, is_document: false }
    }

    fn close(self, bracket: u8) {
        self.text.pop_if(|last| *last == b',');
        self.text.push(bracket);
    }
}

impl<'de> DeserializeSeed<'de> for JsonWriter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(mut self, value: $type) -> Result<(), E> {
            self.write(value)
        }
    )*};
}

impl<'de> Visitor<'de> for JsonWriter<'_> {
    type Value = ();

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("YAML or JSON")
    }

    /// kubectl sends `80.0` as `80`.
    fn visit_f64<E: de::Error>(mut self, value: f64) -> Result<(), E> {
        let whole = value as i32;
        if f64::from(whole) == value { self.write(whole) } else { self.write(value) }
    }

    fn visit_unit<E: de::Error>(mut self) -> Result<(), E> {
        self.write(())
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        self.text.push(b'[');
        while items.next_element_seed(self.inner())?.is_some() {
            self.text.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<(), A::Error> {
        let mut keys = BTreeSet::new();
        self.text.push(b'{');
        while let Some(key) = fields.next_key::<String>()? {
            self.write(&key)?;
            // kubectl would apply the second object and silently drop the first.
            if self.is_document
                && let Some(key) = keys.replace(key)
            {
                let found = format!("duplicate key {key:?}");
                return Err(de::Error::invalid_value(de::Unexpected::Other(&found), &"a --- between two objects"));
            }
            self.text.push(b':');
            fields.next_value_seed(self.inner())?;
            self.text.push(b',');
        }
        self.close(b'}');
        Ok(())
    }
}

/// The path of the first key that a mapping repeats, given compact JSON text.
pub fn repeated_key(json: &str) -> Option<String> {
    if json.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
        let mut items = items.into_iter().enumerate();
        return items.find_map(|(index, item)| Some(format!("[{index}]{}", repeated_key(item.get())?)));
    }
    let fields = serde_json::Deserializer::from_str(json).deserialize_map(Fields).ok()?;
    let mut keys = BTreeSet::new();
    fields.iter().find_map(|(key, value)| {
        let below = if keys.insert(key) { repeated_key(value.get())? } else { String::new() };
        Some(format!(".{key}{below}"))
    })
}

/// Reads the fields of a mapping as they are written.
struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose()).collect()
    }
}
