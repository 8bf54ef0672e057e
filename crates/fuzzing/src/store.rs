//! A stored day with one of its parts replaced, behind a checksum that fits. The first byte says which part.

use std::sync::LazyLock;

use gputhrift_pipeline::Settings;
use gputhrift_pipeline::sync::sync;
use gputhrift_sources::Silent;
use gputhrift_store::{DayDetail, Location, Store};
use rusqlite::Connection;

use crate::{inputs, request, saved, seeds};

const PARTS: [&str; 5] = ["names", "times", "hours", "signals", "pieces"];

static DATABASE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (_folder, path) = saved(&[]);
    let location = Location::Sqlite(path.clone());
    sync(&inputs(seeds::TABLE.as_bytes()), &request(Settings::default()), &location, &Silent)
        .expect("the seed is good");
    std::fs::read(path).expect("it was written")
});

pub fn seeds() -> Vec<Vec<u8>> {
    let (_folder, path) = saved(&DATABASE);
    let database = Connection::open(path).expect("it is a database");
    let seed = |(number, part)| {
        let packed: Vec<u8> = database
            .query_row(&format!("SELECT {part} FROM gputhrift_parts WHERE group_id = 1"), [], |row| row.get(0))
            .expect("it has a day");
        [vec![number], zstd::decode_all(&packed[..]).expect("the part is whole")].concat()
    };
    (0..).zip(PARTS).map(seed).collect()
}

pub fn accepts(bytes: &[u8]) -> bool {
    let Some((&number, part)) = bytes.split_first() else { return false };
    let (_folder, path) = saved(&DATABASE);
    let column = PARTS[usize::from(number) % PARTS.len()];
    let statement = format!("UPDATE gputhrift_parts SET {column} = ?1 WHERE group_id = 1");
    let packed = zstd::bulk::compress(part, 1).expect("any bytes can be packed");
    Connection::open(&path).and_then(|database| database.execute(&statement, [packed])).expect("it is a database");
    let days = Store::open(&Location::Sqlite(path)).and_then(|mut store| store.select(|_| Some(DayDetail::Pieces)));
    let Ok(mut days) = days.and_then(|days| days.unpack()) else { return false };
    days.damaged.is_empty() && days.take_cards(|_, cards| cards.len()).is_ok()
}
