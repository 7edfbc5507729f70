//! The probes and the Lease, beside a flood of requests and an engine that does not move.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::availability::{make_pki, serve_tls};
use crate::support::*;

#[test]
fn unfinished_and_oversized_requests_neither_pile_up_nor_fail_the_probes() {
    let stack = Stack::new(Ovn::New);
    let controller = stack.controller(&[]);
    let open_files = || std::fs::read_dir(format!("/proc/{}/fd", controller.daemon.pid())).unwrap().count();
    let connect = || TcpStream::connect(("127.0.0.1", controller.port)).unwrap();
    let before = open_files();

    let unfinished: Vec<_> = (0..400).map(|_| connect()).collect();
    unfinished.iter().for_each(|mut stream| drop(stream.write_all(b"GET /metrics HTTP/1.1\r\nx: ")));
    assert_eq!(controller.status("/healthz"), Some(200));
    assert!(open_files() < before + 140, "{} open files", open_files());

    let (mut oversized, mut answer) = (connect(), [0; 12]);
    oversized.write_all(format!("GET /healthz HTTP/1.1\r\nx: {}", "x".repeat(17 << 10)).as_bytes()).unwrap();
    oversized.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 431");
    wait_until("the idle connections are closed", || open_files() < before + 5);
}

#[test]
fn a_busy_engine_keeps_its_probe_and_its_lease_and_a_stuck_one_loses_both() {
    let mut stack = Stack::new(Ovn::New);
    make_pki(&stack.site, "ca");
    serve_tls(&mut stack, "ca", "server-cert", &[]);
    stack.site.shell("cp ca/cacert.pem trusted");
    let controller = stack.controller(&[
        "--nb-db=ssl:127.0.0.1:6641",
        "--private-key=ca/client-privkey.pem",
        "--certificate=ca/client-cert.pem",
        "--ca-cert=trusted",
        "--leader-elect",
        "--lease-duration=10",
        "--stall-timeout=10",
    ]);
    let lease = || -> Value {
        stack.api.get("/apis/coordination.k8s.io/v1/namespaces/default/leases/ovn-netpol")["spec"].take()
    };

    // On reconnecting, the engine's thread blocks on this pipe.
    stack.site.shell(
        "rm trusted; mkfifo trusted; ovs-appctl -t $PWD/ovnnb_db.ctl ovsdb-server/remove-remote pssl:6641:127.0.0.1",
    );
    stack.site.shell("ovs-appctl -t $PWD/ovnnb_db.ctl ovsdb-server/add-remote pssl:6641:127.0.0.1");
    // Opening it for writing returns once the controller has opened it to read.
    let _pipe = std::fs::File::create(stack.site.path("trusted")).unwrap();
    let renewed = lease()["renewTime"].take();
    assert_eq!(controller.status("/healthz"), Some(200));
    wait_until("the Lease is renewed", || lease()["renewTime"] != renewed);

    wait_until("the probe fails", || controller.status("/healthz") == Some(503));
    wait_until("the Lease is given up", || lease()["holderIdentity"].is_null());
}
