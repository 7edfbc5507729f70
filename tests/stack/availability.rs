//! Leader election, TLS and a Raft cluster.

use nix::sys::signal::Signal;

use crate::support::api_proxy::ApiProxy;
use crate::support::process::Daemon;
use crate::support::proxy::Mode;
use crate::support::*;

const ELECT: [&str; 3] = ["--leader-elect", "--lease-duration", "3"];

#[test]
fn a_standby_takes_over_and_a_deposed_leader_cannot_write() {
    let stack = Stack::new(Ovn::New);
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    stack.create([&web, &db, &allow("shop/in", "web", "db", 80)]);
    let proxy = stack.proxy();
    let first = stack.controller(&[&ELECT[..], &["--nb-db", &proxy.remote]].concat());
    let second = stack.controller(&["--leader-elect", "--lease-duration", "3600"]);
    assert_eq!([first.metric("leader"), second.metric("leader")], [1.0, 0.0]);

    // The leader is paused with a transaction on the wire, which arrives after its successor's.
    proxy.set(Mode::Hold);
    stack.api.apply(&allow("shop/in", "web", "db", 81));
    proxy.wait_for_hits(1);
    first.daemon.signal(Signal::SIGSTOP);
    second.wait_for_metric("leader", 1);
    stack.api.apply(&allow("shop/in", "web", "db", 82));
    stack.settle();
    let commits = stack.commits();
    proxy.set(Mode::Forward);
    proxy.wait_for_refusal();
    first.daemon.signal(Signal::SIGCONT);
    first.wait_for_metric("leader", 0);
    first.wait_for_metric("ready", 1);
    assert_eq!(stack.commits(), commits);
    assert!(stack.allows(&web, &db, 82));
    assert!(!stack.allows(&web, &db, 81));

    // This Lease would last an hour, had its holder not given it up.
    second.stop();
    first.wait_for_metric("leader", 1);
    let third = stack.controller(&ELECT);
    drop(first);
    stack.api.apply(&allow("shop/in", "web", "db", 83));
    stack.settle();
    assert!(stack.allows(&web, &db, 83));

    // The leader's row is repaired like any other.
    stack.site.nbctl("destroy Address_Set $(ovn-nbctl --bare --columns=_uuid find Address_Set external_ids:ovn-netpol/purpose=fence)");
    stack.api.apply(&allow("shop/in", "web", "db", 84));
    stack.settle();
    assert!(stack.allows(&web, &db, 84));
    assert_eq!(third.metric("leader"), 1.0);
}

#[test]
fn a_standby_does_not_bring_back_policies_that_came_and_went_while_it_was_paused() {
    let stack = Stack::new(Ovn::New);
    stack.create([&pod("shop/db", "db", 11)]);
    let leader = stack.controller(&ELECT);
    let proxy = ApiProxy::start(&stack.site);
    let standby =
        stack.controller(&[&ELECT[..], &["--kubeconfig", &proxy.kubeconfig, "--lease-namespace=default"]].concat());

    // It reads all these events at once when it wakes.
    standby.daemon.signal(Signal::SIGSTOP);
    for policy in (0..20).map(|n| allow(&format!("shop/gone{n}"), "web", "db", 80)) {
        stack.api.apply(&policy);
        stack.api.delete(&policy);
    }
    stack.api.apply(&allow("shop/kept", "web", "db", 80));
    stack.settle();
    standby.daemon.signal(Signal::SIGCONT);
    // It has read what was waiting in its sockets once it has seen the leader's newest rows.
    let groups = stack.site.nbctl("--bare --columns=name list Port_Group").matches("np_").count();
    standby.wait_for_metric("rows_owned{table=\"Port_Group\"}", groups as _);
    leader.stop();
    standby.wait_for_metric("leader", 1);
    stack.api.apply(&allow("shop/last", "web", "db", 81));
    wait_until("the standby has caught up", || stack.rows().mentions("np_shop_last"));
    assert!(!stack.rows().mentions("np_shop_gone"));
}

#[test]
fn a_replica_without_the_database_does_not_keep_the_lease() {
    let stack = Stack::new(Ovn::New);
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    stack.create([&web, &db]);
    let remote = |verb| {
        stack.site.shell(&format!("ovs-appctl -t $PWD/ovnnb_db.ctl ovsdb-server/{verb}-remote ptcp:6641:127.0.0.1"))
    };
    let first = stack.spawn(&[&ELECT[..], &["--nb-db=tcp:127.0.0.1:6641"]].concat());
    first.wait_for_log("cannot connect");
    first.wait_for_metric("watch_up{kind=\"Pod\"}", 1);
    assert!(
        stack
            .api
            .try_call(
                "GET",
                "/apis/coordination.k8s.io/v1/namespaces/default/leases/ovn-netpol",
                &serde_json::Value::Null
            )
            .is_err()
    );
    remote("add");
    first.wait_for_metric("leader", 1);
    let second = stack.controller(&ELECT);

    remote("remove");
    second.wait_for_metric("leader", 1);
    stack.api.apply(&allow("shop/in", "web", "db", 80));
    stack.settle();
    assert!(stack.allows(&web, &db, 80));
    assert!(!stack.allows(&web, &db, 81));
    remote("add");
    assert_eq!(first.ready().metric("leader"), 0.0);
}

/// Makes a CA in a folder with `ovs-pki`, and the certificates `server` and `client` under it.
pub fn make_pki(site: &Site, folder: &str) {
    site.shell(&format!(
        "mkdir {folder}; cd {folder}; pki=\"ovs-pki --batch --dir=$PWD/pki --log=$PWD/log\"
         $pki init; $pki req+sign server switch; $pki req+sign client switch; cp pki/switchca/cacert.pem ."
    ));
}

pub fn serve_tls(stack: &mut Stack, folder: &str, certificate: &str, more: &[&str]) {
    let file = |flag, name| format!("--{flag}={}", stack.site.path(&format!("{folder}/{name}.pem")).display());
    let files = [file("private-key", "server-privkey"), file("certificate", certificate), file("ca-cert", "cacert")];
    stack.restart_database(
        &[&["--remote=pssl:6641:127.0.0.1"], &files.each_ref().map(String::as_str)[..], more].concat(),
    );
}

on_both_versions!(tls_takes_ovs_pki_certificates_refuses_strangers_and_follows_rotation);

fn tls_takes_ovs_pki_certificates_refuses_strangers_and_follows_rotation(ovn: Ovn) {
    let mut stack = Stack::new(ovn);
    stack.create([&pod("shop/db", "db", 11)]);
    for folder in ["old", "new"] {
        make_pki(&stack.site, folder);
        // With no extensions, and so no subjectAltName, as older versions of ovs-pki sign.
        stack.site.shell(&format!(
            "cd {folder}; openssl x509 -req -in server-req.pem -CA cacert.pem -CAkey pki/switchca/private/cakey.pem -set_serial 99 -days 2 -out bare.pem"
        ));
    }
    stack.site.shell("ln -s old current");
    serve_tls(&mut stack, "old", "server-cert", &[]);
    let files = [
        "--private-key=current/client-privkey.pem",
        "--certificate=current/client-cert.pem",
        "--ca-cert=current/cacert.pem",
    ];
    let controller = stack.controller(&[&["--nb-db=ssl:127.0.0.1:6641"], &files[..]].concat());
    let mut port = 0;
    let mut enforces = |stack: &Stack| {
        port += 1;
        stack.api.apply(&allow("shop/in", "web", "db", port));
        stack.settle();
    };
    enforces(&stack);
    serve_tls(&mut stack, "old", "bare", &["--ssl-protocols=TLSv1.2"]);
    enforces(&stack);

    for certificate in ["bare", "server-cert"] {
        serve_tls(&mut stack, "new", certificate, &[]);
        let refused = stack.cli(&[&["verify", "--nb-db=ssl:127.0.0.1:6641"], &files[..]].concat());
        assert_has(&stderr(&refused), &["the server's certificate is not trusted by the CA in current/cacert.pem"]);
    }
    controller.wait_for_log("is not trusted");
    assert_eq!(controller.status("/readyz"), Some(503));
    stack.site.shell("ln -sfn new current");
    enforces(&stack);
}

#[test]
fn nothing_is_lost_when_the_raft_leader_is_killed_under_churn() {
    let stack = Stack::new(Ovn::New);
    let site = &stack.site;
    site.shell(&format!(
        "ovsdb-tool create-cluster ovnnb_db0.db {}/share/ovn/ovn-nb.ovsschema tcp:127.0.0.1:7000
         for n in 1 2; do ovsdb-tool join-cluster ovnnb_db$n.db OVN_Northbound tcp:127.0.0.1:700$n tcp:127.0.0.1:7000; done",
        site.ovn_home().display()
    ));
    let start = |n: usize| site.serve_database(&format!("ovnnb_db{n}"), &[&format!("--remote=ptcp:710{n}:127.0.0.1")]);
    let mut members: Vec<Option<Daemon>> = (0..3).map(|n| Some(start(n))).collect();
    let status = |n| {
        stdout(&try_run(
            site.command("ovs-appctl")
                .arg("-t")
                .arg(site.path(&format!("ovnnb_db{n}.ctl")))
                .args(["cluster/status", "OVN_Northbound"]),
        ))
    };
    let remotes = "tcp:127.0.0.1:7102,tcp:127.0.0.1:7101,tcp:127.0.0.1:7100";
    let whole = || wait_until("all three are members", || (0..3).all(|n| status(n).contains("Status: cluster member")));
    whole();
    site.nbctl(&format!("--db={remotes} ls-add n1 -- lsp-add n1 shop_db"));
    stack.api.apply(&pod("shop/db", "db", 11));
    let _controller = stack.controller(&["--nb-db", remotes, "--leader-elect"]);

    for round in 0..2 {
        let leader = wait_for("there is a leader", || (0..3).find(|n| status(*n).contains("Role: leader")));
        for n in 0..40 {
            stack.api.apply(&allow(&format!("shop/r{round}n{n}"), &format!("app{n}"), "db", 80));
            if n == 20 {
                members[leader] = None;
            }
        }
        wait_until("the cluster has every row", || stack.cli(&["verify", "--nb-db", remotes]).status.success());
        members[leader] = Some(start(leader));
        whole();
    }
    let groups = site
        .nbctl(&format!("--db={remotes} --bare --columns=name find Port_Group external_ids:ovn-netpol/purpose=policy"));
    assert_eq!(groups.split_whitespace().count(), 80);
}
