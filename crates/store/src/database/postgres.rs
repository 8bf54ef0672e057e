//! The PostgreSQL backend. It accepts URLs in libpq's format.

use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::Tls;
use super::{Access, Database, LONGEST_WAIT, Lock, Row, Value, log_statement};
use crate::error::{Cause, StoreError, postgres_message};

/// "gputhrif" in ASCII.
const WRITERS_LOCK: i64 = 0x6770_7574_6872_6966;
const RECLAIMS_LOCK: i64 = WRITERS_LOCK + 1;
const USUAL_CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// Uses the asynchronous driver, because the blocking driver has no timeout for a reply.
struct Connection {
    runtime: Runtime,
    /// The client, and the task that owns the socket. `None` after a timeout.
    open: Option<(Client, JoinHandle<()>)>,
    /// The time limit for one statement, until its last row has arrived.
    timeout: Duration,
}

/// The URL without the user, the password and the parameters.
pub fn public_name(url: &str) -> String {
    // If the password is a parameter, the last `@` may be a part of the password.
    if url.contains("password=") {
        return "PostgreSQL".to_owned();
    }
    let place =
        url.rsplit('@').next().unwrap_or(url).trim_start_matches("postgresql://").trim_start_matches("postgres://");
    format!("postgresql://{}", place.split('?').next().unwrap_or_default())
}

pub fn connect(url: &str, password: Option<&str>, timeout: Duration) -> Result<Box<dyn Database>, StoreError> {
    let (config, tls) = configuration(url, password)?;
    Ok(Box::new(Connection::open(config, tls, timeout)?))
}

fn configuration(url: &str, password: Option<&str>) -> Result<(Config, MakeRustlsConnect), StoreError> {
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
        .map_err(|error| StoreError::refusal(Cause::InvalidUrl(error)))?;
    config.ssl_mode(match tls.mode.as_deref() {
        Some("disable") => SslMode::Disable,
        None | Some("prefer" | "allow") if tls.roots.is_none() => SslMode::Prefer,
        None | Some("prefer" | "allow" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
        Some(_) => return Err(StoreError::refusal(Cause::InvalidSslMode)),
    });
    if let Some(password) = password.filter(|_| config.get_password().is_none()) {
        config.password(password);
    }
    // Without these two settings, it takes hours to notice that a server has disappeared.
    config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(30)));
    config.tcp_user_timeout(config.get_tcp_user_timeout().copied().unwrap_or(Duration::from_secs(120)));
    config.application_name("gputhrift");
    Ok((config, tls.connector()?))
}

impl Connection {
    fn open(mut config: Config, tls: MakeRustlsConnect, timeout: Duration) -> Result<Self, StoreError> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| StoreError::failure(Cause::Runtime(error)))?;
        let for_each_host = config.get_connect_timeout().copied().unwrap_or(USUAL_CONNECT_TIMEOUT.min(timeout));
        config.connect_timeout(for_each_host);
        // The driver's limit covers only the TCP handshake, and not TLS or signing in.
        let limit = for_each_host * (config.get_hosts().len().max(1) as u32 + 1);
        let (client, socket) = runtime
            .block_on(async { tokio::time::timeout(limit, config.connect(tls)).await })
            .map_err(|_| StoreError::failure(Cause::ConnectTimeout { seconds: limit.as_secs_f64() }))?
            .map_err(|error| StoreError::failure(Cause::Connect(error)))?;
        // A broken socket is reported by the statement that meets it.
        let socket = runtime.spawn(async { _ = socket.await });
        Ok(Self { runtime, open: Some((client, socket)), timeout })
    }

    /// A missed deadline closes the connection, so the server rolls back and releases its locks.
    fn with_timeout<T>(&mut self, request: impl AsyncFnOnce(&Client) -> T) -> Result<T, StoreError> {
        if let Some((client, _)) = &self.open {
            let answer = self.runtime.block_on(async { tokio::time::timeout(self.timeout, request(client)).await });
            if let Ok(answer) = answer {
                return Ok(answer);
            }
        }
        self.close(Duration::ZERO);
        Err(StoreError::failure(Cause::StatementTimeout { seconds: self.timeout.as_secs_f64() }))
    }

    /// Waits in short steps, so that the wait is not mistaken for a server that hangs. `undo` runs after each step.
    fn wait_for_lock(&mut self, statements: &str, undo: &str) -> Result<(), StoreError> {
        log_statement(statements);
        let asked = Instant::now();
        while asked.elapsed() < LONGEST_WAIT {
            match self.with_timeout(async |client| client.batch_execute(statements).await)? {
                Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => self.batch(undo)?,
                locked => return Ok(locked?),
            }
        }
        Err(StoreError::failure(Cause::LockTimeout))
    }

    fn close(&mut self, timeout: Duration) {
        let Some((client, mut socket)) = self.open.take() else { return };
        drop(client);
        self.runtime.block_on(async {
            if tokio::time::timeout(timeout, &mut socket).await.is_err() {
                socket.abort();
                _ = socket.await;
            }
        });
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close(CLOSE_TIMEOUT);
    }
}

impl Database for Connection {
    fn begin(&mut self, access: Access) -> Result<(), StoreError> {
        let function = match access {
            Access::Read => return self.batch("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"),
            Access::Shared => "pg_advisory_xact_lock_shared",
            Access::Exclusive => "pg_advisory_xact_lock",
        };
        let step = (self.timeout / 2).as_millis().max(1);
        let begin = format!("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {step}");
        self.wait_for_lock(&format!("{begin}; SELECT {function}({WRITERS_LOCK})"), "ROLLBACK")
    }

    fn lock(&mut self, name: &str) -> Result<(), StoreError> {
        // FNV-1a, which gives every version of the program the same key.
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        let key = name.bytes().fold(0xcbf2_9ce4_8422_2325, step) >> 1;
        let statements = format!("SAVEPOINT locking; SELECT pg_advisory_xact_lock({key}); RELEASE locking");
        self.wait_for_lock(&statements, "ROLLBACK TO locking; RELEASE locking")
    }

    fn as_time(&self, column: &str) -> String {
        format!("to_timestamp({column} / 1000)")
    }

    fn batch(&mut self, statements: &str) -> Result<(), StoreError> {
        log_statement(statements);
        Ok(self.with_timeout(async |client| client.batch_execute(statements).await)??)
    }

    fn query(&mut self, statement: &str, values: &[Value]) -> Result<Vec<Row>, StoreError> {
        fn typed(value: &Value) -> (&(dyn ToSql + Sync), Type) {
            match value {
                Value::Integer(number) => (number, Type::INT8),
                Value::Text(text) => (text, Type::TEXT),
                Value::Bytes(bytes) => (bytes, Type::BYTEA),
            }
        }
        let cell = |row: &tokio_postgres::Row, column: usize| match *row.columns()[column].type_() {
            Type::INT8 => row.try_get(column).map(Value::Integer),
            Type::TEXT => row.try_get(column).map(Value::Text),
            _ => row.try_get(column).map(Value::Bytes),
        };
        log_statement(statement);
        // Unnamed statements also work through a connection pooler.
        let values: Vec<_> = values.iter().map(typed).collect();
        let rows = self.with_timeout(async |client| client.query_typed(statement, &values).await)??;
        Ok(rows
            .into_iter()
            .map(|row| (0..row.len()).map(|column| cell(&row, column)).collect())
            .collect::<Result<_, _>>()?)
    }

    fn allow_only_inserts(&mut self, table: &str) -> Result<(), StoreError> {
        self.batch(&format!(
            "CREATE OR REPLACE FUNCTION {table}_refuse() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN RAISE EXCEPTION ''{table} is append-only''; END';
            CREATE TRIGGER {table}_refuse BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} EXECUTE FUNCTION \
            {table}_refuse()"
        ))
    }

    fn lock_reclaim(&mut self) -> Result<Option<Lock>, StoreError> {
        let statement = "SELECT pg_try_advisory_lock($1)::int::bigint";
        let rows = self.query(statement, &[RECLAIMS_LOCK.into()])?;
        Ok((rows == [[Value::Integer(1)]]).then_some(None))
    }

    fn has_table(&mut self, name: &str) -> Result<bool, StoreError> {
        let statement = "SELECT relname::text FROM pg_class WHERE relname = $1 AND pg_table_is_visible(oid)";
        Ok(!self.query(statement, &[name.into()])?.is_empty())
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::failure(match error.code() {
            Some(&SqlState::DISK_FULL) => Cause::DiskFull(error.into()),
            Some(&SqlState::DATA_CORRUPTED) => Cause::Damaged(postgres_message(&error).into()),
            // The codes that start with 57P say that the server is shutting down.
            Some(code) if !code.code().starts_with("57P") => Cause::Postgres(error),
            _ => Cause::ConnectionLost(error),
        })
    }
}
