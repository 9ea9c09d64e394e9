//! How often code runs: which methods frameworks call again and again, and what those call in turn.

use ruff_python_ast::{Expr, Stmt};

use super::{Belief, Call, Function, Line, Outline, has_word, mentions_word};
use crate::syntax;

/// Called for each batch by PyTorch, Lightning, the Hugging Face `Trainer`, MMEngine and their like.
#[rustfmt::skip]
const EACH_BATCH: &[&str] = &[
    "forward", "__getitem__", "training_step", "validation_step", "test_step", "predict_step", "prediction_step",
    "train_step", "val_step", "eval_step", "run_step", "compute_loss", "forward_train",
];
/// A callback named `on_*`, `before_*`, `after_*` or `*_end` repeats if it has one of these words.
#[rustfmt::skip]
const REPEATED_EVENTS: &[&str] = &[
    "batch", "step", "iter", "iteration", "epoch", "validation", "val", "evaluate", "eval", "backward", "forward",
    "log", "rollout", "episode", "message", "frame", "request",
];
/// Decorators that make a function the handler of a web request or of an engine's event.
const HANDLER_DECORATORS: &[&str] = &["route", "get", "post", "put", "websocket", "api", "middleware", "on"];
/// What people call work that is done for each batch, frame or request.
#[rustfmt::skip]
const REPEATED_WORK: &[&str] = &[
    "forward", "step", "update", "predict", "infer", "inference", "evaluate", "eval", "validate", "validation",
    "generate", "process", "track", "detect", "handle", "log", "compute", "run", "observe", "learn", "epoch",
    "batch", "request", "frame", "hook", "call", "next", "encode", "transcribe", "synthesize", "chat", "embed",
    "loss", "callback", "record", "feed",
];
#[rustfmt::skip]
const MAIN_VERBS: &[&str] = &[
    "call", "update", "step", "predict", "infer", "inference", "generate", "process", "detect", "forward", "handle",
    "log", "compute", "transcribe", "act", "feed",
];
#[rustfmt::skip]
const REPEATED_PARAMETERS: &[&str] = &[
    "epoch", "step", "global_step", "iteration", "batch", "batch_idx", "frame", "frame_id", "request", "request_id",
];
/// First words of the names of functions that prepare an object or end its life.
#[rustfmt::skip]
const SET_UP: &[&str] = &[
    "init", "initialize", "new", "post_init", "setstate", "del", "main", "setup", "build", "configure", "load", "from",
    "make", "populate", "teardown", "register", "install", "attach",
];
/// What a loop over batches runs over, or calls its element.
const BATCHES: &[&str] =
    &["loader", "dataloader", "trainloader", "testloader", "valloader", "dl", "batch", "minibatch"];
const ROUNDS: &[&str] = &["epoch", "episode", "iteration", "step"];
/// How many calls deep a belief is passed on.
const MAX_CALLS: usize = 5;

impl Function<'_> {
    pub(super) fn is_named_for_evaluation(&self) -> bool {
        has_word(self.name(), &["eval", "evaluate", "validate", "validation", "valid", "val", "test"])
    }

    pub(crate) fn is_handler(&self) -> bool {
        self.def.into_iter().flat_map(|def| &def.decorator_list).any(|decorator| {
            syntax::method_call(&decorator.expression).is_some_and(|(_, verb, _)| HANDLER_DECORATORS.contains(&verb))
        })
    }
}

impl<'a> Outline<'a> {
    /// Whether a function is called again and again.
    pub(crate) fn recurrence(&self, function: &Function) -> Belief {
        self.recurrences.get_or_init(|| self.find_recurrences())[function.id]
    }

    /// Whether a statement runs again and again, in a loop of its own function or because that function does.
    pub(crate) fn repeats(&self, line: Line) -> Belief {
        self.repeats_given(line, self.recurrence(self.function_of(line)))
    }

    /// A stricter test: it certainly repeats, or it is part of what its object is for, as `update` and `predict` are.
    pub(crate) fn is_done_at_each_call(&self, line: Line) -> bool {
        let repeats = self.repeats(line).min(self.recurrence(self.function_of(line)));
        repeats == Belief::Certain || repeats == Belief::Likely && self.is_main_work(self.function_of(line), 2)
    }

    fn is_main_work(&self, function: &Function<'a>, calls: u32) -> bool {
        let verb = function.name().trim_matches('_').split('_').next().unwrap_or_default();
        MAIN_VERBS.contains(&verb)
            || function.name().ends_with("hook") && function.def.is_some_and(|def| def.parameters.len() > 2)
            || calls > 0 && self.callers(function).any(|call| self.is_main_work(self.function_of(call.line), calls - 1))
    }

    fn repeats_given(&self, line: Line, function: Belief) -> Belief {
        if self.is_first_time_only(line) {
            Belief::No
        } else if self.around(line).any(|outer| self.is_long_loop(outer)) {
            Belief::Certain
        } else if function == Belief::No && self.is_periodic(line) {
            Belief::Likely
        } else {
            function
        }
    }

    fn find_recurrences(&self) -> Vec<Belief> {
        let mut beliefs: Vec<Belief> = self.functions().iter().map(|function| self.by_convention(function)).collect();
        let callers: Vec<Vec<&Call>> =
            self.functions().iter().map(|function| self.callers(function).collect()).collect();
        for _ in 0..MAX_CALLS {
            for (function, callers) in self.functions().iter().zip(&callers) {
                let each = callers.iter().map(|call| self.repeats_given(call.line, beliefs[call.line.function]));
                let (Some(called), own) = (each.max(), beliefs[function.id]) else { continue };
                // A public method has callers elsewhere too.
                let is_private = !function.is_method || function.name().starts_with('_');
                beliefs[function.id] = match own {
                    Belief::Certain | Belief::No => own,
                    _ if is_private && called != Belief::Unknown => called,
                    _ => own.max(called),
                };
            }
        }
        beliefs
    }

    fn by_convention(&self, function: &Function) -> Belief {
        let Some(def) = function.def else { return Belief::No };
        let name = function.name().trim_matches('_');
        let is_event =
            ["on_", "before_", "after_"].iter().any(|start| name.starts_with(start)) || name.ends_with("_end");
        let starts_with =
            |word: &&str| name.strip_prefix(word).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'));
        if function.is_method && (EACH_BATCH.contains(&function.name()) || is_event && has_word(name, REPEATED_EVENTS))
            || function.is_handler()
            || self.hook_registration(function).is_some()
        {
            Belief::Certain
        } else if is_event || SET_UP.iter().any(starts_with) || syntax::is_decorated(def, &["cache", "cached_property"])
        {
            Belief::No
        } else if has_word(name, REPEATED_WORK)
            || name == "act"
            || REPEATED_PARAMETERS.iter().any(|it| function.has_parameter(it))
        {
            Belief::Likely
        } else {
            Belief::Unknown
        }
    }

    /// Whether a loop runs over batches or epochs, or computes gradients.
    pub(crate) fn is_long_loop(&self, line: Line) -> bool {
        let is_over_rounds = line.stmt.as_for_stmt().is_some_and(|each| {
            mentions_word(&each.target, ROUNDS)
                || syntax::last_name(&each.iter).ends_with("range") && mentions_word(&each.iter, ROUNDS)
        });
        is_over_rounds || self.is_over_steps(line)
    }

    /// Whether each turn of a loop takes a batch through a model.
    pub(super) fn is_over_steps(&self, line: Line) -> bool {
        let runs_model = || self.calls_within(line.stmt).any(|call| matches!(call.name(), "model" | "net"));
        let function = self.function_of(line);
        let has_loss = || {
            let is_loss =
                |change: &super::Change| change.name() == "loss" && change.bound().is_some_and(Expr::is_call_expr);
            self.changes_in(function).any(|change| change.line.parent == Some(line.id) && is_loss(change))
        };
        Self::is_over_batches(line)
            || is_loop(line)
                && (self.trains_within(line.stmt)
                    || (self.evaluates(function) || function.is_named_for_evaluation()) && runs_model()
                    || has_word(function.name(), &["epoch"]) && has_loss())
    }

    /// Whether a function puts a model into evaluation mode, or is meant for inference and turns gradients off in part.
    pub(super) fn evaluates(&self, function: &Function) -> bool {
        let infers = has_word(function.name(), &["predict", "inference", "embedding", "encode", "extract"]);
        self.calls_in(function)
            .any(|call| call.name() == "eval" && call.receiver().is_some() || infers && call.name() == "no_grad")
    }

    fn is_over_batches(line: Line) -> bool {
        let Stmt::For(each) = line.stmt else { return false };
        let is_batch = |part: &Expr| {
            has_word(syntax::last_name(part), &["batch", "minibatch"])
                && !has_word(syntax::last_name(part), &["size", "start"])
        };
        let is_loader = |part: &Expr| {
            let name = syntax::last_name(part);
            has_word(name, BATCHES) && (name.ends_with("batches") || !has_word(name, &["batch"]))
        };
        let any = ruff_python_ast::helpers::any_over_expr;
        any(&each.target, &is_batch as &dyn Fn(&Expr) -> bool) || any(&each.iter, &is_loader)
    }
}

pub(super) fn is_loop(line: Line) -> bool {
    matches!(line.stmt, Stmt::For(_) | Stmt::While(_))
}
