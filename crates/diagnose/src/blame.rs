//! Which line to change, whose it is, and what the proof showed.

use leakline_recording::{Caught, Frame, Orphans, Site, SiteTrace};
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, Stmt};

use crate::assess::holder::Judged;
use crate::process::Probed;
use crate::step_loop::Window;
use crate::tracks::{HolderTrack, Interval, Tracks};
use crate::{Thresholds, facts};

/// The line to change, and the other side's if a library is involved.
pub(crate) enum Line<'a> {
    /// The user's, perhaps with the library's that does as it is told.
    Users { user: &'a Frame, library: Option<&'a Frame> },
    /// With the user's line that leads there, or that started the thread.
    Librarys { library: &'a Frame, called_from: Option<&'a Frame> },
}

/// A library is at fault if it keeps, unasked, what it made itself or got from the user's callback.
pub(crate) fn line<'a>(process: &Probed, track: &HolderTrack<'a>) -> Option<Line<'a>> {
    let (holder, users) = (track.holder, |user| Line::Users { user, library: None });
    let looped_at = track.sightings().rev().find_map(|(_, holder)| holder.looped_at.as_ref());
    // The line to change in a cache is the one that makes it, and not one that calls it.
    if let Some(library) = holder.line.as_ref().filter(|it| facts::is_cache(holder) && it.library.is_some()) {
        let called = track.caught.map(|caught| &caught.stack).or_else(|| Some(&track.allocated()?.stack));
        return Some(match called.and_then(|stack| users_frame(stack)) {
            Some(user) if holder.capacity.is_some() => Line::Users { user, library: Some(library) },
            called_from => Line::Librarys { library, called_from },
        });
    }
    let Some(caught) = track.caught else { return holder.line.as_ref().or(looped_at).map(users) };
    let library = caught.stack.last()?;
    let Some(package) = library.library.as_deref() else { return Some(users(library)) };
    let Some(user) = caught.stack.first().filter(|frame| frame.library.is_none()) else {
        let started = users_frame(&caught.trace.started);
        return Some(match looped_at.or(started.filter(|_| facts::keeps_as_documented(package))) {
            Some(user) => Line::Users { user, library: Some(library) },
            None => Line::Librarys { library, called_from: started },
        });
    };
    if let Some(user) = under_hook(track, caught, package) {
        return Some(Line::Users { user, library: Some(library) });
    }
    let is_asked = caught.call.as_ref().is_some_and(facts::asks_to_keep);
    // Several calls may add to it. The one in which the library allocates what it keeps adds the most.
    let heaviest = track.allocated().filter(|site| site.stack.last().is_some_and(|it| it.library == library.library));
    let is_incidental = !is_asked && !facts::keeps_as_documented(package);
    let user = heaviest.and_then(|site| users_frame(&site.stack)).filter(|_| is_incidental).unwrap_or(user);
    let made =
        track.allocated().and_then(|site| site.stack.first()).filter(|it| it.library.is_none() && it.line != user.line);
    // In a library's loop, the user's line may be only the one that starts it.
    let is_users_loop = process.main_loop().and_then(|it| it.head.as_ref()).is_none_or(|head| head.library.is_none());
    let handed_over = made.is_some_and(|made| is_users_loop || made.function == user.function);
    let gathers = facts::gathers_results(holder) && holder.graph_growth < holder.storage_growth.total().max(1);
    let is_own_table = holder.through.iter().any(|name| name == "dict")
        && caught.trace.frames.last().is_some_and(|innermost| innermost.library == library.library);
    // A table in an object of the user's fills with the data that the user feeds that object.
    let is_fed = holder.is_in_users_reach && is_users_loop && is_own_table;
    // A new object that signs up with one of the user's could have been made once.
    let signs_up = holder.is_in_users_reach && caught.call.as_ref().is_some_and(|call| call.name == "__init__");
    // What has a limit is kept by design.
    let asked_for = gathers || signs_up || holder.capacity.is_some() || is_fed || is_asked;
    Some(if handed_over || asked_for || facts::keeps_as_documented(package) {
        Line::Users { user, library: Some(library) }
    } else {
        Line::Librarys { library, called_from: Some(user) }
    })
}

/// If PyTorch has called a hook that `package` put on the user's model: the line that runs the model.
pub(crate) fn under_hook<'a>(track: &HolderTrack<'_>, caught: &'a Caught, package: &str) -> Option<&'a Frame> {
    let frames = &caught.trace.frames;
    let innermost = frames.iter().rposition(|frame| frame.library.is_none())?;
    let is_torch = |frame: &Frame| frame.library.as_deref() == Some("torch");
    (package != "torch" && is_torch(frames.get(innermost + 1)?) && track.holder.is_in_users_reach).then_some(())?;
    let model = frames.iter().position(|frame| is_torch(frame) && frame.function.ends_with("_call_impl"));
    users_frame(&frames[..model.unwrap_or(frames.len())])
}

/// The innermost of the user's, among frames that have the outermost first.
pub(crate) fn users_frame(frames: &[Frame]) -> Option<&Frame> {
    frames.iter().rfind(|frame| frame.library.is_none())
}

/// The package whose container the holder is. None if the user can change it.
pub(crate) fn owner<'a>(track: &HolderTrack<'a>) -> Option<&'a str> {
    let own = track.holder.library.as_deref();
    let Some(caught) = track.caught.filter(|_| !facts::is_cache(track.holder)) else { return own };
    let (keeper, call) = (caught.stack.last()?.library.as_deref()?, caught.call.as_ref());
    // The user's class may have it from a library's base class.
    let is_inherited = call.is_some_and(|call| !call.methods.is_empty()) && track.holder.path.hops.len() > 1;
    let is_users_container = call.is_some_and(|call| facts::is_container_method(keeper, call));
    (!is_users_container && (own.is_some() || is_inherited)).then_some(keeper)
}

/// The latest stack that was recorded for a site.
pub(crate) fn trace<'a>(process: &'a Probed, site: &Site) -> Option<&'a SiteTrace> {
    process.stream.investigations.iter().rev().flat_map(|it| &it.traces).find(|it| it.site == site.id)
}

/// The objects without references that make up much of a growth of `rate` at `site`.
pub(crate) fn orphans<'a>(tracks: &Tracks<'a>, window: Window, site: &Site, rate: f64) -> Option<&'a Orphans> {
    let (process, is_same_line) =
        (tracks.process, |id| tracks.sites.get(&id).is_some_and(|it| it.site.line() == site.line()));
    tracks.comparisons(window).rev().find_map(|investigation| {
        let gained = rate * (process.step_at(investigation.micros) - process.step_at(window.from));
        let mut orphans = investigation.orphans.iter();
        orphans.find(|it| is_same_line(it.site) && it.bytes as f64 * tracks.thresholds.same_rate > gained)
    })
}

/// The line that was seen to take references to them.
pub(crate) fn taker<'a>(process: &'a Probed, orphans: &Orphans) -> Option<&'a Caught> {
    process.stream.caught.iter().rfind(|it| it.key == orphans.key())
}

/// A release that freed most of what a holder had gained by then.
pub(crate) struct Proven<'a> {
    pub(crate) interval: &'a Interval<'a>,
    pub(crate) bytes: f64,
    pub(crate) share: f64,
}

/// A release in the first few steps shows only that the holder holds something, as any variable does.
pub(crate) fn proof<'a>(judged: &Judged<'a>, thresholds: &Thresholds) -> Option<Proven<'a>> {
    let proofs = judged.track.intervals.iter().filter(|it| it.to >= thresholds.least_steps && it.to > judged.since);
    let proofs = proofs.filter_map(|interval| {
        let bytes = interval.freed(judged.space)?;
        Some(Proven { interval, bytes, share: bytes / (judged.rate() * (interval.to - judged.since)).max(1.0) })
    });
    proofs.filter(|it| it.share >= thresholds.most_of).max_by(|one, other| one.bytes.total_cmp(&other.bytes))
}

/// Whether the line that was seen to change a holder also reads it, as in `seen = torch.cat([seen, new])`.
pub(crate) fn builds_on_itself(track: &HolderTrack<'_>) -> bool {
    struct Reads<'a> {
        name: &'a str,
        found: bool,
    }
    impl Visitor<'_> for Reads<'_> {
        fn visit_stmt(&mut self, stmt: &Stmt) {
            self.found |= stmt.is_aug_assign_stmt();
            visitor::walk_stmt(self, stmt);
        }

        fn visit_expr(&mut self, expr: &Expr) {
            self.found |= match expr {
                Expr::Name(name) => name.ctx.is_load() && name.id == self.name,
                Expr::Attribute(attribute) => attribute.ctx.is_load() && attribute.attr.as_str() == self.name,
                _ => false,
            };
            visitor::walk_expr(self, expr);
        }
    }
    let Some(name) = track.holder.path.hops.iter().rev().find_map(|hop| hop.name()) else { return false };
    let lines = track.caught.into_iter().flat_map(|caught| &caught.stack).filter_map(|frame| frame.source.as_deref());
    let mut reads = Reads { name, found: false };
    for line in lines.filter(|line| line.len() <= LONGEST_PARSED) {
        // The line may be only the start of a statement, of which the parser gives what it can.
        let parsed =
            ruff_python_parser::parse_unchecked_source(line.trim_start(), ruff_python_ast::PySourceType::Python);
        reads.visit_body(parsed.suite());
    }
    reads.found
}

/// The parser recurses once for each bracket.
const LONGEST_PARSED: usize = 200;
