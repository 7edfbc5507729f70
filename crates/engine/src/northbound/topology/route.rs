//! Where a packet enters OVN and with which Ethernet addresses, for `ovn-trace`.

use std::net::IpAddr;

use ipnet::IpNet;
use uuid::Uuid;

use super::{PortRow, ROUTER_PORT, SwitchRow, Topology};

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
    fn next_hop<'a>(
        &'a self,
        switch: &'a SwitchRow,
        (address, pod): (IpAddr, Option<Uuid>),
        local: IpAddr,
    ) -> Option<(&'a PortRow, Option<&'a str>)> {
        let others = || self.others_of(switch);
        let pod = pod.filter(|pod| switch.ports.contains(pod)).and_then(|pod| self.ports.get(&pod)).map(|port| &**port);
        if let Some(port) = pod.or_else(|| others().find(|port| port.ips().any(|own| own == address))) {
            return Some((port, port.mac()));
        }
        let serves = |port: &&PortRow| {
            port.words().filter_map(|word| word.parse::<IpNet>().ok()).any(|net| net.contains(&local))
        };
        // Another VPC may have the same subnet, so the router port must be this switch's.
        let is_attached = |port: &&PortRow| others().any(|it| it.notes.get(ROUTER_PORT) == Some(&port.name));
        let router =
            self.ports.values().map(|port| &**port).filter(|port| port.on_router).filter(serves).find(is_attached);
        let exit = others().find(|port| !port.r#type.is_empty()).or_else(|| others().next())?;
        Some((exit, exit.mac().or_else(|| router?.mac())))
    }
}
