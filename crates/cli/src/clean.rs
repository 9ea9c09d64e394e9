//! `leakline clean`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use leakline_recording::folder;
use leakline_render::visible;
use leakline_report::units;

use crate::output::{agrees, say, show};
use crate::stored::Stored;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Delete without asking
    #[arg(long)]
    yes: bool,
    /// Keep the latest N recordings
    #[arg(long, value_name = "N", default_value_t = 0)]
    keep: usize,
    /// Keep all that were written to within this time, such as 12h or 7d
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// The folder that holds the recordings
    #[arg(value_name = "DIR", default_value = folder::DEFAULT)]
    folder: PathBuf,
}

pub(crate) fn clean(arguments: &Arguments) -> Result<i32> {
    // With a slash at its end, a link would pass for its target.
    let parent: PathBuf = arguments.folder.components().collect();
    let all = if parent == Path::new(folder::DEFAULT) && !parent.exists() {
        Vec::new()
    } else {
        Stored::all(&parent).with_context(|| format!("cannot read {}", parent.display()))?
    };
    if all.is_empty() {
        say(&format!("there are no recordings in {}", parent.display()));
        return Ok(0);
    }
    let mut doomed = Vec::new();
    let mut table = format!("{:>8}  {:>8}  recording\n", "age", "size");
    for (stored, newer) in all.iter().zip((0..all.len()).rev()) {
        let remark = match () {
            () if stored.is_being_written => "  (kept: it may still be running)",
            () if newer < arguments.keep || arguments.older_than.is_some_and(|least| stored.age < least) => {
                "  (kept: recent)"
            }
            () => {
                doomed.push(stored);
                if stored.has_other_files() { "  (other files in it stay)" } else { "" }
            }
        };
        let (age, size) = (units::duration(stored.age.as_secs_f64()), units::bytes(stored.bytes));
        table.extend([format!("{age:>8}  {size:>8}  {}{remark}\n", visible(&stored.path.to_string_lossy()))]);
    }
    show(table)?;
    if doomed.is_empty() {
        say("there is nothing to delete");
        return Ok(0);
    }
    if parent.is_symlink() {
        let target = parent.canonicalize()?;
        let advice =
            format!("{} is a link, so nothing was deleted: name {} itself", parent.display(), target.display());
        ensure!(!arguments.yes, advice);
        say(&advice);
        return Ok(0);
    }
    // With the list in a pipe, the user has not seen what the question is about.
    let can_ask = std::io::stdin().is_terminal() && std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
    if !(arguments.yes || (can_ask && agrees(&format!("delete {}?", amount(&doomed)))?)) {
        say(&format!("nothing was deleted; with --yes, {} would be", amount(&doomed)));
        return Ok(0);
    }
    delete(&doomed)
}

fn delete(doomed: &[&Stored]) -> Result<i32> {
    let (mut deleted, mut failures) = (Vec::new(), 0);
    for &listed in doomed {
        // The question may have waited for hours.
        match Stored::read(&listed.path).filter(|now| !now.is_being_written).map(|now| now.delete()) {
            Some(Ok(())) => deleted.push(listed),
            Some(Err(error)) => {
                say(&format!("cannot delete {}: {error}", listed.path.display()));
                failures += 1;
            }
            None => say(&format!("{} has changed, so it is left as it is", listed.path.display())),
        }
    }
    say(&format!("deleted {}", amount(&deleted)));
    if failures > 0 {
        bail!("{} could not be deleted", units::plural(failures, "recording"));
    }
    Ok(0)
}

/// "3 recordings (1.2 GiB)".
fn amount(recordings: &[&Stored]) -> String {
    let bytes = recordings.iter().map(|stored| stored.bytes).sum();
    format!("{} ({})", units::plural(recordings.len() as u64, "recording"), units::bytes(bytes))
}
