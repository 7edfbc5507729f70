//! The flags that decide which rows there are.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use model::cni::{Cni, Layout};
use model::objects::Kind;

use super::budget::Budget;
use crate::compile::Form;

#[derive(Clone, Debug)]
pub struct Settings {
    pub cni: Arc<dyn Cni>,
    /// The kinds to watch: those that policies select from, and the policies to enforce.
    pub kinds: Vec<Kind>,
    pub strict_admission: bool,
    /// Logged packets a second, for each ACL.
    pub log_rate: u32,
    pub budget: Budget,
    pub form: Form,
    pub dns: DnsRanges,
}

/// Which addresses a domain name may lead to.
#[derive(Clone, Debug, Default)]
pub struct DnsRanges {
    /// Those that it may lead to even if they are inside the cluster.
    pub dns_allow_cidr: Vec<IpNet>,
    /// Ranges that are inside the cluster, beside those that its objects show.
    pub cluster_cidr: Vec<IpNet>,
}

impl DnsRanges {
    pub fn allows(&self, address: IpAddr) -> bool {
        self.dns_allow_cidr.iter().any(|range| range.contains(&address))
    }
}

impl Settings {
    /// Where a node has its own subnet, a rule for all pods is cheap anyway, and the CNI has ACLs in the same tiers.
    pub fn shares_last_rules(&self) -> bool {
        self.form.is_optimised() && self.cni.profile().layout == Layout::Central
    }

    pub fn omits_empty_groups(&self) -> bool {
        self.form == Form::Optimised && self.cni.profile().layout.omits_empty_groups()
    }
}
