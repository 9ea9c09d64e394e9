//! Reads suspects' lengths and sites' live bytes between censuses. That shows what a few censuses cannot: when growth
//! began, whether it has stopped, and whether the holder is emptied now and then.

use std::collections::VecDeque;

use leakline_recording::{Meter, Metered, Reading, Readings, Record};
use leakline_runtime::peek;

use crate::{Ledger, SiteId};

/// Past this many, the meter that was asked for longest ago is dropped.
const MOST_METERS: usize = 64;

/// A collection's address and its type's. The collection may be freed at any time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Peeked {
    pub address: usize,
    pub kind: usize,
    pub length_offset: usize,
}

#[derive(PartialEq, Eq)]
enum Subject {
    /// None once the collection has been found gone, since another may be given its address.
    Items {
        key: String,
        collection: Option<Peeked>,
    },
    Site(SiteId),
}

struct Running {
    id: u32,
    subject: Subject,
}

#[derive(Default)]
pub(crate) struct Meters {
    running: VecDeque<Running>,
    started: u32,
}

impl Ledger {
    pub fn meter_items(&mut self, key: &str, collection: Peeked) {
        let subject = Subject::Items { key: key.to_owned(), collection: Some(collection) };
        let is_outdated =
            |it: &Subject| matches!(it, Subject::Items { key: known, .. } if known == key) && *it != subject;
        self.meters.running.retain(|meter| !is_outdated(&meter.subject));
        self.start_meter(subject, Metered::Items(key.to_owned()));
    }

    pub fn meter_site(&mut self, site: SiteId) {
        self.start_meter(Subject::Site(site), Metered::Site(site));
    }

    fn start_meter(&mut self, subject: Subject, of: Metered) {
        let Meters { running, started } = &mut self.meters;
        let known = running.iter().position(|meter| meter.subject == subject).and_then(|at| running.remove(at));
        running.push_front(known.unwrap_or_else(|| {
            *started += 1;
            self.writer.record(&Record::Meter(Meter { id: *started, of }));
            Running { id: *started, subject }
        }));
        running.truncate(MOST_METERS);
    }

    /// A new window of the Python API knows nothing of earlier suspects.
    pub(crate) fn stop_meters(&mut self) {
        self.meters.running.clear();
    }

    pub(crate) fn read_meters(&mut self, micros: u64) {
        let read = |meter: &mut Running| {
            let value = match &mut meter.subject {
                Subject::Site(site) => self.sites.tallies[*site as usize].live,
                Subject::Items { collection, .. } => {
                    let items = collection.and_then(|it| peek::length(it.address, it.kind, it.length_offset));
                    *collection = collection.filter(|_| items.is_some());
                    items.unwrap_or(0) as i64
                }
            };
            Reading { meter: meter.id, value }
        };
        let values: Vec<Reading> = self.meters.running.iter_mut().map(read).collect();
        if !values.is_empty() {
            self.writer.readings(Readings { micros, values });
        }
    }
}
