//! What is worth knowing but is no fault, and what the snapshot could not show.

use hashbrown::HashSet;
use leakline_report::{Note, Verdict, units};

use super::Subject;
use crate::analysis::growth::TrendKind;
use crate::snapshot::BlockState;

pub(super) const NOTEWORTHY_BYTES: u64 = 1 << 20;
pub(super) const HOW_TO_RECORD: &str = "Call `torch.cuda.memory._record_memory_history(stacks=\"python\")` before the \
    loop, let at least five steps run, and then call `torch.cuda.memory._dump_snapshot(\"snapshot.pickle\")`. Or use \
    `leakline run`, which needs no change to the code.";
const MAX_TREND_NOTES: usize = 3;

pub(super) fn all(subject: &Subject, verdict: Verdict) -> Vec<Note> {
    let mut notes = Vec::new();
    if verdict == Verdict::Inconclusive {
        notes.push(Note::new(HOW_TO_RECORD));
    }
    notes.extend(trends(subject));
    if subject.analysis.leaks.is_empty() {
        notes.extend(older_pile(subject));
    }
    let facts = [blind_spot, short_history, survived_refusals, cap, idle_reserve, awaiting_free];
    notes.extend(facts.iter().filter_map(|fact| fact(subject)).map(Note::new));
    notes
}

fn trends(subject: &Subject) -> Vec<Note> {
    let Subject { name, analysis, stacks, .. } = subject;
    let at = |stack, text: String| Note { location: stacks.location(stack), ..Note::new(text) };
    let mut lines = HashSet::new();
    let noteworthy = (analysis.other_trends.iter())
        .filter(|trend| trend.kept >= NOTEWORTHY_BYTES && lines.insert(stacks.line(trend.stack)))
        .take(MAX_TREND_NOTES);
    let rises = noteworthy.map(|trend| {
        let kept = units::bytes(trend.kept);
        let text = match trend.kind {
            TrendKind::Doubtful => format!(
                "This line's memory on {name} rises {} per step, but it holds only {kept}, less than the whole run \
                 would have left. It may be emptied each epoch. Record a whole epoch with a larger `max_entries`.",
                units::bytes(trend.bytes_per_step as u64)
            ),
            TrendKind::FollowsInput => {
                format!("This line's tensors on {name} get larger, now {kept}, and so do most others: the inputs grow.")
            }
            _ => format!("This line's memory on {name} rose to {kept} and then levelled off, as a cache does."),
        };
        at(trend.stack, text)
    });
    let trickles = analysis.trickles.iter().take(MAX_TREND_NOTES).map(|cause| {
        let rate = units::bytes(cause.bytes_per_step.round() as u64);
        at(cause.lines[0].stack, format!("{rate} per step stays alive on {name}, which is too little to matter."))
    });
    rises.chain(trickles).collect()
}

/// Many blocks from one line that predate the history: a leak may be out of its sight.
fn older_pile(subject: &Subject) -> Option<Note> {
    let pile = subject.analysis.older_pile.as_ref().filter(|pile| pile.bytes >= NOTEWORTHY_BYTES)?;
    let text = format!(
        "{} from this line, {} in all, are older than the history of {}. To see whether they grow, compare with a \
         later snapshot: `leakline snapshot --diff EARLIER LATER`.",
        units::plural(pile.blocks as u64, "live tensor"),
        units::bytes(pile.bytes),
        subject.name
    );
    Some(Note { location: subject.stacks.location(pile.stack), ..Note::new(text) })
}

fn blind_spot(subject: &Subject) -> Option<String> {
    let history = &subject.analysis.history;
    let text = if history.lacks_frees {
        "The history has no frees. Record it again without `skip_actions`."
    } else if history.allocations.len() > 1 && history.allocations.iter().all(|block| block.charged) {
        "The history has no Python stacks, so no line can be named. Record it with `context=\"all\"`, the default."
    } else {
        return None;
    };
    Some(text.to_owned())
}

fn short_history(subject: &Subject) -> Option<String> {
    let analysis = &subject.analysis;
    if !analysis.history.is_wrapped || analysis.history.allocations.len() <= 1 {
        return None;
    }
    let steps = match analysis.main_loop().and_then(|found| found.steps_before) {
        Some(before) if before > 0 => {
            format!(", {} of about {} steps", analysis.steps(), units::count((analysis.steps() + before) as u64))
        }
        _ => String::new(),
    };
    Some(format!(
        "The history holds only the end of the run{steps}. An earlier peak, or what happens once an epoch, may be \
         missing; a larger `max_entries` keeps more."
    ))
}

fn survived_refusals(subject: &Subject) -> Option<String> {
    let survived = subject.analysis.history.refusals.len() - usize::from(subject.analysis.failure.is_some());
    (survived > 0).then(|| {
        format!(
            "The program survived {} on {}. cuDNN then falls back on an algorithm that needs less memory, and some \
             programs catch the error and retry.",
            units::plural(survived as u64, "failed allocation"),
            subject.name
        )
    })
}

fn cap(subject: &Subject) -> Option<String> {
    let free = subject.analysis.failure.as_ref().filter(|failure| failure.shortage.is_capped())?.shortage.free?;
    Some(format!(
        "{} still had {} free, so a limit on this process refused the request, such as \
         `torch.cuda.set_per_process_memory_fraction()`.",
        subject.name,
        units::bytes(free)
    ))
}

fn idle_reserve(subject: &Subject) -> Option<String> {
    const WORTH_SAYING_BYTES: u64 = 256 << 20;
    let (reserved, peak) = (subject.device.reserved(), *subject.analysis.history.allocated.iter().max()?);
    (subject.analysis.failure.is_none() && reserved > peak + (peak / 2).max(WORTH_SAYING_BYTES)).then(|| {
        let advice = if subject.snapshot.expandable_segments {
            ""
        } else {
            " If it keeps rising with batches of varying size, set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`."
        };
        format!(
            "PyTorch has reserved {} on {}, though tensors took at most {}. The rest is its cache, which `nvidia-smi` \
             shows as used; it is not a leak.{advice}",
            units::bytes(reserved),
            subject.name,
            units::bytes(peak)
        )
    })
}

fn awaiting_free(subject: &Subject) -> Option<String> {
    let blocks = subject.device.segments.iter().flat_map(|segment| &segment.blocks);
    let bytes: u64 = blocks.filter(|block| block.state == BlockState::AwaitingFree).map(|block| block.size).sum();
    (bytes >= NOTEWORTHY_BYTES.max(subject.device.reserved() / 10)).then(|| {
        format!(
            "{} on {} was freed by the program but waits for another stream, as after `record_stream()`.",
            units::bytes(bytes),
            subject.name
        )
    })
}
