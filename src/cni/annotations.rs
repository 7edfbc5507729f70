//! The annotations that mean something to us. The others are skipped without being copied.

use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::{kube_ovn, ovn_kubernetes};
use crate::objects::LOG_ANNOTATION;

#[derive(Default)]
pub struct Annotations(Vec<(&'static str, String)>);

impl Annotations {
    /// Empty if the object has no such annotation.
    pub fn get(&self, key: &str) -> &str {
        self.0.iter().find(|(found, _)| *found == key).map_or("", |(_, value)| value)
    }
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Annotations {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a mapping of annotations")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let mut wanted =
                ovn_kubernetes::ANNOTATIONS.into_iter().chain(kube_ovn::ANNOTATIONS).chain([LOG_ANNOTATION]);
            match wanted.find(|wanted| *wanted == key) {
                Some(key) => self.0.push((key, map.next_value()?)),
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(self)
    }
}
