//! The annotations that mean something to us.

#[derive(Default)]
pub struct Annotations(pub(super) Vec<(String, String)>);

impl Annotations {
    /// Empty if the object has no such annotation.
    pub fn get(&self, key: &str) -> &str {
        self.find(key).unwrap_or_default()
    }

    pub fn find(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(found, _)| *found == key).map(|(_, value)| value.as_str())
    }

    /// The annotations whose keys end so, each with the start of its key.
    pub fn ending_in(&self, suffix: &str) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(move |(key, value)| Some((key.strip_suffix(suffix)?, value.as_str())))
    }
}
