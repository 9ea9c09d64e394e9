//! What the functions of Python, PyTorch and their neighbours do, by dotted name.

use ruff_python_ast::Expr;

use super::call::Arguments;
use super::heap::{Class, Container, Key, Layer};
use super::value::{Resource, Size, Tensor, Type, Value};
use super::{Action, Machine};
use crate::syntax;

const CONSTRUCTORS: &[&str] = &[
    "zeros", "ones", "empty", "full", "rand", "randn", "randint", "randperm", "arange", "linspace", "eye", "normal",
    "uniform",
];
/// Parts of the names of torchmetrics classes whose state is a list of every input, unless given `thresholds`.
pub(crate) const LIST_METRICS: &[&str] = &[
    "AUROC",
    "ROC",
    "AveragePrecision",
    "PrecisionRecallCurve",
    "CalibrationError",
    "SpearmanCorrCoef",
    "KendallRankCorrCoef",
    "CatMetric",
    "Retrieval",
    "CosineSimilarity",
    "InceptionScore",
    "KernelInceptionDistance",
];

impl<'a> Machine<'a> {
    pub(super) fn call_library(&mut self, dotted: &str, arguments: &Arguments<'a>, expr: &'a Expr) -> Value<'a> {
        let (module, name) = dotted.rsplit_once('.').unwrap_or(("", dotted));
        let known = match module.split('.').next().unwrap_or_default() {
            "" => self.builtin(name, arguments, expr),
            "torch" => self.torch(module, name, arguments, expr),
            "numpy" => self.numpy(name, arguments, expr),
            "torchmetrics" if name.starts_with(char::is_uppercase) => {
                let is_binned =
                    arguments.keyword("thresholds").is_some_and(|thresholds| !matches!(thresholds.ty, Type::None));
                let keeps_inputs =
                    !is_binned && arguments.rest.is_none() && LIST_METRICS.iter().any(|part| name.contains(part));
                Some(self.new_object(Class::Metric { keeps_inputs }))
            }
            _ => self.other_library(module, name, arguments, expr),
        };
        known.unwrap_or_else(|| self.call_unknown(arguments, expr))
    }

    fn torch(&mut self, module: &str, name: &str, arguments: &Arguments<'a>, expr: &'a Expr) -> Option<Value<'a>> {
        Some(match name {
            "no_grad" | "inference_mode" => Type::GradMode(false).into(),
            "enable_grad" => Type::GradMode(true).into(),
            "set_grad_enabled" => Type::GradMode(matches!(arguments.at(0).ty, Type::Bool(true))).into(),
            "autocast" => Type::None.into(),
            "compile" | "script" | "Variable" => arguments.at(0),
            "DataLoader" => {
                let loader = self.new_loader(
                    arguments.keyword("num_workers").and_then(Value::int).is_some_and(|workers| workers > 0),
                );
                self.set(loader.object()?, Key::Name("dataset"), arguments.find("dataset", 0).unwrap_or_default());
                loader
            }
            "empty_cache" => self.noted(expr, "empty_cache"),
            "max_memory_allocated" => self.noted(expr, "max_memory_allocated"),
            "reset_peak_memory_stats" | "reset_max_memory_allocated" => self.noted(expr, "reset_peak_memory_stats"),
            "grad" | "backward" if module == "torch.autograd" => {
                let outputs = self.contents(arguments.at(0));
                self.compute_gradients(expr, outputs.lineage, arguments, name == "backward");
                let has_graph = arguments.is_true("create_graph");
                let gradient = Type::Tensor(Tensor { has_graph, born: self.tick(), ..Tensor::default() });
                self.collection(Container::Fixed, if has_graph { outputs.with_type(gradient) } else { gradient.into() })
            }
            "from_numpy" | "as_tensor" => {
                let source = arguments.at(0);
                source.with_type(Type::Tensor(Tensor { is_numpy: false, ..source.tensor().unwrap_or_default() }))
            }
            _ if module.starts_with("torch.nn") && name.starts_with(char::is_uppercase) => {
                self.new_layer(name, arguments)
            }
            _ if CONSTRUCTORS.contains(&name)
                || name == "tensor"
                || name.ends_with("_like")
                || name.ends_with("Tensor") =>
            {
                self.new_array(name, arguments, false)
            }
            _ if name.ends_with("_loss") || name.contains("cross_entropy") || name == "kl_div" => {
                let inputs = self.inputs(arguments);
                let is_unreduced =
                    arguments.keyword("reduction").is_some_and(|how| matches!(how.ty, Type::Str("none")));
                self.computed(inputs, Some(if is_unreduced { Size::Small } else { Size::Scalar }))
            }
            _ => return self.array_function(name, arguments, expr),
        })
    }

    fn numpy(&mut self, name: &str, arguments: &Arguments<'a>, expr: &'a Expr) -> Option<Value<'a>> {
        if matches!(name, "default_rng" | "RandomState") {
            return Some(self.new_object(Class::RandomGenerator));
        }
        let is_new = CONSTRUCTORS.contains(&name)
            || matches!(name, "array" | "fromfile" | "loadtxt")
            || name == "load" && arguments.keywords.is_empty();
        if is_new {
            return Some(self.new_array(name, arguments, true));
        }
        let result = self.array_function(name, arguments, expr)?;
        Some(result.cut(Type::Tensor(Tensor { has_graph: false, is_numpy: true, ..result.tensor()? })))
    }

    fn new_array(&mut self, name: &str, arguments: &Arguments<'a>, is_numpy: bool) -> Value<'a> {
        let model = self.contents(arguments.at(0));
        let size = match (model.tensor(), name) {
            (Some(tensor), _) => tensor.size,
            (None, "tensor" | "array") => Size::Small,
            _ => Size::Unknown,
        };
        let has_graph = arguments.is_true("requires_grad");
        Type::Tensor(Tensor { has_graph, is_numpy, size, born: self.tick(), ..Tensor::default() }).into()
    }

    fn array_function(&mut self, name: &str, arguments: &Arguments<'a>, expr: &'a Expr) -> Option<Value<'a>> {
        if let Some(container) = arguments.at(0).object() {
            self.record(expr, Action::Gather(container));
        }
        let inputs = self.inputs(arguments);
        let second = arguments.find("dim", 1).or(arguments.keyword("axis"));
        if matches!(name, "max" | "min") && second.is_some_and(|other| other.tensor().is_some()) {
            return Some(self.computed(inputs, None));
        }
        self.operation(name, inputs, second.is_some())
    }

    fn builtin(&mut self, name: &str, arguments: &Arguments<'a>, expr: &'a Expr) -> Option<Value<'a>> {
        let first = arguments.at(0);
        Some(match name {
            "float" | "int" | "str" | "repr" | "round" | "format" => first.cut(Type::Plain),
            "len" | "print" | "isinstance" | "hasattr" | "bool" | "type" => Type::Plain.into(),
            "divmod" => first.cut(Type::Unknown),
            "open" => Type::Open(Resource::File).into(),
            "super" => self.frame.method_of.map(|(instance, class)| Type::Super { instance, class })?.into(),
            "range" => self.range(arguments),
            "list" | "set" if arguments.positional.is_empty() => self.new_object(Class::Container(Container::List)),
            "list" | "set" | "tuple" | "sorted" | "reversed" => {
                let element = self.next_element(first);
                self.collection(if name == "tuple" { Container::Fixed } else { Container::List }, element)
            }
            "dict" => self.new_dict(arguments),
            "enumerate" | "zip" => self.zipped(name == "enumerate", arguments, expr),
            "iter" => self.first_as_iterable(arguments, expr),
            "next" => {
                let is_peek = first_argument(expr)
                    .is_some_and(|argument| argument.is_call_expr() && syntax::last_name(argument) == "iter");
                if let Some(object) = first.object().filter(|_| is_peek) {
                    self.record(expr, Action::Abandon(object));
                }
                self.next_element(first)
            }
            "sum" | "abs" => {
                let inputs = self.inputs(arguments);
                inputs.tensor()?;
                self.computed(inputs, None)
            }
            "getattr" => {
                let Type::Str(attribute) = arguments.at(1).ty else { return None };
                self.member(first.object()?, attribute)?
            }
            _ => return None,
        })
    }

    fn other_library(
        &mut self,
        module: &str,
        name: &str,
        arguments: &Arguments<'a>,
        expr: &'a Expr,
    ) -> Option<Value<'a>> {
        let first = arguments.at(0);
        Some(match (module, name) {
            (_, "tqdm" | "track" | "progress_bar") => self.first_as_iterable(arguments, expr),
            (_, "trange") => self.range(arguments),
            ("itertools", "cycle") => {
                let iterable = self.first_as_iterable(arguments, expr);
                if matches!(self.class_of(iterable), Some(Class::Loader { .. })) {
                    self.record(expr, Action::CycleLoader(expr));
                }
                iterable
            }
            ("collections", "deque") => {
                let is_bounded = arguments.find("maxlen", 1).is_some_and(|bound| !matches!(bound.ty, Type::None));
                self.new_object(Class::Container(if is_bounded { Container::Fixed } else { Container::List }))
            }
            ("collections", "namedtuple") => Type::Library(self.library_name(None, "collections.namedtuple()")).into(),
            ("collections", "namedtuple()") => self.sequence(Container::Fixed, &arguments.values().collect::<Vec<_>>()),
            ("collections", "OrderedDict" | "Counter") => self.new_dict(arguments),
            ("collections", "defaultdict") => {
                let element = self.call(first, &Arguments::default(), expr);
                self.collection(Container::Dict, element)
            }
            ("copy", "deepcopy") if matches!(self.class_of(first), Some(Class::Layer(_) | Class::Instance(_))) => {
                if !self.trace.heap[first.object()?].is_frozen {
                    // Most often a target network, which may be frozen by means that are not followed.
                    return Some(Value::default());
                }
                let copy = self.allocate(Class::Layer(Layer::Opaque));
                self.trace.heap[copy].is_frozen = true;
                Type::Object(copy).into()
            }
            ("copy", "deepcopy") if self.contents(first).tensor().is_some_and(|tensor| tensor.owner.is_some()) => {
                let size = self.contents(first).tensor()?.size;
                let weights = Tensor { size, born: self.tick(), ..Tensor::default() };
                self.collection(Container::Dict, Type::Tensor(weights).into())
            }
            ("contextlib", "nullcontext") => Type::None.into(),
            ("queue", "Queue") => {
                let is_bounded = arguments.find("maxsize", 0).is_some_and(|bound| bound.int() != Some(0));
                self.new_object(Class::Queue { is_bounded })
            }
            ("threading", "Thread") => {
                let thread = self.allocate(Class::Thread);
                self.set(thread, Key::Name("target"), arguments.find("target", 1)?);
                Type::Object(thread).into()
            }
            ("ctypes", "CDLL") | ("ctypes.cdll", "LoadLibrary") => self.new_object(Class::NativeLibrary),
            ("sys", "exc_info") => Type::Exception.into(),
            ("gc", "collect") => self.noted(expr, "collect"),
            ("traceback", "clear_frames") => self.noted(expr, "clear_frames"),
            ("PIL.Image", "open") => Type::Open(Resource::Image).into(),
            ("h5py", "File") => Type::Open(Resource::Hdf5).into(),
            ("cv2", "imread") => self.new_array(name, &Arguments::default(), true),
            ("matplotlib.pyplot", "close" | "show") => self.noted(expr, "close_figure"),
            ("matplotlib.pyplot", "figure" | "subplots" | "subplot_mosaic") => {
                // A figure with a number or name is reused.
                if arguments.keyword("num").is_none() && (name != "figure" || arguments.positional.is_empty()) {
                    self.record(expr, Action::OpenFigure);
                }
                Value::default()
            }
            ("timm", "create_model") => self.new_object(Class::Layer(Layer::Opaque)),
            (_, "from_pretrained")
                if module.starts_with("transformers.") && (module.contains("Model") || module.contains("For")) =>
            {
                self.new_object(Class::Layer(Layer::Opaque))
            }
            _ if module.starts_with("torchvision.models") && name.starts_with(char::is_lowercase) => {
                self.new_object(Class::Layer(Layer::Opaque))
            }
            _ => return None,
        })
    }

    fn noted(&mut self, expr: &'a Expr, name: &'static str) -> Value<'a> {
        self.record(expr, Action::Call(name));
        Type::Plain.into()
    }

    fn first_as_iterable(&mut self, arguments: &Arguments<'a>, expr: &'a Expr) -> Value<'a> {
        first_argument(expr).map_or(Value::default(), |argument| self.loader_by_name(arguments.at(0), argument))
    }

    fn range(&mut self, arguments: &Arguments<'a>) -> Value<'a> {
        let bound = |position| arguments.at(position).int();
        let length = match arguments.positional.len() {
            1 => bound(0),
            2 => bound(1).zip(bound(0)).and_then(|(end, start)| end.checked_sub(start)),
            _ => None,
        };
        let range = self.allocate(Class::Container(Container::Generator));
        self.set(range, Key::Any, Type::Plain.into());
        self.trace.heap[range].length = length;
        Type::Object(range).into()
    }

    fn zipped(&mut self, with_index: bool, arguments: &Arguments<'a>, expr: &'a Expr) -> Value<'a> {
        let mut iterables = if with_index { vec![Value::default()] } else { arguments.positional.clone() };
        if let Some(first) = iterables.first_mut() {
            *first = self.first_as_iterable(arguments, expr);
        }
        let mut parts: Vec<Value> = if with_index { vec![Type::Plain.into()] } else { Vec::new() };
        parts.extend(iterables.iter().map(|&iterable| self.next_element(iterable)).collect::<Vec<_>>());
        let element = match arguments.rest {
            Some(rest) => self.doubted(rest),
            None => self.sequence(Container::Fixed, &parts),
        };
        let zipped = self.allocate(Class::Container(Container::Generator));
        self.set(zipped, Key::Any, element);
        if let Some(dataset) = iterables.iter().find_map(|iterable| self.get(iterable.object()?, Key::Name("dataset")))
        {
            self.set(zipped, Key::Name("dataset"), dataset);
        }
        let heap = &mut self.trace.heap;
        let objects = || iterables.iter().filter_map(|iterable| iterable.object());
        heap[zipped].yields_batches = objects().any(|object| heap[object].yields_batches);
        heap[zipped].length = objects().filter_map(|object| heap[object].length).min();
        Type::Object(zipped).into()
    }

    fn new_dict(&mut self, arguments: &Arguments<'a>) -> Value<'a> {
        let dict = self.allocate(Class::Container(Container::Dict));
        if let Some(&source) = arguments.positional.first() {
            let pair = self.next_element(source);
            let is_pairs = matches!(self.class_of(pair), Some(Class::Container(Container::Fixed)));
            let element = if is_pairs { self.item(pair, Type::Int(1).into()) } else { self.doubted(source) };
            self.set(dict, Key::Any, element);
        }
        for &(name, value) in &arguments.keywords {
            self.set(dict, Key::Item(name), value);
        }
        Type::Object(dict).into()
    }
}

fn first_argument(call: &Expr) -> Option<&Expr> {
    call.as_call_expr()?.arguments.args.first()
}
