//! Releases suspects in a copy of the process, and counts what is freed.
//!
//! This copy is not the census's: walking a graph leaves a Python object on each node, and a long chain of those
//! overflows the stack when it is freed.

use leakline_heap::{Release, Torch as _};
use leakline_ledger::Books;
use leakline_recording::{Bytes, Proof, StoreKind};
use leakline_runtime::python::{Obj, Scope};
use leakline_runtime::sandbox::{Inside, Ticket};
use rustc_hash::FxHashSet;

use crate::message::{Census, Freed, Message};
use crate::object::Live;
use crate::stores;
use crate::torch::{Reach, Torch};

/// Less garbage than this is not worth a collection in the copy.
const LEAST_GARBAGE: i64 = 1 << 20;

impl Census {
    fn has_garbage_to_collect(&self) -> bool {
        self.findings.garbage.as_ref().is_some_and(|found| found.garbage.bytes >= LEAST_GARBAGE)
    }

    fn casts(&self) -> Option<usize> {
        self.stores.iter().position(|store| store.kind == StoreKind::Autocast)
    }

    pub(crate) fn has_something_to_prove(&self) -> bool {
        !self.plans.is_empty() || self.has_garbage_to_collect() || self.casts().is_some()
    }

    /// Sends each measurement as it is made, since the next release may crash the copy. An earlier copy has sent `sent`.
    pub(crate) fn prove(&self, inside: &Inside<Message>, books: &Books, sent: usize) {
        // A collection in the middle of a release would be counted as its work.
        let _off = inside.reading().collector_off();
        let collect = || inside.releasing(Scope::collect_garbage);
        let mut next = 0;
        // `is_needed_by` counts the measurements after this one that rest on its work.
        let mut measure = |work: &dyn Fn(), is_needed_by: usize| {
            if next >= sent {
                inside.send(&Message::Freed(freed_by(books, work)));
            } else if sent - next <= is_needed_by {
                work();
            }
            next += 1;
        };
        if self.has_garbage_to_collect() {
            measure(&collect, usize::MAX);
        }
        for plan in &self.plans {
            let alone = || {
                release(inside, &plan.releases);
                if plan.holds_cycles {
                    collect();
                }
            };
            measure(&alone, 1);
            measure(&|| release(inside, &plan.further_releases), 0);
        }
        if self.casts().is_some() {
            measure(&|| inside.releasing(stores::clear_casts), 0);
        }
    }

    /// Takes the measurements of `prove`, for as many as the copy got through.
    pub(crate) fn add_proofs(&mut self, freed: Vec<Freed>) {
        let (collected, casts, mut freed) = (self.has_garbage_to_collect(), self.casts(), freed.into_iter());
        if let Some(found) = self.findings.garbage.as_mut().filter(|_| collected) {
            found.garbage.collected = freed.next().map(|freed| freed.bytes.total());
        }
        for suspect in &mut self.findings.suspects {
            let Some(alone) = freed.next() else { break };
            let together = freed.next();
            let larger = together.as_ref().filter(|more| more.bytes.total() > alone.bytes.total()).unwrap_or(&alone);
            suspect.site = larger.site.or(suspect.site);
            suspect.holder.proof =
                Some(Proof { alone: alone.bytes, together: together.map(|it| it.bytes).unwrap_or_default() });
        }
        if let Some((at, freed)) = casts.zip(freed.next()) {
            self.stores[at].freed = freed.bytes;
        }
    }
}

pub(crate) fn freed_by(books: &Books, work: &dyn Fn()) -> Freed {
    let read = || books.with(|ledger| (ledger.live(), ledger.live_by_site())).unwrap_or_default();
    let (before, sites_before) = read();
    work();
    let (after, sites_after) = read();
    let on = |live: &leakline_recording::Live, index: u8| -> i64 {
        live.devices.iter().chain(&live.outside).filter(|it| it.0 == index).map(|it| it.1).sum()
    };
    let by_device: Vec<_> = before.devices.iter().map(|it| (it.0, on(&before, it.0) - on(&after, it.0))).collect();
    let bytes = Bytes {
        host: before.host() - after.host(),
        shared: before.shared - after.shared,
        pinned: before.pinned - after.pinned,
        device: by_device.iter().map(|it| it.1).sum(),
        by_device,
    };
    let losses = sites_before.iter().zip(sites_after).map(|(before, after)| before - after).zip(0..);
    Freed { bytes, site: losses.filter(|(lost, _)| *lost > 0).max().map(|(_, site)| site) }
}

pub(crate) fn release(inside: &Inside<Message>, releases: &[Release<Ticket>]) {
    inside.releasing(|scope| {
        let torch = Torch::find(scope, Reach::Everything(inside));
        let one = |release: &Release<Ticket>| {
            match *release {
                Release::Empty(ticket) => inside.clear(inside.redeem(scope, ticket)?),
                Release::Unlink { owner, ref targets } => {
                    let targets: FxHashSet<usize> = targets.iter().copied().collect();
                    inside.unlink(inside.redeem(scope, owner)?, |address| targets.contains(&address));
                }
                Release::Variable(slot) => inside.empty_variable(scope, slot.thread, slot.frame, slot.code, slot.index),
                Release::Gradient(ticket) => torch.as_ref()?.drop_gradient(inside.redeem(scope, ticket)?)?,
                Release::Detach(ticket) => torch.as_ref()?.detach(inside.redeem(scope, ticket)?),
                Release::DetachNewer(sequence) => detach_newer(scope, torch.as_ref()?, sequence),
                Release::Slices { storage } => empty_slices(scope, torch.as_ref()?, storage),
            }
            Some(())
        };
        for release in releases {
            one(release);
        }
    });
}

/// No variable may name them yet, so they are found in the collector's lists.
fn plain_tensors<'s>(scope: &'s Scope, torch: &Torch<'s>) -> impl Iterator<Item = Obj<'s>> {
    let plain_types = torch.plain_types;
    scope.tracked(move |object| plain_types.has(object.kind_address)).into_iter()
}

fn detach_newer<'s>(scope: &'s Scope, torch: &Torch<'s>, sequence: u64) {
    let is_newer = |tensor: &_| torch.grad_fn(Live(*tensor)).and_then(|node| torch.sequence(node)) > Some(sequence);
    plain_tensors(scope, torch).filter(is_newer).for_each(|tensor| torch.detach(tensor));
}

fn empty_slices<'s>(scope: &'s Scope, torch: &Torch<'s>, storage: usize) {
    let is_in_it = |tensor: &_| torch.storages(Live(*tensor)).iter().any(|own| own.address == storage);
    plain_tensors(scope, torch).filter(is_in_it).for_each(|tensor| _ = torch.empty_view(tensor));
}
