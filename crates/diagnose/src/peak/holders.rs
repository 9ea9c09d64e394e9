//! The holders that have a share in the peak, and what is said of those that hold it for nothing.

use leakline_peak::{Held, Hold, Holding};
use leakline_recording::{HolderKind, Leftover, Path};
use leakline_report::{Finding, HeldAs, Kind, Note, Remedy, units};

use crate::assess::Outcome;
use crate::assess::holder::Judged;
use crate::process::Probed;
use crate::tracks::Tracks;
use crate::words;

pub(crate) struct Holder<'a> {
    pub(crate) process: &'a Probed,
    pub(super) holding: Holding,
    /// With all but the words that depend on its share.
    finding: Finding,
    name: String,
}

#[derive(Default)]
pub(super) struct Told {
    pub(super) note: Option<Note>,
    pub(super) remedy: Option<Remedy>,
    pub(super) finding: Option<Finding>,
}

/// The leaks, and the holders that gather tensors and let go of them again.
pub(crate) fn among<'a>(process: &'a Probed, tracks: &Tracks<'_>, all: &[Judged<'_>]) -> Vec<Holder<'a>> {
    let of = |judged: &Judged<'_>| {
        let holder = judged.track.holder;
        let gathers =
            judged.track.sightings().any(|(_, it)| it.chained || (it.kind == HolderKind::Collection && !it.is_new));
        let has_graphs = judged.track.sightings().any(|(_, it)| it.saved_growth > it.growth / 2 && it.saved_growth > 0);
        let hold = match judged.assessment.outcome {
            // It may have grown on since it was last weighed.
            Outcome::Leak => {
                Hold::Leak { what: format!("kept by `{}`", holder.path), most_bytes: (2.0 * judged.growth) as u64 }
            }
            Outcome::Transient if gathers => Hold::Pile,
            _ => return None,
        };
        let mut finding =
            Finding { kind: judged.kind, memory: Some(process.name_of(judged.space)), ..Finding::default() };
        words::held::place(process, judged.track, &holder.path, &mut finding);
        words::held::prove(tracks, judged, &mut finding);
        finding.kind = if has_graphs { Kind::Graph } else { finding.kind };
        let sites = judged.track.sightings().filter_map(|(_, holder)| Some(holder.allocated.as_ref()?.id)).collect();
        let holding = Holding { sites, has_graphs, hold };
        Some(Holder { process, holding, finding, name: holder.path.name() })
    };
    all.iter().filter_map(of).collect()
}

pub(super) fn leftovers(process: &Probed) -> impl Iterator<Item = Holder<'_>> {
    process.stream.leftovers.iter().filter_map(move |leftover| {
        let mut finding = Finding {
            kind: Kind::Peak,
            location: leftover.line.as_ref().map(|it| process.locate(it)),
            ..Finding::default()
        };
        words::held::name_holder(&leftover.path, &leftover.value, &leftover.contents, &mut finding);
        let others = prove(leftover, &mut finding)?;
        let paths = || std::iter::once(&leftover.path).chain(others);
        let variables = paths().map(|path| (path.hops.len() == 1).then(|| path.name())).collect::<Option<_>>();
        finding.held_as = if leftover.view.is_some() { Some(HeldAs::View) } else { variables.map(HeldAs::Leftover) };
        let hold = leftover.view.map_or(Hold::Leftover, Hold::View);
        let holding = Holding { sites: leftover.sites.clone(), has_graphs: leftover.is_graph, hold };
        Some(Holder { process, holding, finding, name: paths().map(Path::name).collect::<Vec<_>>().join("` and `") })
    })
}

/// The other holders that had to let go too. None if a release has shown that it is not the holder.
fn prove<'a>(leftover: &'a Leftover, finding: &mut Finding) -> Option<&'a [Path]> {
    let Some(proof) = &leftover.proof else {
        finding.proof = Some("the copy of the process ended before it was released".to_owned());
        return Some(&[]);
    };
    let (alone, together) = (proof.alone.total().max(0) as u64, proof.together.total().max(0) as u64);
    let (freed, others) = if together > alone { (alone + together, &leftover.also[..]) } else { (alone, &[][..]) };
    // The step's own tensors may have had to go too.
    let freed = if leftover.view.is_some() { freed.min(leftover.bytes) } else { freed };
    let names: Vec<String> = others.iter().map(|path| format!("`{}`", path.name())).collect();
    let with = if names.is_empty() { String::new() } else { format!(", with {},", names.join(" and ")) };
    finding.proven_bytes = Some(freed);
    finding.proof = Some(format!("releasing it{with} as a forward pass began freed {}", units::bytes(freed)));
    (freed >= leftover.bytes / 2).then_some(others)
}

impl Holder<'_> {
    /// None if it has too little of the peak to speak of, or is a leak, which has a finding of its own.
    pub(super) fn tell(self, held: Held, tensor_bytes: u64) -> Option<Told> {
        leakline_peak::is_worth_it(held.bytes, tensor_bytes).then_some(())?;
        let (name, amount) = (&self.name, units::bytes(held.bytes));
        let (title, label, why, advice) = match self.holding.hold {
            Hold::Leak { .. } => return None,
            Hold::Pile if self.finding.kind != Kind::Graph => {
                let text = format!("`{name}` has gathered {amount} at the peak, and lets go of it later: not a leak.");
                let note = Note { text, location: self.finding.location, rule: None };
                return Some(Told { note: Some(note), ..Told::default() });
            }
            Hold::Pile => (
                format!("`{name}` keeps {amount} of earlier steps' graphs at the peak"),
                "adds this step's graph to those of the steps before",
                "It lets go of them from time to time, so this is no leak. Until then each graph keeps what it saved for backward.",
                format!("Detach what goes into `{name}`, with `.detach()` or `.item()`."),
            ),
            Hold::Leftover => (
                format!("{amount} of the step before is still in `{name}` as the forward pass begins"),
                "replaces the old value only once the new one has been computed",
                "A variable keeps its value until it is given another, and nothing in the step reads the old one.",
                format!(
                    "Delete `{name}` after its last use in the step. If code after the loop reads it, keep only what that needs."
                ),
            ),
            Hold::View(view) => (
                format!("`{name}` is a view of {} that keeps {amount}", units::bytes(view.own_bytes)),
                "keeps the whole of the tensor that it is a part of",
                "A slice shares its storage with the tensor that it was taken from, and nothing else needs that tensor.",
                format!("Give `{name}` a storage of its own, with `.clone()`."),
            ),
        };
        let (location, lowers_peak) =
            (self.finding.location.clone(), leakline_peak::is_worth_it(held.saves, tensor_bytes));
        let note = Note {
            text: format!("{title}: not a leak, but it raises the peak."),
            location: location.clone(),
            rule: None,
        };
        let remedy = Remedy {
            name: "release".to_owned(),
            saves_bytes: held.saves,
            location,
            change: advice.clone(),
            ..Remedy::default()
        };
        let finding =
            Finding { title, label: Some(label.to_owned()), why: why.to_owned(), help: advice, ..self.finding };
        Some(Told { note: lowers_peak.then_some(note), remedy: lowers_peak.then_some(remedy), finding: Some(finding) })
    }
}
