//! The text of the few source lines that a recording names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use leakline_recording::Frame;

const LARGEST_FILE: u64 = 4 << 20;
const LONGEST_LINE: usize = 400;

/// The file that `name` stands for, where U+FFFD has taken the place of bytes that are not UTF-8.
pub(crate) fn locate(name: &str) -> PathBuf {
    Path::new(name).iter().fold(PathBuf::new(), |folder, part| {
        let is_lossy = part.to_string_lossy().contains(char::REPLACEMENT_CHARACTER);
        let entries = is_lossy.then(|| std::fs::read_dir(Path::new(".").join(&folder)).ok()).flatten();
        let mut names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        folder.join(names.find(|name| name.to_string_lossy() == part.to_string_lossy()).as_deref().unwrap_or(part))
    })
}

fn read(name: &str) -> String {
    let path = &locate(name);
    let readable = std::fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= LARGEST_FILE);
    let bytes = readable.then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()
}

pub fn fill<'a>(frames: impl IntoIterator<Item = &'a mut Frame>) {
    let mut files = BTreeMap::new();
    for frame in frames {
        let text = files.entry(frame.file.clone()).or_insert_with_key(|path| read(path));
        let line = text.lines().nth((frame.line as usize).wrapping_sub(1));
        frame.source = line.map(|line| line.chars().take(LONGEST_LINE).collect());
    }
}

/// Moves a function's first line on to the decorator that has `word` in it, if it has several.
pub fn to_decorator(frame: &mut Frame, word: &str) {
    let text = read(&frame.file);
    let mut decorators =
        text.lines().skip(frame.line.saturating_sub(1) as usize).take_while(|it| it.trim_start().starts_with('@'));
    frame.line += decorators.position(|line| line.contains(word)).unwrap_or(0) as u32;
}

/// How a line must use a name to be the one that is looked for.
#[derive(Clone, Copy)]
pub enum Use {
    /// As an attribute.
    Assigned,
    /// As a variable, to anything but None.
    Bound,
    Indexed,
    /// As a function.
    Called,
    Passed,
    Stored,
}

impl Use {
    fn fits(self, before: &str, after: &str) -> bool {
        let is_part_of_name = |it: char| it.is_alphanumeric() || it == '_';
        let (is_attribute, next) = (before.ends_with('.'), after.trim_start());
        let is_declaration = ["def ", "import ", "from "].iter().any(|word| before.trim_start().starts_with(word));
        let is_whole = !before.ends_with(is_part_of_name) && !after.starts_with(is_part_of_name);
        is_whole
            && match self {
                Self::Assigned => is_attribute && next.starts_with('=') && !next.starts_with("=="),
                Self::Bound => {
                    let are_names = |text: &str| text.chars().all(|it| is_part_of_name(it) || ", ".contains(it));
                    let is_target = |(others, value): (&str, &str)| are_names(others) && value.trim() != "None";
                    are_names(before) && after.split_once(" = ").is_some_and(is_target)
                }
                Self::Indexed => is_attribute && next.starts_with('['),
                Self::Called => !is_declaration && next.starts_with('('),
                Self::Stored => before.ends_with(" = ") && next.is_empty(),
                Self::Passed => !is_declaration && next.starts_with([',', ')']),
            }
    }
}

fn mentions(files: &[String], name: &str, usage: Use) -> Vec<Frame> {
    let uses = |line: &str| {
        let code = line.split('#').next().unwrap_or_default();
        code.match_indices(name).any(|(at, _)| usage.fits(&code[..at], &code[at + name.len()..]))
    };
    let in_file = |file: &String| {
        let frame = |line| Frame { file: file.clone(), line, ..Frame::default() };
        read(file).lines().zip(1..).filter(|(text, _)| uses(text)).map(|(_, line)| frame(line)).collect::<Vec<_>>()
    };
    files.iter().flat_map(in_file).collect()
}

/// The line of `files` that uses `name` in that way: the nearest to `near`, or else the first.
pub fn mention(files: &[String], name: &str, usage: Use, near: Option<&Frame>) -> Option<Frame> {
    mentions(files, name, usage).into_iter().min_by_key(|frame| {
        near.filter(|near| near.file == frame.file).map_or(u32::MAX, |near| near.line.abs_diff(frame.line))
    })
}

/// None if there are several, since any of them might be the one.
pub fn only_mention(files: &[String], name: &str, usage: Use) -> Option<Frame> {
    <[Frame; 1]>::try_from(mentions(files, name, usage)).ok().map(|[frame]| frame)
}
