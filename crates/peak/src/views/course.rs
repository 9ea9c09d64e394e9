//! The worst step from its start to its end: its phases, and its tensors by part.

use leakline_recording::Phase;
use leakline_recording::closeup::BEFORE;
use leakline_report::{Course, PhaseStart, Series, TENSOR_PARTS};

use crate::parts::Part;
use crate::replay;
use crate::scene::Scene;

const MOST_POINTS: u32 = 600;
/// A phase that takes less than one part in this many of the step is not marked, unless it has the peak.
const LEAST_PHASE_SHARE: u32 = 60;

pub(super) struct Timeline<'a> {
    scene: &'a Scene<'a>,
    /// Each change of phase, with its time.
    phases: Vec<(u32, &'static str)>,
}

impl<'a> Timeline<'a> {
    pub(super) fn of(scene: &'a Scene<'a>) -> Self {
        let closeup = scene.closeup;
        let births = scene.tensors().filter(|(_, it)| it.born != BEFORE && it.operator.is_none());
        let births = births.map(|(_, it)| (it.born, it.phase));
        let operators = closeup
            .operators
            .iter()
            .map(|it| (it.start, if it.made_nodes.is_empty() { it.phase } else { Phase::Forward }));
        let mut events: Vec<_> =
            births.chain(operators).chain(scene.setting.refusal.map(|it| (it.at, it.phase))).collect();
        events.sort_by_key(|&(at, _)| at);
        let was_running =
            scene.tensors().any(|(_, it)| it.born == BEFORE && matches!(it.phase, Phase::Forward | Phase::Backward));
        let first_forward = events.iter().find(|(_, phase)| *phase == Phase::Forward).map(|&(at, _)| at);
        let work = first_forward.into_iter().chain(scene.setting.steps.first().map(|step| step.at)).min();
        let name = |(at, phase): (u32, Phase)| match phase {
            _ if scene.pass_at(at).is_some() => (at, "backward"),
            Phase::Backward => (at, "backward"),
            Phase::Forward => (at, "forward"),
            Phase::Optimizer => (at, "optimizer"),
            _ if !was_running && work.is_some_and(|work| at < work) => (at, "set-up"),
            Phase::Parameters if work.is_none() => (at, "set-up"),
            Phase::Loader => (at, "loading"),
            Phase::Parameters | Phase::Other => (at, "other"),
        };
        let mut phases: Vec<_> = events.into_iter().map(name).collect();
        phases.dedup_by_key(|(_, name)| *name);
        Self { scene, phases }
    }

    pub(super) fn phase_at(&self, time: u32) -> Option<&'static str> {
        self.phases.iter().rfind(|(at, _)| *at <= time).map(|&(_, name)| name)
    }

    pub(super) fn course(&self) -> Option<Course> {
        let (scene, step) = (self.scene, self.scene.step());
        let (start, length) = (*step.start(), step.end().checked_sub(*step.start()).filter(|&length| length > 1)?);
        // Each point is the highest of its stretch, so that no spike is lost.
        let (totals, stride) = (replay::totals(&scene.lives, &step), length.div_ceil(MOST_POINTS));
        let stretches = totals.chunk_by(|one, next| (one.at - start) / stride == (next.at - start) / stride);
        let highest = stretches.filter_map(|stretch| Some(stretch.iter().max_by_key(|it| it.bytes)?.at));
        let mut times: Vec<u32> = highest.chain([start, scene.peak.at, *step.end()]).collect();
        times.sort_unstable();
        times.dedup();
        let mut changes = vec![vec![0i64; times.len() + 1]; TENSOR_PARTS.len()];
        for (life, &part) in scene.lives.iter().zip(&scene.parts) {
            let turns =
                if let Part::Gradients { since } = part { since.min(life.died).max(life.born) } else { life.born };
            for (from, to) in [(life.born, turns), (turns, life.died.max(turns))] {
                let changes = &mut changes[part.rank(from)];
                changes[times.partition_point(|&at| at < from)] += life.bytes as i64;
                changes[times.partition_point(|&at| at < to)] -= life.bytes as i64;
            }
        }
        let series = |(name, changes): (&str, Vec<i64>)| {
            let sums = changes.into_iter().take(times.len()).scan(0, |sum, change| {
                *sum += change;
                Some(*sum as u64)
            });
            Series { name: name.to_owned(), bytes: sums.collect() }
        };
        Some(Course {
            x: times.iter().map(|at| u64::from(at - start)).collect(),
            parts: TENSOR_PARTS
                .into_iter()
                .zip(changes)
                .map(series)
                .filter(|it| it.bytes.iter().any(|&bytes| bytes > 0))
                .collect(),
            phases: self.marked(start, length),
            peak_at: (scene.peak.at - start).into(),
        })
    }

    fn marked(&self, start: u32, length: u32) -> Vec<PhaseStart> {
        let ends = self.phases.iter().skip(1).map(|&(at, _)| at).chain([u32::MAX]);
        let spans =
            self.phases.iter().zip(ends).map(|(&(at, name), end)| (at.max(start)..end.min(start + length + 1), name));
        let is_marked = |span: &std::ops::Range<u32>| {
            span.len() as u32 > length / LEAST_PHASE_SHARE || span.contains(&self.scene.peak.at)
        };
        let mark = |(span, name): (std::ops::Range<u32>, &str)| PhaseStart {
            phase: name.to_owned(),
            x: (span.start - start).into(),
        };
        let mut marks: Vec<PhaseStart> = spans.filter(|(span, _)| is_marked(span)).map(mark).collect();
        marks.dedup_by(|next, earlier| next.phase == earlier.phase);
        marks.first_mut().into_iter().for_each(|first| first.x = 0);
        marks
    }
}
