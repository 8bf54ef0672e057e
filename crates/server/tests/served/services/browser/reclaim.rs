//! Keeping real Slurm jobs, and the alert about an open circuit breaker.

use gputhrift_model::words::moment_with_zone;

use super::pages::{axe, faults};
use super::*;
use crate::services::keeping::{Enforcing, enforcing, keep_for_most_of_a_day, kept_until, link_for, now};

#[test]
#[ignore = "needs real servers, and root"]
fn keep_gives_the_real_end_and_never_shortens() {
    let site = enforcing(&["speech", "vision"].repeat(4), 60.0);
    let Enforcing { served, slurm, hook, .. } = &site;
    wait_until("all are queued", || {
        served.get("operator", "/reclaim").text.matches("aria-label=\"Keep for").count() == 8
    });
    let link = link_for(hook, "1");
    let promise = |job: &str, end| format!("not stop {job} before {}", moment_with_zone(end, &jiff::tz::TimeZone::UTC));
    let mut jobs = (1..).map(|job: u32| job.to_string());
    for runs_scripts in [true, false] {
        let browser = Browser::new(runs_scripts);
        if runs_scripts {
            browser.open(served, &format!("/keep?link={link}"));
            let options = browser.texts("option");
            assert!(options.len() == 1 && options[0].starts_with("1 h, until "), "{options:?}");
            assert_eq!(faults(&browser, &axe()), [""; 0]);
        }
        for token in ["operator", "both"] {
            let [limited, kept] = [(); 2].map(|()| jobs.next().unwrap());
            browser.sign_in(served, token);
            browser.press("Reclaim");
            let before = now();
            browser.follow(&format!("//button[@aria-label='Keep for 1 h: {limited}' and .='Keep for 1 h']"));
            let end = kept_until(slurm, &limited).unwrap();
            assert!((before + HOUR - 1_000..=now() + HOUR).contains(&end));
            browser.shows(&promise(&limited, end));
            if runs_scripts {
                assert_eq!(faults(&browser, &axe()), [""; 0]);
            }

            // The open page still has the button when the owner keeps the job.
            let end = keep_for_most_of_a_day(slurm, &kept);
            browser.follow(&format!("//button[@aria-label='Keep for 4 h: {kept}']"));
            browser.shows(&promise(&kept, end));
            assert_eq!(kept_until(slurm, &kept), Some(end));
        }
    }
}

#[test]
#[ignore = "needs real servers"]
fn health_has_an_alert_while_the_breaker_is_open() {
    // The site's clock is a day ahead of its telemetry, and reclaim looks back far enough to see that.
    let hook = Receiver::http();
    let settings = format!(
        "server.reclaim = 'notify'\nreclaim.cancel_minutes = 2000\n[[notifier]]\nkind = 'webhook'\nurl = '{}'",
        hook.url()
    );
    as_everyone(&settings, |site, browser, token| {
        wait_until("it has halted", || site.served.json(token, "/api/v1/status")["reclaim_halted"].is_string());
        site.advance();
        browser.press("Health");
        let alert = browser.texts("[role=alert]").concat();
        assert!(alert.contains("Reclaim is halted"), "{alert}");
        assert_eq!(
            [alert.contains("telemetry"), alert.contains("Resume reclaim")],
            [token == "operator"; 2],
            "{alert}"
        );
        assert!(browser.texts("#tasks tr").iter().any(|row| row.starts_with("Reclaim ✕ halted")));
    });
}
