//! A change lowers the peak only as far as that of the program's other work, such as the training beside an evaluation.

use leakline_report::Remedy;

use crate::scene::Scene;
use crate::{Explanation, holdings, remedies};

/// `others` are the other close-ups of the process. They number their stacks as `worst` does.
pub(crate) fn bound_savings(explanation: &mut Explanation, worst: &Scene<'_>, others: &[&Scene<'_>]) {
    let is_other_work =
        |other: &&&Scene<'_>| other.whole_from.is_some() && remedies::model_call(other) != remedies::model_call(worst);
    for other in others.iter().filter(is_other_work) {
        let most_saved = |saved_there: u64| (worst.peak.bytes + saved_there).saturating_sub(other.peak.bytes);
        let theirs = remedies::of(other);
        for remedy in &mut explanation.remedies {
            let there = theirs.iter().find(|it| is_same_change(it, remedy));
            remedy.saves_bytes = remedy.saves_bytes.min(most_saved(there.map_or(0, |it| it.saves_bytes)));
        }
        for (held, there) in explanation.held.iter_mut().zip(holdings::weigh(other, &holdings::claims(other))) {
            held.saves = held.saves.min(most_saved(there.saves));
        }
    }
    remedies::rank(&mut explanation.remedies, worst);
}

fn is_same_change(one: &Remedy, other: &Remedy) -> bool {
    one.name == other.name
        && match one.name.as_str() {
            "half-batch" => one.batch == other.batch,
            "no-grad" => one.location == other.location,
            _ => one.change == other.change,
        }
}
