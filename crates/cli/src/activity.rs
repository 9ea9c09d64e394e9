//! Whether a launch is still being recorded. A writer holds no descriptor and no lock, so this goes by other signs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use leakline_recording::Stream;

use crate::host;

/// A running launch is surveyed each 200th of its time so far. This allows for four such waits, and a busy machine.
const SILENCE_SHARE: u32 = 50;
const LEAST_SILENCE: Duration = Duration::from_secs(5);
/// How far a file server's clock may be behind.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

/// `streams` are those of one launch. Another machine's processes cannot be asked after, so a launch of its that has
/// no end counts as running until it has been silent for `patience`.
pub(crate) fn is_being_written(streams: &[PathBuf], patience: Duration) -> bool {
    let is_launch = |path: &&PathBuf| Stream::read_head(path).is_some_and(|head| head.launch.is_some());
    // The launch's own stream has the shortest name, and there may be thousands of others.
    let own = streams.iter().min_by_key(|path| path.as_os_str().len()).filter(is_launch);
    let own = own.or_else(|| streams.iter().find(is_launch));
    let stream = own.and_then(|path| Stream::read(path).ok()).unwrap_or_default();
    let here = stream.launch.as_ref().filter(|launch| host::is_named(&launch.host));
    if stream.exit.is_none() && here.zip(own).is_some_and(|(launch, path)| has_lived_since(launch.pid, path)) {
        return true;
    }
    if here.is_some() && streams.iter().any(|path| has_living_writer(path)) {
        return true;
    }
    let span = stream.launch.as_ref().zip(stream.surveys.last());
    let lifetime = Duration::from_micros(span.map_or(0, |(launch, last)| last.micros.saturating_sub(launch.micros)));
    // A command that could not be started leaves a stream with no record.
    let is_blank =
        own.is_none() && streams.iter().all(|path| Stream::read_head(path).is_none_or(|it| it.process.is_none()));
    // A container may have this machine's name and pids of its own, so silence is needed here too.
    let allowed = lifetime / SILENCE_SHARE + if here.is_some() || is_blank { LEAST_SILENCE } else { patience };
    let Some(quiet) = streams.iter().filter_map(|path| silence(path)).min() else { return false };
    // A daemon may outlive the command that started it.
    let goes_on = || own.and_then(|path| silence(path)).is_some_and(|since_exit| quiet + LEAST_SILENCE < since_exit);
    quiet < allowed && (stream.exit.is_none() || goes_on())
}

/// The time since the file was written.
pub(crate) fn silence(path: &Path) -> Option<Duration> {
    Some(path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

fn has_living_writer(path: &Path) -> bool {
    let process = Stream::read_head(path).and_then(|head| head.process);
    process.is_some_and(|process| has_lived_since(process.pid, path))
        && !Stream::read(path).is_ok_and(|stream| stream.end.is_some())
}

/// A process that began after the last write has only been given the same pid.
fn has_lived_since(pid: u32, stream: &Path) -> bool {
    host::process_age(pid).zip(silence(stream)).is_some_and(|(age, silence)| age + CLOCK_SKEW >= silence)
}
