//! A test's own folder and network namespace.

use std::path::PathBuf;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use tempfile::TempDir;

use super::process::{Daemon, root, run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ovn {
    /// 23.03, which has no ACL tiers.
    Old,
    /// 25.03
    New,
    /// 26.03, which `hack/fetch` gets only when it is asked to.
    Newest,
}

impl Ovn {
    fn version(self) -> &'static str {
        match self {
            Self::Old => "23.03",
            Self::New => "25.03",
            Self::Newest => "26.03",
        }
    }
}

pub struct Site {
    dir: TempDir,
    pub ovn: Ovn,
}

/// Moves this thread, and all it starts from now on, to a new and empty network namespace.
pub fn enter_new_network() {
    unshare(CloneFlags::CLONE_NEWNET).expect("cannot make a network namespace; run the tests with hack/test");
}

impl Site {
    /// Every port is free here, and no packet can leave.
    pub fn new(ovn: Ovn) -> Self {
        let site = Self { dir: tempfile::Builder::new().prefix("netpol").tempdir().unwrap(), ovn };
        let version = ovn.version();
        assert!(site.ovn_home().join("complete").exists(), "OVN {version} is missing; run hack/fetch ovn-{version}");
        enter_new_network();
        run(site.command("ip").args(["link", "set", "lo", "up"]));
        site
    }

    pub fn ovn_home(&self) -> PathBuf {
        root().join(format!(".stack/ovn-{}", self.ovn.version()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name).display().to_string()
    }

    pub fn nb_remote(&self) -> String {
        format!("unix:{}", self.path("ovnnb_db.sock").display())
    }

    /// A command that finds this site's programs and servers, and no others.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let path = format!(
            "{}/bin:{}/.stack/bin:{}:/usr/sbin:/sbin",
            self.ovn_home().display(),
            root().display(),
            std::env::var("PATH").unwrap()
        );
        let mut command = Command::new(program);
        command.env_clear().env("PATH", path).env("OVN_VERSION", self.ovn.version()).current_dir(self.dir.path());
        command.envs(["HOME", "OVS_RUNDIR", "OVN_RUNDIR"].map(|name| (name, self.dir.path())));
        command.env("KUBECONFIG", self.path("kubeconfig")).env("OVN_NB_DB", self.nb_remote());
        command
    }

    pub fn shell(&self, script: &str) -> String {
        run(self.command("bash").args(["-euo", "pipefail", "-c", script]))
    }

    pub fn server(&self, name: &str) -> Command {
        let mut command = self.command(root().join("hack/serve"));
        command.arg(self.dir.path()).arg(name);
        command
    }

    pub fn serve(&self, name: &str, args: &[&str]) -> Daemon {
        Daemon::start(self.server(name).args(args), self.path(&format!("{name}.log")))
    }

    /// Starts a database server, and waits until it listens.
    pub fn serve_database(&self, name: &str, args: &[&str]) -> Daemon {
        self.start_database(name, self.server(name).args(args))
    }

    /// The same, for a `server` command that has more than arguments.
    pub fn start_database(&self, name: &str, command: &mut Command) -> Daemon {
        let mut daemon = Daemon::start(command, self.path(&format!("{name}.log")));
        daemon.wait_until("the database listens", || {
            std::os::unix::net::UnixStream::connect(self.path(&format!("{name}.sock"))).is_ok()
        });
        daemon
    }

    /// How often northd has computed all its logical flows.
    pub fn recomputes(&self) -> usize {
        self.shell("ovn-appctl -t $PWD/northd.ctl inc-engine/show-stats lflow recompute").parse().unwrap()
    }

    /// Runs `ovn-nbctl` with arguments as a shell would split them.
    pub fn nbctl(&self, args: &str) -> String {
        self.shell(&format!("ovn-nbctl --timeout 60 {args}"))
    }
}
