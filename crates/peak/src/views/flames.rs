//! The trees of the flame graphs.

use std::collections::BTreeMap;

use leakline_recording::Frame;
use leakline_report::Branch;

use super::Item;
use crate::modules::Segment;
use crate::scene::Scene;

/// A branch with less than one part in this many of the peak is not told from its parent.
const LEAST_SHARE: u64 = 1000;
const MOST_DEPTH: usize = 48;

pub(super) fn by_module(scene: &Scene<'_>, items: &[Item<'_>]) -> Vec<Branch> {
    let path = |item: &Item<'_>| {
        let (mut names, mut is_in_list) = (Vec::<String>::new(), false);
        for Segment { name, class } in item.module.map_or(&[][..], |it| scene.modules.folded(it)) {
            match (names.last_mut().filter(|_| is_in_list), name.starts_with('[')) {
                (Some(list), true) => *list += name,
                (_, true) => names.push(format!("{name} {class}")),
                (_, false) => names.push(name.clone()),
            }
            is_in_list = class == "ModuleList";
        }
        names
    };
    if items.iter().any(|it| it.module.is_some()) { tree(items, path) } else { Vec::new() }
}

/// PyTorch's own frames are left out, but for the innermost.
pub(super) fn by_stack(scene: &Scene<'_>, items: &[Item<'_>]) -> Vec<Branch> {
    let name = |frame: &Frame| {
        let file = (scene.setting.locate)(frame).file;
        let file = if frame.library.is_some() { file.rsplit('/').next().unwrap_or_default() } else { &file };
        format!("{} ({file}:{})", frame.function, frame.line)
    };
    tree(items, |item| {
        let is_plumbing = |frame: &Frame| matches!(frame.library.as_deref(), Some("torch" | "python"));
        let frames =
            scene.frames(item.tensor.stack).enumerate().filter(|(height, it)| *height == 0 || !is_plumbing(it));
        let mut names: Vec<String> = frames.take(MOST_DEPTH).map(|(_, frame)| name(frame)).collect();
        names.reverse();
        names
    })
}

fn tree(items: &[Item<'_>], path: impl Fn(&Item<'_>) -> Vec<String>) -> Vec<Branch> {
    let mut alike = BTreeMap::new();
    for item in items {
        alike.entry((item.what, item.module, item.tensor.stack)).or_insert((item, 0)).1 += item.bytes;
    }
    let leaves: Vec<_> = alike.into_values().map(|(item, bytes)| (path(item), item.what, bytes)).collect();
    let mut sums = BTreeMap::<&[String], u64>::new();
    for (path, _, bytes) in &leaves {
        (0..=path.len()).for_each(|depth| *sums.entry(&path[..depth]).or_default() += bytes);
    }
    let Some(&total) = sums.get(&[][..]) else { return Vec::new() };
    let mut branches = vec![Branch { name: "all tensors".to_owned(), bytes: total, ..Branch::default() }];
    let mut known = BTreeMap::new();
    for (path, what, bytes) in &leaves {
        let wide = (0..path.len()).take_while(|&depth| sums[&path[..=depth]] >= total / LEAST_SHARE);
        let mut parent = 0;
        for (name, is_part) in wide.map(|depth| (path[depth].as_str(), false)).chain([(*what, true)]) {
            parent = *known.entry((parent, name, is_part)).or_insert_with(|| {
                branches.push(Branch { name: name.to_owned(), parent: Some(parent), bytes: 0, is_part });
                branches.len() - 1
            });
            branches[parent].bytes += bytes;
        }
    }
    branches
}
