//! What Kubernetes says of a connection, worked out directly from the objects'
//! JSON. It shares no code with the program.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::objects::{name, policy, text};

pub struct Probe<'a> {
    pub from: IpAddr,
    pub to: IpAddr,
    /// As the API spells it.
    pub protocol: &'a str,
    pub port: u16,
}

pub struct Reference<'a>(pub &'a [Value]);

/// A direction's rules, its policy type, and its peers.
type Fields = (&'static str, &'static str, &'static str);
const INGRESS: Fields = ("ingress", "Ingress", "from");
const EGRESS: Fields = ("egress", "Egress", "to");

/// The objects with each staged policy applied as a NetworkPolicy.
pub fn with_staged_enforced(objects: &[Value]) -> Vec<Value> {
    let (staged, mut others): (Vec<_>, Vec<_>) =
        objects.iter().cloned().partition(|it| it["kind"] == "StagedNetworkPolicy");
    others.retain(|it| !is_of_namespace_tier(it) || staged.iter().all(|next| name(next) != name(it)));
    others.extend(staged.iter().map(|it| policy(&name(it), it["spec"].clone())));
    others
}

fn is_of_namespace_tier(object: &Value) -> bool {
    object["kind"] == "NetworkPolicy" || object["kind"] == "ExtendedNetworkPolicy"
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let exact = selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value);
    exact
        && list(&selector["matchExpressions"]).iter().all(|expression| {
            let value = &labels[expression["key"].as_str().unwrap()];
            match expression["operator"].as_str().unwrap() {
                "In" => list(&expression["values"]).contains(value),
                "NotIn" => !list(&expression["values"]).contains(value),
                "Exists" => !value.is_null(),
                _ => value.is_null(),
            }
        })
}

fn in_cidr(cidr: &Value, address: IpAddr) -> bool {
    let (base, length) = cidr.as_str().unwrap().split_once('/').unwrap();
    let bits = |address| match address {
        IpAddr::V4(address) => format!("4{:032b}", address.to_bits()),
        IpAddr::V6(address) => format!("6{:0128b}", address.to_bits()),
    };
    bits(address).starts_with(&bits(base.parse().unwrap())[..=length.parse().unwrap()])
}

pub fn is_networked(pod: &Value) -> bool {
    pod["kind"] == "Pod" && pod["spec"]["hostNetwork"] != true && pod["status"]["phase"] == "Running"
}

impl Reference<'_> {
    pub fn egress(&self, probe: &Probe) -> bool {
        self.verdict(probe, EGRESS, probe.from, probe.to).is_none_or(|(_, allows)| allows)
    }

    pub fn ingress(&self, probe: &Probe) -> bool {
        self.verdict(probe, INGRESS, probe.to, probe.from).is_none_or(|(_, allows)| allows)
    }

    /// Whether the NetworkPolicy tier is what denies its egress, and its ingress.
    pub fn is_denied_by_isolation(&self, probe: &Probe) -> [bool; 2] {
        [self.verdict(probe, EGRESS, probe.from, probe.to), self.verdict(probe, INGRESS, probe.to, probe.from)]
            .map(|verdict| verdict == Some(("NetworkPolicy", false)))
    }

    /// The tier that decides, if one does, and whether it allows.
    fn verdict(
        &self,
        probe: &Probe,
        (rules, policy_type, peers): Fields,
        subject: IpAddr,
        peer: IpAddr,
    ) -> Option<(&str, bool)> {
        let pod = self.pod(subject)?;
        let tier = |tier: &str| {
            let is_in_tier = |policy: &&Value| match policy["kind"].as_str().unwrap() {
                "AdminNetworkPolicy" => tier == "Admin",
                "BaselineAdminNetworkPolicy" => tier == "Baseline",
                _ => policy["spec"]["tier"] == tier,
            };
            let governs = |policy: &&Value| self.in_cluster_peer(&policy["spec"]["subject"], subject);
            let mut policies: Vec<_> = self.0.iter().filter(is_in_tier).filter(governs).collect();
            policies.sort_by_key(|policy| {
                let priority = policy["spec"]["priority"].as_u64().unwrap_or(u64::MAX);
                (priority, policy["kind"] != "ClusterNetworkPolicy", text(policy, "name"))
            });
            let action = policies.iter().flat_map(|policy| list(&policy["spec"][rules])).find_map(|rule| {
                let action = if rule["action"] == "Allow" { "Accept" } else { rule["action"].as_str().unwrap() };
                if action != "Accept" && list(&rule[peers]).iter().any(|peer| peer.get("domainNames").is_some()) {
                    return Some("Deny");
                }
                let on_port = rule
                    .get("protocols")
                    .is_none_or(|protocols| list(protocols).iter().any(|protocol| self.in_protocol(protocol, probe)))
                    && rule
                        .get("ports")
                        .is_none_or(|ports| list(ports).iter().any(|port| self.in_admin_port(port, probe)));
                (on_port && list(&rule[peers]).iter().any(|wanted| self.in_cluster_peer(wanted, peer)))
                    .then_some(action)
            });
            action.filter(|action| *action != "Pass").map(|action| action == "Accept")
        };
        let namespaced = || {
            let isolates = |policy: &&Value| {
                let spec = &policy["spec"];
                let by_default = rules == "ingress" || !list(&spec["egress"]).is_empty();
                let governs =
                    spec.get("policyTypes").map_or(by_default, |types| list(types).contains(&json!(policy_type)));
                governs
                    && text(policy, "namespace") == text(pod, "namespace")
                    && selects(&spec["podSelector"], &pod["metadata"]["labels"])
            };
            let policies: Vec<_> = self.0.iter().filter(|it| is_of_namespace_tier(it)).filter(isolates).collect();
            let allows = |rule: &Value| {
                let (wanted, ports) = (list(&rule[peers]), list(&rule["ports"]));
                (wanted.is_empty()
                    || wanted.iter().any(|wanted| self.in_extended_peer(wanted, text(pod, "namespace"), peer, probe)))
                    && (ports.is_empty() || ports.iter().any(|port| self.in_port(port, probe)))
            };
            let own_node = rules == "ingress"
                && self
                    .kind("Node")
                    .any(|node| node["metadata"]["name"] == pod["spec"]["nodeName"] && has_address(node, peer));
            (!policies.is_empty())
                .then(|| own_node || policies.iter().flat_map(|policy| list(&policy["spec"][rules])).any(allows))
        };
        let ordered = |name| Some(name).zip(tier(name));
        ordered("Admin").or_else(|| Some("NetworkPolicy").zip(namespaced())).or_else(|| ordered("Baseline"))
    }

    fn kind(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    fn pod(&self, address: IpAddr) -> Option<&Value> {
        self.0.iter().find(|pod| is_networked(pod) && has_pod_address(pod, address))
    }

    fn namespace_labels(&self, pod: &Value) -> Value {
        let namespace =
            self.kind("Namespace").find(|namespace| text(namespace, "name") == text(pod, "namespace")).unwrap();
        let mut labels = namespace["metadata"]["labels"].clone();
        labels["kubernetes.io/metadata.name"] = text(pod, "namespace").into();
        labels
    }

    fn in_extended_peer(&self, peer: &Value, home: &str, address: IpAddr, probe: &Probe) -> bool {
        let is_of =
            |object: &Value, wanted: &Value| text(object, "namespace") == wanted["namespace"].as_str().unwrap_or(home);
        let is_backend = |service: &Value| {
            self.kind("EndpointSlice").any(|slice| {
                is_of(slice, service)
                    && slice["metadata"]["labels"]["kubernetes.io/service-name"] == service["name"]
                    && list(&slice["endpoints"]).iter().any(|endpoint| endpoint["addresses"][0] == address.to_string())
                    && list(&slice["ports"]).iter().any(|port| self.in_port(port, probe))
            })
        };
        let (key, value) = peer.as_object().unwrap().iter().next().unwrap();
        match key.as_str() {
            "apiServer" => is_backend(&json!({"namespace": "default", "name": "kubernetes"})),
            "service" => is_backend(value),
            "serviceAccount" => self.pod(address).is_some_and(|pod| {
                is_of(pod, value) && value["name"] == pod["spec"]["serviceAccountName"].as_str().unwrap_or("default")
            }),
            "domainNames" | "nodes" => self.in_cluster_peer(peer, address),
            _ => self.in_peer(peer, home, address),
        }
    }

    fn in_peer(&self, peer: &Value, home: &str, address: IpAddr) -> bool {
        if let Some(block) = peer.get("ipBlock") {
            return in_cidr(&block["cidr"], address)
                && !list(&block["except"]).iter().any(|hole| in_cidr(hole, address));
        }
        // Under ovn-kubernetes, a NetworkPolicy's peer with a `podSelector` takes host-network pods too.
        let takes_host_network = !home.is_empty() && peer.get("podSelector").is_some();
        let is_on_host_network = |pod: &&Value| pod["spec"]["hostNetwork"] == true && has_pod_address(pod, address);
        let on_host_network = self.0.iter().filter(is_on_host_network).filter(|_| takes_host_network);
        self.pod(address).into_iter().chain(on_host_network).any(|pod| {
            let in_namespace = peer
                .get("namespaceSelector")
                .map_or(text(pod, "namespace") == home, |selector| selects(selector, &self.namespace_labels(pod)));
            in_namespace && selects(&peer["podSelector"], &pod["metadata"]["labels"])
        })
    }

    fn in_cluster_peer(&self, peer: &Value, address: IpAddr) -> bool {
        let (key, value) = peer.as_object().unwrap().iter().next().unwrap();
        match key.as_str() {
            // No name resolves in these tests.
            "domainNames" => false,
            "networks" => list(value).iter().any(|cidr| in_cidr(cidr, address)),
            "nodes" => {
                self.kind("Node").any(|node| selects(value, &node["metadata"]["labels"]) && has_address(node, address))
            }
            "namespaces" => self.in_peer(&json!({"namespaceSelector": value}), "", address),
            _ => self.in_peer(
                &json!({"namespaceSelector": value["namespaceSelector"], "podSelector": value["podSelector"]}),
                "",
                address,
            ),
        }
    }

    fn in_port(&self, port: &Value, probe: &Probe) -> bool {
        let number = u64::from(probe.port);
        port["protocol"].as_str().unwrap_or("TCP") == probe.protocol
            && match port["port"].as_u64() {
                Some(first) => (first..=port["endPort"].as_u64().unwrap_or(first)).contains(&number),
                None => port["port"].is_null() || self.is_named(&port["port"], probe),
            }
    }

    fn in_protocol(&self, protocol: &Value, probe: &Probe) -> bool {
        let (port, number) = (&protocol[probe.protocol.to_lowercase()]["destinationPort"], Some(u64::from(probe.port)));
        let (start, end) = (port["range"]["start"].as_u64(), port["range"]["end"].as_u64());
        port["number"].as_u64() == number
            || (start <= number && number <= end)
            || protocol.get("destinationNamedPort").is_some_and(|name| self.is_named(name, probe))
    }

    fn in_admin_port(&self, port: &Value, probe: &Probe) -> bool {
        let (key, value) = port.as_object().unwrap().iter().next().unwrap();
        let bounds = match key.as_str() {
            "namedPort" => return self.is_named(value, probe),
            "portNumber" => ["port", "port"],
            _ => ["start", "end"],
        };
        let [first, last] = bounds.map(|field| value[field].as_u64().unwrap());
        value["protocol"] == probe.protocol && (first..=last).contains(&probe.port.into())
    }

    fn is_named(&self, name: &Value, probe: &Probe) -> bool {
        self.pod(probe.to).is_some_and(|pod| {
            let sidecars =
                list(&pod["spec"]["initContainers"]).iter().filter(|container| container["restartPolicy"] == "Always");
            let mut ports =
                list(&pod["spec"]["containers"]).iter().chain(sidecars).flat_map(|container| list(&container["ports"]));
            ports.any(|port| {
                port["name"] == *name
                    && port["containerPort"] == probe.port
                    && port["protocol"].as_str().unwrap_or("TCP") == probe.protocol
            })
        })
    }
}

fn has_pod_address(pod: &Value, address: IpAddr) -> bool {
    list(&pod["status"]["podIPs"]).iter().any(|entry| entry["ip"] == address.to_string())
}

fn has_address(node: &Value, address: IpAddr) -> bool {
    list(&node["status"]["addresses"]).iter().any(|entry| entry["address"] == address.to_string())
}
