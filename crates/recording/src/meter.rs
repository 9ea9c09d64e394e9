//! What is read again and again between censuses, since it costs almost nothing.

use serde::{Deserialize, Serialize};

/// Says what the values with this `id` in later [`Readings`] are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meter {
    pub id: u32,
    pub of: Metered,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metered {
    /// The items in a collection, by its holder's key. One that is gone has none.
    Items(String),
    /// The live bytes of a site, by its id.
    Site(u32),
}

/// Every meter at one tick. Its layout is fixed by the format version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Readings {
    pub micros: u64,
    pub values: Vec<Reading>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub meter: u32,
    pub value: i64,
}
