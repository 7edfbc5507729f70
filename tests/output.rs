//! Whole answers, against the files in `tests/expected`. `UPDATE_EXPECT=1 cargo test --test output` writes them anew.

#[allow(dead_code, reason = "the other tests use the rest")]
mod command;

use expect_test::expect_file;

const CHANGE: &str = "tests/data/change.yaml";

fn check(file: &str, args: &str) {
    let command::Answer { status, out, err } = command::run(args, "");
    let path = format!("{}/tests/expected/{file}.txt", env!("CARGO_MANIFEST_DIR"));
    let out = out.replace(env!("CARGO_PKG_VERSION"), "VERSION");
    expect_file![path].assert_eq(&format!("$ ovn-netpol {args}\n{err}{out}[exit status {status}]\n"));
}

#[test]
fn explain() {
    let ask = |rest| format!("explain -f examples/shop --from shop/web --to {rest}");
    check("explain-allowed", &ask("shop/api --port http"));
    check("explain-denied", &ask("shop/db --port 5432/udp"));
    check("explain-json", &ask("shop/db --port 5432 -o json"));
    check("explain-unknown", &ask("shop/nobody --port 1"));
}

#[test]
fn matrix() {
    for format in ["table", "json", "csv", "markdown", "dot", "mermaid"] {
        check(&format!("matrix-{format}"), &format!("matrix -f examples/shop -l app=db -o {format}"));
    }
}

#[test]
fn test() {
    for format in ["text", "json", "markdown", "junit"] {
        check(&format!("test-{format}"), &format!("test -f examples/shop --tests examples/tests -o {format}"));
    }
}

#[test]
fn lint() {
    for format in ["text", "json", "markdown", "sarif"] {
        check(&format!("lint-{format}"), &format!("lint -f examples/shop -o {format}"));
    }
}

#[test]
fn plan() {
    for format in ["text", "json", "markdown"] {
        check(&format!("plan-{format}"), &format!("plan --base examples/shop -f {CHANGE} -o {format}"));
    }
}

#[test]
fn render() {
    for cni in ["ovn-kubernetes", "kube-ovn"] {
        check(&format!("render-{cni}"), &format!("render -f examples/shop --cni {cni}"));
    }
}
