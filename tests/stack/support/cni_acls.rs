//! The ACLs that the tests write in place of a CNI, for its own objects. `hack/test-cni` compares them with the real ones.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::objects::text;
use super::rpc::{Rpc, atoms, lookup};
use super::site::Site;
use super::tenants::JOIN_RANGES;

/// The keys of `external_ids` by which the commands know what an ACL is for.
const TELLING_KEYS: [&str; 5] = ["parent", "subnet", "k8s.ovn.org/owner-type", "k8s.ovn.org/name", "rule-index"];
pub const DENY_ALL: &str = "kubeovn_deny_all";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CniAcl {
    /// A switch or a port group.
    pub holder: String,
    direction: String,
    tier: u64,
    priority: u64,
    r#match: String,
    action: String,
    ids: BTreeMap<String, String>,
}

impl CniAcl {
    fn of_kube_ovn(holder: &str, direction: &str, (tier, priority): (u64, u64), r#match: String, action: &str) -> Self {
        let ids = [("parent".to_owned(), holder.to_owned())].into();
        Self {
            holder: holder.to_owned(),
            direction: direction.to_owned(),
            tier,
            priority,
            r#match,
            action: action.to_owned(),
            ids,
        }
    }

    /// The operations that insert it, in a transaction in which it has this number.
    pub fn insertion(&self, number: usize) -> [Value; 3] {
        let Self { holder, direction, tier, priority, r#match, action, ids } = self;
        let row = json!({
            "direction": direction, "tier": tier, "priority": priority, "match": r#match, "action": action,
            "external_ids": ["map", Vec::from_iter(ids)],
        });
        let attach = |table| {
            let mutation = json!(["acls", "insert", ["named-uuid", format!("acl{number}")]]);
            json!({"op": "mutate", "table": table, "where": [["name", "==", holder]], "mutations": [mutation]})
        };
        [
            json!({"op": "insert", "table": "ACL", "uuid-name": format!("acl{number}"), "row": row}),
            attach("Port_Group"),
            attach("Logical_Switch"),
        ]
    }
}

/// Those that a real CNI has written for such objects. The group of a namespace gets the name that `expected` gives it.
#[allow(dead_code, reason = "only the tests beside the real CNIs use it")]
pub fn stored(site: &Site) -> BTreeSet<CniAcl> {
    let selects =
        ["ACL", "Port_Group", "Logical_Switch"].map(|table| json!({"op": "select", "table": table, "where": []}));
    let results = Rpc::connect(&site.path("ovnnb_db.sock")).transact(selects);
    let [acls, groups, switches] = [0, 1, 2].map(|table| results[table]["rows"].as_array().unwrap());
    let read = |acl: &Value| {
        let holder = groups.iter().chain(switches).find(|it| atoms(&it["acls"]).contains(&atoms(&acl["_uuid"])[0]))?;
        let ids = TELLING_KEYS
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), lookup(&acl["external_ids"], key)?.to_owned())));
        let (ids, word) = (BTreeMap::from_iter(ids), |row: &Value, column| atoms(&row[column])[0].to_owned());
        let name = match ids.get("k8s.ovn.org/owner-type") {
            Some(owner) if owner == "EgressFirewall" => namespace_group(&ids["k8s.ovn.org/name"]),
            None if ids.contains_key("parent") => word(holder, "name"),
            _ => return None,
        };
        let [tier, priority] = ["tier", "priority"].map(|column| acl[column].as_u64().unwrap());
        let r#match = word(acl, "match").replace(&word(holder, "name"), &name);
        Some(CniAcl {
            holder: name,
            direction: word(acl, "direction"),
            tier,
            priority,
            r#match,
            action: word(acl, "action"),
            ids,
        })
    };
    acls.iter().filter_map(read).collect()
}

pub fn namespace_group(namespace: &str) -> String {
    format!("pods_of_{namespace}")
}

pub fn security_group(name: &str) -> String {
    format!("ovn.sg.{name}").replace('-', ".")
}

/// `nodes` has each node's name and address.
pub fn expected(objects: &[Value], nodes: &[(&str, String)]) -> BTreeSet<CniAcl> {
    let mut acls = BTreeSet::new();
    for object in objects {
        let (name, spec) = (text(object, "name"), &object["spec"]);
        match object["kind"].as_str().unwrap() {
            "Subnet" => acls.extend(of_subnet(name, spec)),
            "SecurityGroup" => acls.extend(of_security_group(name, spec)),
            "EgressFirewall" => acls.extend(of_firewall(text(object, "namespace"), spec, nodes)),
            _ => {}
        }
    }
    acls
}

fn word<'a>(value: &'a Value, key: &str) -> &'a str {
    value[key].as_str().unwrap()
}

fn ip(range: &str) -> &'static str {
    if range.contains(':') { "ip6" } else { "ip4" }
}

fn of_subnet(name: &str, spec: &Value) -> Vec<CniAcl> {
    let acl =
        |direction, priority, r#match, action| CniAcl::of_kube_ovn(name, direction, (2, priority), r#match, action);
    let between = |from: &str, to: &str| format!("{0}.src == {from} && {0}.dst == {to}", ip(from));
    let (mut private, mut own) = (vec![acl("to-lport", 1000, "ip".to_owned(), "drop")], Vec::new());
    for (range, nodes) in word(spec, "cidrBlock").split(',').zip(JOIN_RANGES) {
        let allowed = spec["allowSubnets"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
        let allowed = allowed
            .filter(|it| ip(it) == ip(range))
            .map(|it| format!("({}) || ({})", between(range, it), between(it, range)));
        private.extend(allowed.chain([between(range, range)]).map(|it| acl("to-lport", 1001, it, "allow-related")));
        private.push(acl("to-lport", 3000, format!("{}.src == {nodes}", ip(nodes)), "allow-related"));
        if spec["allowEWTraffic"] == true {
            own.extend(
                ["from-lport", "to-lport"].map(|direction| acl(direction, 1900, between(range, range), "allow")),
            );
        }
    }
    let written = spec["acls"].as_array().unwrap().iter();
    own.extend(written.map(|it| {
        acl(word(it, "direction"), it["priority"].as_u64().unwrap(), word(it, "match").to_owned(), word(it, "action"))
    }));
    own.iter_mut().for_each(|acl| drop(acl.ids.insert("subnet".to_owned(), name.to_owned())));
    own.into_iter().chain(private.into_iter().filter(|_| spec["private"] == true)).collect()
}

fn of_security_group(name: &str, spec: &Value) -> Vec<CniAcl> {
    let (group, all, own_tier) = (security_group(name), security_group(DENY_ALL), 2 + spec["tier"].as_u64().unwrap());
    let members = |name: &str, family: &str| format!("${}.associated.v{family}", security_group(name));
    let mut acls = Vec::new();
    for (rules, direction, port, peer) in
        [("ingressRules", "to-lport", "outport", "src"), ("egressRules", "from-lport", "inport", "dst")]
    {
        let acl = |rank, traffic: &str, action| {
            CniAcl::of_kube_ovn(&group, direction, rank, format!("{port} == @{group} && {traffic}"), action)
        };
        let ([v4, v6], discovery) =
            if peer == "src" { ([(67, 68), (547, 546)], 134) } else { ([(68, 67), (546, 547)], 133) };
        let essentials = [
            "arp".to_owned(),
            format!("icmp6.type == {{130, {discovery}, 135, 136}} && icmp6.code == 0 && ip.ttl == 255"),
            format!("udp.src == {} && udp.dst == {} && ip4", v4.0, v4.1),
            format!("udp.src == {} && udp.dst == {} && ip6", v6.0, v6.1),
            "ip.proto == 112".to_owned(),
        ];
        for tier in [2, 3] {
            acls.extend(essentials.iter().map(|traffic| acl((tier, 2005), traffic, "allow-related")));
            acls.push(CniAcl::of_kube_ovn(&all, direction, (tier, 2003), format!("{port} == @{all} && ip"), "drop"));
        }
        for family in ["4", "6"].into_iter().filter(|_| spec["allowSameGroupTraffic"] == true) {
            acls.push(acl(
                (own_tier, 2004),
                &format!("ip{family} && ip{family}.{peer} == {}", members(name, family)),
                "allow-related",
            ));
        }
        for rule in spec[rules].as_array().unwrap() {
            let family = &word(rule, "ipVersion")[3..];
            let remote = rule["remoteSecurityGroup"]
                .as_str()
                .map_or(word(rule, "remoteAddress").to_owned(), |it| members(it, family));
            let traffic = match word(rule, "protocol") {
                "all" => String::new(),
                "icmp" => format!(" && icmp{family}"),
                protocol => format!(" && {} <= {protocol}.dst <= {}", rule["portRangeMin"], rule["portRangeMax"]),
            };
            let action = if rule["policy"] == "allow" { "allow-related" } else { word(rule, "policy") };
            let rank = (own_tier, 18484 - rule["priority"].as_u64().unwrap());
            acls.push(acl(rank, &format!("ip{family} && ip{family}.{peer} == {remote}{traffic}"), action));
        }
    }
    acls
}

fn of_firewall(namespace: &str, spec: &Value, nodes: &[(&str, String)]) -> Vec<CniAcl> {
    let pod_ranges: &[_] = match namespace {
        "red" => &["10.128.0.0/16", "fd00:10::/48"],
        "green" => &["10.201.0.0/23"],
        _ => &["10.201.0.0/24"],
    };
    let acl = |(index, rule): (usize, &Value)| {
        let node = || {
            &nodes.iter().find(|(name, _)| rule["to"]["nodeSelector"]["matchLabels"]["name"] == *name).unwrap().1[..]
        };
        let range = rule["to"]["cidrSelector"].as_str().unwrap_or_else(node);
        let inside = pod_ranges.iter().filter(|it| range.ends_with("/0") && ip(it) == ip(range));
        let except: String = inside.map(|it| format!(" && {}.dst != {it}", ip(it))).collect();
        let ports = rule["ports"].as_array().map_or(String::new(), |ports| {
            format!(
                " && ((udp && ( udp.dst == {} )) || (tcp && ( tcp.dst == {} )))",
                ports[0]["port"], ports[1]["port"]
            )
        });
        let (holder, action) = (namespace_group(namespace), if rule["type"] == "Allow" { "allow" } else { "drop" });
        let ids = TELLING_KEYS[2..].iter().zip(["EgressFirewall", namespace, &index.to_string()].map(str::to_owned));
        let r#match = format!("({}.dst == {range}{except}) && inport == @{holder}{ports}", ip(range));
        let ids = ids.map(|(key, value)| ((*key).to_owned(), value)).collect();
        CniAcl { ids, ..CniAcl::of_kube_ovn(&holder, "to-lport", (2, 10000 - index as u64), r#match, action) }
    };
    spec["egress"].as_array().unwrap().iter().enumerate().map(acl).collect()
}
