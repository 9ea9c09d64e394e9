//! Turns a census into its record.

use leakline_heap::{SiteId, Summary, Suspect};
use leakline_ledger::Books;
use leakline_recording::{Callback, Garbage, Holder, Hop, Investigation};
use leakline_system::source::{self, Use};

use crate::message::Census;
use crate::stores;

/// Adds what a copy cannot: the sites, and the text of source lines.
pub(crate) fn describe(census: Census, books: &Books, record: &mut Investigation) -> Summary {
    let Census { findings, stores, .. } = census;
    let files = findings.user_files;
    let site = |id: Option<SiteId>| {
        let mut site = books.with(|ledger| id.map(|id| ledger.site(id)))??;
        source::fill(&mut site.stack);
        Some(site)
    };
    let holder = |suspect: Suspect| {
        let mut holder = Holder { allocated: site(suspect.site), ..suspect.holder };
        if let Some(Callback { name, defined }) = &holder.callback {
            holder.line = source::mention(&files, name, Use::Passed, Some(defined)).or_else(|| Some(defined.clone()));
        }
        if suspect.is_gradient {
            holder.line = holder.allocated.as_ref().and_then(|site| site.stack.first().cloned());
        }
        source::fill(&mut holder.line);
        holder
    };
    record.holders = findings.suspects.into_iter().map(holder).collect();
    (record.remeasured, record.stores) = (findings.remeasured, stores);
    for store in &mut record.stores {
        store.line = source::only_mention(&files, stores::opener(store.kind), Use::Called);
        source::fill(&mut store.line);
    }
    record.touched = findings.touched;
    for touched in &mut record.touched {
        let attribute = touched.path.hops.iter().take_while(|hop| !hop.is_item()).skip(1).last().and_then(Hop::name);
        touched.line = attribute.and_then(|attribute| source::mention(&files, attribute, Use::Indexed, None));
        source::fill(&mut touched.line);
    }
    record.garbage = findings.garbage.map(|found| {
        let mut garbage = Garbage { allocated: site(found.site), ..found.garbage };
        if let Some(cycle) = &mut garbage.cycle {
            let near = garbage.allocated.as_ref().and_then(|site| site.stack.first());
            let assigned = |name: &String| source::mention(&files, name, Use::Assigned, near);
            cycle.line = found.attributes.iter().find_map(assigned).or(cycle.line.take());
            source::fill(&mut cycle.line);
        }
        garbage
    });
    (record.objects, record.partial, record.imports) = (findings.objects, findings.partial, findings.imports);
    findings.summary
}
