//! The program that the tests start.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

/// The path of a build like the one that ships: the profile `tested`, or the file that `OVN_NETPOL` names.
/// Cargo's own build for the tests has debug assertions, under which some dependencies behave differently.
pub fn binary() -> &'static str {
    static PATH: LazyLock<String> = LazyLock::new(|| std::env::var("OVN_NETPOL").unwrap_or_else(|_| build()));
    &PATH
}

fn build() -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--offline", "--profile=tested", "--message-format=json"]);
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(output.status.success(), "cannot build the program: {}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    messages.flatten().find_map(|message| Some(message["executable"].as_str()?.to_owned())).unwrap()
}
