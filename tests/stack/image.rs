//! The image that `hack/image` builds.

use serde_json::Value;

use crate::support::*;

/// Plays the container runtime. With no right to change its user, it takes that user's id in a new user namespace.
const RUNTIME: &str = r#"
    mount --bind rootfs rootfs && mount -o remount,bind,ro rootfs && ! touch rootfs/written 2>/dev/null || exit
    user=$1; shift
    if chroot --userspec="$user" / true 2>/dev/null; then exec chroot --userspec="$user" rootfs "$@"; fi
    exec unshare --map-user="${user%:*}" --map-group="${user#*:}" --root=rootfs "$@""#;

#[test]
fn the_controller_runs_from_the_image_read_only_and_as_its_user() {
    let mut stack = Stack::new(Ovn::New);
    stack.restart_database(&["--remote=ptcp:6641:127.0.0.1"]);
    let (binary, site, project, version) = (binary(), &stack.site, root().display(), env!("CARGO_PKG_VERSION"));
    // umoci checks each digest and size.
    site.shell(&format!(
        "OVN_NETPOL={binary} {project}/hack/image image.tar; mkdir layout; tar -xf image.tar -C layout
         umoci raw unpack --rootless --image layout:{version} rootfs"
    ));
    assert_eq!(site.shell("find rootfs -path '*bin/*'; find rootfs ! -perm -o=r"), "rootfs/usr/bin/ovn-netpol");
    let read = |path: &str| serde_json::from_slice::<Value>(&std::fs::read(site.path(path)).unwrap()).unwrap();
    let blob = |descriptor: &Value| {
        read(&format!("layout/blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/")))
    };
    let config = &blob(&blob(&read("layout/index.json")["manifests"][0])["config"])["config"];
    assert_eq!(config["User"], "65532:65532");

    // These are what a kubelet mounts.
    site.shell(&format!(
        "kubectl apply -k {project}/manifests/base; umask 022; echo '127.0.0.1 central.example' >rootfs/etc/hosts
         account=rootfs/var/run/secrets/kubernetes.io/serviceaccount; mkdir -p $account; printf ovn-netpol >$account/namespace
         cat certs/apiserver.crt >$account/ca.crt; printf %s $(kubectl -n ovn-netpol create token ovn-netpol) >$account/token"
    ));
    let mut command = site.command("unshare");
    command.args(["--mount", "bash", "-c", RUNTIME, "runtime"]);
    command.args([&config["User"], &config["Entrypoint"][0]].map(|value| value.as_str().unwrap()));
    command
        .args(["run", "--leader-elect", "--listen=:9430", "--nb-db=tcp:central.example:6641"])
        .env_remove("KUBECONFIG");
    command.envs([("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", "6443")]);
    let controller = Controller::from_command(site, &mut command, 9430).ready();

    let [web, api, db] = [pod("shop/web", "web", 10), pod("shop/api", "api", 11), pod("shop/db", "db", 12)];
    stack.create([&web, &api, &db, &allow("shop/db", "api", "db", 5432)]);
    stack.settle();
    assert_eq!([&api, &web].map(|from| stack.allows(from, &db, 5432)), [true, false]);
    assert_eq!(controller.warnings(), [""; 0]);
    controller.stop();
}
