//! Imports point one way, and the engine reaches nothing that does I/O.

use std::path::Path;

/// A module may import those before it. docs/architecture.md says what each is for.
const WITHOUT_IO: [&str; 12] = [
    "json_stream",
    "objects",
    "cni",
    "ovsdb::protocol",
    "northbound",
    "compile",
    "index",
    "reconcile",
    "dns",
    "analysis",
    "logs",
    "check",
];
const WITH_IO: [&str; 8] =
    ["backoff", "ovsdb::client", "nb_client", "kubernetes", "files", "evidence", "daemon", "cli"];

/// Each file of a module, without its tests.
fn sources(module: &str) -> Vec<(String, String)> {
    let folder = Path::new("src").join(module.replace("::", "/"));
    let root = if folder.is_dir() { folder } else { folder.with_extension("rs") };
    let files = walkdir::WalkDir::new(root).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file());
    let read = |entry: walkdir::DirEntry| {
        let text = std::fs::read_to_string(entry.path()).unwrap();
        (entry.path().display().to_string(), text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned())
    };
    files.filter(|entry| !entry.path().iter().any(|part| part == "tests" || part == "tests.rs")).map(read).collect()
}

#[test]
fn each_module_imports_only_from_those_before_it() {
    let modules = [&WITHOUT_IO[..], &WITH_IO].concat();
    for (position, module) in modules.iter().enumerate() {
        for (file, text) in sources(module) {
            for path in text.split("crate::").skip(1) {
                let is_allowed = modules[..=position].iter().any(|allowed| path.starts_with(allowed));
                assert!(is_allowed, "{file} imports crate::{}", path.lines().next().unwrap());
            }
        }
    }
}

#[test]
fn the_engine_and_all_below_it_have_no_socket_file_or_clock() {
    for (file, text) in WITHOUT_IO.into_iter().flat_map(sources) {
        for word in ["tokio", "kube::", "hyper", "TcpStream", "UnixStream", "std::fs", "Instant::now", "SystemTime"] {
            assert!(!text.contains(word), "{file} uses {word}");
        }
    }
}
