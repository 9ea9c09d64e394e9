//! The flame graph of the peak: its frame, and its trees for the page's script.

use leakline_report::{Branch, Peak};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{Palette, plain};
use crate::text::visible;

/// The library walks a tree by recursion, which a deeper one could overflow.
const MOST_LEVELS: usize = 200;

pub(super) fn frame() -> Markup {
    html! {
        section.sheet #flame-sheet hidden {
            h2 #flame-title { "Flame graph of the peak" }
            p.quiet { "Tensors only. A box is as wide as its share of them, and what it is made of lies below it." }
            div #flame-controls {
                div.zoom #flame-trees role="group" aria-label="Grouping" {}
                button #flame-reset type="button" { "Reset" }
                input #flame-search type="search" placeholder="Search" aria-label="Search the flame graph";
                output.quiet #flame-matches {}
            }
            div {
                p #flame-readout aria-live="polite" {}
                div #flame tabindex="0" role="application" aria-labelledby="flame-title" aria-describedby="flame-help" {}
            }
            ul.key #flame-key {}
            p.quiet.help #flame-help {
                "Click a box to zoom. With the graph in focus, the arrow keys move, "
                kbd { "Enter" } " zooms and " kbd { "0" } " resets."
            }
        }
    }
}

pub(super) fn plotted(peak: &Peak, palette: &Palette) -> Option<Value> {
    let tree = |(title, branches): (&str, &[Branch])| {
        let branches = drawable(branches)?.into_iter().map(|Placed { branch, parent, bytes, .. }| {
            let name = if branch.is_part { plain(&branch.name) } else { visible(&branch.name) };
            let hue = branch.is_part.then(|| palette.hue(&branch.name));
            json!({ "name": name, "parent": parent, "bytes": bytes, "hue": hue })
        });
        Some(json!({ "title": title, "branches": branches.collect::<Vec<_>>() }))
    };
    let trees = [("By module", peak.by_module.as_slice()), ("By stack", &peak.by_stack)];
    let trees: Vec<Value> = trees.into_iter().filter_map(tree).collect();
    (!trees.is_empty()).then(|| json!(trees))
}

struct Placed<'a> {
    branch: &'a Branch,
    /// Its position among those that are placed.
    parent: Option<usize>,
    level: usize,
    bytes: u64,
    /// What its children have not yet taken of `bytes`.
    room: u64,
}

/// The branches that hang from the root, each cut to fit its parent. None if there is nothing to draw.
fn drawable(branches: &[Branch]) -> Option<Vec<Placed<'_>>> {
    let (root, rest) = branches.split_first().filter(|(root, _)| root.bytes > 0)?;
    let mut placed = vec![Placed { branch: root, parent: None, level: 1, bytes: root.bytes, room: root.bytes }];
    let mut positions = vec![Some(0)];
    for branch in rest {
        let position = branch.parent.and_then(|index| *positions.get(index)?).and_then(|parent: usize| {
            let (level, bytes) = (placed[parent].level + 1, branch.bytes.min(placed[parent].room));
            (bytes > 0 && level <= MOST_LEVELS).then(|| {
                placed[parent].room -= bytes;
                placed.push(Placed { branch, parent: Some(parent), level, bytes, room: bytes });
                placed.len() - 1
            })
        });
        positions.push(position);
    }
    Some(placed)
}
