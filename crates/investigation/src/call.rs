//! Describes the user's call into a library that has just kept something. From that the judge tells whether the
//! library was asked to.

use leakline_heap::Object;
use leakline_recording::{Call, Frame};
use leakline_runtime::python::{FrameSnapshot, Obj, Scope};

use crate::object::Live;
use crate::visible;

/// The newest entry of a longer dict takes too long to find.
const LONGEST_DICT: usize = 100_000;
const MOST_METHODS: usize = 128;
/// An argument's items count as arguments, as those of `*labels` do, if it has no more than this many.
const FEW_ITEMS: usize = 16;

/// `frames` are the calling thread's, innermost first, without the `entered` ones that have begun since the keeping.
pub(crate) fn describe(
    scope: &Scope,
    frames: &[Frame],
    entered: usize,
    users_line: Option<&str>,
    collection: Option<usize>,
) -> Option<Call> {
    let below_user = &frames[..frames.iter().position(|frame| frame.library.is_none())?];
    let own_name = |frame: &Frame| frame.function.rsplit('.').next().unwrap_or_default().to_owned();
    // A decorator's frames may come first.
    let is_written = |frame: &Frame| users_line.is_some_and(|line| line.contains(&format!("{}(", own_name(frame))));
    let height = below_user.iter().rposition(is_written).or(below_user.len().checked_sub(1))?;
    let called = scope.own_frame(entered + height)?;
    let newest = collection.and_then(|address| {
        let mut visible = (0..=height.min(2)).filter_map(|up| scope.own_frame(entered + up)).flat_map(|it| {
            let globals = it.globals.into_iter().flat_map(Obj::entries).map(|(_, value)| value);
            visible::from(&it).into_values().map(|it| it.object).chain(globals)
        });
        Some(newest_entry(visible.find(|it| it.address() == address)?))
    });
    let receiver = called.variables.first().copied().flatten().filter(|_| is_method(&called));
    Some(Call {
        name: own_name(&below_user[height]),
        kept_parameter: newest.and_then(|newest| kept_parameter(scope, &called, &newest)),
        methods: receiver.map(|it| public_methods(unwrapped(it))).unwrap_or_default(),
    })
}

fn is_method(frame: &FrameSnapshot<'_>) -> bool {
    frame.code.variable_name(0).as_deref() == Some("self")
}

/// A variable that an inner function uses lies in a cell.
fn unwrapped(value: Obj<'_>) -> Obj<'_> {
    if value.type_name() == "cell" { value.referents(0..1).pop().unwrap_or(value) } else { value }
}

/// The key of a dict's last entry with that key's parts, and the entry or the last item itself.
fn newest_entry(collection: Obj<'_>) -> Vec<Obj<'_>> {
    if collection.is_dict() && collection.first_word() <= LONGEST_DICT {
        let parts = collection.entries().last().into_iter();
        return parts.flat_map(|(key, value)| key.sequence_items().take(FEW_ITEMS).chain([key, value])).collect();
    }
    collection.sequence_item(collection.first_word().wrapping_sub(1)).into_iter().collect()
}

fn kept_parameter<'s>(scope: &'s Scope, called: &FrameSnapshot<'s>, newest: &[Obj<'s>]) -> Option<String> {
    const STARS: [i64; 2] = [4, 8];
    let field = |name| scope.code_object(called.code).attribute(name)?.integer();
    let flags = field(c"co_flags")?;
    let starred = STARS.iter().filter(|&&flag| flags & flag != 0).count();
    let count = (field(c"co_argcount")? + field(c"co_kwonlyargcount")?) as usize + starred;
    // None, True and small numbers are in every entry by chance.
    let is_kept =
        |value: Obj<'s>| newest.contains(&value) && !value.is_none() && value.integer().is_none_or(|it| it > 256);
    let has_kept = |value: Obj<'s>| {
        let items = value.sequence_items().chain(value.entries().map(|(_, item)| item));
        is_kept(value) || items.take(FEW_ITEMS).any(is_kept)
    };
    let mut parameters = called.variables.iter().enumerate().take(count).skip(usize::from(is_method(called)));
    called.code.variable_name(parameters.find(|(_, value)| value.map(unwrapped).is_some_and(has_kept))?.0)
}

fn public_methods(receiver: Obj<'_>) -> Vec<String> {
    // Every network has PyTorch's, which say nothing of this one.
    let is_own = |class: &Obj<'_>| Live(*class).module_name().is_some_and(|it| it != "torch.nn.modules.module");
    let classes = receiver.classes().into_iter().filter(is_own).filter_map(Obj::attributes);
    let functions = classes.flat_map(Obj::entries).filter(|(_, value)| value.type_name() == "function");
    functions.filter_map(|(name, _)| name.text()).filter(|name| !name.starts_with('_')).take(MOST_METHODS).collect()
}
