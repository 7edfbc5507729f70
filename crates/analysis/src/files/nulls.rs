//! Gives nulls and empty strings the meaning that the API server gives them.

use serde_json::{Value, json};

const LABEL_MAPS: [&str; 3] = ["labels", "matchLabels", "selector"];
const LISTS_OF_STRINGS: [&str; 3] = ["values", "policyTypes", "except"];

#[derive(Clone, Copy, PartialEq)]
pub enum Schema {
    /// The server decodes the kind into Go structs, in which a null is an empty value.
    BuiltIn,
    /// The same, for a Service.
    Service,
    /// The server drops a null field, and refuses a null item.
    Crd,
}

/// Returns a warning for each null that may not mean what its author thinks.
pub fn resolve(document: &mut Value, schema: Schema) -> Vec<String> {
    let mut resolver = Resolver { schema, warnings: Vec::new() };
    resolver.resolve("", document);
    resolver.warnings
}

struct Resolver {
    schema: Schema,
    warnings: Vec<String>,
}

impl Resolver {
    fn resolve(&mut self, key: &str, value: &mut Value) {
        match value {
            Value::Object(fields) => {
                let is_label_map = LABEL_MAPS.contains(&key);
                if is_label_map {
                    for (label, value) in
                        fields.iter_mut().filter(|(name, _)| !name.starts_with("match") || key != "selector")
                    {
                        self.resolve_label(label, value);
                    }
                }
                // The port of a container or a Service has a default protocol. A policy's refuses an empty one.
                let takes_default = fields.contains_key("containerPort") || self.schema == Schema::Service;
                fields.retain(|name, value| !(value.is_null() || takes_default && name == "protocol" && value == ""));
                fields.iter_mut().for_each(|(key, value)| self.resolve(key, value));
            }
            Value::Array(items) => {
                for item in items {
                    self.resolve_item(key, item);
                    self.resolve("", item);
                }
            }
            _ => {}
        }
    }

    fn resolve_label(&mut self, label: &str, value: &mut Value) {
        if !value.is_null() {
            return;
        }
        let effect = if self.schema != Schema::Crd {
            *value = json!("");
            "The server stores \"\", but client-side apply drops the label"
        } else {
            "The server drops the label"
        };
        self.warnings.push(format!("the label {label:?} is null. {effect}. Write \"\" for an empty value"));
    }

    fn resolve_item(&mut self, list: &str, item: &mut Value) {
        if !item.is_null() || self.schema == Schema::Crd {
            return;
        }
        *item = if LISTS_OF_STRINGS.contains(&list) { json!("") } else { json!({}) };
        if ["ingress", "egress"].contains(&list) {
            self.warnings.push(format!("{list} has an empty item, which is a rule that allows everything"));
        }
    }
}
