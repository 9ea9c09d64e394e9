//! Reads format 1 as today's records. That format kept paths as text, whose spelling is frozen with it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::{Blind, Hop, Investigation, Link, Live, Path, Record, Remeasured, Root, Tick, Value};

#[derive(Deserialize)]
struct OldTick {
    loop_id: u32,
    micros: u64,
    tensors: i64,
    heap: i64,
    python: i64,
    shared: i64,
    devices: Vec<(u8, i64)>,
    turns: u32,
}

/// What one stream's records have in common.
#[derive(Default)]
pub(crate) struct Migration {
    /// Sites had no ids, so each gets its position here.
    sites: Vec<Json>,
    turns: u64,
    /// The key of each suspect so far, and whether a quick census has seen it.
    suspects: BTreeMap<String, bool>,
    was_complete: bool,
}

/// An investigation listed no more holders than this.
const MOST_HOLDERS: usize = 6;

impl Migration {
    /// The bytes allocated were not counted, so each turn stands for as much work as any other.
    pub(crate) fn ticks(&mut self, payload: &[u8]) -> Option<Vec<Tick>> {
        let tick = |OldTick { loop_id, micros, tensors, heap, python, shared, devices, turns }| {
            self.turns += u64::from(turns);
            let floor = Live { tensors, heap, python, shared, devices, ..Live::default() };
            Tick { loop_id, micros, floor, turns, allocated: self.turns }
        };
        Some(postcard::from_bytes::<Vec<OldTick>>(payload).ok()?.into_iter().map(tick).collect())
    }

    pub(crate) fn record(&mut self, payload: &[u8]) -> Option<Record> {
        let mut record: Json = serde_json::from_slice(payload).ok()?;
        if let Some(text) = record.get("blind") {
            return Some(Record::Blind(blind(text.as_str()?)));
        }
        if let Some(investigation) = record.get_mut("investigation").filter(|it| it.is_object()) {
            for list in ["holders", "touched"] {
                for holder in items(investigation, list) {
                    migrate_holder(holder);
                    self.number(holder.get_mut("allocated"));
                }
            }
            items(investigation, "sites").for_each(|site| self.number(Some(site)));
            self.number(investigation.pointer_mut("/garbage/allocated"));
            if let Some(cycle) = investigation.pointer_mut("/garbage/cycle") {
                items(cycle, "links").for_each(migrate_link);
            }
        }
        let mut record = serde_json::from_value(record).ok()?;
        match &mut record {
            Record::Investigation(investigation) if investigation.objects > 0 => self.remeasure(investigation),
            // Training was not told from other work with a model, and is the one that is never set-up.
            Record::Loop(entry) => entry.trains = entry.computes,
            _ => {}
        }
        Some(record)
    }

    /// A suspect that was looked for, and is missing from a list with room for it, had not grown.
    fn remeasure(&mut self, investigation: &mut Investigation) {
        let saw_all = std::mem::replace(&mut self.was_complete, investigation.complete) && investigation.complete;
        let had_room = investigation.holders.len() < MOST_HOLDERS && !investigation.partial;
        for holder in &investigation.holders {
            *self.suspects.entry(holder.key.clone()).or_default() |= !saw_all;
        }
        let is_missing = |key: &String| investigation.holders.iter().all(|holder| holder.key != *key);
        let missing =
            self.suspects.iter().filter(|&(key, &is_users)| had_room && (is_users || saw_all) && is_missing(key));
        investigation.remeasured =
            missing.map(|(key, _)| Remeasured { key: key.clone(), growth: Some(0), young: 0 }).collect();
    }

    fn number(&mut self, site: Option<&mut Json>) {
        let Some(site) = site.filter(|it| it.is_object()) else { return };
        let identity = json!([site["stack"][0]["file"], site["stack"][0]["line"], site["memory"], site["native"]]);
        let id = self.sites.iter().position(|known| *known == identity).unwrap_or_else(|| {
            self.sites.push(identity);
            self.sites.len() - 1
        });
        site["id"] = id.into();
    }
}

/// The objects in a list that is a field of `owner`.
fn items<'a>(owner: &'a mut Json, field: &str) -> impl Iterator<Item = &'a mut Json> + use<'a> {
    owner.get_mut(field).and_then(Json::as_array_mut).into_iter().flatten().filter(|item| item.is_object())
}

fn blind(text: &str) -> Blind {
    match () {
        () if text.contains("`malloc`") => Blind::Malloc,
        () if text.contains("CUDA allocator") => Blind::DeviceBlocks,
        () => Blind::Functions,
    }
}

fn text(json: &Json) -> &str {
    json.as_str().unwrap_or_default()
}

fn migrate_holder(holder: &mut Json) {
    let (root, name) = (root(holder["root"].as_str()), text(&holder["name"]));
    let hops = if holder["kind"] == "native" { native_hops(name) } else { hops(name) };
    holder["path"] = json!(Path { root, hops });
    holder["value"] = json!(value(text(&holder["detail"])));
    let also = holder["also"].as_array().into_iter().flatten();
    holder["also"] = also.map(|name| json!(Path { root: Root::Module, hops: self::hops(text(name)) })).collect();
    if let Some([own, kept]) = holder["view"].as_array().map(Vec::as_slice) {
        holder["view"] = json!({"own_bytes": own, "kept_bytes": kept});
    }
    items(holder, "contents").for_each(migrate_link);
}

fn root(text: Option<&str>) -> Root {
    match text {
        None => Root::Module,
        Some("native code") => Root::Native,
        Some("garbage") => Root::Garbage,
        Some(frame) => {
            let in_thread = frame.strip_prefix("a thread in ");
            let function = in_thread.unwrap_or(frame).trim_end_matches("()").to_owned();
            Root::Frame { function, side_thread: in_thread.is_some() }
        }
    }
}

fn native_hops(name: &str) -> Vec<Hop> {
    let hop = |part: &str| match part.strip_suffix("()") {
        Some(function) => Hop::Callback(function.to_owned()),
        None => Hop::Instance(part.to_owned()),
    };
    name.split(" -> ").filter(|part| !part.is_empty()).map(hop).collect()
}

fn hops(name: &str) -> Vec<Hop> {
    let (mut hops, mut rest) = (Vec::new(), name);
    while !rest.is_empty() {
        let closed = |open, close| rest.strip_prefix(open).map(|it| it.split_once(close).unwrap_or((it, "")));
        let hop;
        (hop, rest) = if let Some((key, after)) = closed("['", "']") {
            (Hop::Key(key.to_owned()), after)
        } else if let Some((kind, after)) = closed("[<", ">]") {
            (Hop::KeyOfType(kind.to_owned()), after)
        } else if let Some((index, after)) = closed("[", "]") {
            (index.parse().map_or(Hop::Any, Hop::Index), after)
        } else {
            let named = rest.strip_prefix('.').unwrap_or(rest);
            let (name, after) = named.split_at(named.find(['.', '[']).unwrap_or(named.len()));
            (named_hop(name), after)
        };
        hops.push(hop);
    }
    hops
}

fn named_hop(name: &str) -> Hop {
    let between = |start, end| name.strip_prefix(start)?.strip_suffix(end).map(str::to_owned);
    let unnamed = (between("<the ", " being built>").map(Hop::Building))
        .or_else(|| between("<the ", " being looped over>").map(Hop::Iterated))
        .or_else(|| between("<a temporary ", ">").map(Hop::Temporary))
        .or_else(|| between("<a list of ", ">").map(Hop::ListOf));
    unnamed.unwrap_or_else(|| match name {
        "grad" => Hop::Gradient,
        "grad_fn" => Hop::Graph,
        _ => Hop::Name(name.to_owned()),
    })
}

fn value(detail: &str) -> Value {
    let of_type = |name: &str| Value { type_name: name.to_owned(), ..Value::default() };
    match (detail.split_once(" of "), detail.find('[')) {
        (Some((kind, what)), _) => {
            Value { items: what.parse().ok(), function: what.strip_suffix("()").map(str::to_owned), ..of_type(kind) }
        }
        (_, Some(at)) => Value { shape: serde_json::from_str(&detail[at..]).ok(), ..of_type(&detail[..at]) },
        _ => of_type(detail),
    }
}

fn migrate_link(link: &mut Json) {
    *link = json!(match (text(&link["name"]), link["detail"].as_str()) {
        ("...", _) => Link::Omitted,
        ("saved tensors", _) => Link::SavedTensors,
        ("its whole storage", _) => Link::WholeStorage,
        ("grad_fn", Some(detail)) => {
            let (tip, count) = detail.split_once(", ").unwrap_or((detail, ""));
            let nodes = count.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0);
            Link::Graph { tip: tip.to_owned(), nodes, is_cut: false }
        }
        (name, Some(detail)) => Link::Object { hop: hops(name).pop(), value: value(detail) },
        (item, None) => Link::Object { hop: None, value: value(item) },
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_values_are_spelt_as_they_were() {
        for name in ["model.layers[3].weight.grad", "runs['a.b[0]'][*].<the list being built>", "cache[<Tensor>]"] {
            assert_eq!(Path { root: Root::Module, hops: hops(name) }.name(), name);
        }
        assert_eq!(Path { root: Root::Native, hops: native_hops("close() -> Trial") }.name(), "close() -> Trial");
        for detail in ["list of 180", "Tensor[8, 16]", "Tensor[]", "generator of feed()", "StringIO"] {
            assert_eq!(value(detail).to_string(), detail);
        }
    }
}
