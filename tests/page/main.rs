//! The page of `-o html`, in a real browser.

mod browser;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../command/mod.rs"]
mod command;

use browser::Browser;
use command::{assert_has, run};
use serde_json::{Value, json};

fn open(args: &str, input: Value) -> Browser {
    let answer = run(&format!("{args} -o html"), input.to_string());
    assert_ne!(answer.status, 2, "{}", answer.err);
    Browser::open(&answer.out)
}

/// The page has asked for nothing but itself, and its script has not failed.
#[track_caller]
fn assert_quiet(browser: &Browser) {
    let is_the_page = |event: &Value| event["request"]["url"].as_str().is_some_and(|url| url.ends_with("/page.html"));
    assert!(matches!(&browser.events[..], [only] if is_the_page(only)), "{:?}", browser.events);
}

#[test]
fn the_map_leads_from_namespaces_to_a_workload_and_from_an_arrow_to_its_rule() {
    let mut page = open("matrix -f examples/shop", Value::Null);
    assert_eq!(page.texts("#totals"), ["3 of 4 workloads are isolated for ingress."]);
    assert_eq!([page.texts(".node.open text"), page.texts(".node.isolated text")], [["monitoring"], ["shop"]]);

    page.click("a.node", "shop");
    assert_eq!(page.texts(".node.isolated text"), ["api", "db", "web"]);
    page.click(".edge", "api → db");
    let row = "shop/api shop/db 5432/tcp NetworkPolicy shop/api-to-db, ingress[0] examples/shop/policies.yaml:34";
    assert_eq!(page.texts("#rows tr"), [row]);

    page.click("a.node", "shop/db");
    assert_eq!(page.texts("#status"), ["Ingress is isolated. Egress is isolated."]);
    let arrows = [
        "any pod in any other namespace with role=monitoring → db: 9090/tcp",
        "monitoring/prometheus → db: 9090/tcp",
        "shop/api → db: 5432/tcp",
    ];
    assert_eq!(page.texts(".edge title"), arrows);

    page.search("PROM");
    assert_eq!(page.texts("#list a"), ["monitoring", "prometheus"]);
    page.search("o");
    page.click("#only-open", "");
    assert_eq!(page.texts("#list .workload"), ["prometheus not isolated"]);
    assert_quiet(&page);
}

#[test]
fn a_difference_shows_what_opens_and_what_closes_with_the_rule_that_has_or_had_allowed_it() {
    let text = ["app", "policies"].map(|it| std::fs::read_to_string(format!("examples/shop/{it}.yaml")).unwrap());
    let answer = run("diff examples/shop - -o html", text.join("---\n").replace("port: 5432", "port: 5433"));
    let mut page = Browser::open(&answer.out);
    assert_eq!((answer.status, page.texts("#totals")), (1, vec!["2 opened, 2 closed.".to_owned()]));
    let rows = page.texts("#rows tr");
    assert_has(
        &rows[1],
        &["opened shop/api shop/db 5433/tcp NetworkPolicy shop/api-to-db, ingress[0] standard input:"],
    );
    assert_has(&rows[3], &["closed shop/api shop/db 5432/tcp", "examples/shop/policies.yaml:34"]);
    assert_eq!([page.texts(".edge.opened title"), page.texts(".edge.closed title")].map(|it| it.len()), [2, 2]);
    assert_quiet(&page);
}

#[test]
fn a_name_stays_text() {
    let name = "</script><script>window.hit=1</script><img src=x onerror='window.hit=1'><!--";
    let owner = json!([{"kind": "Odd", "name": name, "controller": true}]);
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "odd", "ownerReferences": owner}});
    let mut page = open("matrix -f -", pod);
    page.click("#list .workload a", "script");
    assert_has(&page.texts("#trail")[0], &[name]);
    assert_eq!(page.run("[window.hit, document.images.length, document.scripts.length]"), json!([null, 0, 2]));
    assert_quiet(&page);
}

/// Each namespace calls the next, and one has a quarter of all workloads.
#[test]
fn with_two_thousand_workloads_a_view_has_few_boxes_and_the_search_finds_any() {
    let mut objects = Vec::new();
    for n in 0..151 {
        let namespace = format!("ns{n}");
        objects.extend((0..if n == 0 { 500 } else { 10 }).map(|app| {
            let metadata =
                json!({"namespace": namespace, "name": format!("app{app}"), "labels": {"app": app.to_string()}});
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})
        }));
        let callers = json!({"matchLabels": {"kubernetes.io/metadata.name": format!("ns{}", (n + 150) % 151)}});
        let spec = json!({"podSelector": {"matchLabels": {"app": "0"}}, "ingress": [{"from": [{"namespaceSelector": callers}]}]});
        let metadata = json!({"namespace": namespace, "name": "in"});
        objects.push(
            json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}),
        );
    }
    let mut page = open("matrix -f -", objects.into());
    assert_eq!(page.texts("#totals"), ["151 of 2000 workloads are isolated for ingress."]);
    let assert_small = |page: &mut Browser| {
        let counts = [".node", ".edge", "#rows tr"].map(|selector| page.texts(selector).len());
        assert!((2..=51).contains(&counts[0]) && (1..=400).contains(&counts[1]) && counts[2] <= 100, "{counts:?}");
    };
    assert_small(&mut page);
    page.click("button", "Next");
    assert_has(&page.texts("#status")[0], &["17 to 32 of 151"]);
    page.click("#list a", "ns0");
    assert_small(&mut page);
    page.search("ns149/app0");
    page.click("#list .workload a", "app0");
    assert_small(&mut page);
    page.click(".edge", "→ app0");
    assert_has(&page.texts("#rows tr").concat(), &["ns148/*", "all NetworkPolicy ns149/in, ingress[0]"]);
    assert_quiet(&page);
}
