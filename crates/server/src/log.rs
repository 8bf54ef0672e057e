//! One JSON object a line, on standard error. No query, header or body is ever logged, since those may hold secrets.

use std::io::Write;

use serde_json::{Value, json};

pub fn info(message: &str, fields: Value) {
    write("info", message, fields);
}

pub fn error(message: &str, fields: Value) {
    write("error", message, fields);
}

fn write(level: &str, message: &str, fields: Value) {
    let mut line = json!({ "time": jiff::Timestamp::now().to_string(), "level": level, "message": message });
    if let (Some(line), Value::Object(fields)) = (line.as_object_mut(), fields) {
        line.extend(fields);
    }
    _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}
