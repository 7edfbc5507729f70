//! The scripts of the GitHub Action and of the GitLab recipe, in a Git repository and with a release in a folder.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{assert_has, binary::binary};
use crate::{app, deployment, object, pods, policy, write};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"));

fn shell(folder: &Path, script: &str, variables: &[(String, String)]) -> Output {
    let installed = std::fs::read_to_string(folder.join("path")).unwrap_or_default();
    let path = format!(
        "{}:{ROOT}/.stack/bin:{}",
        installed.lines().next().unwrap_or("/nowhere"),
        std::env::var("PATH").unwrap()
    );
    let mut command = Command::new("bash");
    command.args(["-eo", "pipefail", "-c", script]).current_dir(folder.join("work")).env("PATH", path);
    command.envs(variables.iter().cloned()).output().unwrap()
}

/// A shallow clone in `work`, whose last commit lets `caller` reach the database. Before that only `api` did.
/// Returns the hash of the commit before.
fn pull_request(caller: &str) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    for (file, caller) in [("base.json", "api"), ("head.json", caller)] {
        let ingress = json!([{"from": [pods(caller)], "ports": [{"port": 5432}]}]);
        let assertion = json!({"to": [pods("db")], "exceptFrom": [pods("api")], "expect": "Denied"});
        let objects = [
            policy("shop/none", json!({"podSelector": {}})),
            policy("shop/db", json!({"podSelector": app("db"), "ingress": ingress})),
            object("ovn-netpol.io/v1alpha1", "ConnectivityTest", "shop/db", json!({"assertions": [assertion]})),
        ];
        let workloads = ["shop/web", "shop/api", "shop/db"].map(deployment);
        write(folder.path(), file, json!([workloads, objects]));
    }
    write(folder.path(), "work/.keep", "");
    write(folder.path(), "ovn-netpol", format!("#!/bin/sh\nexec {:?} \"$@\"\n", binary()));
    let script = format!(
        r#"cd ..; chmod +x ovn-netpol; mkdir -p {VERSION} 'origin/my deploy'
        for arch in amd64 arm64; do tar -czf {VERSION}/ovn-netpol-{VERSION}-linux-$arch.tar.gz ovn-netpol; done
        (cd {VERSION}; sha256sum ovn-netpol-* >SHA256SUMS)
        cd origin; git init -q; git config user.name test; git config user.email test@example.com
        for side in base head; do cp ../$side.json 'my deploy/all.json'; git add .; git commit -q --allow-empty -m $side; done
        git rev-parse HEAD~; rm ../work/.keep; git clone -q --depth 1 "file://$PWD" ../work"#
    );
    let output = shell(folder.path(), &script, &[]);
    assert!(output.status.success(), "{output:?}");
    (folder, String::from_utf8(output.stdout).unwrap().trim().to_owned())
}

fn yaml(file: &str) -> Value {
    serde_saphyr::from_str(&std::fs::read_to_string(format!("{ROOT}/{file}")).unwrap()).unwrap()
}

/// Runs the steps as a runner does, and returns the exit status with all that they have printed.
fn run_action(folder: &Path, mut inputs: Value) -> (i32, String) {
    let (action, mut printed) = (yaml(".github/actions/gate/action.yml"), String::new());
    inputs["releases"] = format!("file://{}", folder.display()).into();
    let of_runner = [("RUNNER_TEMP", "temp"), ("GITHUB_PATH", "path"), ("GITHUB_STEP_SUMMARY", "summary")]
        .map(|(name, file)| (name.to_owned(), folder.join(file).display().to_string()));
    for step in action["runs"]["steps"].as_array().unwrap() {
        let of_step = step["env"].as_object().unwrap().iter().map(|(name, expression)| {
            let input = expression.as_str().unwrap().split(' ').find_map(|it| it.strip_prefix("inputs.")).unwrap();
            let declared = action["inputs"].get(input).unwrap();
            (name.clone(), inputs[input].as_str().or(declared["default"].as_str()).unwrap_or_default().to_owned())
        });
        let own_path = ("GITHUB_ACTION_PATH".to_owned(), format!("{ROOT}/.github/actions/gate"));
        let variables: Vec<_> = of_step.chain(of_runner.clone()).chain([own_path]).collect();
        let Output { status, stdout, stderr } = shell(folder, step["run"].as_str().unwrap(), &variables);
        printed += &String::from_utf8([stdout, stderr].concat()).unwrap();
        if !status.success() {
            return (status.code().unwrap(), printed);
        }
    }
    (0, printed)
}

#[test]
fn the_action_passes_a_harmless_change_and_fails_one_that_opens_with_the_reasons_on_the_summary() {
    let (folder, base) = pull_request("api");
    let (status, printed) = run_action(folder.path(), json!({"path": "my deploy", "base": base}));
    assert_has(&printed, &["No connection changes.", "1 proved", "0 findings."]);
    assert_eq!(status, 0);

    let (folder, base) = pull_request("web");
    let inputs = json!({"path": "my deploy", "base": base, "flags": "--cni kube-ovn"});
    assert_eq!(run_action(folder.path(), inputs).0, 1);
    let summary = std::fs::read_to_string(folder.path().join("summary")).unwrap();
    assert_has(&summary, &["1 opened, 1 closed.", "shop/deployment/web -> shop/deployment/db is allowed on 5432/tcp"]);
}

#[test]
fn the_action_never_passes_for_want_of_a_base_a_check_or_the_right_program() {
    let (folder, base) = pull_request("api");
    let complaint = |inputs| {
        let (status, printed) = run_action(folder.path(), inputs);
        assert_eq!(status, 2, "{printed}");
        printed
    };
    assert_has(&complaint(json!({"path": "my deploy", "base": "0".repeat(40)})), &["needs the hash of a base commit"]);
    assert_has(&complaint(json!({"path": "my deploy", "base": "1".repeat(40)})), &["cannot fetch"]);
    assert_has(&complaint(json!({"path": "my deploy", "checks": "lnit"})), &["there is no check lnit"]);
    assert_has(&complaint(json!({"path": "$(true)", "base": base})), &["$(true): No such file"]);
    write(folder.path(), &format!("{VERSION}/SHA256SUMS"), "");
    assert_has(&complaint(json!({"path": "my deploy", "base": base})), &["fails its checksum"]);
}

#[test]
fn the_gitlab_recipe_fails_only_a_change_that_opens_and_leaves_its_reports() {
    let job = &yaml("examples/gitlab-ci.yml")["network-policy"];
    assert_eq!(job["variables"]["VERSION"], VERSION);
    for (caller, status) in [("api", 0), ("web", 1)] {
        let (folder, base) = pull_request(caller);
        let releases = format!("file://{}", folder.path().display());
        let variables = [
            ("RELEASES", &*releases),
            ("VERSION", VERSION),
            ("MANIFESTS", "my deploy"),
            ("CI_MERGE_REQUEST_DIFF_BASE_SHA", &base),
        ];
        let output =
            shell(folder.path(), job["script"][0].as_str().unwrap(), &variables.map(|(a, b)| (a.into(), b.into())));
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        let artifact =
            |name: &Value| std::fs::read_to_string(folder.path().join("work").join(name.as_str().unwrap())).unwrap();
        assert_has(&artifact(&job["artifacts"]["reports"]["junit"]), &[&format!("tests=\"1\" failures=\"{status}\"")]);
        assert_has(&artifact(&job["artifacts"]["paths"][0]), &["Changes to connections"]);
    }
}
