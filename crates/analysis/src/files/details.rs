//! What some commands tell about an object, and its record lacks because no verdict depends on it.

use std::collections::BTreeMap;

use model::kinds::known::STAGED_NETWORK_POLICY;
use model::kinds::workload_name;
use model::objects::{Direction, Id, L4Port, Name, Protocol};
use serde_json::Value;

use super::lines::{Location, Position};
use crate::ENFORCED_KINDS;

/// Lists the findings of `lint` that an object's owner accepts.
pub const ACCEPT_ANNOTATION: &str = "ovn-netpol.io/accept";

/// The kinds that make the API server call a Service, each with its version and its plural.
pub const WEBHOOK_KINDS: [(&str, &str, &str); 3] = [
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"),
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
    ("apiregistration.k8s.io/v1", "APIService", "apiservices"),
];

/// By namespace and `kind/name`.
#[derive(Default)]
pub struct Details(BTreeMap<(Name, Name), ObjectDetails>);

#[derive(Clone, Default)]
pub struct ObjectDetails {
    pub(super) position: Option<Position>,
    /// The items of the annotation, on the object and on its pod templates.
    pub accepted: Vec<String>,
    /// The directions for which it has rules.
    pub written_directions: Vec<Direction>,
    /// With a name or without.
    pub container_ports: Vec<L4Port>,
    /// The namespace and name of each Service that it refers to as a webhook does.
    services: Vec<(Name, Name)>,
}

impl ObjectDetails {
    pub fn of(document: &Value) -> Self {
        let has_rules = |it: &Direction| document["spec"][it.as_str()].as_array().is_some_and(|it| !it.is_empty());
        let written_directions = Direction::BOTH.into_iter().filter(has_rules).collect();
        let mut details = Self { written_directions, ..Self::default() };
        details.gather(document);
        details
    }

    fn gather(&mut self, value: &Value) {
        let accepted = value["annotations"][ACCEPT_ANNOTATION].as_str().unwrap_or_default();
        self.accepted.extend(accepted.split([',', ' ', '\n']).filter(|it| !it.is_empty()).map(str::to_owned));
        let port = value["containerPort"].as_u64().and_then(|number| u16::try_from(number).ok());
        let protocol = Protocol::from_api(value["protocol"].as_str().filter(|it| !it.is_empty()));
        self.container_ports.extend(port.zip(protocol).map(|(port, protocol)| L4Port { protocol, port }));
        let [namespace, name] = ["namespace", "name"].map(|key| value["service"][key].as_str().map(Name::from));
        self.services.extend(namespace.zip(name));
        match value {
            Value::Object(fields) => fields.values().for_each(|value| self.gather(value)),
            Value::Array(items) => items.iter().for_each(|item| self.gather(item)),
            _ => {}
        }
    }

    pub fn location(&self) -> Option<Location> {
        self.position.as_ref().map(Position::location)
    }
}

impl Details {
    pub fn add(&mut self, kind: &str, namespace: &str, name: &str, details: ObjectDetails) {
        self.0.insert((namespace.into(), workload_name(kind, name)), details);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&(Name, Name), &ObjectDetails)> {
        self.0.iter()
    }

    pub fn of(&self, id: &Id) -> Option<&ObjectDetails> {
        self.of_workload(&id.namespace, &workload_name(&id.kind.to_string(), &id.name))
    }

    pub fn of_workload(&self, namespace: &Name, workload: &Name) -> Option<&ObjectDetails> {
        self.0.get(&(namespace.clone(), workload.clone()))
    }

    /// The namespace and name of each Service that the API server calls.
    pub fn webhooks(&self) -> impl Iterator<Item = &(Name, Name)> {
        self.0.iter().take_while(|((namespace, _), _)| namespace.is_empty()).flat_map(|(_, details)| &details.services)
    }

    /// That of one of a policy's rules or, given none, of the policy.
    pub fn locate(&self, policy: &Id, rule: Option<(Direction, usize)>) -> Option<Location> {
        let position = self.of(policy)?.position.as_ref()?;
        Some(rule.map_or_else(|| position.location(), |(it, index)| position.location_in_spec(it.as_str(), index)))
    }

    /// Lets each staged policy take the place of the enforced ones with its name.
    pub fn enforce_staged(&mut self) {
        let prefix = workload_name(&STAGED_NETWORK_POLICY.to_string(), "");
        let staged: Vec<_> = self.0.extract_if(.., |(_, name), _| name.starts_with(&*prefix)).collect();
        for ((namespace, name), details) in staged {
            for kind in ENFORCED_KINDS {
                self.add(&kind.kind.to_string(), &namespace, &name[prefix.len()..], details.clone());
            }
        }
    }
}
