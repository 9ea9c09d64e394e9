//! Writes each sample report in every format, to look at: `cargo run -p leakline-render --example gallery FOLDER`.

#[path = "../tests/render/samples.rs"]
mod samples;

use std::path::PathBuf;
use std::{env, fs, io};

use leakline_render::{Style, html, html_fragment, markdown, terminal};

fn main() -> io::Result<()> {
    let folder = env::args_os().nth(1).map_or_else(|| PathBuf::from("target/gallery"), PathBuf::from);
    fs::create_dir_all(&folder)?;
    for (name, report) in samples::all().into_iter().chain(samples::peaks()) {
        fs::write(folder.join(format!("{name}.html")), html(&report))?;
        fs::write(folder.join(format!("{name}.fragment.html")), html_fragment(&report))?;
        fs::write(folder.join(format!("{name}.md")), markdown(&report, None))?;
        fs::write(folder.join(format!("{name}.txt")), terminal(&report, Style::default()))?;
    }
    Ok(())
}
