//! A real DNS server, for the zone `example`.

use nix::sys::signal::Signal;

use super::process::Daemon;
use super::site::Site;

pub struct DnsServer<'a> {
    site: &'a Site,
    daemon: Daemon,
}

impl<'a> DnsServer<'a> {
    /// It listens on port 53 of every address of the test's network namespace. `www.example` is a CNAME for `api.example`.
    pub fn start(site: &'a Site, ttl: u32, records: &[(&str, &str)]) -> Self {
        let hosts = write_hosts(site, records);
        let mut command = site.command("dnsmasq");
        command.args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/example/"]);
        command.args(["--cname=www.example,api.example", "--edns-packet-max=1232", &format!("--local-ttl={ttl}")]);
        let mut daemon = Daemon::start(command.arg(format!("--addn-hosts={hosts}")), site.path("dnsmasq.log"));
        daemon.wait_until("the DNS server listens", || std::net::TcpStream::connect("127.0.0.1:53").is_ok());
        Self { site, daemon }
    }

    /// Each record is a name and an address. A name with none does not exist.
    pub fn serve(&self, records: &[(&str, &str)]) {
        write_hosts(self.site, records);
        self.daemon.signal(Signal::SIGHUP);
    }
}

fn write_hosts(site: &Site, records: &[(&str, &str)]) -> String {
    site.write("hosts", records.iter().map(|(name, address)| format!("{address} {name}\n")).collect::<String>())
}
