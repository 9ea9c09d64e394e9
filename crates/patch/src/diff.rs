//! Unified diffs that `git apply` and `patch -p1` take.

use std::path::{Component, Path, PathBuf};

use similar::{Algorithm, ChangeTag, udiff::UnifiedHunkHeader};

const CONTEXT_LINES: usize = 3;

/// Works on bytes, since a patch must match the file in the file's own encoding. As for git, only `\n` ends a line.
pub(crate) fn unified(name: &Path, old: &[u8], new: &[u8]) -> Vec<u8> {
    let [old, new] = [old, new].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let is_root = |part: &Component| matches!(part, Component::Prefix(_) | Component::RootDir);
    let name = &leakline_portable::with_slashes(&name.components().skip_while(is_root).collect::<PathBuf>());
    let mut diff = [b"--- ", &*spelt(b"a/", name), b"\n+++ ", &*spelt(b"b/", name), b"\n"].concat();
    for hunk in similar::group_diff_ops(similar::capture_diff_slices(Algorithm::Myers, &old, &new), CONTEXT_LINES) {
        diff.extend(format!("{}\n", UnifiedHunkHeader::new(&hunk)).bytes());
        for change in hunk.iter().flat_map(|operation| operation.iter_changes(&old, &new)) {
            diff.push(match change.tag() {
                ChangeTag::Equal => b' ',
                ChangeTag::Delete => b'-',
                ChangeTag::Insert => b'+',
            });
            diff.extend(change.value());
            if !diff.ends_with(b"\n") {
                diff.extend(b"\n\\ No newline at end of file\n");
            }
        }
    }
    diff
}

/// A name with odd bytes is quoted, with octal escapes.
fn spelt(prefix: &[u8], name: &[u8]) -> Vec<u8> {
    let is_special = |byte: &u8| byte.is_ascii_control() || b"\"\\".contains(byte);
    if str::from_utf8(name).is_ok() && !name.iter().any(is_special) {
        return [prefix, name].concat();
    }
    let escape = |byte: &u8| {
        if is_special(byte) || !byte.is_ascii() { format!("\\{byte:03o}").into_bytes() } else { vec![*byte] }
    };
    [b"\"", prefix, &name.iter().flat_map(escape).collect::<Vec<_>>(), b"\""].concat()
}
