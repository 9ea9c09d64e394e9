//! Starts a command so that every Python process below it records itself.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use leakline_monitor::Role;
use leakline_recording::{Invocation, Launch, Writer, folder};
use leakline_system::settings::{self, Settings};

use crate::Installation;

/// Packages that are run with `-m` only to run the user's code.
const LAUNCHERS: &[&str] = &[
    "accelerate",
    "celery",
    "daphne",
    "deepspeed",
    "django",
    "fastapi",
    "flask",
    "granian",
    "gunicorn",
    "hypercorn",
    "pytest",
    "sanic",
    "torch",
    "uvicorn",
    "waitress",
];

pub(crate) struct Launcher {
    pub(crate) command: Command,
    pub(crate) settings: Settings,
    words: Vec<OsString>,
    writer: Option<Writer>,
}

impl Launcher {
    /// Makes the recording's folder under `parent`. `words` is not empty.
    pub(crate) fn new(words: &[OsString], parent: &Path) -> std::io::Result<Self> {
        let launch = settings::launch_name();
        let folder = std::path::absolute(parent.join(&launch))?;
        folder::prepare(parent)?;
        folder::prepare(&folder)?;
        let writer = Writer::create(folder::stream_path(&folder, &launch))?;
        Ok(Self { settings: Settings::new(folder, launch), writer: Some(writer), ..Self::unrecorded(words) })
    }

    /// For when there is nowhere to record.
    pub(crate) fn unrecorded(words: &[OsString]) -> Self {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command.env_clear().envs(environment());
        Self { command, settings: Settings::default(), words: words.to_vec(), writer: None }
    }

    pub(crate) fn folder(&self) -> Option<PathBuf> {
        self.writer.as_ref().map(|_| self.settings.folder.clone())
    }

    pub(crate) fn run(
        mut self,
        installation: &Installation,
        role: Role<'_>,
        meanwhile: impl FnMut() + Send,
    ) -> Result<ExitStatus> {
        let words: Vec<String> = self.words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        if self.writer.is_some() {
            self.settings.main_package = main_package(&words);
            let mut path = OsString::from(&installation.boot);
            let users = self.command.get_envs().find_map(|(name, value)| value.filter(|_| name == "PYTHONPATH"));
            if let Some(users) = users.filter(|users| !users.is_empty()) {
                path.extend([OsStr::new(":"), users]);
            }
            self.command.env("PYTHONPATH", path).env(settings::VARIABLE, serde_json::to_string(&self.settings)?);
        }
        let directory =
            self.command.get_current_dir().map_or_else(|| std::env::current_dir().unwrap_or_default(), Path::to_owned);
        let is_text = directory.to_str().is_some() && self.words.iter().all(|word| word.to_str().is_some());
        let program = words[0].clone();
        let launch = Launch {
            launch: self.settings.launch,
            host: leakline_system::host_name(),
            command: words,
            directory: directory.to_string_lossy().into_owned(),
            exact: (!is_text).then(|| Invocation { command: self.words, directory: directory.into() }),
            ..Launch::default()
        };
        leakline_monitor::supervise(self.command, launch, self.writer, role, meanwhile)
            .with_context(|| format!("cannot run `{program}`"))
    }
}

/// The package that a command runs with `-m`, if that is the user's.
pub(crate) fn main_package(words: &[String]) -> Option<String> {
    let module = words.iter().take(3).position(|word| word == "-m").and_then(|at| words.get(at + 1))?;
    module.split('.').next().filter(|it| !LAUNCHERS.contains(it)).map(str::to_owned)
}

/// The environment that leakline was started with. Its own Python has changed it since: in the C locale it sets
/// `LC_CTYPE`, which would keep the program's Python out of UTF-8 mode, and a `sitecustomize` may set anything.
fn environment() -> Vec<(OsString, OsString)> {
    let Ok(block) = std::fs::read("/proc/self/environ") else { return std::env::vars_os().collect() };
    let variable = |entry: &[u8]| {
        let equals = entry.iter().position(|&byte| byte == b'=')?;
        Some((OsStr::from_bytes(&entry[..equals]).to_owned(), OsStr::from_bytes(&entry[equals + 1..]).to_owned()))
    };
    // Of two with one name, `getenv` finds the first, and `Command` keeps the last.
    block.split(|&byte| byte == 0).rev().filter_map(variable).collect()
}

/// Why Python processes of the launch in `folder` went without the probe, each reason once. `sitecustomize` leaves
/// them there, since a child's stderr may be what the program reads.
pub(crate) fn unfollowed(folder: &Path) -> BTreeSet<String> {
    let notes = std::fs::read(folder.join("unfollowed.txt")).unwrap_or_default();
    String::from_utf8_lossy(&notes).lines().map(str::to_owned).collect()
}
