//! What the agent costs on a node with 100,000 flows, and whether it keeps up with the log.

use std::io::Write;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::chassis::Chassis;
use crate::measure::start_with;
use crate::rig::{Rig, cpu_seconds, memory_mib, millis};
use crate::support::rpc::Rpc;
use crate::support::{Controller, api, binary, host, ips, policy, port_name, root, run, text, wait_until};
use crate::workload::{Workload, is_local};

const LOG: &str = "acl.log";
const LINES_A_SECOND: u32 = 10_000;
const LOG_SECONDS: u32 = 20;

pub fn run_on(workload: Workload, has_node: bool) {
    let mut rig = Rig::new(workload);
    rig.reset_database();
    let (site, sb) = (&rig.site, rig.site.serve_database("ovnsb_db", &[]));
    site.shell(&format!("kubectl apply -k {}/manifests/crd; touch {LOG}", root().display()));
    let start_agent = || {
        let flags = ["agent", "--node=n1", "--acl-log", LOG, "--bridge-socket=br-int.mgmt", "--state-file=agent.json"];
        Controller::from_command(site, site.command(binary()).args(flags), 9431).ready()
    };
    println!("  {} pods, {} policies", rig.workload.pods.len(), rig.workload.policies.len());
    let node = has_node.then(|| {
        // Optimised, the workload's own policies come to a few thousand flows. Each of these adds a thousand.
        let local = Vec::from_iter(rig.workload.pods.iter().filter(|pod| is_local(pod)));
        for (n, pod) in (0..100).zip(local.iter().cycle()) {
            let blocks = (0..1000).map(|at| json!({"ipBlock": {"cidr": format!("100.{n}.{}.{}/32", at / 100, at % 100 * 2)}}));
            let spec = json!({"podSelector": {}, "ingress": [{"from": Vec::from_iter(blocks), "ports": [{"port": 7000 + n}]}]});
            let policy = policy(&format!("{}/blocks{n}", text(pod, "namespace")), spec);
            rig.api.call("POST", &api::collection(&policy), &policy);
        }
        let (controller, _) = start_with(&rig, binary().as_ref(), &[]);
        (controller, Chassis::start(&rig, &sb, &Vec::from_iter(local.into_iter().map(port_name))))
    });
    let agent = start_agent();
    if let Some((_, chassis)) = &node {
        agent.wait_for_metric("agent_counting", 1);
        println!("  {} flows", chassis.flows());
        counting(&rig, &agent);
    }
    println!("  {:.1} MiB before any line", memory_mib(agent.daemon.pid(), "VmRSS"));
    logging(&rig, &agent, "5,000 different flows", |n| n % 5000);
    logging(&rig, &agent, "every line a new flow", |n| n);
    let started = Instant::now();
    let flows = run(site
        .command("bash")
        .args(["-c", &format!("{} observe --address 127.0.0.1:9431 -o json | wc -l", binary())]));
    println!("  observe: {flows} flows in {:.1} s", started.elapsed().as_secs_f64());
    wait_until("the state is saved", || std::fs::metadata(site.path("agent.json")).is_ok_and(|it| it.len() > 1 << 21));
    println!("  peak: {:.1} MiB", memory_mib(agent.daemon.pid(), "VmHWM"));
    agent.stop();
    let (size, agent) = (std::fs::metadata(site.path("agent.json")).unwrap().len(), start_agent());
    println!(
        "  restarted from {:.1} MB: {} flows, {:.1} MiB at the peak",
        size as f64 / 1e6,
        agent.metric("agent_flows"),
        memory_mib(agent.daemon.pid(), "VmHWM")
    );
}

fn counting(rig: &Rig, agent: &Controller) {
    let switch: u32 = rig.site.shell("cat ovs-vswitchd.pid").parse().unwrap();
    let share_of_a_core = || {
        let used = || [agent.daemon.pid(), switch].map(cpu_seconds);
        let (before, period) = (used(), Duration::from_secs(60));
        std::thread::sleep(period);
        std::array::from_fn::<_, 2, _>(|at| (used()[at] - before[at]) / period.as_secs_f64() * 100.0)
    };
    // The thread that answers this also installs the flows.
    let longest_pause = |period| {
        let (mut control, start) =
            (Rpc::connect(&rig.site.path(&format!("ovs-vswitchd.{switch}.ctl"))), Instant::now());
        let mut longest = Duration::ZERO;
        while start.elapsed() < period {
            let sent = Instant::now();
            control.call("version", json!([]));
            longest = longest.max(sent.elapsed());
            std::thread::sleep(Duration::from_millis(2));
        }
        millis(longest)
    };
    let ([own, with_agent], pause) = (share_of_a_core(), longest_pause(Duration::from_secs(32)));
    let reading = agent.metric("agent_counter_reading_seconds");
    agent.daemon.signal(nix::sys::signal::Signal::SIGSTOP);
    let ([_, without], calm) = (share_of_a_core(), longest_pause(Duration::from_secs(32)));
    let mut dump = rig
        .site
        .command("bash")
        .args(["-c", "sleep 1; ovs-ofctl -O OpenFlow15 dump-flows br-int >/dev/null"])
        .spawn()
        .unwrap();
    let during_dump = longest_pause(Duration::from_secs(5));
    assert!(dump.wait().unwrap().success());
    agent.daemon.signal(nix::sys::signal::Signal::SIGCONT);
    println!(
        "  counting: {own:.2}% of a core, and {:.2}% more in ovs-vswitchd; a reading takes {reading:.2} s",
        with_agent - without
    );
    println!(
        "  longest pause of ovs-vswitchd: {pause:.0} ms, {calm:.0} ms with no agent, {during_dump:.0} ms for ovs-ofctl dump-flows"
    );
}

/// `flow` gives the number of each line's flow.
fn logging(rig: &Rig, agent: &Controller, what: &str, flow: impl Fn(u32) -> u32) {
    let (lines, lost) =
        (r#"agent_logged_packets_total{verdict="denied"}"#, r#"agent_lost_lines_total{cause="no-room"}"#);
    let (pods, mut log) = (&rig.workload.pods, std::fs::File::options().append(true).open(rig.site.path(LOG)).unwrap());
    let (before, cpu, start) =
        ([lines, lost].map(|it| agent.metric(it)), cpu_seconds(agent.daemon.pid()), Instant::now());
    for batch in 0..LOG_SECONDS * 100 {
        let line = |n| {
            let (n, now) = (flow(batch * LINES_A_SECOND / 100 + n) as usize, jiff::Timestamp::now());
            let [from, to] = [n, n * 7 + 1].map(|at| &pods[at % pods.len()]);
            format!(
                "{now}|00001|acl_log(ovn_pinctrl0)|INFO|name=\"{}:ingress:default-deny\", verdict=drop, severity=info, direction=to-lport: \
                 tcp,vlan_tci=0x0000,dl_src=0a:58:0a:00:00:01,dl_dst=0a:58:0a:00:00:02,nw_src={},nw_dst={},nw_tos=0,nw_ecn=0,nw_ttl=64,\
                 nw_frag=no,tp_src=40000,tp_dst={},tcp_flags=syn\n",
                text(to, "namespace"),
                ips(host(from))[0],
                ips(host(to))[0],
                1 + n % 60_000
            )
        };
        log.write_all((0..LINES_A_SECOND / 100).map(line).collect::<String>().as_bytes()).unwrap();
        std::thread::sleep((Duration::from_millis(10) * (batch + 1)).saturating_sub(start.elapsed()));
    }
    let (written, total) = (start.elapsed(), f64::from(LINES_A_SECOND * LOG_SECONDS));
    wait_until("every line is read", || agent.metric(lines) == before[0] + total);
    println!(
        "  {what}: {total} lines in {:.1} s, all read {:.1} s later; {} had no room; {:.1}% of a core; {:.1} MiB",
        written.as_secs_f64(),
        (start.elapsed() - written).as_secs_f64(),
        agent.metric(lost) - before[1],
        (cpu_seconds(agent.daemon.pid()) - cpu) / written.as_secs_f64() * 100.0,
        memory_mib(agent.daemon.pid(), "VmRSS")
    );
}
