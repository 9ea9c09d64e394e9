//! Which of the peak's tensors the holders that a census found have, and what letting go of them would save.

use leakline_recording::closeup::{BEFORE, NEVER, Tensor};
use leakline_recording::{Phase, View};

use crate::parts::Part;
use crate::remedies;
use crate::scene::Scene;

#[derive(Clone)]
pub struct Holding {
    /// The ids of the sites that allocate what it holds.
    pub sites: Vec<u32>,
    /// Whether it has graphs, whose tensors come from more sites than a census names.
    pub has_graphs: bool,
    pub hold: Hold,
}

#[derive(Clone)]
pub enum Hold {
    /// With the words for its part of the peak. Its sites may allocate for the step too, so it has a bound.
    Leak {
        what: String,
        most_bytes: u64,
    },
    /// It gathers for some steps, and then lets go.
    Pile,
    /// It has the last step's value until this one replaces it.
    Leftover,
    View(View),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Held {
    /// As the worst step began, or for a leak or a pile at its peak.
    pub bytes: u64,
    pub saves: u64,
}

/// For each tensor, the position of the holding that has it.
pub(crate) type Claims = Vec<Option<usize>>;

/// The start of the first step after its birth.
fn outlived_step(scene: &Scene<'_>, id: usize) -> Option<u32> {
    let life = scene.lives[id];
    let next = scene.step_after(life.born);
    if life.born == BEFORE { Some(BEFORE) } else { next.filter(|&at| life.has(at)) }
}

pub(crate) fn claims(scene: &Scene<'_>) -> Claims {
    let claim = |(id, tensor): (usize, &Tensor)| {
        let since = outlived_step(scene, id).filter(|_| matches!(scene.parts[id], Part::Activations | Part::Other))?;
        let is_idle = scene.readers[id].iter().all(|&reader| scene.operator(reader).start < since);
        let is_replaced =
            scene.lives[id].died != NEVER || (scene.setting.ran_out && scene.step_at(tensor.born).is_some());
        let fits = |holding: &Holding| match holding.hold {
            Hold::Leak { .. } => scene.pass_at(scene.lives[id].died).is_none(),
            Hold::Pile => is_idle && scene.pass_at(scene.lives[id].died).is_none(),
            Hold::Leftover => is_idle && is_replaced,
            Hold::View(view) => (view.kept_bytes..2 * view.kept_bytes).contains(&tensor.bytes),
        };
        let is_from = |holding: &Holding| tensor.site.is_some_and(|site| holding.sites.contains(&site));
        let is_in_graph =
            |it: &Holding| it.has_graphs && (tensor.phase == Phase::Forward || scene.parts[id] == Part::Activations);
        let mut holdings = scene.setting.holdings.iter();
        (holdings.clone().position(|it| is_from(it) && fits(it)))
            .or_else(|| holdings.position(|it| is_in_graph(it) && fits(it)))
    };
    let mut claimed = vec![0u64; scene.setting.holdings.len()];
    let has_room = |(id, claim): (usize, Option<usize>)| {
        claim.filter(|&at| {
            claimed[at] += if scene.lives[id].has(scene.peak.at) { scene.lives[id].bytes } else { 0 };
            !matches!(scene.setting.holdings[at].hold, Hold::Leak { most_bytes, .. } if claimed[at] > most_bytes)
        })
    };
    scene.tensors().map(claim).enumerate().map(has_room).collect()
}

pub(crate) fn weigh(scene: &Scene<'_>, claims: &Claims) -> Vec<Held> {
    let weigh = |(position, holding): (usize, &Holding)| {
        let time = if matches!(holding.hold, Hold::Leftover) { *scene.step().start() } else { scene.peak.at };
        let (mut lives, mut bytes) = (scene.lives.clone(), 0);
        for (id, life) in lives.iter_mut().enumerate().filter(|(id, _)| claims[*id] == Some(position)) {
            bytes += if life.has(time) { life.bytes } else { 0 };
            life.end_by(outlived_step(scene, id).unwrap_or(NEVER));
        }
        // The variable then lets go of this step's value too, once it has been used.
        if matches!(holding.hold, Hold::Leftover) && !holding.has_graphs {
            let is_value = |&(id, it): &(usize, &Tensor)| {
                it.site.is_some_and(|site| holding.sites.contains(&site)) && outlived_step(scene, id).is_some()
            };
            for (id, _) in scene.tensors().filter(is_value).filter(|(_, it)| it.born != BEFORE) {
                let last_read = scene.readers[id].last().map_or(BEFORE, |&it| scene.operator(it).end);
                lives[id].end_by(scene.last_needed(id).max(last_read));
            }
        }
        let needed = if let Hold::View(view) = holding.hold { view.own_bytes } else { 0 };
        Held { bytes, saves: remedies::saving(scene, &lives).saturating_sub(needed) }
    };
    scene.setting.holdings.iter().enumerate().map(weigh).collect()
}
