//! Drives Chromium by its DevTools protocol, over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    /// Every request of the page, and every error of its script.
    pub events: Vec<Value>,
    folder: tempfile::TempDir,
}

impl Browser {
    pub fn open(page: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("page.html"), page).unwrap();
        let program = concat!(env!("CARGO_MANIFEST_DIR"), "/.stack/bin/headless-browser");
        assert!(std::fs::exists(program).unwrap(), "run hack/fetch browser");
        // It reads from descriptor 3, and writes to 4.
        let mut process = Command::new("sh")
            .args(["-c", r#"exec "$@" 3<&0 4>&1 >/dev/null 2>&1"#, "sh", program, "--remote-debugging-pipe"])
            .args(["--window-size=1400,1000", "--disable-background-networking"])
            .arg(format!("--user-data-dir={}", folder.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, replies, session: None, calls: 0, events: Vec::new(), folder };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session = Some(
            browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].take(),
        );
        ["Runtime.enable", "Network.enable", "Page.enable"].into_iter().for_each(|it| _ = browser.call(it, json!({})));
        browser.call("Page.navigate", json!({"url": format!("file://{}/page.html", browser.folder.path().display())}));
        while browser.run("location.protocol === 'file:' && document.readyState") != "complete" {}
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        write!(self.process.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            assert!(self.replies.read_until(0, &mut bytes).unwrap() > 0, "the browser has ended");
            let mut message: Value = serde_json::from_slice(&bytes[..bytes.len() - 1]).unwrap();
            if message["id"] == self.calls {
                return message["result"].take();
            }
            if message["method"] == "Network.requestWillBeSent" || message["method"] == "Runtime.exceptionThrown" {
                self.events.push(message["params"].take());
            }
        }
    }

    /// The value of some JavaScript.
    pub fn run(&mut self, script: &str) -> Value {
        let mut reply =
            self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true, "awaitPromise": true}));
        assert!(reply["exceptionDetails"].is_null(), "{script}: {reply}");
        reply["result"]["value"].take()
    }

    /// That of each element that a CSS selector finds.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let script =
            format!("[...document.querySelectorAll({selector:?})].map((it) => it.innerText ?? it.textContent)");
        let texts: Vec<String> = serde_json::from_value(self.run(&script)).unwrap();
        texts.iter().map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    /// Clicks the first such element that has this text, and waits for the page to follow.
    pub fn click(&mut self, selector: &str, text: &str) {
        self.run(&format!(
            "new Promise((done) => {{
               const target = [...document.querySelectorAll({selector:?})].find((it) => it.textContent.includes({text:?}));
               const before = location.hash;
               addEventListener('hashchange', () => done(), {{ once: true }});
               target.dispatchEvent(new MouseEvent('click', {{ bubbles: true }}));
               if (location.hash === before && !target.hasAttribute('href')) done();
             }})"
        ));
    }

    pub fn search(&mut self, text: &str) {
        self.run("document.getElementById('search').select()");
        self.run("document.getElementById('search').focus()");
        self.call("Input.insertText", json!({"text": text}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
