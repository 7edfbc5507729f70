//! Where a packet enters OVN and with which Ethernet addresses, for `ovn-trace`.

use std::net::IpAddr;

use ipnet::IpNet;
use uuid::Uuid;

use super::{PortRow, SwitchRow, Topology};

/// Stands in where OVN does not look at the address.
const ANY_MAC: &str = "02:00:00:00:00:01";

pub struct EntryPoint<'a> {
    pub port: &'a str,
    pub source_mac: &'a str,
    pub destination_mac: &'a str,
}

impl PortRow {
    fn mac(&self) -> Option<&str> {
        self.words().find(|word| {
            word.len() == 17 && word.split(':').count() == 6 && word.split(':').all(|byte| byte.len() == 2)
        })
    }
}

impl Topology {
    /// Each end is an address and, if it is a pod of this database, its port.
    pub fn entry(&self, from: (IpAddr, Option<Uuid>), to: (IpAddr, Option<Uuid>)) -> Option<EntryPoint<'_>> {
        let (address, pod) = [from, to].into_iter().find_map(|(address, port)| Some((address, port?)))?;
        let switch = self.switches.values().find(|switch| switch.ports.contains(&pod))?;
        let (near, near_mac) = self.next_hop(switch, from, address)?;
        let (_, far_mac) = self.next_hop(switch, to, address)?;
        Some(EntryPoint { port: &near.name, source_mac: near_mac.unwrap_or(ANY_MAC), destination_mac: far_mac? })
    }

    /// The port and MAC by which the switch of the pod at `local` reaches one end.
    fn next_hop(
        &self,
        switch: &SwitchRow,
        (address, pod): (IpAddr, Option<Uuid>),
        local: IpAddr,
    ) -> Option<(&PortRow, Option<&str>)> {
        let others = || switch.others.iter().filter_map(|uuid| self.ports.get(uuid)).map(|port| &**port);
        let pod = pod.filter(|pod| switch.ports.contains(pod)).and_then(|pod| self.ports.get(&pod)).map(|port| &**port);
        if let Some(port) = pod.or_else(|| others().find(|port| port.ips().any(|own| own == address))) {
            return Some((port, port.mac()));
        }
        let serves = |port: &&PortRow| {
            port.words().filter_map(|word| word.parse::<IpNet>().ok()).any(|net| net.contains(&local))
        };
        let router = self.ports.values().map(|port| &**port).filter(|port| port.on_router).find(serves);
        let exit = others().find(|port| port.special).or_else(|| others().next())?;
        Some((exit, exit.mac().or_else(|| router?.mac())))
    }
}
