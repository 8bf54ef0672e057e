//! `explain JOBID` in an empty home directory.

use std::io::{BufRead, BufReader};
use std::process::Child;

use gputhrift_testbed::jobs::Jobs;
use gputhrift_testbed::wait_until;

use super::*;

/// It is ended when it is dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A folder with a synced store.
fn site(user: &str) -> Folder {
    let folder = Folder::with(&Jobs::of(user).files());
    assert_eq!(folder.run("sync dcgm.txt sacct.txt --store fleet.db --to 2026-04-01T03:00:00Z").code, 0);
    folder
}

fn write(site: &Folder, name: &str, text: &str) {
    std::fs::write(site.0.path().join(name), text).unwrap();
}

/// Runs in a new folder, with the site's `site.toml` as the site-wide settings.
fn at_home(site: &Folder, arguments: &str, variables: &[(&str, &str)]) -> Outcome {
    let home = Folder::with(&[]);
    let mut command = home.command(arguments);
    command.env("GPUTHRIFT_SITE_CONFIG", site.0.path().join("site.toml")).env("NO_PROXY", "127.0.0.1");
    let done = command.env_remove("GPUTHRIFT_TOKEN").envs(variables.iter().copied()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { code: done.status.code().unwrap(), stdout: text(done.stdout), stderr: text(done.stderr) }
}

#[track_caller]
fn assert_ends(outcome: &Outcome, code: i32, phrase: &str) {
    let said = format!("{}{}", outcome.stdout, outcome.stderr);
    assert!(outcome.code == code && said.contains(phrase) && !said.contains("zebra-user"), "{}: {said}", outcome.code);
}

/// Also returns the server's URL, once it has read the store.
fn serve(site: &Folder, settings: &str) -> (Process, String) {
    write(site, "server.toml", settings);
    let mut command = site.command("serve --config server.toml --store fleet.db --listen 127.0.0.1:0");
    let mut server = Process(command.stderr(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(server.0.stderr.take().unwrap()).lines().map_while(Result::ok);
    let first: serde_json::Value = serde_json::from_str(&log.next().unwrap()).unwrap();
    assert!(log.any(|line| line.contains("\"refresh\"")));
    std::thread::spawn(move || log.count());
    (server, format!("http://{}", first["address"].as_str().unwrap()))
}

#[test]
fn the_sites_settings_show_a_user_their_own_jobs() {
    let site = site("ada");
    write(&site, "site.toml", "[store]\npath = 'fleet.db'");
    let ada = [("USER", "ada")];
    assert_ends(&at_home(&site, "explain 7", &ada), 0, "--gres=gpu:1");
    assert_ends(&at_home(&site, "explain sweep", &ada), 0, "stands for 2 runs");
    for arguments in ["explain 8", "explain 88", "explain 8 --user * --last 7d"] {
        assert_ends(&at_home(&site, arguments, &ada), 2, "that ada may see");
    }
    assert!(at_home(&site, "explain 8", &[("USER", "root")]).stdout.contains("zebra-job (job 8)"));
    // No other command reads them.
    assert_ends(&at_home(&site, "report", &ada), 2, "nothing to read");
    assert_ends(&at_home(&site, "explain 7", &[("GPUTHRIFT_SITE_CONFIG", "")]), 2, "nothing to read");
    assert_ends(&at_home(&site, "explain 7", &[("GPUTHRIFT_SITE_CONFIG", "absent.toml")]), 2, "absent.toml");
}

#[test]
fn the_server_gives_the_same_answer_to_a_users_token() {
    let site = site("ada");
    let made = site.run("token ada-laptop --user ada");
    let token = [("GPUTHRIFT_TOKEN", made.stderr.split_whitespace().last().unwrap()), ("USER", "root")];
    write(&site, "site.toml", "[store]\npath = 'fleet.db'");
    let local = at_home(&site, "explain 10 --format csv", &[("USER", "ada")]).stdout;

    let (server, url) = serve(&site, &made.stdout);
    write(&site, "site.toml", &format!("[explain]\nserver = '{url}'"));
    assert_ends(&at_home(&site, "explain 7", &token), 0, "--gres=gpu:1");
    assert!(local.contains("working") && at_home(&site, "explain 10 --format csv", &token).stdout == local);
    assert_ends(&at_home(&site, "explain 8", &token), 2, "that you may see");
    assert_ends(&at_home(&site, "explain 7 --tenant language", &token), 2, "that you may see");
    assert_ends(&at_home(&site, "explain 7 --gpu-price 1", &token), 2, "server's own settings");
    assert_ends(&at_home(&site, "explain 7", &[]), 2, "set GPUTHRIFT_TOKEN");
    assert_ends(&at_home(&site, "explain 7", &[("GPUTHRIFT_TOKEN", "wrong")]), 2, "does not know the token");
    drop(server);
}

mod services {
    use gputhrift_testbed::output;

    use super::*;

    /// A daemon with a new key, whose socket is the file of this name.
    fn munged(site: &Folder, name: &str) -> Process {
        let file = |option: &str| format!("--{option}={}", site.0.path().join(format!("{name}.{option}")).display());
        output(Command::new("mungekey").args(["--create", &file("keyfile")]));
        let socket = site.0.path().join(name);
        let mut command = Command::new("munged");
        command.args(["--foreground", "--force", &file("keyfile").replacen("keyfile", "key-file", 1)]);
        command.args([file("pid-file"), file("seed-file")]).arg("--socket").arg(&socket);
        let daemon = Process(command.stderr(Stdio::null()).spawn().unwrap());
        wait_until("munged listens", || socket.exists());
        daemon
    }

    #[test]
    #[ignore = "needs real servers"]
    fn munge_tells_the_server_who_asks() {
        let me = output(Command::new("id").arg("-un"));
        let site = site(&me);
        let (own, _foreign) = (munged(&site, "own"), munged(&site, "foreign"));
        let (_server, url) = serve(&site, "[server.munge]\nenabled = true\nsocket = 'own'");
        let ask = |job: &str, reader: &str, socket: &str| {
            let settings = format!("[explain]\nserver = '{url}'\nmunge_user = '{reader}'\nmunge_socket = '{socket}'");
            write(&site, "site.toml", &settings);
            at_home(&site, &format!("explain {job}"), &[("USER", "zebra-user")])
        };
        assert_ends(&ask("7", &me, "own"), 0, "--gres=gpu:1");
        assert_ends(&ask("8", &me, "own"), 2, "that you may see");
        assert_ends(&ask("7", &me, "foreign"), 2, "did not accept your MUNGE credential");
        assert_ends(&ask("7", "nobody", "own"), 2, "did not accept your MUNGE credential");
        drop(own);
        assert_ends(&ask("7", &me, "own"), 1, "munge failed");
        assert_ends(&ask("7", &me, "foreign"), 1, "An operator can see the details");
    }
}
