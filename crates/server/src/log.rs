//! One JSON object a line, on standard error. No query, header or body is ever logged, since those may hold secrets.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

static IS_ON: AtomicBool = AtomicBool::new(false);

/// For a process that is the server and nothing else.
pub fn start() {
    IS_ON.store(true, Ordering::Relaxed);
    std::panic::set_hook(Box::new(|panic| error("panic", json!({ "error": panic.to_string() }))));
}

pub fn info(message: &str, fields: Value) {
    write("info", message, fields);
}

pub fn error(message: &str, fields: Value) {
    write("error", message, fields);
}

fn write(level: &str, message: &str, fields: Value) {
    if !IS_ON.load(Ordering::Relaxed) {
        return;
    }
    let mut line = json!({ "time": jiff::Timestamp::now().to_string(), "level": level, "message": message });
    if let (Some(line), Value::Object(fields)) = (line.as_object_mut(), fields) {
        line.extend(fields);
    }
    _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}
