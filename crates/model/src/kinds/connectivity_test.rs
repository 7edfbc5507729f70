//! ConnectivityTest. It is read from files alone, so whatever is wrong with one is an error.

use anyhow::{anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::descriptor::read_fields;
use super::network_policy::{PeerSpec, PortSpec, rule};
use crate::cni::Cni;
use crate::fields::{Metadata, Problems, indexed};
use crate::objects::{Assertion, ConnectivityTest, Expectation, Peer, PeerSet, Rule, Selector};

pub const TEST_API_VERSION: &str = "ovn-netpol.io/v1alpha1";
pub const TEST_KIND: &str = "ConnectivityTest";

#[derive(Deserialize)]
struct TestResource {
    metadata: Metadata,
    spec: TestSpec,
}

#[derive(Deserialize)]
struct TestSpec {
    #[serde(default)]
    assertions: Vec<AssertionSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AssertionSpec {
    name: Option<String>,
    expect: Option<Expectation>,
    from: Vec<PeerSpec>,
    to: Vec<PeerSpec>,
    except_from: Vec<PeerSpec>,
    except_to: Vec<PeerSpec>,
    ports: Vec<PortSpec>,
}

pub fn decode_test(document: &Value, cni: &dyn Cni) -> anyhow::Result<ConnectivityTest> {
    let mut unknown = Vec::new();
    let TestResource { metadata, spec } =
        read_fields(document, &mut |field| unknown.push(field)).map_err(|error| anyhow!(error))?;
    if let Some(field) = unknown.iter().find(|field| field.starts_with("spec.")) {
        bail!("{}: unknown field", field.escape_debug());
    }
    ensure!(!spec.assertions.is_empty(), "spec.assertions: at least one assertion is required");
    let home = Selector::namespace(&metadata.namespace);
    let assertions = indexed("spec.assertions", &spec.assertions).map(|(field, it)| it.convert(&field, &home, cni));
    let assertions = assertions.collect::<Result<_, _>>()?;
    Ok(ConnectivityTest { namespace: metadata.namespace, name: metadata.name, assertions })
}

impl AssertionSpec {
    fn convert(&self, field: &str, home: &Selector, cni: &dyn Cni) -> anyhow::Result<Assertion> {
        let mut problems = Problems::default();
        let mut side = |[key, except_key]: [&str; 2], peers: &[PeerSpec], except: &[PeerSpec]| {
            let mut convert = |key, peers| rule(field, key, peers, &[], home, cni, &mut problems).peers;
            // Only the pods on the pod network are governed, so only those are asserted about.
            let peers = convert(key, peers).into_iter().map(|peer| match peer {
                Peer::Selected(selection) => Peer::Selected(selection.on(&selection.networks)),
                other => other,
            });
            let except = if except.is_empty() { Box::default() } else { convert(except_key, except) };
            PeerSet { peers: peers.collect(), except }
        };
        let sides = [
            side(["from", "exceptFrom"], &self.from, &self.except_from),
            side(["to", "exceptTo"], &self.to, &self.except_to),
        ];
        let Rule { ports, named_ports, .. } =
            rule(field, "", &[] as &[PeerSpec], &self.ports, home, cni, &mut problems);
        if let Some(problem) = problems.into_first_few().first() {
            bail!("{}: {}", problem.field, problem.message);
        }
        let Some(expect) = self.expect else { bail!("{field}.expect: Allowed or Denied is required") };
        let name = self.name.clone().unwrap_or_else(|| field.trim_start_matches("spec.").to_owned());
        Ok(Assertion { name, expect, sides, ports, named_ports })
    }
}
