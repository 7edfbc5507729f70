//! Choosing among database servers, and sharing one with another writer.

use std::io::Read;
use std::net::TcpListener;

use nix::sys::signal::Signal;

use crate::availability::make_pki;
use crate::support::*;

#[test]
fn a_frozen_or_read_only_server_is_passed_over() {
    let stack = Stack::new(Ovn::New);
    let (site, web, db) = (&stack.site, pod("shop/web", "web", 10), pod("shop/db", "db", 11));
    stack.create([&web, &db]);
    let frozen = site.serve_database("ovnnb_db_frozen", &[]);
    frozen.signal(Signal::SIGSTOP);
    let _backup = site.serve_database("ovnnb_db_backup", &[&format!("--sync-from={}", site.nb_remote())]);

    let on_backup = stack.spawn(&["--nb-db=unix:ovnnb_db_backup.sock", "--leader-elect"]);
    on_backup.wait_for_log("the server refuses writes");
    assert_eq!(on_backup.status("/readyz"), Some(503));
    assert_eq!(on_backup.metric("leader"), 0.0);

    // With this probe, waiting for the frozen server to time out would outlast the test.
    let remotes = "--nb-db=unix:ovnnb_db_frozen.sock,unix:ovnnb_db_backup.sock,unix:ovnnb_db.sock";
    let controller = stack.controller(&[remotes, "--leader-elect", "--inactivity-probe=3600"]);
    stack.api.apply(&allow("shop/in", "web", "db", 80));
    stack.settle();
    assert!(!stack.allows(&web, &db, 81));
    on_backup.stop();

    // The two swap roles.
    site.shell(
        "ovs-appctl -t $PWD/ovnnb_db_backup.ctl ovsdb-server/disconnect-active-ovsdb-server
         ovs-appctl -t $PWD/ovnnb_db.ctl ovsdb-server/set-active-ovsdb-server unix:$PWD/ovnnb_db_backup.sock
         ovs-appctl -t $PWD/ovnnb_db.ctl ovsdb-server/connect-active-ovsdb-server",
    );
    stack.api.apply(&allow("shop/in", "web", "db", 81));
    wait_until("the new active server has the change", || {
        stack.cli(&["verify", "--nb-db=unix:ovnnb_db_backup.sock"]).status.success()
    });
    assert_eq!(controller.metric("failing_keys"), 0.0);
}

#[test]
fn remotes_and_certificates_that_ovn_nbctl_takes_work() {
    let mut stack = Stack::new(Ovn::New);
    make_pki(&stack.site, "ca");
    stack.site.shell(
        "mkdir elsewhere; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=nb -days 2 -keyout self.key -out self.pem",
    );
    let files = [("private-key", "self.key"), ("certificate", "self.pem"), ("ca-cert", "self.pem")]
        .map(|(flag, file)| format!("--{flag}={}", stack.site.path(file).display()));
    let files = files.each_ref().map(String::as_str);
    stack.restart_database(&[&["--remote=pssl:6641:127.0.0.1"], &files[..]].concat());

    let in_another_folder = |program: &str, args: &[&str]| {
        run(stack.site.command(program).current_dir(stack.site.path("elsewhere")).args(args).args(files))
    };
    for remote in ["unix:ovnnb_db.sock", "ssl:127.0.0.1:6641"] {
        in_another_folder(binary(), &["verify", "--nb-db", remote]);
    }
    in_another_folder(binary(), &["verify", "--nb-db=ssl:127.0.0.1:6641,cid:5b0e4d6c-1111-4222-8333-444455556666"]);
    let stranger = stack.cli(&["verify", "--nb-db=ssl:127.0.0.1:6641", files[0], files[1], "--ca-cert=ca/cacert.pem"]);
    assert_has(&stderr(&stranger), &["is not trusted"]);

    // The first message of a handshake names the host in clear text.
    let listener = TcpListener::bind("127.0.0.1:6650").unwrap();
    let hello = std::thread::spawn(move || {
        let mut hello = [0; 4096];
        let length = listener.accept().unwrap().0.read(&mut hello).unwrap();
        String::from_utf8_lossy(&hello[..length]).into_owned()
    });
    stack.cli(&[&["verify", "--nb-db=ssl:localhost:6650"], &files[..]].concat());
    assert!(hello.join().unwrap().contains("localhost"), "no SNI");
}

#[test]
fn two_controllers_with_different_flags_back_off_and_name_each_other() {
    let stack = Stack::new(Ovn::New);
    stack.create([&pod("shop/db", "db", 11), &deny("shop/deny", &["Ingress"])]);
    let first = stack.controller(&["--hairpin-address=169.254.0.1"]);
    let second = stack.controller(&["--hairpin-address=169.254.0.2"]);

    for (controller, rival) in [(&first, &second), (&second, &first)] {
        controller.wait_for_log(&format!("process {}, with the arguments", rival.daemon.pid()));
        controller.wait_for_metric("contested_rows", 1);
    }
    assert_has(
        &first.warnings().concat(),
        &["another controller wants different rows", "--hairpin-address=169.254.0.2"],
    );
    assert!(stack.commits() < 100, "{} commits", stack.commits());

    second.stop();
    wait_until("the one that is left has its way", || {
        stack.cli(&["verify", "--hairpin-address=169.254.0.1"]).status.success()
    });
    first.stop();
    assert!(stack.cli(&["cleanup"]).status.success());
    assert!(stack.rows().ours().is_empty());
}

#[test]
fn a_database_that_drops_by_default_is_warned_of() {
    let stack = Stack::new(Ovn::New);
    stack.site.nbctl("--wait=sb set NB_Global . options:default_acl_drop=true");
    stack.controller(&[]).wait_for_log("options:default_acl_drop=true");
}
