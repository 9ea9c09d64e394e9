//! Tells whether a holder has changed since the line before.
//!
//! A tripwire owns no reference. One that did would be seen by `ndarray.resize`, `sys.getrefcount` and weak references,
//! so the holder is found anew at each line.

use std::hash::BuildHasher;

use leakline_heap::{Leg, Spot, Start, Trail};
use leakline_runtime::peek;
use leakline_runtime::python::{Obj, Scope};
use rustc_hash::FxBuildHasher;

use crate::versions::Versions;

/// The items of a container up to this long are compared too, not only its length.
const FEW_ITEMS: usize = 64;
const MANY_ITEMS: usize = 200_000;

pub(crate) struct Tripwire {
    /// The holder's key.
    pub(crate) key: String,
    /// The step after which it is given up.
    pub(crate) until: u64,
    spot: Spot,
    /// One for a filling waits until an item has been seen to be added.
    is_armed: bool,
    reading: Option<Reading>,
    /// Where in its dict the start and each leg of a trail were found last.
    hints: Vec<isize>,
}

#[derive(Clone, Copy)]
enum Reading {
    Length(usize),
    IsFilled(bool),
    /// `owner` is the address of the object that has the value.
    Value {
        owner: usize,
        digest: u64,
    },
}

impl Tripwire {
    pub(crate) fn new(key: &str, spot: &Spot, until: u64) -> Self {
        let legs = match spot {
            Spot::Value(trail) | Spot::Filling(trail) | Spot::Length { trail: Some(trail), .. } => trail.legs.len(),
            Spot::Length { trail: None, .. } => 0,
        };
        Self {
            key: key.to_owned(),
            until,
            spot: spot.clone(),
            is_armed: false,
            reading: None,
            hints: vec![0; 1 + legs],
        }
    }

    /// The address of the collection whose length it reads.
    pub(crate) fn collection(&self) -> Option<usize> {
        if let Spot::Length { of, .. } = &self.spot { Some(of.address) } else { None }
    }

    /// Its holder has just gained an item. Says whether this is to watch for that item's heavy part, which is not in yet.
    pub(crate) fn awaits_filling(&mut self, scope: &Scope) -> bool {
        let Spot::Filling(trail) = &self.spot else { return false };
        self.reading = Some(Reading::IsFilled(false));
        !std::mem::replace(&mut self.is_armed, true) && follow(scope, trail, &mut self.hints).is_none()
    }

    pub(crate) fn has_tripped(&mut self, scope: &Scope, versions: Option<&mut Versions>) -> bool {
        let reading = match &self.spot {
            Spot::Length { of, least, trail } => {
                let found = trail.as_ref().and_then(|trail| follow(scope, trail, &mut self.hints));
                let address = found.map_or(of.address, |(_, collection)| collection.address());
                peek::length(address, of.kind, of.length_offset).filter(|length| length >= least).map(Reading::Length)
            }
            Spot::Value(trail) => follow(scope, trail, &mut self.hints)
                .map(|(owner, value)| Reading::Value { owner, digest: digest(value, versions) }),
            Spot::Filling(trail) if self.is_armed => {
                Some(Reading::IsFilled(follow(scope, trail, &mut self.hints).is_some()))
            }
            Spot::Filling(_) => None,
        };
        match (std::mem::replace(&mut self.reading, reading), reading) {
            (Some(Reading::Length(before)), Some(Reading::Length(now))) => now > before,
            (Some(Reading::Value { owner, digest }), Some(Reading::Value { owner: now_in, digest: now })) => {
                owner == now_in && digest != now
            }
            (Some(Reading::IsFilled(before)), Some(Reading::IsFilled(now))) => now && !before,
            _ => false,
        }
    }
}

/// The address of the last object on the way, and the value that it has.
fn follow<'s>(scope: &'s Scope, trail: &Trail, hints: &mut [isize]) -> Option<(usize, Obj<'s>)> {
    let (first, hints) = hints.split_first_mut()?;
    let start = match trail.start {
        Start::Globals(address) => scope.running_globals(address).or_else(|| scope.module_near(address, first)),
        Start::Variable(slot) => scope.variable(slot.thread, slot.frame, slot.code, slot.index),
    };
    trail.legs.iter().zip(hints).try_fold((0, start?), |(_, owner), (&leg, hint)| {
        let value = match leg {
            Leg::Entry(key) => owner.item_near(key, hint),
            Leg::Item(index) => owner.sequence_item(index),
            Leg::Last => owner.sequence_item(owner.first_word().checked_sub(1)?),
            Leg::Referent(position) => owner.referents(position..position + 1).pop(),
        };
        Some((owner.address(), value?))
    })
}

fn digest(value: Obj<'_>, mut versions: Option<&mut Versions>) -> u64 {
    // An operation in place leaves a tensor's address as it is, but not its version.
    let state = |object: Obj<'_>| (object.address(), versions.as_mut().and_then(|versions| versions.of(object)));
    let has_few = (value.is_sequence() || value.is_dict()) && value.first_word() <= FEW_ITEMS;
    let items = has_few.then(|| value.sequence_items().chain(value.entries().map(|(_, item)| item)));
    let states: Vec<_> = std::iter::once(value).chain(items.into_iter().flatten()).map(state).collect();
    // A long list that was made at its full length is filled in place.
    let filling = (value.first_word() <= MANY_ITEMS).then(|| value.item_addresses().fold(0, usize::wrapping_add));
    // An object may gain attributes.
    let is_record = !value.is_sequence() && !value.is_dict() && value.is_collectable() && states[0].1.is_none();
    let attributes = is_record.then(|| value.referents(0..FEW_ITEMS).len());
    FxBuildHasher.hash_one((states, attributes, filling, value.array_item_addresses(MANY_ITEMS)))
}
