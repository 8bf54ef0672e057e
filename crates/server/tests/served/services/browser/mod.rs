//! The dashboard in headless Chromium.

mod documents;
mod driver;
mod findings;
mod pages;
mod planner;
mod reclaim;

use std::cell::Cell;
use std::path::PathBuf;

use self::driver::Browser;
use super::*;

/// A server that syncs a growing file every three seconds.
struct Site {
    served: Served,
    name: String,
    file: PathBuf,
    end: Cell<Millis>,
}

impl Site {
    fn new(name: &str, settings: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let (file, store) = (folder.path().join("usage.csv"), folder.path().join("store.db"));
        std::fs::write(&file, usage(name, END)).unwrap();
        let settings = format!("server.every_minutes = 0.05\n{settings}\n{}", tokens());
        let inputs = Inputs::files(vec![file.clone()]);
        let mut served = Served::start(config(inputs, &settings, store.to_str().unwrap(), Some(END + DAY)));
        served._folder = Some(folder);
        Self { served, name: name.to_owned(), file, end: Cell::new(END) }
    }

    /// Adds an hour of telemetry, and waits until the pages show it.
    fn advance(&self) {
        let until = || self.served.json("operator", "/api/v1/status")["data_until"].clone();
        let before = until();
        self.end.set(self.end.get() + HOUR);
        let draft = self.file.with_extension("draft");
        std::fs::write(&draft, usage(&self.name, self.end.get())).unwrap();
        std::fs::rename(draft, &self.file).unwrap();
        wait_until("the new hour is synced", || until() != before);
    }
}

/// Runs the test as the operator and as the tenant `zebra`, each with and without scripts, on a site of its own.
fn as_everyone(settings: &str, test: impl Fn(&Site, &Browser, &str)) {
    for runs_scripts in [true, false] {
        let browser = Browser::new(runs_scripts);
        for token in ["operator", "zebra"] {
            println!("As {token}, with scripts: {runs_scripts}");
            let site = Site::new("alpha", settings);
            browser.sign_in(&site.served, token);
            assert_eq!(browser.evaluate("document.querySelector('div.plot').tabIndex == 0"), runs_scripts);
            test(&site, &browser, token);
        }
    }
}
