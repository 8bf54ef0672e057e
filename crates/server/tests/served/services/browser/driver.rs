//! Drives headless Chromium through WebDriver.

use super::*;

pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    session: String,
    client: Client,
    pub runs_scripts: bool,
    _driver: Service,
}

impl Browser {
    pub fn new(runs_scripts: bool) -> Self {
        let driver = Service::launch("browser", 1, |_| Vec::new());
        let session = format!("http://{}/session", driver.address());
        let mut browser = Self { session, client: client(), runs_scripts, _driver: driver };
        let flags = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--window-size=1280,900",
        ];
        let preferences =
            json!({ "profile.managed_default_content_settings.javascript": if runs_scripts { 1 } else { 2 } });
        let wishes = json!({
            "goog:chromeOptions": { "args": flags, "prefs": preferences },
            "goog:loggingPrefs": { "browser": "WARNING" },
            "timeouts": { "implicit": 20_000, "script": 120_000 },
        });
        let begun = browser.ask("", json!({ "capabilities": { "alwaysMatch": wishes } }));
        browser.session += &format!("/{}", begun["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    pub fn ask(&self, path: &str, body: Value) -> Value {
        let got = send(self.client.post(format!("{}{path}", self.session)).body(body.to_string()));
        assert_eq!(got.status, 200, "{path} {body:.200}: {:.400}", got.text);
        serde_json::from_str::<Value>(&got.text).unwrap()["value"].take()
    }

    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.ask("/goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    #[track_caller]
    pub fn open(&self, served: &Served, path: &str) {
        self.ask("/url", json!({ "url": format!("{}{path}", served.url) }));
    }

    #[track_caller]
    pub fn sign_in(&self, served: &Served, token: &str) {
        self.open(served, "/login");
        self.fill("token", token);
        self.press("Sign in");
    }

    #[track_caller]
    pub fn find(&self, xpath: &str) -> String {
        let found = self.ask("/element", json!({ "using": "xpath", "value": xpath }));
        format!("/element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    #[track_caller]
    pub fn type_into(&self, xpath: &str, keys: &str) {
        self.ask(&format!("{}/value", self.find(xpath)), json!({ "text": keys }));
    }

    #[track_caller]
    pub fn click(&self, xpath: &str) {
        self.ask(&format!("{}/click", self.find(xpath)), json!({}));
    }

    /// By the keyboard, and then until the next page is there.
    #[track_caller]
    pub fn follow(&self, xpath: &str) {
        self.evaluate("window.isOld = true");
        self.type_into(xpath, ENTER);
        wait_until("the next page", || self.evaluate("!window.isOld && document.readyState == 'complete'") == true);
    }

    #[track_caller]
    pub fn press(&self, text: &str) {
        self.follow(&format!("(//a|//button)[normalize-space()='{text}']"));
    }

    /// Replaces the field's text.
    #[track_caller]
    pub fn fill(&self, name: &str, text: &str) {
        let field = format!("//*[@name='{name}' and not(@type='hidden')]");
        self.ask(&format!("{}/clear", self.find(&field)), json!({}));
        self.type_into(&field, text);
    }

    /// The keys for a date depend on the browser's language, so it is set directly.
    pub fn fill_date(&self, name: &str, date: &str) {
        self.evaluate(&format!("document.querySelector('[type=date][name={name}]').value = '{date}'"));
    }

    #[track_caller]
    pub fn choose(&self, name: &str, value: &str) {
        self.click(&format!("//select[@name='{name}']/option[@value='{value}']"));
    }

    #[track_caller]
    pub fn unfold(&self, summary: &str) {
        self.click(&format!("//summary[starts-with(normalize-space(), '{summary}')]"));
    }

    #[track_caller]
    pub fn string(&self, expression: &str) -> String {
        self.evaluate(expression).as_str().unwrap_or_else(|| panic!("{expression} is no text")).to_owned()
    }

    /// What each element that matches the selector shows, with single spaces.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = self.evaluate(&format!("Array.from(document.querySelectorAll({selector:?}), one => one.innerText)"));
        let text = |one: &Value| one.as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        all.as_array().unwrap().iter().map(text).collect()
    }

    pub fn text(&self) -> String {
        self.texts("body").concat()
    }

    /// The path and the query of the link with this text.
    #[track_caller]
    pub fn target(&self, text: &str) -> String {
        self.string(&format!(
            "Array.from(document.links).find(one => one.textContent == {text:?}).getAttribute('href')"
        ))
    }

    #[track_caller]
    pub fn shows(&self, words: &str) {
        let text = self.text();
        assert!(text.contains(words), "{words}: {text}");
    }

    #[track_caller]
    pub fn lacks(&self, words: &str) {
        let text = self.text();
        assert!(!text.contains(words), "{words}: {text}");
    }

    /// WebDriver runs this also when the page's own scripts are off.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.ask("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    pub fn resize(&self, width: u32) {
        let size = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", size);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = self.client.delete(&self.session).send();
    }
}
