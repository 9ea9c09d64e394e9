//! Turns a census into its record.

use leakline_heap::{SiteId, Summary, Suspect};
use leakline_ledger::Books;
use leakline_recording::{Callback, Frame, Garbage, Holder, Hop, Investigation};
use leakline_steps::classify::Origins;
use leakline_system::source::{self, Use};

use crate::message::Census;
use crate::{stack, stores};

/// Adds what a copy cannot: the sites, and the text of source lines.
pub(crate) fn describe(census: Census, books: &Books, origins: &Origins, record: &mut Investigation) -> Summary {
    let Census { findings, stores, .. } = census;
    let files = findings.user_files;
    let site = |id: Option<SiteId>| {
        let mut site = books.with(|ledger| id.map(|id| ledger.site(id)))??;
        source::fill(site.stack.iter_mut().chain(&mut site.started));
        Some(site)
    };
    let holder = |suspect: Suspect| {
        let mut holder = Holder { allocated: site(suspect.site), ..suspect.holder };
        if let Some(Callback { name, defined }) = &holder.callback {
            holder.line = source::mention(&files, name, Use::Passed, Some(defined)).or_else(|| Some(defined.clone()));
        }
        if let Some(cached) = holder.line.as_mut().filter(|it| it.library.is_some()) {
            source::to_decorator(cached, "cache");
        }
        if suspect.is_gradient {
            holder.line = holder.allocated.as_ref().and_then(|site| site.stack.first().cloned());
        }
        source::fill(holder.line.iter_mut().chain(&mut holder.looped_at));
        books.with(|ledger| holder.line.iter().for_each(|line| ledger.note_release(&line.file)));
        holder
    };
    record.holders = findings.suspects.into_iter().map(holder).collect();
    (record.remeasured, record.stores) = (findings.remeasured, stores);
    for store in &mut record.stores {
        if let Some(opener) = stores::opener(store.kind) {
            store.line = source::only_mention(&files, opener, Use::Called);
        }
        source::fill(&mut store.line);
    }
    if record.holders.iter().any(|holder| holder.graph_growth > 0) {
        let switches = ["set_grad_enabled", "no_grad", "inference_mode"];
        record.gradients_off = switches.iter().find_map(|name| source::mention(&files, name, Use::Called, None));
        source::fill(&mut record.gradients_off);
    }
    record.orphans = findings.orphans.into_iter().map(|found| found.orphans).collect();
    for site in &mut record.traces {
        stack::add_sources_to(&mut site.trace, books);
        books.with(|ledger| site.native.iter().for_each(|frame| ledger.note_release(&frame.file)));
    }
    note_releases(record, books);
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
            if cycle.line.is_none() {
                let (files, function) = (&found.library_files, found.library_function.as_ref());
                let stored = function.and_then(|it| source::mention(files, &it.name, Use::Stored, Some(&it.defined)));
                let assigned = |name: &String| source::mention(files, name, Use::Assigned, None);
                let bound = found.kept_exception.as_ref().and_then(|it| {
                    source::mention(std::slice::from_ref(&it.passed.file), &it.variable, Use::Bound, Some(&it.passed))
                });
                let line = bound.or(stored).or_else(|| found.attributes.iter().rev().find_map(assigned));
                cycle.line = line.map(|line| Frame { library: origins.library(&line.file).map(str::to_owned), ..line });
            }
            source::fill(&mut cycle.line);
            books.with(|ledger| cycle.line.iter().for_each(|line| ledger.note_release(&line.file)));
        }
        garbage
    });
    (record.objects, record.partial, record.imports) = (findings.objects, findings.partial, findings.imports);
    findings.summary
}

/// Those of the libraries that map memory, and that allocate what the leading holders keep.
fn note_releases(record: &Investigation, books: &Books) {
    let mappers = record.sites.iter().filter(|site| site.is_mapped);
    books.with(|ledger| mappers.for_each(|site| ledger.note_native_release(site.id)));
    let sites = record.holders.iter().take(2).filter(|it| it.library.is_some()).flat_map(|it| &it.allocated);
    books.with(|ledger| sites.flat_map(|site| &site.stack).for_each(|frame| ledger.note_release(&frame.file)));
}
