//! Activations by module, at the depth that tells the most.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use leakline_report::ModuleShare;

use super::Item;
use crate::modules::Segment;
use crate::parts::Part;
use crate::scene::Scene;

/// A module is split into its children while it has more than this share of the activations.
const SPLIT_SHARE: f64 = 0.7;
/// A repeated layer is split sooner, since its children are what the user knows by name.
const LAYER_SPLIT_SHARE: f64 = 0.3;
const MOST_ROWS: usize = 24;

#[derive(Default)]
struct Folded<'a> {
    own: u64,
    all: u64,
    members: BTreeSet<u32>,
    children: BTreeSet<&'a [Segment]>,
}

pub(super) fn of(scene: &Scene<'_>, items: &[Item<'_>]) -> Vec<ModuleShare> {
    let mut tree = BTreeMap::<&[Segment], Folded<'_>>::new();
    for item in items.iter().filter(|it| it.what == Part::Activations.name(0)) {
        let path = item.module.map_or(&[][..], |it| scene.modules.folded(it));
        tree.entry(path).or_default().own += item.bytes;
        for depth in 0..=path.len() {
            let node = tree.entry(&path[..depth]).or_default();
            node.all += item.bytes;
            node.children.extend(path.get(..=depth));
        }
    }
    for id in (0..scene.closeup.modules.len() as u32).filter(|&id| scene.modules.is_known(id)) {
        tree.get_mut(scene.modules.folded(id)).map(|node| node.members.insert(id));
    }
    let Some(root) = tree.get(&[][..]).filter(|root| !root.children.is_empty()) else { return Vec::new() };
    let (mut rows, mut waiting) = (Vec::new(), vec![&[][..]]);
    while let Some(path) = waiting.pop() {
        let node = &tree[path];
        // A list of layers is not something that the user would name.
        let is_list = node.children.iter().all(|child| child[path.len()].name == "[*]") && node.children.len() == 1;
        let share = if path.last().is_some_and(|it| it.name == "[*]") { LAYER_SPLIT_SHARE } else { SPLIT_SHARE };
        let is_split =
            !node.children.is_empty() && (is_list || path.len() < 2 || node.all as f64 > root.all as f64 * share);
        waiting.extend(node.children.iter().filter(|_| is_split));
        rows.push(ModuleShare {
            module: (!path.is_empty()).then(|| scene.modules.spell(path)),
            class: path.last().map(|it| it.class.clone()),
            count: node.members.len().max(1) as u64,
            is_own_part: is_split && !path.is_empty(),
            bytes: if is_split { node.own } else { node.all },
        });
    }
    rows.retain(|row| row.bytes > root.all / 1000);
    rows.sort_by_key(|row| Reverse(row.bytes));
    rows.truncate(MOST_ROWS);
    rows
}
