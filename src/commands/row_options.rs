//! The flags that decide which rows there are. `run` publishes them for the other commands.
//!
//! A flag that was not given is `None`, so that it can be inherited. `settings` supplies the defaults.

use std::net::IpAddr;
use std::sync::Arc;

use clap::Args;
use engine::compile::Form;
use engine::index::{Budget, DnsRanges, Settings};
use ipnet::IpNet;
use model::cni::{Cni, CniName, GatewayCheck, KubeOvn, NpEnforcement, OvnKubernetes};
use model::kinds;
use model::objects::Kind;

use super::options::{object_name, one_of};

#[derive(Args, Default)]
#[command(next_help_heading = "Rows (on a live cluster, the defaults are the running controller's)")]
pub struct RowOptions {
    /// The kinds of policy to enforce; the others are left to the CNI [default: all; check and verify inherit it]
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = kinds::find_policy_kind)]
    pub enforce: Option<Vec<Kind>>,
    /// The CNI that owns the switches and ports [default: ovn-kubernetes]
    #[arg(long, value_parser = one_of::<CniName>())]
    cni: Option<CniName>,
    /// ovn-kubernetes: the source of a pod's call to itself through a Service [default: 169.254.169.5,169.254.0.5,fd69::5]
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    hairpin_address: Option<Vec<IpAddr>>,
    /// ovn-kubernetes: each of these namespaces that exists stands for the nodes; empty for none [default: ovn-host-network,openshift-host-network]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    host_network_namespace: Option<Vec<String>>,
    /// ovn-kubernetes: the subnets of the join switch [default: 100.64.0.0/16,fd98::/64]
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    join_subnet: Option<Vec<IpNet>>,
    /// ovn-kubernetes: isolated pods still pass ICMP [default: if the CNI's own rows say so]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    allow_icmp: Option<bool>,
    /// ovn-kubernetes: the default network has no overlay [default: if the CNI's own rows say so]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    no_overlay: Option<bool>,
    /// kube-ovn: a gateway or DHCP server outside OVN, as underlay subnets have
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    gateway_address: Option<Vec<IpAddr>>,
    /// kube-ovn: how a starting pod checks its IPv4 gateway; up to Kube-OVN 1.14.0 it is a ping [default: arp]
    #[arg(long, value_parser = one_of::<GatewayCheck>(), value_name = "FORM")]
    gateway_check: Option<GatewayCheck>,
    /// kube-ovn: as its flag of this name; lax isolation drops only TCP, UDP and SCTP [default: standard]
    #[arg(long, value_parser = one_of::<NpEnforcement>(), value_name = "MODE")]
    np_enforcement: Option<NpEnforcement>,
    /// kube-ovn: as its flag of this name; the default VPC [default: ovn-cluster]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    cluster_router: Option<String>,
    /// Let a new pod pass no IP traffic until its policies are committed (OVN 23.06 or later)
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    strict_admission: Option<bool>,
    /// What one namespace's policies may cost [default: rules=1500,terms=25000,overlap=2000,numbers-per-pod=8,numbers-per-namespace=64]
    #[arg(long, value_name = "LIMIT=NUMBER,...")]
    namespace_budget: Option<Budget>,
    /// Packets a second that each ACL may log [default: 20]
    #[arg(long, value_name = "PACKETS", value_parser = clap::value_parser!(u32).range(1..))]
    acl_log_rate: Option<u32>,
    /// Let domain names lead to these addresses, even if they are inside the cluster
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    dns_allow_cidr: Option<Vec<IpNet>>,
    /// Ranges that are inside the cluster, beside those that its objects show
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    cluster_cidr: Option<Vec<IpNet>>,
    /// The namespace of our DNSNameResolver objects, where that kind has one [default: ovn-netpol]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    dns_resolver_namespace: Option<String>,
}

impl RowOptions {
    pub fn for_cni(cni: Option<CniName>) -> Self {
        Self { cni, ..Self::default() }
    }

    /// Fills in the flags that were not given from the controller's. Returns their names.
    pub fn inherit(&mut self, controller: Self) -> Vec<String> {
        fill_in!(self from controller: enforce, cni, hairpin_address, host_network_namespace, join_subnet, allow_icmp,
            no_overlay, gateway_address, gateway_check, np_enforcement, cluster_router, strict_admission,
            namespace_budget, acl_log_rate, dns_allow_cidr, cluster_cidr, dns_resolver_namespace)
    }

    pub fn settings(&self) -> Settings {
        let (cni, strict_admission) = (self.profile(), self.strict_admission.unwrap_or_default());
        let is_used = |kind: &Kind| match kind {
            Kind::Policy(_) => self.enforce.as_ref().is_none_or(|enforced| is_enforced(*kind, enforced)),
            _ if kinds::OF_CNIS.iter().any(|descriptor| descriptor.kind == *kind) => {
                cni.profile().watches(*kind, strict_admission)
            }
            _ => true,
        };
        Settings {
            kinds: kinds::all().map(|descriptor| descriptor.kind).filter(is_used).collect(),
            cni,
            strict_admission,
            budget: self.namespace_budget.clone().unwrap_or_default(),
            log_rate: self.acl_log_rate.unwrap_or(20),
            form: Form::Optimised,
            dns: DnsRanges {
                dns_allow_cidr: self.dns_allow_cidr.clone().unwrap_or_default(),
                cluster_cidr: self.cluster_cidr.clone().unwrap_or_default(),
            },
        }
    }

    pub fn dns_resolver_namespace(&self) -> &str {
        self.dns_resolver_namespace.as_deref().unwrap_or("ovn-netpol")
    }

    fn profile(&self) -> Arc<dyn Cni> {
        match self.cni.unwrap_or_default() {
            CniName::OvnKubernetes => {
                let usual = OvnKubernetes::as_usually_installed();
                Arc::new(OvnKubernetes {
                    hairpin_address: self.hairpin_address.clone().unwrap_or(usual.hairpin_address),
                    host_network_namespace: self.host_network_namespace.clone().unwrap_or(usual.host_network_namespace),
                    join_subnet: self.join_subnet.clone().unwrap_or(usual.join_subnet),
                    allow_icmp: self.allow_icmp.unwrap_or_default(),
                    no_overlay: self.no_overlay.unwrap_or_default(),
                })
            }
            CniName::KubeOvn => Arc::new(KubeOvn {
                gateway_address: self.gateway_address.clone().unwrap_or_default(),
                gateway_check: self.gateway_check.unwrap_or_default(),
                np_enforcement: self.np_enforcement.unwrap_or_default(),
                cluster_router: self.cluster_router.clone(),
            }),
        }
    }
}

/// The two kinds of a namespace add up, so to enforce only one would deny what the other allows.
pub fn is_enforced(kind: Kind, listed: &[Kind]) -> bool {
    let pair = [kinds::known::NETWORK_POLICY, kinds::known::EXTENDED_NETWORK_POLICY];
    listed.iter().any(|it| *it == kind || (pair.contains(it) && pair.contains(&kind)))
}

/// Those that the controller watches, the staged policies, and the CNI's own policies.
pub fn kinds_to_read(settings: &Settings) -> Vec<Kind> {
    [&settings.kinds, settings.cni.profile().traffic_kinds, &[kinds::known::STAGED_NETWORK_POLICY]].concat()
}
