//! The little that the store asks of a database. Statements are the same for both, with `$1` for a value.

pub mod postgres;
pub mod sqlite;
mod tls;

use crate::error::StoreError;

const DISK_FULL: &str = "its disk is full. Nothing was lost: make room, and run this again";

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

pub type Row = Vec<Value>;

/// A locked file, unless the connection holds the lock.
pub type Lock = Option<std::fs::File>;

pub trait Database: Send {
    /// A writer waits for the one before it.
    fn begin(&mut self, writes: bool) -> Result<(), StoreError>;
    fn batch(&mut self, statements: &str) -> Result<(), StoreError>;
    fn query(&mut self, statement: &str, values: &[Value]) -> Result<Vec<Row>, StoreError>;
    fn has_table(&mut self, name: &str) -> Result<bool, StoreError>;
    fn allow_only_inserts(&mut self, table: &str) -> Result<(), StoreError>;
    /// `None` while another copy has it. It is held until what is returned, and this connection, are dropped, or
    /// the process dies.
    fn lock_reclaim(&mut self) -> Result<Option<Lock>, StoreError>;
    /// Gives the room of removed rows back, where the database does not do that by itself.
    fn shrink(&mut self) -> Result<(), StoreError> {
        Ok(())
    }
}

impl Value {
    pub fn integer(&self) -> Result<i64, StoreError> {
        if let Self::Integer(number) = self {
            Ok(*number)
        } else {
            Err(StoreError::damaged("a number is not one"))
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Integer(_) => &[],
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}
