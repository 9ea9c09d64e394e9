//! Imports: the project's modules are run when first used, and everything else is known by its dotted name.

use std::path::PathBuf;

use ruff_python_ast::{StmtImport, StmtImportFrom};

use super::heap::{Class, Key, ObjectId};
use super::value::{Type, Value};
use super::{Frame, Machine};
use crate::source::Source;

const MAX_IMPORT_DEPTH: usize = 40;

#[derive(Clone, Copy)]
pub(super) struct Import<'a> {
    importer: &'a Source,
    level: u32,
    module: &'a str,
    member: Option<&'a str>,
    resolved: Option<Value<'a>>,
}

impl<'a> Machine<'a> {
    pub(super) fn import(&mut self, import: &'a StmtImport) {
        for alias in &import.names {
            let top = alias.name.split('.').next().unwrap_or_default();
            let (bound, module) = alias.asname.as_ref().map_or((top, top), |name| (name.as_str(), alias.name.as_str()));
            let value = self.defer_import(0, module, None);
            self.set(self.frame.scope, Key::Name(bound), value);
        }
    }

    pub(super) fn import_from(&mut self, import: &'a StmtImportFrom) {
        let module = import.module.as_deref().unwrap_or_default();
        for alias in &import.names {
            if alias.name.as_str() == "*" {
                let value = self.defer_import(import.level, module, None);
                let position =
                    (0..i64::MAX).map(Key::Index).find(|&key| self.trace.heap.find(self.frame.scope, key).is_none());
                self.set(self.frame.scope, position.unwrap_or(Key::Any), value);
            } else {
                let value = self.defer_import(import.level, module, Some(&alias.name));
                self.set(self.frame.scope, Key::Name(alias.asname.as_ref().unwrap_or(&alias.name)), value);
            }
        }
    }

    /// A name that one of a module's `from ... import *` lines brings in from the project.
    pub(super) fn star_imported(&mut self, globals: ObjectId, name: &'a str) -> Option<Value<'a>> {
        for position in 0.. {
            let module = self.get(globals, Key::Index(position))?;
            if let Some(Class::Package(package)) = self.class_of(module)
                && let Some(scope) = self.module_scope(package)
                && let Some(value) = self.get(scope, Key::Name(name))
            {
                return Some(value);
            }
        }
        None
    }

    fn defer_import(&mut self, level: u32, module: &'a str, member: Option<&'a str>) -> Value<'a> {
        self.imports.push(Import { importer: self.frame.source, level, module, member, resolved: None });
        Type::Import(self.imports.len() - 1).into()
    }

    pub(super) fn resolve_import(&mut self, index: usize) -> Value<'a> {
        let Import { importer, level, module, member, resolved } = self.imports[index];
        if let Some(value) = resolved {
            return value;
        }
        // Modules may import each other.
        self.imports[index].resolved = Some(Value::default());
        let value = if let Some(stem) = self.project.and_then(|project| project.locate(&importer.path, level, module)) {
            self.packages.push(stem);
            let package = self.packages.len() - 1;
            match member {
                Some(name) => self.package_member(package, name),
                None => self.new_object(Class::Package(package)),
            }
        } else {
            // The dot keeps the project's own `.torch` or `.functools` apart from the library.
            let module = self.library_name(None, if level == 0 { module } else { "." });
            Type::Library(member.map_or(module, |name| self.library_name(Some(module), name))).into()
        };
        self.imports[index].resolved = Some(value);
        value
    }

    pub(super) fn package_member(&mut self, package: usize, name: &'a str) -> Value<'a> {
        if let Some(scope) = self.module_scope(package)
            && let Some(value) = self.get(scope, Key::Name(name)).or_else(|| self.star_imported(scope, name))
            && !value.is_unknown()
        {
            return value;
        }
        let stem: PathBuf = self.packages[package].join(name);
        if self.project.and_then(|project| project.module(&stem)).is_none() && !stem.is_dir() {
            return Value::default();
        }
        self.packages.push(stem);
        self.new_object(Class::Package(self.packages.len() - 1))
    }

    /// A module's variables. Its top level runs as if before the program, outside every loop and branch.
    pub(super) fn module_scope(&mut self, package: usize) -> Option<ObjectId> {
        let source = self.project?.module(&self.packages[package])?;
        if let Some(&scope) = self.module_scopes.get(source.path.as_path()) {
            return Some(scope);
        }
        if self.stack.len() > MAX_IMPORT_DEPTH {
            return None;
        }
        let resume_at = std::mem::take(&mut self.time);
        let scope = self.new_scope(Class::Scope, None, source);
        self.module_scopes.insert(&source.path, scope);
        self.trace.sources.push(source);
        self.set(scope, Key::Name("__name__"), Type::Str("imported").into());

        let frame = std::mem::replace(&mut self.frame, Frame::new(scope, source));
        let setting = std::mem::take(&mut self.setting);
        let branch_start = std::mem::take(&mut self.branch_start);
        let (events, loops) = (self.trace.events.len(), self.trace.loops.len());
        self.stack.push(std::ptr::from_ref(source).cast());
        self.block(&source.body);
        self.stack.pop();
        // The file's own exploration reports on its top level.
        self.trace.events.truncate(events);
        self.trace.loops.truncate(loops);
        self.trace.heap.backdate_since(scope);
        (self.frame, self.setting, self.branch_start, self.time) = (frame, setting, branch_start, resume_at);
        Some(scope)
    }

    pub(super) fn library_name(&mut self, parent: Option<usize>, name: &'a str) -> usize {
        *self.name_index.entry((parent, name)).or_insert_with(|| {
            self.names
                .push(parent.map_or_else(|| name.into(), |parent| format!("{}.{name}", self.names[parent]).into()));
            self.names.len() - 1
        })
    }
}
