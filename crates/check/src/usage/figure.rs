//! Follows pyplot's figures from where they are made to where they are saved or logged, and perhaps closed.

use ruff_python_ast::{Expr, Stmt};

use super::recurrence::is_loop;
use super::{Belief, Call, Function, Line, Outline, ends_in_word, has_word, mentions};
use crate::flow::Site;
use crate::syntax;

/// How many functions a figure is followed through.
const MAX_CALLS: u32 = 2;
/// Words in the names of the calls that turn a figure into a file or an image.
const OUTLETS: &[&str] = &["savefig", "save", "log", "image", "draw", "buffer", "tostring", "write", "upload"];
#[rustfmt::skip]
const DRAWING: &[&str] = &["plot", "imshow", "scatter", "hist", "bar", "pcolormesh", "pcolor", "contourf", "semilogy"];
/// Each of these makes a figure of its own.
const SEABORN_FIGURES: &[&str] = &["pairplot", "jointplot", "relplot", "catplot", "displot", "lmplot", "clustermap"];

pub(crate) struct OpenFigure<'a> {
    pub site: Site<'a>,
    pub label: &'static str,
    pub belief: Belief,
}

impl<'a> Outline<'a> {
    pub(crate) fn open_figures(&self) -> Vec<OpenFigure<'a>> {
        let mut figures = Vec::new();
        if ["pyplot", "pylab", "seaborn"].iter().any(|library| self.has_text(library)) {
            figures.extend(self.calls().iter().filter(|call| self.opens_figure(call)).map(|call| OpenFigure {
                site: self.site(call.line, call.expr),
                label: "opens one more figure each time",
                belief: self.piles_up(call, MAX_CALLS),
            }));
            figures.extend(self.functions().iter().filter_map(|function| self.drawn_over(function)));
        }
        let text = &self.source.text;
        // Most files have `config`.
        let has_figure = memchr::memmem::find_iter(text.as_bytes(), "fig").any(|at| !text[..at].ends_with("on"));
        if has_figure && !self.has_text("plotly") && !self.has_text("Figure(") {
            figures.extend(self.lines().iter().filter_map(|&line| self.logged_and_left(line)));
        }
        figures.retain(|figure| figure.belief >= Belief::Likely);
        figures
    }

    fn is_pyplot(&self, call: &Call) -> bool {
        self.imported_name(&call.node.func).is_some_and(|name| name.contains("pyplot.") || name.contains("pylab."))
    }

    fn opens_figure(&self, call: &Call) -> bool {
        let arguments = &call.node.arguments;
        let is_number = |first: &Expr| first.is_literal_expr() || first.is_name_expr();
        // A figure with a number or a name is reused.
        let is_reused = arguments.find_keyword("num").is_some()
            || call.name() == "figure" && arguments.args.first().is_some_and(is_number);
        matches!(call.name(), "figure" | "subplots" | "subplot_mosaic" | "matshow")
            && !is_reused
            && self.is_pyplot(call)
            || SEABORN_FIGURES.contains(&call.name())
                && self.imported_name(&call.node.func).is_some_and(|name| name.starts_with("seaborn."))
    }

    /// Whether the figures that a call gives are left open, again and again.
    fn piles_up(&self, call: &Call<'a>, calls: u32) -> Belief {
        let function = self.function_of(call.line);
        let is_kept_on_self = syntax::targets(call.line.stmt).iter().any(|target| target.is_attribute_expr());
        let closes_it = |close: &Call| {
            let closes_all = close.node.arguments.args.first().is_some_and(Expr::is_string_literal_expr);
            is_kept_on_self || closes_all && self.function_of(close.line).shares_class_with(function)
        };
        if self.may_miss_close(call) {
            return self.left_open(call.line).min(Belief::Likely);
        }
        if self.may_close(function, MAX_CALLS) && !self.closes_only_the_last(call)
            || self.calls_named("close").iter().any(closes_it)
        {
            return Belief::No;
        }
        if self.hands_figure_on(call) {
            // Its caller owns it.
            let callers = self.callers(function).filter(|_| calls > 0).map(|caller| self.piles_up(caller, calls - 1));
            let is_saved = |save: &Call| save.name() == "savefig" && self.conditions(save.line).is_empty();
            // Few callers close a figure that has been saved for them.
            let unseen =
                if self.calls_in(function).any(is_saved) { self.left_open(call.line) } else { Belief::Unknown };
            return callers.max().unwrap_or(unseen).min(Belief::Likely);
        }
        self.left_open(call.line)
    }

    /// Whether an early exit, or a second figure of the same name, comes between a figure and its `close`.
    fn may_miss_close(&self, call: &Call<'a>) -> bool {
        let function = self.function_of(call.line);
        let later = || self.calls_in(function).filter(|other| other.line.id > call.line.id);
        let Some(close) = later().find(|other| matches!(other.name(), "close" | "add_figure" | "show")) else {
            return false;
        };
        let is_in_try = self.around(close.line).any(|outer| outer.stmt.is_try_stmt());
        if close.name() != "close" || is_in_try || close.node.arguments.args.iter().any(Expr::is_string_literal_expr) {
            return false;
        }
        let skips = |line: Line| match line.stmt {
            Stmt::Return(stmt) => stmt.value.as_deref().is_none_or(Expr::is_literal_expr),
            Stmt::Continue(_) => self.around(line).find(|&it| is_loop(it)).is_some_and(|it| it.id < call.line.id),
            _ => false,
        };
        let replaces = |other: &Call| {
            let (own, others) = (syntax::targets(call.line.stmt), syntax::targets(other.line.stmt));
            other.line.id < close.line.id
                && other.line.parent == call.line.parent
                && self.opens_figure(other)
                && own.first().zip(others.first()).is_some_and(|(own, others)| syntax::same(own, others))
        };
        let mut between = self.lines_of(function).filter(|line| (call.line.id..close.line.id).contains(&line.id));
        between.any(|line| skips(line) && !self.are_exclusive(call.line, line))
            || later().any(|other| replaces(other) && !self.are_exclusive(call.line, other.line))
    }

    /// Whether figures are opened in a loop, and one `plt.close()` comes after it.
    fn closes_only_the_last(&self, call: &Call<'a>) -> bool {
        let closes_one = |close: &&Call<'a>| {
            close.node.arguments.args.iter().all(Expr::is_name_expr) && !self.around(close.line).any(is_loop)
        };
        let closes: Vec<_> = self.calls_in(self.function_of(call.line)).filter(|it| it.name() == "close").collect();
        self.around(call.line).any(is_loop) && !closes.is_empty() && closes.iter().all(closes_one)
    }

    /// For a figure that its own function does not close.
    fn left_open(&self, line: Line<'a>) -> Belief {
        let function = self.function_of(line);
        let own_calls = || self.calls_in(function);
        let is_used_up = own_calls().any(|call| has_word(call.name(), OUTLETS));
        // `plt.show()` closes figures in a notebook and on a desktop, but not in a job with no screen.
        let is_shown = own_calls().any(|call| call.name() == "show");
        match self.repeats(line) {
            _ if self.callers(function).any(|caller| self.may_close(self.function_of(caller.line), 0)) => Belief::No,
            Belief::Certain if is_shown && is_used_up => Belief::Likely,
            _ if is_shown => Belief::Unknown,
            Belief::Unknown | Belief::Likely if is_used_up => Belief::Likely,
            Belief::Likely => Belief::Unknown,
            repeats => repeats,
        }
    }

    /// TensorBoard closes the figures that it is given.
    fn may_close(&self, function: &Function<'a>, calls: u32) -> bool {
        self.calls_in(function).any(|call| {
            call.name() == "close" && self.imported_name(&call.node.func).is_some()
                || call.name() == "add_figure"
                || calls > 0 && self.callee(call).is_some_and(|callee| self.may_close(callee, calls - 1))
        })
    }

    fn hands_figure_on(&self, call: &Call<'a>) -> bool {
        let function = self.function_of(call.line);
        let mut names: Vec<&str> = syntax::targets(call.line.stmt).into_iter().map(syntax::last_name).collect();
        let is_figure = |names: &[&str], value: &Expr| {
            syntax::parts(value).into_iter().any(|part| {
                matches!(syntax::last_name(part), "gcf" | "gca" | "plt" | "figure" | "get_figure")
                    || !part.is_call_expr() && names.contains(&syntax::last_name(syntax::without_subscripts(part)))
            })
        };
        for change in self.changes_in(function) {
            if change.value().is_some_and(|value| is_figure(&names, value)) {
                names.push(change.name());
            }
        }
        let returns_it = |value: &Expr| std::ptr::eq(value, call.expr) || is_figure(&names, value);
        self.returned(function).any(|(_, value)| returns_it(value))
    }

    /// A function that draws on the current figure and saves it, but never starts a clean one.
    fn drawn_over(&self, function: &Function<'a>) -> Option<OpenFigure<'a>> {
        let calls = || self.calls_in(function);
        let drawing = calls().find(|call| DRAWING.contains(&call.name()) && self.is_pyplot(call))?;
        let starts_afresh =
            |call: &Call| matches!(call.name(), "figure" | "subplots" | "clf" | "cla" | "clear" | "close");
        let is_tidy = |function: &Function<'a>| {
            self.calls_in(function).any(|call| {
                starts_afresh(call) || self.callee(call).is_some_and(|it| self.calls_in(it).any(starts_afresh))
            })
        };
        let is_saved = calls().any(|call| call.name() == "savefig");
        (is_saved && !is_tidy(function) && !self.callers(function).any(|call| is_tidy(self.function_of(call.line))))
            .then(|| OpenFigure {
                site: self.site(drawing.line, drawing.expr),
                label: "draws over what the calls before it drew",
                belief: self.left_open(drawing.line).min(Belief::Likely),
            })
    }

    /// `fig = metric.plot()`, from code that is out of sight, where `fig` is then logged or saved.
    fn logged_and_left(&self, line: Line<'a>) -> Option<OpenFigure<'a>> {
        let (target, source) = match line.stmt {
            Stmt::Assign(assign) => (assign.targets.first()?, &*assign.value),
            Stmt::For(each) => (&*each.target, &*each.iter),
            _ => return None,
        };
        let figure = syntax::elements(target)
            .iter()
            .find(|it| it.is_name_expr() && ends_in_word(syntax::last_name(it), &["fig", "figure"]))?;
        let (function, call) = (self.function_of(line), Call::new(source, source.as_call_expr()?, line));
        let uses_it =
            |outlet: &Call| has_word(outlet.name(), OUTLETS) && mentions(outlet.expr, syntax::last_name(figure));
        let is_left = !self.is_pyplot(&call)
            && self.callee(&call).is_none()
            && self.repeats(line) >= Belief::Likely
            && self.calls_in(function).any(uses_it)
            && !self.may_close(function, MAX_CALLS)
            && !self.calls_named("close").iter().any(|close| self.is_pyplot(close));
        is_left.then(|| OpenFigure {
            site: self.site(line, source),
            label: "gives a figure that is logged and never closed",
            belief: Belief::Likely,
        })
    }
}
