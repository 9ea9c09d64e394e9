//! The names of modules: as `named_modules()` has them, and with repeated layers folded.

use std::collections::{BTreeMap, BTreeSet};

use leakline_recording::Closeup;
use leakline_recording::closeup::Role;

/// The names under which wrappers keep what they wrap, and that the user never wrote.
const WRAPPED: [&str; 3] = ["_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_orig_mod"];
const MOST_DEPTH: usize = 48;

/// One step of a folded path. Layers fold only with those of their own class.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Segment {
    /// `mlp`, `[*]` or `[3]`.
    pub(crate) name: String,
    pub(crate) class: String,
}

struct Named {
    path: String,
    /// From its outermost module on.
    folded: Vec<Segment>,
    has_children: bool,
}

pub(crate) struct Modules {
    all: Vec<Option<Named>>,
    /// The outermost module whose name is left out of paths, since it is the only model.
    model: Option<Segment>,
}

impl Modules {
    pub(crate) fn of(closeup: &Closeup) -> Self {
        let modules = &closeup.modules;
        let lineage = |id: u32| {
            let outwards = std::iter::successors(Some(id), |&id| modules[id as usize].parent);
            let mut lineage: Vec<u32> = outwards.take(MOST_DEPTH).collect();
            lineage.reverse();
            lineage
        };
        let root = |id: u32| lineage(id)[0];
        let weighted = closeup.tensors.iter().filter(|it| it.role == Some(Role::Parameter)).filter_map(|it| it.module);
        let (weighted, called): (BTreeSet<u32>, BTreeSet<u32>) =
            (weighted.map(root).collect(), closeup.calls.iter().map(|call| root(call.module)).collect());
        let models: Vec<u32> = weighted.intersection(&called).copied().collect();
        let model = if let [only] = models[..] { Some(only) } else { None };
        let mut alike = BTreeMap::<_, u32>::new();
        for module in modules.iter().filter(|it| it.name.as_deref().is_some_and(is_number)) {
            *alike.entry((module.parent, &module.class)).or_default() += 1;
        }
        let segment = |id: u32| {
            let module = &modules[id as usize];
            let class = module.class.clone().unwrap_or_default();
            let name = match module.name.as_deref() {
                Some(name) if module.parent.is_some() && is_number(name) => {
                    format!("[{}]", if alike[&(module.parent, &module.class)] > 1 { "*" } else { name })
                }
                name => name.unwrap_or(&class).to_owned(),
            };
            Segment { name, class }
        };
        let parents: BTreeSet<u32> = modules.iter().filter_map(|it| it.parent).collect();
        let named = |id: u32| {
            modules[id as usize].class.as_ref()?;
            let (mut folded, mut names) = (Vec::<Segment>::new(), Vec::new());
            for (id, module) in lineage(id).into_iter().map(|id| (id, &modules[id as usize])) {
                let is_wrapped = module.name.as_deref().is_some_and(|it| WRAPPED.contains(&it));
                if let Some(wrapper) = folded.last_mut().filter(|_| is_wrapped) {
                    wrapper.class = segment(id).class;
                } else {
                    names.extend(module.name.as_deref().or(module.class.as_deref()).filter(|_| Some(id) != model));
                    folded.push(segment(id));
                }
            }
            Some(Named { path: names.join("."), folded, has_children: parents.contains(&id) })
        };
        Self { all: (0..modules.len() as u32).map(named).collect(), model: model.map(segment) }
    }

    fn named(&self, id: u32) -> Option<&Named> {
        self.all[id as usize].as_ref()
    }

    pub(crate) fn is_known(&self, id: u32) -> bool {
        self.named(id).is_some()
    }

    pub(crate) fn has_children(&self, id: u32) -> bool {
        self.named(id).is_some_and(|it| it.has_children)
    }

    /// None for the only model itself.
    pub(crate) fn path(&self, id: u32) -> Option<&str> {
        Some(self.named(id)?.path.as_str()).filter(|path| !path.is_empty())
    }

    pub(crate) fn folded(&self, id: u32) -> &[Segment] {
        self.named(id).map_or(&[], |it| &it.folded)
    }

    /// `transformer.h[3].mlp`.
    pub(crate) fn spell_one(&self, id: u32) -> Option<String> {
        let mut segments = self.folded(id).to_vec();
        for (segment, name) in segments.iter_mut().rev().zip(self.path(id)?.rsplit('.')) {
            if segment.name == "[*]" {
                segment.name = format!("[{name}]");
            }
        }
        Some(self.spell(&segments))
    }

    /// `transformer.h[*].mlp`. The only model is named where nothing else would be, or an index would come first.
    pub(crate) fn spell(&self, folded: &[Segment]) -> String {
        let is_model = |first: &Segment| self.model.as_ref().is_some_and(|model| model.name == first.name);
        let shown = match folded {
            [first, second, ..] if is_model(first) && !second.name.starts_with('[') => &folded[1..],
            _ => folded,
        };
        let dotted = |it: &Segment| if it.name.starts_with('[') { it.name.clone() } else { format!(".{}", it.name) };
        shown.iter().map(dotted).collect::<String>().trim_start_matches('.').to_owned()
    }
}

fn is_number(name: &str) -> bool {
    name.parse::<u32>().is_ok()
}
