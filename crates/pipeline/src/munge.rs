//! Proves a user's login name with MUNGE, which a Slurm cluster already runs on every node.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use gputhrift_io::http::within;
use gputhrift_model::words::excerpt;

use crate::Error;

/// The scheme in the `Authorization` header.
pub const SCHEME: &str = "Munge";
/// A credential that was made for another program, such as Slurm, has another payload.
const PAYLOAD: &str = "gputhrift explain";
const PATIENCE: Duration = Duration::from_secs(15);
const LONGEST_CREDENTIAL: usize = 1_024;
/// The exit statuses from `EMUNGE_BAD_CRED` to `EMUNGE_CRED_UNAUTHORIZED` in munge.h. Others mean that MUNGE failed.
const REFUSALS: std::ops::RangeInclusive<i32> = 8..=18;

fn run(program: &'static str, socket: Option<&Path>, arguments: &[&str], input: &str) -> Result<Output, Error> {
    let mut command = Command::new(program);
    if let Some(socket) = socket {
        command.arg("--socket").arg(socket);
    }
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let input = input.to_owned();
    let done = within(PATIENCE, move || {
        let mut child = command.spawn()?;
        // If the program ends without reading, its exit status says why.
        _ = child.stdin.take().map(|mut pipe| pipe.write_all(input.as_bytes()));
        child.wait_with_output()
    });
    let done = done.ok_or_else(|| Error::Failure(format!("{program} gave no answer in {} s", PATIENCE.as_secs())))?;
    done.map_err(|error| Error::io(format!("run {program}"), error))
}

fn failure(program: &str, output: &Output) -> Error {
    Error::Failure(format!("{program} failed: {}", excerpt(String::from_utf8_lossy(&output.stderr).trim(), 300)))
}

/// Only the account `reader` can decode the credential, so it is of no use with any other service.
pub fn encode(socket: Option<&Path>, reader: &str) -> Result<String, Error> {
    let output = run("munge", socket, &["--restrict-uid", reader], PAYLOAD)?;
    if !output.status.success() {
        return Err(failure("munge", &output));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The login name of whoever made the credential. `None` if it is forged, expired, used before, or of an unknown user.
pub fn user_of(socket: Option<&Path>, credential: &str) -> Result<Option<String>, Error> {
    if !credential.starts_with("MUNGE:") || credential.len() > LONGEST_CREDENTIAL {
        return Ok(None);
    }
    let output = run("unmunge", socket, &["--keys", "UID"], credential)?;
    match output.status.code() {
        Some(0) => Ok(user_in(&String::from_utf8_lossy(&output.stdout)).map(str::to_owned)),
        Some(code) if REFUSALS.contains(&code) => Ok(None),
        _ => Err(failure("unmunge", &output)),
    }
}

/// unmunge prints `UID: ada (1000)`, an empty line, and the payload. The name of an unknown user is `???`.
fn user_in(printed: &str) -> Option<&str> {
    let (metadata, payload) = printed.split_once("\n\n")?;
    let (name, _) = metadata.strip_prefix("UID:")?.trim().rsplit_once(" (")?;
    (payload == PAYLOAD && name != "???").then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_user_with_our_payload_counts() {
        assert_eq!(user_in("UID:  ada (1000)\n\ngputhrift explain"), Some("ada"));
        assert_eq!(user_in("UID:  ??? (1000)\n\ngputhrift explain"), None);
        assert_eq!(user_in("UID:  ada (1000)\n\nUID:  root (0)\n\ngputhrift explain"), None);
        assert_eq!(user_in("UID:  ada (1000)\n"), None);
    }
}
