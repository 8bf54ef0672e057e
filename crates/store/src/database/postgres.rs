//! A server, by libpq's form of URL.

use std::error::Error;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use postgres::config::SslMode;
use postgres::error::SqlState;
use postgres::types::{ToSql, Type};
use postgres::{Client, Config};

use super::tls::Tls;
use super::{DISK_FULL, Database, Lock, Row, Value};
use crate::Store;
use crate::error::StoreError;

/// "gputhrif" in ASCII.
const WRITERS_LOCK: i64 = 0x6770_7574_6872_6966;
const RECLAIMS_LOCK: i64 = WRITERS_LOCK + 1;

pub fn connect(url: &str, password: Option<&str>) -> Result<Store, StoreError> {
    let place = url
        .rsplit('@')
        .next()
        .unwrap_or(url)
        .trim_start_matches("postgresql://")
        .trim_start_matches("postgres://");
    // With a password among its parameters, an `@` may be that password's.
    let name = if url.contains("password=") {
        "PostgreSQL".to_owned()
    } else {
        format!("postgresql://{}", place.split('?').next().unwrap_or_default())
    };
    let client = client(url, password).map_err(|error| error.at(&name))?;
    Ok(Store { database: Box::new(client), name, format: 0 })
}

fn client(url: &str, password: Option<&str>) -> Result<Client, StoreError> {
    let (address, parameters) = url.split_once('?').unwrap_or((url, ""));
    let mut tls = Tls::default();
    // The driver knows only some of libpq's parameters for TLS.
    let mut others = Vec::new();
    for parameter in parameters.split('&').filter(|parameter| !parameter.is_empty()) {
        let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let value = Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
        match key {
            "sslmode" => tls.mode = value,
            "sslrootcert" => tls.roots = value,
            "sslcert" => tls.certificate = value,
            "sslkey" => tls.key = value,
            _ => others.push(parameter),
        }
    }
    let mut config: Config = format!("{address}?{}", others.join("&"))
        .parse()
        .map_err(|error| StoreError::refusal(causes(&error)))?;
    config.ssl_mode(match tls.mode.as_deref() {
        Some("disable") => SslMode::Disable,
        None | Some("prefer" | "allow") if tls.roots.is_none() => SslMode::Prefer,
        None | Some("prefer" | "allow" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
        Some(_) => return Err(StoreError::refusal("sslmode is disable, prefer, require or verify-full")),
    });
    if let Some(password) = password.filter(|_| config.get_password().is_none()) {
        config.password(password);
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(Duration::from_secs(15));
    }
    // Without these, a server that vanishes is waited for for hours.
    config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(30)));
    config.tcp_user_timeout(config.get_tcp_user_timeout().copied().unwrap_or(Duration::from_secs(120)));
    config
        .application_name("gputhrift")
        .connect(tls.connector()?)
        .map_err(|error| StoreError::failure(format!("cannot connect: {}", causes(&error))))
}

impl Database for Client {
    fn begin(&mut self, writes: bool) -> Result<(), StoreError> {
        if !writes {
            return self.batch("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
        }
        self.batch(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '10min'; SELECT pg_advisory_xact_lock({WRITERS_LOCK})"))
    }

    fn batch(&mut self, statements: &str) -> Result<(), StoreError> {
        Ok(self.batch_execute(statements)?)
    }

    fn query(&mut self, statement: &str, values: &[Value]) -> Result<Vec<Row>, StoreError> {
        fn typed(value: &Value) -> (&(dyn ToSql + Sync), Type) {
            match value {
                Value::Integer(number) => (number, Type::INT8),
                Value::Text(text) => (text, Type::TEXT),
                Value::Bytes(bytes) => (bytes, Type::BYTEA),
            }
        }
        let cell = |row: &postgres::Row, column: usize| match *row.columns()[column].type_() {
            Type::INT8 => row.try_get(column).map(Value::Integer),
            Type::TEXT => row.try_get(column).map(Value::Text),
            _ => row.try_get(column).map(Value::Bytes),
        };
        // Unnamed statements also work through a pooler.
        let rows = self.query_typed(statement, &values.iter().map(typed).collect::<Vec<_>>())?;
        Ok(rows
            .into_iter()
            .map(|row| (0..row.len()).map(|column| cell(&row, column)).collect())
            .collect::<Result<_, _>>()?)
    }

    fn allow_only_inserts(&mut self, table: &str) -> Result<(), StoreError> {
        self.batch(&format!(
            "CREATE OR REPLACE FUNCTION {table}_refuse() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN RAISE EXCEPTION ''{table} is append-only''; END';
            CREATE TRIGGER {table}_refuse BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} EXECUTE FUNCTION {table}_refuse()"
        ))
    }

    fn lock_reclaim(&mut self) -> Result<Option<Lock>, StoreError> {
        let statement = "SELECT pg_try_advisory_lock($1)::int::bigint";
        let rows = Database::query(self, statement, &[RECLAIMS_LOCK.into()])?;
        Ok((rows == [[Value::Integer(1)]]).then_some(None))
    }

    fn has_table(&mut self, name: &str) -> Result<bool, StoreError> {
        let statement = "SELECT relname::text FROM pg_class WHERE relname = $1 AND pg_table_is_visible(oid)";
        Ok(!Database::query(self, statement, &[name.into()])?.is_empty())
    }
}

fn causes(error: &postgres::Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    error.as_db_error().map_or_else(
        || chain.map(ToString::to_string).collect::<Vec<_>>().join(": "),
        |said| said.message().to_owned(),
    )
}

impl From<postgres::Error> for StoreError {
    fn from(error: postgres::Error) -> Self {
        match error.code() {
            Some(&SqlState::DISK_FULL) => Self::failure(DISK_FULL),
            Some(code) if !code.code().starts_with("57P") => Self::failure(causes(&error)),
            _ => Self::failure(format!(
                "the connection was lost ({}). What was stored before is whole; run this again",
                causes(&error)
            )),
        }
    }
}
