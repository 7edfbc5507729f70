//! Runs the program on standard input alone.

#[path = "../binary/mod.rs"]
pub mod binary;

use std::io::Write;
use std::process::{Command, Stdio};

pub struct Answer {
    pub status: i32,
    pub out: String,
    pub err: String,
}

/// It finds no other program.
pub fn run(args: &str, input: impl AsRef<[u8]>) -> Answer {
    run_with_path(args, input, "/nowhere")
}

pub fn run_with_path(args: &str, input: impl AsRef<[u8]>, path: &str) -> Answer {
    let mut command = Command::new(binary::binary());
    command
        .args(args.split(' '))
        .env_clear()
        .env("PATH", path)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A command that refuses its flags reads nothing.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Answer { status: output.status.code().unwrap(), out, err }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
