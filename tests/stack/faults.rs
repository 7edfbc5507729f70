//! Crashes, outages and meddling, against the real servers.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::proxy::Mode;
use crate::support::*;

/// web may reach db on port 80, and nothing else may reach anything.
fn shop() -> (Stack, Value, Value) {
    let stack = Stack::new(Ovn::New);
    let (web, db) = (pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    stack.create([&web, &db, &deny("shop/deny", &["Ingress"]), &allow("shop/in", "web", "db", 80)]);
    (stack, web, db)
}

#[test]
fn it_converges_after_a_kill_at_any_point_and_a_restart_writes_nothing() {
    let (stack, web, db) = shop();
    for n in 0..6 {
        stack.create([&namespace(&format!("ns{n}"), json!({})), &pod(&format!("ns{n}/pod"), "web", 20 + n)]);
    }
    // With one key a transaction, the controller is killed after 0, 1, 2… commits of its start-up.
    for round in 0..10 {
        for n in 0..6 {
            stack.api.apply(&allow(&format!("ns{n}/in"), "app", "web", 8000 + round));
        }
        let before = stack.commits();
        let controller = stack.spawn(&["--transaction-size", "1"]);
        // Namespaces that share a new address set commit together, so a start-up can have fewer commits.
        while stack.commits() < before + round.min(6) && controller.status("/readyz") != Some(200) {}
        controller.daemon.signal(Signal::SIGKILL);
    }
    stack.api.delete(&namespace("ns0", json!({})));
    stack.api.apply(&allow("shop/in", "web", "db", 81));
    let controller = stack.controller(&[]);
    stack.settle();
    assert!(stack.allows(&web, &db, 81));
    assert!(!stack.allows(&web, &db, 80));
    assert!(!stack.rows().mentions("ns0"));

    controller.stop();
    let commits = stack.commits();
    let controller = stack.controller(&[]);
    assert_eq!(
        (stack.commits(), controller.metric("transactions_total"), controller.warnings()),
        (commits, 0.0, vec![])
    );
}

#[test]
fn it_survives_a_database_that_restarts_comes_back_empty_is_cut_or_falls_silent() {
    let (mut stack, web, db) = shop();
    let proxy = stack.proxy();
    let controller = stack.controller(&["--nb-db", &proxy.remote, "--inactivity-probe", "2"]);

    for (delivered, port) in [(false, 81), (true, 82)] {
        let commits = stack.commits();
        proxy.set(Mode::Cut { delivered });
        stack.api.apply(&allow("shop/in", "web", "db", port));
        proxy.wait_for_hits(1);
        stack.settle();
        controller.wait_for_metric("ready", 1);
        assert!(stack.allows(&web, &db, port));
        assert_eq!(stack.commits(), commits + 1);
    }

    proxy.set(Mode::Silence);
    controller.wait_for_log("did not answer an inactivity probe");
    controller.wait_for_metric("ready", 1);

    stack.nb = None;
    controller.wait_for_metric("nb_connected", 0);
    assert_eq!(controller.status("/readyz"), Some(503));
    stack.api.apply(&allow("shop/in", "web", "db", 83));
    stack.restart_database(&[]);
    stack.settle();
    assert!(stack.allows(&web, &db, 83));

    stack.nb = None;
    std::fs::remove_file(stack.site.path("ovnnb_db.db")).unwrap();
    stack.restart_database(&[]);
    stack.lay_out();
    [&web, &db].into_iter().for_each(|pod| stack.add_port(pod));
    stack.settle();
    assert!(stack.allows(&web, &db, 83));
    assert!(!stack.allows(&db, &web, 83));
}

#[test]
fn an_api_outage_removes_nothing_and_deletions_in_the_gap_are_seen() {
    let (mut stack, web, db) = shop();
    stack.api.install_crd();
    stack.api.apply(&cluster_policy(
        "admin",
        "Admin",
        0,
        json!({"egress": [{"action": "Deny", "to": [{"networks": ["192.0.2.0/24"]}]}]}),
    ));
    let controller = stack.controller(&[]);
    let commits = stack.commits();

    stack.api.kill();
    controller.wait_for_metric("watch_up{kind=\"Pod\"}", 0);
    let started_meanwhile = stack.spawn(&[]);
    started_meanwhile.wait_for_log("the API server is unreachable");
    assert_eq!(started_meanwhile.status("/readyz"), Some(503));
    stack.api.restart(&stack.site);
    started_meanwhile.ready().stop();
    for kind in ["Pod", "Namespace", "NetworkPolicy", "ClusterNetworkPolicy"] {
        controller.wait_for_metric(&format!("watch_up{{kind=\"{kind}\"}}"), 1);
    }
    assert_eq!(stack.commits(), commits);

    // No watch can deliver this deletion: the server that takes it is a new one.
    controller.daemon.signal(Signal::SIGSTOP);
    stack.api.restart(&stack.site);
    stack.api.delete(&allow("shop/in", "", "", 1));
    controller.daemon.signal(Signal::SIGCONT);
    stack.settle();
    assert!(!stack.allows(&web, &db, 80));
    assert!(stack.rows().mentions("192.0.2.0/24"));
}

#[test]
fn edits_of_our_rows_are_repaired_and_a_name_that_is_taken_is_left_alone() {
    let (stack, web, db) = shop();
    stack.api.apply(&logging(namespace("shop", json!({})), r#"{"deny": "alert"}"#));
    let controller = stack.controller(&[]);
    let find = |table, purpose| {
        stack
            .site
            .nbctl(&format!("--bare --columns=_uuid find {table} external_ids:ovn-netpol/purpose={purpose} | head -n1"))
    };
    let edits = [
        ("ACL", "default-deny", "set ACL {} action=allow"),
        ("ACL", "shared-rule", "set ACL {} match=ip priority=7 tier=0 label=3"),
        ("ACL", "shared-rule", "clear ACL {} external_ids"),
        ("Port_Group", "isolation", "clear Port_Group {} ports"),
        ("Port_Group", "isolation", "acl-del {}"),
        ("Port_Group", "isolation", "acl-add {} to-lport 3000 ip allow"),
        ("Port_Group", "policy", "pg-set-ports {} shop_web"),
        ("Port_Group", "policy", "set Port_Group {} name=renamed external_ids:extra=1"),
        ("Port_Group", "shared", "pg-set-ports {} shop_web"),
        ("Port_Group", "shared", "pg-del {}"),
        ("Address_Set", "peers", "add Address_Set {} addresses '\"10.0.0.0/8\"' 10.9.9.9"),
        ("Address_Set", "peers", "destroy Address_Set {}"),
        ("Meter_Band", "logging", "set Meter_Band {} rate=1"),
        ("Meter", "logging", "destroy Meter {}"),
    ];
    for (table, purpose, edit) in edits {
        let commits = controller.metric("transactions_total");
        stack.site.nbctl(&edit.replace("{}", &find(table, purpose)));
        wait_until(edit, || controller.metric("transactions_total") > commits);
        stack.settle();
    }
    assert!(stack.allows(&web, &db, 80));
    assert!(!stack.allows(&db, &web, 80));
    assert!(!stack.allows(&web, &db, 81));
    assert!(controller.metric("drift_repairs_total") >= edits.len() as f64);
    assert!(controller.warnings().is_empty());

    // Another owner has every name that we want.
    controller.stop();
    let rows = stack.rows().ours();
    assert!(stack.cli(&["cleanup"]).status.success());
    for table in ["Port_Group", "Address_Set"] {
        rows.table(table).for_each(|(_, row)| stack.add_foreign(&format!("create {table} name={}", row["name"])));
    }
    // The edits above made names dangle.
    stack.audit.now().faults.clear();
    let controller = stack.controller(&[]);
    assert!(stack.allows(&web, &db, 80));
    assert!(!stack.allows(&db, &web, 80));
    assert!(controller.warnings().is_empty());

    // The server tells of this as a `modify` with no column, and the names are still taken after it.
    for (_, group) in rows.table("Port_Group") {
        stack.add_foreign(&format!("set Port_Group {} external_ids:note=theirs", group["name"]));
    }
    stack.api.apply(&allow("shop/in", "web", "db", 81));
    stack.settle();
    assert!(stack.allows(&web, &db, 81));
    assert_eq!(controller.warnings(), [""; 0]);
}

#[test]
fn a_namespace_that_always_fails_delays_no_other() {
    let (stack, web, db) = shop();
    let proxy = stack.proxy();
    let controller = stack.controller(&["--nb-db", &proxy.remote]);
    stack.create([&namespace("cursed", json!({})), &pod("cursed/pod", "db", 12)]);

    // While the database is held up, both namespaces change, so they share the next transaction.
    proxy.set(Mode::Hold);
    stack.api.apply(&allow("shop/in", "other", "db", 80));
    proxy.wait_for_hits(1);
    stack.api.apply(&allow("shop/in", "web", "db", 81));
    stack.api.apply(&allow("cursed/in", "web", "db", 80));
    controller.wait_for_metric("queue_depth", 2);
    proxy.set(Mode::Refuse("cursed"));

    controller.wait_for_metric("failing_keys", 1);
    assert!(stack.allows(&web, &db, 81));
    assert!(!stack.rows().mentions("cursed"));
    assert_has(&controller.warnings().concat(), &["Namespace cursed", "aborted"]);
    proxy.wait_for_hits(6);
    let events = stack.api.get("/api/v1/namespaces/cursed/events")["items"].take();
    assert_eq!(
        events.as_array().unwrap().iter().map(|event| &event["reason"]).collect::<Vec<_>>(),
        ["TransactionFailed"]
    );

    proxy.set(Mode::Forward);
    stack.settle();
    controller.wait_for_metric("queue_depth", 0);
    assert!(stack.rows().mentions("cursed"));
    assert_eq!(controller.metric("failing_keys"), 0.0);
}

#[test]
fn each_change_is_one_commit_and_churn_leaves_nothing_behind() {
    let (stack, web, db) = shop();
    stack.api.install_crd();
    let admin = json!({"subject": {"pods": {"podSelector": app("locked")}}, "ingress": [{"action": "Deny", "from": [{"namespaces": {}}]}]});
    stack.api.apply(&cluster_policy("admin", "Admin", 0, admin));
    let controller = stack.controller(&[]);
    let footprint = || {
        let count = |folder| std::fs::read_dir(format!("/proc/{}/{folder}", controller.daemon.pid())).unwrap().count();
        (controller.metrics().lines().count(), count("task"), stack.rows().ours().table("ACL").count())
    };
    let start = footprint();

    let unused = with(db.clone(), "/status/message", "nothing that policy reads".into());
    let on_host = with(pod("shop/host", "db", 13), "/spec/hostNetwork", true.into());
    let finished = with(pod("shop/done", "db", 14), "/status/phase", "Succeeded".into());
    let changes = [
        (unused, 0),
        (on_host, 0),
        (finished, 0),
        (pod("shop/db", "locked", 11), 1),
        (db.clone(), 1),
        (allow("shop/in", "db", "web", 1), 1),
        (allow("shop/in", "web", "db", 80), 1),
    ];
    for (change, expected) in changes {
        let commits = stack.commits();
        stack.api.apply(&change);
        stack.settle();
        assert_eq!(stack.commits() - commits, expected, "{change}");
    }

    for round in 0..40 {
        let home = format!("churn{round}");
        let mut objects = [
            namespace(&home, json!({})),
            pod(&format!("{home}/pod"), "web", 100),
            allow(&format!("{home}/in"), &home, "web", 80),
        ];
        objects.iter().for_each(|object| drop(stack.api.apply(object)));
        objects.rotate_left(round % 3);
        objects.iter().for_each(|object| stack.api.delete(object));
    }
    stack.settle();
    controller.wait_for_metric("queue_depth", 0);
    assert!(stack.allows(&web, &db, 80));
    assert!(!stack.rows().mentions("churn"));
    assert_eq!((footprint(), controller.metric("retries_total")), (start, 0.0));
    let log = controller.daemon.log();
    assert!(log.trim_end().ends_with("ready"), "something was logged after start-up:\n{log}");
}
