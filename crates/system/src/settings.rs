//! What the `leakline` process tells the probe in each Python process below it.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The environment variable that carries [`Settings`], as JSON.
pub const VARIABLE: &str = "LEAKLINE_SETTINGS";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    #[serde(serialize_with = "write_path", deserialize_with = "read_path")]
    pub folder: PathBuf,
    pub launch: String,
    pub launched: u64,
    pub stop_after: Option<u64>,
    pub stop_dead: bool,
    pub main_package: Option<String>,
}

impl Settings {
    /// For a launch that begins now.
    pub fn new(folder: PathBuf, launch: String) -> Self {
        Self { folder, launch, launched: crate::micros(), ..Self::default() }
    }
}

/// A path in JSON: as text, or as a list of bytes if it is not UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Bytes(Vec<u8>),
}

fn write_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    let bytes = || Spelling::Bytes(path.as_os_str().as_bytes().to_vec());
    path.to_str().map_or_else(bytes, |text| Spelling::Text(text.to_owned())).serialize(serializer)
}

fn read_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    Ok(match Spelling::deserialize(deserializer)? {
        Spelling::Text(text) => text.into(),
        Spelling::Bytes(bytes) => OsString::from_vec(bytes).into(),
    })
}

/// A name for a launch that sorts by time, and that no other node of a job will have.
pub fn launch_name() -> String {
    let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(':', "-");
    let host: String =
        crate::host_name().chars().filter(|it| it.is_ascii_alphanumeric() || *it == '-').take(32).collect();
    format!("{time}-{host}-{}", std::process::id())
}
