//! A command line, byte for byte.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// What it takes to run a command again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Invocation {
    pub command: Vec<OsString>,
    pub directory: OsString,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    command: Vec<Word>,
    directory: Option<Word>,
}

/// An `OsString` as serde writes it on Linux. On Windows, serde refuses to read that into an `OsString`.
#[derive(Deserialize)]
enum Word {
    Unix(Vec<u8>),
}

impl From<Stored> for Invocation {
    fn from(Stored { command, directory }: Stored) -> Self {
        let restore = |Word::Unix(bytes)| leakline_portable::name_from_unix(&bytes);
        Self {
            command: command.into_iter().map(restore).collect(),
            directory: directory.map(restore).unwrap_or_default(),
        }
    }
}
