use leakline_report::Kind;

use super::{Finder, Match, Rule};
use crate::flow::{Class, Event, Key, Resource, Role, Store, Trace, Type};

pub(super) const RULE: Rule = Rule {
    name: "dataset-opens-all",
    kind: Some(Kind::Object),
    summary: "a Dataset keeps every image open",
    why: "`Image.open` reads only the header, so the list looks cheap. Each image then decodes on first use and \
          keeps its pixels, so memory climbs through the first epoch, in every worker.",
    help: "Keep the paths, and open the image in `__getitem__`.",
    bad: r"
from PIL import Image

class Photos(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.photos = [Image.open(path) for path in paths]

    def __getitem__(self, index):
        return transform(self.photos[index])
",
    good: r"
from PIL import Image

class Photos(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.photos = list(paths)

    def __getitem__(self, index):
        return transform(Image.open(self.photos[index]))
",
    finders: &[Finder::Flow(find)],
};

fn find<'a>(trace: &Trace<'a>) -> Vec<Match<'a>> {
    let found = |(event, store): (&Event<'a>, Store<'a>)| {
        let over_files = trace.loops_around(event).next()?;
        let is_open_image = matches!(store.value.ty, Type::Open(Resource::Image));
        if !is_open_image
            || event.setting.role != Role::DatasetInit
            || over_files.turns.is_some_and(|turns| turns < 100)
        {
            return None;
        }
        let (owner, Key::Name(attribute)) = trace.heap.holder_of(store.container)? else { return None };
        let Class::Instance(class) = trace.heap[owner].class else { return None };
        let Class::Definition(class) = trace.heap[class].class else { return None };
        Some(Match::new(
            event.site,
            format!("{}.{attribute}", class.name),
            "each image keeps its pixels once it has been read",
        ))
    };
    trace.stores().filter_map(found).collect()
}
