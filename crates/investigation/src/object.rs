//! A live Python object, as the census sees it.

use std::ops::Range;

use leakline_heap::{Array, Extent, Object};
use leakline_recording::{Callback, Frame, Hop};
use leakline_runtime::python::{KeptFrame, Obj};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Live<'s>(pub(crate) Obj<'s>);

impl<'s> Live<'s> {
    /// An attribute of a builtin type itself, whatever a subclass puts in its place.
    fn builtin_attribute(self, type_name: &str, name: &str) -> Option<Obj<'s>> {
        let builtin = self.0.lineage().into_iter().find(|kind| kind.class_name().as_deref() == Some(type_name))?;
        builtin.attributes()?.item(name)?.get_for(self.0)
    }

    /// The frame that a frame object or a generator keeps.
    fn kept_frame(self) -> Option<KeptFrame<'s>> {
        match self.0.type_name().as_str() {
            "frame" => self.0.as_frame(),
            "generator" => self.0.attribute(c"gi_frame")?.as_frame(),
            "coroutine" => self.0.attribute(c"cr_frame")?.as_frame(),
            _ => None,
        }
    }

    /// The names of a named tuple's items.
    fn fields(self) -> Option<Obj<'s>> {
        self.0.is_sequence().then_some(())?;
        self.0.lineage().into_iter().find_map(|kind| kind.attributes()?.item("_fields"))
    }

    fn is_function(self) -> bool {
        self.0.type_name() == "function"
    }
}

impl Object for Live<'_> {
    fn address(self) -> usize {
        self.0.address()
    }

    fn references(self) -> u32 {
        self.0.references()
    }

    fn kind_address(self) -> usize {
        self.0.kind_address()
    }

    fn type_names(self) -> Vec<String> {
        self.0.classes().into_iter().filter_map(Obj::class_name).collect()
    }

    fn is_collectable(self) -> bool {
        self.0.is_collectable()
    }

    fn fixed_bytes(self) -> usize {
        self.0.fixed_bytes()
    }

    fn length(self) -> usize {
        self.0.length()
    }

    fn length_offset(self) -> usize {
        self.0.length_offset()
    }

    fn referents(self, positions: Range<usize>) -> Vec<Self> {
        self.0.referents(positions).into_iter().map(Self).collect()
    }

    fn referents_where(self, mut wanted: impl FnMut(usize, u32) -> bool + Send) -> Vec<(usize, Self)> {
        let picked = self.0.referents_where(|referent| wanted(referent.address, referent.references));
        picked.into_iter().map(|(position, object)| (position, Self(object))).collect()
    }

    fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        self.0.entries().map(|(key, value)| (Self(key), Self(value)))
    }

    fn item_addresses(self) -> impl Iterator<Item = usize> {
        self.0.item_addresses()
    }

    fn attributes(self) -> Option<Self> {
        self.0.attributes().map(Self)
    }

    fn text(self) -> Option<String> {
        self.0.text()
    }

    fn kind_name(self) -> String {
        self.0.type_name().rsplit('.').next().unwrap_or_default().to_owned()
    }

    fn item(self, name: &str) -> Option<Self> {
        self.0.item(name).map(Self)
    }

    fn key_of(self, value: Self) -> Option<Self> {
        self.0.key_of(value.0).map(Self)
    }

    fn prefetch(self) {
        self.0.prefetch();
    }

    fn integer(self) -> Option<i64> {
        self.0.integer()
    }

    fn words(self) -> Vec<usize> {
        self.0.words()
    }

    fn class_name(self) -> Option<String> {
        self.0.class_name()
    }

    fn module_name(self) -> Option<String> {
        if self.is_function() || self.0.type_name() == "builtin_function_or_method" {
            return self.0.attribute(c"__module__")?.text();
        }
        // An extension's class has its module in its name.
        let name = self.0.class_name()?;
        let own = self.0.attributes().and_then(|it| it.item("__module__")?.text());
        own.or_else(|| Some(name.rsplit_once('.')?.0.to_owned()))
    }

    fn member_name(self, value: Self) -> Option<String> {
        let field =
            || self.fields()?.sequence_item(self.item_addresses().position(|it| it == value.address())?)?.text();
        self.0.member_name(value.0).or_else(field).or_else(|| {
            let KeptFrame { code, variables, .. } = self.kept_frame()?;
            code.variable_name(variables.iter().position(|&address| address == value.address())?)
        })
    }

    fn kept_function(self) -> Option<String> {
        self.kept_frame().map(|frame| frame.code.qualified_name())
    }

    fn loop_over(self, iterator: Self) -> Option<Frame> {
        let KeptFrame { code, offset, iterators, .. } = self.kept_frame()?;
        let line =
            self.0.scope().line_of_loop(code, offset, iterators.iter().position(|&it| it == iterator.address())?)?;
        Some(Frame { file: code.file(), line, function: code.qualified_name(), ..Frame::default() })
    }

    fn raised_at(self) -> Option<Frame> {
        (self.0.type_name() == "traceback").then_some(())?;
        let (code, line) =
            (self.0.attribute(c"tb_frame")?.as_frame()?.code, self.0.attribute(c"tb_lineno")?.integer()?);
        Some(Frame { file: code.file(), line: line as u32, function: code.qualified_name(), ..Frame::default() })
    }

    fn is_iterator(self) -> bool {
        self.0.classes().into_iter().any(|class| class.attributes().is_some_and(|it| it.item("__next__").is_some()))
    }

    fn kind_module(self) -> Option<String> {
        Self(*self.0.lineage().first()?).module_name()
    }

    fn function(self) -> Option<Callback> {
        let code = self.is_function().then(|| self.0.attribute(c"__code__"))??.as_code()?;
        let (file, line, function) = (code.file(), code.first_line(), code.qualified_name());
        Some(Callback { name: code.name(), defined: Frame { file, line, function, ..Frame::default() } })
    }

    fn variable_in(self, part: Self, value: Self) -> Option<Hop> {
        let field = |name| self.0.attribute(name).filter(|&it| it == part.0);
        if field(c"__kwdefaults__").is_some() {
            return part.key_of(value)?.text().map(Hop::Default);
        }
        let (code, position) =
            (self.0.attribute(c"__code__")?, part.item_addresses().position(|it| it == value.address())?);
        if field(c"__closure__").is_some() {
            return code.attribute(c"co_freevars")?.sequence_item(position)?.text().map(Hop::Captured);
        }
        field(c"__defaults__")?;
        let first = (code.attribute(c"co_argcount")?.integer()? as usize).checked_sub(part.length())?;
        code.as_code()?.variable_name(first + position).map(Hop::Default)
    }

    fn most_items(self) -> Option<u64> {
        u64::try_from(self.builtin_attribute("collections.deque", "maxlen")?.integer()?).ok()
    }

    fn array(self) -> Option<Array<Self>> {
        let base = self.builtin_attribute("numpy.ndarray", "base")?;
        let bytes = self.builtin_attribute("numpy.ndarray", "nbytes")?.integer()? as u64;
        Some(Array {
            base: (!base.is_none()).then_some(Self(base)),
            data: Extent { address: self.0.first_word(), bytes },
        })
    }

    fn array_shape(self) -> Option<Vec<i64>> {
        self.builtin_attribute("numpy.ndarray", "shape")?.sequence_items().map(Obj::integer).collect()
    }
}
