//! Closed months. They hold the only money in the store, and outlive the days that they were made from.

use std::collections::BTreeMap;

use gputhrift_model::time::Millis;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Store;
use crate::codec;
use crate::error::StoreError;

#[derive(Clone, Debug)]
pub struct ClosedMonth<T> {
    /// Such as `2026-04`.
    pub month: String,
    pub closed: Millis,
    pub statement: T,
}

impl Store {
    pub fn closed_months<T: DeserializeOwned>(&mut self) -> Result<Vec<ClosedMonth<T>>, StoreError> {
        self.read(|database| {
            let rows = database.query(
                "SELECT month, closed, statement FROM gputhrift_months WHERE reopened = 0 ORDER BY month",
                &[],
            )?;
            let month = |row: &Vec<crate::database::Value>| {
                Ok(ClosedMonth {
                    month: String::from_utf8_lossy(row[0].bytes()).into_owned(),
                    closed: row[1].integer()?,
                    statement: codec::unpacked(&row[2])?,
                })
            };
            rows.iter().map(month).collect()
        })
    }

    /// `documents` are its report in each form, by the form's name.
    pub fn close(
        &mut self,
        month: &ClosedMonth<impl Serialize>,
        documents: &BTreeMap<&str, String>,
    ) -> Result<(), StoreError> {
        let name = month.month.as_str();
        self.write(|database| {
            if !database
                .query(
                    "SELECT closed FROM gputhrift_months WHERE month = $1 AND reopened = 0",
                    &[name.into()],
                )?
                .is_empty()
            {
                return Err(StoreError::refusal(format!(
                    "{name} is closed already; `gputhrift store reopen {name}` undoes that"
                )));
            }
            let row =
                [month.closed.into(), name.into(), codec::packed(&month.statement), codec::packed(documents)];
            database.query("INSERT INTO gputhrift_months VALUES ($1, $2, 0, $3, $4)", &row).map(drop)
        })
    }

    /// Its statement is set aside, and not removed.
    pub fn reopen(&mut self, month: &str, now: Millis) -> Result<(), StoreError> {
        self.write(|database| {
            let statement = "UPDATE gputhrift_months SET reopened = $2 WHERE month = $1 AND reopened = 0 RETURNING closed";
            database.query(statement, &[month.into(), now.into()])?.pop().map(drop).ok_or_else(|| StoreError::refusal(format!("{month} is not closed")))
        })
    }

    /// Of the month's latest closing, or of the one so many before it. Also returns whether that one stands.
    pub fn documents(
        &mut self,
        month: &str,
        earlier: usize,
    ) -> Result<(BTreeMap<String, String>, bool), StoreError> {
        self.read(|database| {
            let rows = database.query(
                "SELECT documents, reopened FROM gputhrift_months WHERE month = $1 ORDER BY closed DESC",
                &[month.into()],
            )?;
            let row = rows.get(earlier).ok_or_else(|| match rows.len() {
                0 => StoreError::refusal(format!(
                    "{month} has no statement; `gputhrift store close {month}` makes one"
                )),
                all => StoreError::refusal(format!(
                    "{month} has {} before its latest",
                    gputhrift_model::words::count(all - 1, "statement")
                )),
            })?;
            Ok((codec::unpacked(&row[0])?, row[1].integer()? == 0))
        })
    }
}
