//! OVN's own verdict on a packet, from `ovn-trace`.

use serde_json::json;

use super::process::run;
use super::rpc::Rpc;
use super::site::Site;

/// Where a packet enters or leaves the switch.
#[derive(Clone, Debug)]
pub struct End {
    pub port: String,
    pub mac: String,
    pub ip: String,
}

/// Answers from the flows as they were when it started.
pub struct Tracer(Rpc);

impl Tracer {
    pub fn start(site: &Site) -> Self {
        Self::with_arguments(site, &[])
    }

    /// One for which this many packets are each the first of their connection.
    pub fn of_new_connections(site: &Site, count: usize) -> Self {
        // It uses up one state at each lookup, and a packet is looked up at most three times on a switch.
        Self::with_arguments(site, &vec!["--ct=new"; 3 * count])
    }

    fn with_arguments(site: &Site, arguments: &[&str]) -> Self {
        site.nbctl("--wait=sb sync");
        let socket = site.path(&format!("trace-{}.ctl", fastrand::u32(..)));
        run(site.command("ovn-trace").args(arguments).args([
            "--detach",
            "--no-friendly-names",
            &format!("--unixctl={}", socket.display()),
        ]));
        Self(Rpc::connect(&socket))
    }

    /// The protocol `icmp` is an echo request, and has no port.
    #[track_caller]
    pub fn delivers(&mut self, from: &End, to: &End, protocol: &str, port: u16) -> bool {
        self.trace(from, to, protocol, port).contains(&format!("/* output to {:?}", to.port))
    }

    /// The actions that OVN takes on the packet.
    #[track_caller]
    pub fn trace(&mut self, from: &End, to: &End, protocol: &str, port: u16) -> String {
        let ip = if from.ip.contains(':') { "ip6" } else { "ip4" };
        let traffic = match (protocol, ip) {
            ("icmp", "ip4") => "icmp4.type == 8".to_owned(),
            ("icmp", _) => "icmp6.type == 128".to_owned(),
            _ => format!("{protocol}.src == 40000 && {protocol}.dst == {port}"),
        };
        let flow = format!(
            "inport == {:?} && eth.src == {} && eth.dst == {} && {ip}.src == {} && {ip}.dst == {} && ip.ttl == 64 && {traffic}",
            from.port, from.mac, to.mac, from.ip, to.ip
        );
        let trace = self.0.call("trace", json!(["--summary", flow]));
        let trace = trace.as_str().unwrap();
        assert!(trace.starts_with('#'), "{flow}: {trace}");
        trace.to_owned()
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        use std::io::Write;
        let _ = self.0.stream().write_all(br#"{"id":0,"method":"exit","params":[]}"#);
        self.0.receive();
    }
}
