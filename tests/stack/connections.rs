//! What happens to open connections and to health checks, with real packets.

use std::io::{Read, Write};
use std::net::UdpSocket;
use std::time::Duration;

use serde_json::{Value, json};

use crate::packets::{VIPS, add_service};
use crate::support::datapath::{Datapath, round_trip};
use crate::support::*;

on_both_versions!(an_open_connection_is_cut_by_a_deny_and_resumes_without_it, egress_isolation_leaves_a_backend_online);

/// How many of 20 datagrams are echoed. They are one connection to OVN, which the first reply has opened.
fn echoes(socket: &UdpSocket) -> usize {
    socket.set_read_timeout(Some(Duration::from_millis(40))).unwrap();
    (0..20).filter(|_| socket.send(b"?").is_ok() && socket.recv(&mut [0]).is_ok()).count()
}

fn an_open_connection_is_cut_by_a_deny_and_resumes_without_it(ovn: Ovn) {
    let stack = Stack::new(ovn);
    let pods = [pod("shop/web", "web", 10), pod("shop/db", "db", 11), pod("shop/other", "other", 12)];
    stack.create(&pods);
    let datapath = Datapath::start(&stack.site);
    let [web, db, _other] = pods.each_ref().map(|pod| datapath.plug(&port_name(pod), host(pod)));
    // This makes the switch track connections from the start.
    stack.api.apply(&policy("shop/tracking", json!({"podSelector": app("other")})));

    let open = |rules: Value| policy("shop/rules", json!({"podSelector": app("db"), "ingress": rules}));
    let closed = |types| policy("shop/deny", json!({"podSelector": {}, "policyTypes": [types]}));
    let mut denials = vec![closed("Ingress"), closed("Egress")];
    if ovn == Ovn::New {
        stack.api.install_crd();
        for (tier, (rules, peers)) in
            ["Admin", "Baseline"].into_iter().flat_map(|t| [(t, ("ingress", "from")), (t, ("egress", "to"))])
        {
            denials.push(cluster_policy(
                "deny",
                tier,
                1,
                json!({rules: [{"action": "Deny", peers: [{"namespaces": {}}]}]}),
            ));
        }
    }
    let _controller = stack.controller(&[]);
    let enforce = |change: &dyn Fn()| {
        change();
        stack.settle();
        datapath.sync();
    };
    let assert_cut_and_resumed = |what: &Value, cut: &dyn Fn(), lift: &dyn Fn()| {
        let mut stream = web.connect(db.addresses[0], 80);
        let socket = web.inside(|| UdpSocket::bind((web.addresses[1], 0)).unwrap());
        socket.connect((db.addresses[1], 80)).unwrap();
        wait_until("datagrams are echoed", || echoes(&socket) == 20);

        enforce(cut);
        // An echo from before the cut may have come late.
        while socket.recv(&mut [0]).is_ok() {}
        stream.write_all(b"?").unwrap();
        assert_eq!(echoes(&socket), 0, "UDP under {what}");
        stream.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        assert!(stream.read(&mut [0]).is_err(), "TCP under {what}");

        enforce(lift);
        wait_until("datagrams are echoed again", || echoes(&socket) == 20);
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.read_exact(&mut [0]).unwrap();
        round_trip(&mut stream).unwrap();
    };

    enforce(&|| ());
    for denial in &denials {
        assert_cut_and_resumed(denial, &|| drop(stack.api.apply(denial)), &|| stack.api.delete(denial));
    }
    let (with_rule, without) = (open(json!([{"from": [{"podSelector": app("web")}]}])), open(json!([])));
    enforce(&|| drop(stack.api.apply(&with_rule)));
    assert_cut_and_resumed(&without, &|| drop(stack.api.apply(&without)), &|| drop(stack.api.apply(&with_rule)));

    if ovn == Ovn::New {
        // The policy stays, with its passes, and only stops matching this connection.
        stack.api.delete(&with_rule);
        let deny = |from| {
            cluster_policy(
                "deny",
                "Baseline",
                1,
                json!({"ingress": [{"action": "Deny", "from": [{"pods": {"podSelector": app(from)}}]}]}),
            )
        };
        enforce(&|| drop(stack.api.apply(&deny("other"))));
        assert_cut_and_resumed(&deny("web"), &|| drop(stack.api.apply(&deny("web"))), &|| {
            drop(stack.api.apply(&deny("other")))
        });
    }
}

fn egress_isolation_leaves_a_backend_online(ovn: Ovn) {
    let stack = Stack::new(ovn);
    let backend = pod("shop/api", "api", 11);
    stack.create([&backend, &deny("shop/deny", &["Ingress", "Egress"])]);
    if ovn == Ovn::New {
        stack.api.install_crd();
        let egress = json!([{"action": "Deny", "to": [{"networks": ["0.0.0.0/0"]}]}]);
        stack.api.apply(&cluster_policy("deny", "Admin", 1, json!({"egress": egress})));
    }
    let datapath = Datapath::start(&stack.site);
    let host = datapath.plug("shop_api", 11);
    let _controller = stack.controller(&[]);
    datapath.sync();

    add_service(&stack.site, "n1", 11);
    stack.site.nbctl(&format!(
        "set Load_Balancer service ip_port_mappings:{}=shop_api:10.128.0.99 \
         -- --id=@check create Load_Balancer_Health_Check vip='\"{}:80\"' options='{{interval=\"1\",timeout=\"1\",success_count=\"1\",failure_count=\"3\"}}' \
         -- add Load_Balancer service health_check @check",
        host.addresses[0], VIPS[0]
    ));
    let status = wait_for("OVN has judged the backend", || {
        Some(stack.site.shell("ovn-sbctl --bare --columns=status list Service_Monitor"))
            .filter(|status| !status.is_empty())
    });
    assert_eq!(status, "online");
}
