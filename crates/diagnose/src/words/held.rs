//! The finding for growth that has a holder.

use leakline_recording::{HolderKind, Link, Orphans, Path, Site, Value};
use leakline_report::{Finding, Hop, Kind, units};

use super::{SELDOM, advice, bytes, stacks, step_name, stores, unheld};
use crate::assess::holder::Judged;
use crate::blame::{self, Line};
use crate::judge::Cause;
use crate::process::Probed;
use crate::rounds::{self, Round};
use crate::space::Space;
use crate::tracks::{HolderTrack, Tracks, is_inside};
use crate::{books, facts};

/// `family` are the holders of one cause, the largest first.
pub(crate) fn cause<'a>(process: &'a Probed, tracks: &Tracks<'_>, family: &[&Judged<'_>]) -> Cause<'a> {
    let (first, track) = (family[0], family[0].track);
    // Censuses may charge one growth to an object at one time, and at another to a part of it or by another path.
    let last_seen = |track: &HolderTrack<'_>| track.sightings().next_back().map(|it| it.0.investigation.micros);
    let is_alias = |other: &HolderTrack<'_>| {
        let (own, others) = (&track.holder.path, &other.holder.path);
        let is_nested = own.hops.len() != others.hops.len() && (own.leads_to(others) || others.leads_to(own));
        let are_threads = [track, other].iter().all(|it| it.holder.kind == HolderKind::Threads);
        (is_nested || are_threads || other.holder.address == track.holder.address)
            && last_seen(other) != last_seen(track)
    };
    let apart = family.iter().filter(|it| !is_inside(track.holder, it.track.holder) && !is_alias(it.track));
    let rate = apart.map(|it| it.rate_in(first.space).max(0.0)).sum();
    let mut cause = Cause::new(process, first.kind, first.space, first.window, rate);
    cause.holders = family.iter().map(|it| it.track.holder.key.clone()).collect();
    let (keeper, owner) =
        (track.caught.and_then(|caught| caught.stack.last()?.library.as_deref()), blame::owner(track));
    cause.set_keeper(owner);
    cause.keeper = keeper.or(owner).map(str::to_owned);
    cause.is_users = owner.is_none() && track.holder.kind != HolderKind::Native;
    let is_threads = |name: &String| name == "Thread";
    cause.is_in_threads = track.is_in_side_thread()
        || track.holder.path.hops.first().and_then(leakline_recording::Hop::name) == Some("threading")
        || track.holder.through.iter().any(is_threads);
    cause.round = rounds::once_in_each(process, Some(items_each(first, &track.holder.path)));
    cause.collectable = Some(false);
    let finding = &mut cause.finding;
    let (mut path, mut siblings) = (track.holder.path.clone(), Vec::new());
    for other in family[1..].iter().map(|it| it.track.holder).filter(|it| it.kind != HolderKind::Native) {
        let is_one_of_many = family.len() > 2 && other.path.hops.len() == path.hops.len() && path.leads_to(&other.path);
        match () {
            () if is_one_of_many => path.generalise(&other.path),
            () if is_inside(track.holder, other) => {}
            () => siblings.push(other.path.name()),
        }
    }
    let has_line = place(process, track, &path, finding);
    if finding.location.is_none() {
        let sites = books::site_rates(tracks, first.window, first.space);
        let site = sites.first().filter(|it| it.rate * tracks.thresholds.same_rate > rate);
        finding.allocated_at = site.and_then(|it| it.site.line()).map(|frame| process.locate(frame));
        finding.location.clone_from(&finding.allocated_at);
    }
    prove(tracks, first, finding);
    let lets_go = track.sightings().any(|(interval, _)| interval.let_go(tracks.thresholds))
        || track.items.windows(2).any(|pair| pair[1].value < pair[0].value && pair[1].value > 0.0);
    let mut words = advice::held(&advice::Case { track, name: &path.name(), kind: first.kind, lets_go, process });
    if let [sibling, rest @ ..] = &siblings[..] {
        let more = if rest.is_empty() { "grows".to_owned() } else { format!("and {} more grow", rest.len()) };
        words.why = format!("{} `{sibling}` {more} with it.", words.why);
    }
    let is_elsewhere =
        |space: &Space| ![first.space, Space::Host].contains(space) && !matches!(space, Space::Outside(_));
    for space in tracks.spaces().into_iter().filter(is_elsewhere) {
        let rate = family.iter().map(|it| it.rate_in(space)).sum();
        if rate >= tracks.thresholds.least_rate {
            cause.elsewhere.insert(space, rate);
        }
    }
    if first.space == Space::Pinned {
        words = advice::pinned(&words);
    }
    words.fill(finding);
    finding.label = Some(if has_line { label(process, first, &path, lets_go, cause.round) } else { UNSEEN.to_owned() });
    finding.ceiling_bytes = first.ceiling.map(|bytes| bytes as u64);
    if track.holder.kind == HolderKind::Native {
        stores::name_store(tracks, false, &mut cause);
        let typical = track.holder.contents.iter().find_map(Link::value).filter(|_| track.holder.callback.is_none());
        let lost = typical.map(|it| Orphans { type_name: it.type_name.clone(), ..Orphans::default() });
        if let Some((lost, taker)) = lost.as_ref().and_then(|it| Some((it, blame::taker(process, it)?))) {
            unheld::taken(&lost.type_name, Some(taker), &mut cause);
        }
    }
    cause
}

pub(super) const UNSEEN: &str = "allocates what is kept; the line that keeps it was not seen";

pub(crate) fn name_holder(path: &Path, value: &Value, contents: &[Link], finding: &mut Finding) {
    let is_bare = path.hops.is_empty();
    finding.holder = Some(path.to_string());
    finding.holder_names = path.hops.iter().filter_map(|hop| hop.name()).map(str::to_owned).collect();
    finding.path.extend(path.root_name().map(|name| Hop { name, detail: None, suspect: is_bare }));
    let detail = Some(value.to_string()).filter(|detail| !detail.is_empty());
    finding.path.extend((!is_bare).then(|| Hop { name: path.name(), detail, suspect: true }));
    finding.path.extend(contents.iter().map(super::hop));
}

/// Fills in the holder and its lines. Says whether the line is more than the one that allocates.
pub(crate) fn place(process: &Probed, track: &HolderTrack<'_>, path: &Path, finding: &mut Finding) -> bool {
    name_holder(path, &track.holder.value, &track.holder.contents, finding);
    let locate = |frame| process.locate(frame);
    finding.allocated_at = track.allocated().and_then(|site| site.stack.first()).map(locate);
    let allocating = || Some(&blame::trace(process, track.allocated()?)?.trace);
    track.caught.map(|caught| &caught.trace).or_else(allocating).inspect(|trace| stacks::fill(process, trace, finding));
    let line = blame::line(process, track);
    match line {
        Some(Line::Users { user, library }) => {
            (finding.location, finding.library_location) = (Some(locate(user)), library.map(locate));
        }
        Some(Line::Librarys { library, called_from }) => {
            (finding.location, finding.called_from) = (Some(locate(library)), called_from.map(locate));
        }
        None => finding.location = track.allocated().and_then(Site::line).map(locate),
    }
    line.is_some()
}

pub(crate) fn prove(tracks: &Tracks<'_>, judged: &Judged<'_>, finding: &mut Finding) {
    let Some(proven) = blame::proof(judged, tracks.thresholds) else {
        let sightings = || judged.track.sightings().rev().map(|(interval, _)| interval);
        let released = sightings().find_map(|it| Some((it.to, it.freed(judged.space)?)));
        let reason = match (sightings().find_map(|it| it.investigation.failure.as_deref()), released) {
            (Some(failure), _) => failure.to_owned(),
            (None, Some((step, _))) if step < tracks.thresholds.least_steps => {
                format!("it was released only at step {step}, which is too early to show growth")
            }
            (None, Some((_, freed))) => format!("releasing it in a copy of the process freed only {}", bytes(freed)),
            (None, None) => "it was not released".to_owned(),
        };
        finding.proof = Some(format!("{reason}; the census counts {} in it", bytes(judged.track.holder.bytes as f64)));
        return;
    };
    let also = proven.interval.holder.filter(|_| proven.interval.needs_others(judged.space)).map(|it| &it.also[..]);
    let names: Vec<String> = also.unwrap_or_default().iter().take(3).map(|path| format!("`{}`", path.name())).collect();
    let others = if names.is_empty() { String::new() } else { format!(", with {},", names.join(" and ")) };
    // The step that is under way has not added its share yet.
    let is_all = proven.bytes + judged.rate() >= 0.995 * proven.bytes / proven.share;
    let share = if is_all { "all".to_owned() } else { format!("{:.0}%", 100.0 * proven.share) };
    let (freed, step) = (bytes(proven.bytes), units::count(proven.interval.to as u64));
    finding.proven_bytes = Some(proven.bytes as u64);
    finding.proof =
        Some(format!("releasing it{others} freed {freed} at step {step}, {share} of its growth until then"));
}

/// The items that each of a holder's collections gains at each step.
fn items_each(judged: &Judged<'_>, path: &Path) -> f64 {
    // A path with no star is that of one member alone.
    let members =
        if path.hops.contains(&leakline_recording::Hop::Any) { 1 } else { judged.track.holder.members.max(1) };
    judged.items_per_step() / members as f64
}

fn label(process: &Probed, judged: &Judged<'_>, path: &Path, lets_go: bool, round: Option<Round>) -> String {
    let holder = judged.track.holder;
    let (unit, steps) = round.map_or((step_name(process), 1.0), |round| (round.unit, round.steps));
    let items = items_each(judged, path) * steps;
    let (pace, them) = match items.round() as u64 {
        _ if items < SELDOM => (format!("an item about every {:.0} {unit}s", 1.0 / items.max(1e-9)), "it"),
        count => (format!("{} each {unit}", units::plural(count, "item")), if count == 1 { "it" } else { "them" }),
    };
    match holder.kind {
        _ if judged.track.caught.is_none() && facts::holds_frames(holder) => {
            "raises the exceptions that are kept".to_owned()
        }
        HolderKind::Native => "hands the function, with all that it refers to, to native code".to_owned(),
        HolderKind::Threads => format!("{} wait here", units::plural(holder.members, "thread")),
        HolderKind::Collection if lets_go => format!("adds more than is taken out, by {pace}"),
        HolderKind::Collection => format!("adds {pace}, and nothing removes {them}"),
        _ if judged.kind == Kind::Graph => "links this step's graph to those of all earlier steps".to_owned(),
        _ => "makes it larger each time".to_owned(),
    }
}
