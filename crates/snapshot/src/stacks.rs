//! Python stacks: whose code each frame is, and what PyTorch was doing.

use std::rc::Rc;

use hashbrown::HashMap;
use leakline_pytorch::frames;
use leakline_recording::Phase;
use leakline_report::Location;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StackId(u32);

impl StackId {
    /// No Python frames: none were recorded, or a C++ thread allocated.
    pub(crate) const UNKNOWN: Self = Self(0);

    pub(crate) fn number(self) -> u32 {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FrameId(u32);

/// Whose code a file is, the best to show first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Owner {
    User,
    Library,
    /// PyTorch, Python itself and generated code.
    Runtime,
}

/// What an allocation was for, as far as its stack tells. Where several apply, the last wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Role {
    #[default]
    Other,
    /// Within a call of an `nn.Module`.
    Forward,
    Backward,
    Optimizer,
    /// Building, moving or loading a model.
    Parameters,
}

/// A Python source file, classified once however many frames name it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct SourceFile {
    path: Rc<str>,
    owner: Owner,
    /// Where the part below PyTorch's package starts in `path`.
    torch_module: Option<usize>,
}

impl SourceFile {
    /// `None` for the file of a C++ frame.
    pub(crate) fn python(path: &str) -> Option<Self> {
        const NATIVE: [&str; 10] = ["c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hpp", "inc", "S"];
        const GENERATED: [&str; 5] = ["<frozen", "<eval_with_key", "<string>", "/torchinductor_", "/.triton/"];
        let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
        if matches!(path, "" | "??") || NATIVE.contains(&extension) || extension == "so" || path.contains(".so.") {
            return None;
        }
        let path = path.replace('\\', "/");
        let torch_module = if path.starts_with("torch/") { Some(6) } else { path.rfind("/torch/").map(|at| at + 7) }
            .filter(|&start| is_torch_module(&path[start..]) || path[..start].ends_with("-packages/torch/"));
        let owner = if torch_module.is_some() || GENERATED.iter().any(|part| path.contains(part)) {
            Owner::Runtime
        } else if path.contains("site-packages/") || path.contains("dist-packages/") {
            Owner::Library
        } else if path.contains("/lib/python3") || path.contains("/lib64/python3") || is_in_windows_python(&path) {
            Owner::Runtime
        } else {
            Owner::User
        };
        Some(Self { path: path.into(), owner, torch_module })
    }
}

/// On Windows the standard library is in a folder named only `Lib`.
fn is_in_windows_python(path: &str) -> bool {
    path.get(1..3) == Some(":/") && path.contains("/Lib/")
}

/// Tells a source checkout of PyTorch from a user's folder or environment that is named `torch`.
fn is_torch_module(path: &str) -> bool {
    const PACKAGES: [&str; 9] =
        ["nn/", "optim/", "autograd/", "utils/", "cuda/", "amp/", "distributed/", "_", "serialization.py"];
    PACKAGES.iter().any(|package| path.starts_with(package))
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    pub file: SourceFile,
    pub line: u32,
    pub function: Rc<str>,
}

impl Frame {
    fn torch_module(&self) -> Option<&str> {
        self.file.torch_module.map(|start| &self.file.path[start..])
    }

    fn role(&self) -> Role {
        match self.torch_module().and_then(|module| frames::phase(module, &self.function)) {
            Some(Phase::Forward) => Role::Forward,
            Some(Phase::Backward) => Role::Backward,
            Some(Phase::Optimizer) => Role::Optimizer,
            Some(Phase::Parameters) => Role::Parameters,
            Some(Phase::Loader | Phase::Other) | None => Role::Other,
        }
    }

    fn begins_backward_thread(&self) -> bool {
        self.torch_module().is_some_and(|module| frames::begins_backward_thread(module, &self.function))
    }
}

#[derive(Default)]
struct Stack {
    /// Outermost first.
    frames: Rc<[FrameId]>,
    role: Role,
    /// The innermost frame of the user's code, or failing that of a library.
    blamed: Option<FrameId>,
    /// The stack outside its outermost module call, which stands for everything that the model does within it.
    call_site: StackId,
    /// The part of `call_site` that ends in the user's code, so that a loop within a library is one place too.
    user_site: StackId,
}

pub(crate) struct Stacks {
    frames: Vec<(Frame, Role)>,
    frame_ids: HashMap<Frame, FrameId>,
    entries: Vec<Stack>,
    ids: HashMap<Rc<[FrameId]>, StackId>,
    /// The folder of the main script, with its final slash.
    program_folder: Option<String>,
}

impl Stacks {
    pub(crate) fn new() -> Self {
        Self {
            frames: Vec::new(),
            frame_ids: HashMap::new(),
            entries: vec![Stack::default()],
            ids: HashMap::from([(Rc::default(), StackId::UNKNOWN)]),
            program_folder: None,
        }
    }

    pub(crate) fn add_frame(&mut self, frame: Frame) -> FrameId {
        *self.frame_ids.entry(frame).or_insert_with_key(|frame| {
            self.frames.push((frame.clone(), frame.role()));
            FrameId(self.frames.len() as u32 - 1)
        })
    }

    /// Takes frames outermost first.
    pub(crate) fn add(&mut self, frames: &[FrameId]) -> StackId {
        if let Some(&id) = self.ids.get(frames) {
            return id;
        }
        let roles = || frames.iter().map(|frame| self.frames[frame.0 as usize].1);
        // An optimizer may run the model through a closure, and that is still the model's work.
        let outer_optimizer = roles().rposition(|role| role == Role::Optimizer).map_or(0, |at| at + 1);
        let role = match roles().skip(outer_optimizer).max() {
            _ if frames.first().is_some_and(|&frame| self.frame(frame).begins_backward_thread()) => Role::Backward,
            Some(role) if role != Role::Other => role,
            _ => roles().max().unwrap_or_default(),
        };
        let outside = roles().position(|role| role == Role::Forward).unwrap_or(frames.len());
        let users = frames[..outside].iter().rposition(|&frame| self.frame(frame).file.owner == Owner::User);
        let [call_site, user_site] = [outside, users.map_or(outside, |at| at + 1)]
            .map(|length| (0 < length && length < frames.len()).then(|| self.add(&frames[..length])));
        let blamed = frames.iter().rev().copied().min_by_key(|&frame| self.frame(frame).file.owner);
        if self.program_folder.is_none() {
            let script = frames.iter().map(|&frame| self.frame(frame)).find(|frame| frame.file.owner == Owner::User);
            self.program_folder = script
                .filter(|frame| &*frame.function == "<module>")
                .and_then(|frame| Some(frame.file.path[..=frame.file.path.rfind('/')?].to_owned()));
        }
        let id = StackId(self.entries.len() as u32);
        let frames: Rc<[FrameId]> = frames.into();
        self.ids.insert(frames.clone(), id);
        let (call_site, user_site) = (call_site.unwrap_or(id), user_site.unwrap_or(id));
        self.entries.push(Stack { frames, role, blamed, call_site, user_site });
        id
    }

    pub(crate) fn role(&self, stack: StackId) -> Role {
        self.entry(stack).role
    }

    pub(crate) fn phase(&self, stack: StackId) -> Phase {
        match self.role(stack) {
            Role::Other => Phase::Other,
            Role::Forward => Phase::Forward,
            Role::Backward => Phase::Backward,
            Role::Optimizer => Phase::Optimizer,
            Role::Parameters => Phase::Parameters,
        }
    }

    /// Up to `most` of the innermost frames, outermost first, as a recording has them.
    pub(crate) fn recorded_frames(
        &self,
        stack: StackId,
        most: usize,
    ) -> impl Iterator<Item = leakline_recording::Frame> {
        let frames = &self.entry(stack).frames;
        frames[frames.len().saturating_sub(most)..].iter().map(|&frame| {
            let Location { file, line, function, .. } = self.frame_location(frame);
            let library = match self.frame(frame).file.owner {
                Owner::User => None,
                Owner::Library => file.rsplit("-packages/").next().and_then(|inside| inside.split('/').next()),
                Owner::Runtime => Some("torch"),
            };
            leakline_recording::Frame {
                library: library.map(str::to_owned),
                file,
                line,
                function: function.unwrap_or_default(),
                source: None,
            }
        })
    }

    pub(crate) fn call_site(&self, stack: StackId) -> StackId {
        self.entry(stack).call_site
    }

    pub(crate) fn user_site(&self, stack: StackId) -> StackId {
        self.entry(stack).user_site
    }

    /// The line that a reader should be shown for this stack.
    pub(crate) fn line(&self, stack: StackId) -> Option<FrameId> {
        self.entry(stack).blamed
    }

    pub(crate) fn location(&self, stack: StackId) -> Option<Location> {
        self.line(stack).map(|frame| self.frame_location(frame))
    }

    /// The innermost frame, where that is not the one in [`Self::location`].
    pub(crate) fn library_location(&self, stack: StackId) -> Option<Location> {
        let innermost = *self.entry(stack).frames.last()?;
        (Some(innermost) != self.line(stack)).then(|| self.frame_location(innermost))
    }

    /// Whether `inner` is `outer`, or a call made from it.
    pub(crate) fn encloses(&self, outer: StackId, inner: StackId) -> bool {
        // This is asked for every allocation, so its cost must not depend on how deep a file makes its stacks.
        const FRAMES_COMPARED: usize = 64;
        let (outer, inner) = (&*self.entry(outer).frames, &*self.entry(inner).frames);
        let compared = outer.len().saturating_sub(FRAMES_COMPARED)..outer.len();
        inner.get(compared.clone()) == Some(&outer[compared])
    }

    /// Whether both stacks pass through one function, `first` on an earlier line than `second`.
    pub(crate) fn precedes(&self, first: StackId, second: StackId) -> bool {
        let mut pairs = self.entry(first).frames.iter().zip(&*self.entry(second).frames);
        pairs.find(|(a, b)| a != b).is_some_and(|(&a, &b)| {
            let (a, b) = (self.frame(a), self.frame(b));
            a.file == b.file && a.function == b.function && a.line < b.line
        })
    }

    pub(crate) fn frame_location(&self, frame: FrameId) -> Location {
        let Frame { file, line, function } = self.frame(frame);
        let relative = self.program_folder.as_deref().and_then(|folder| file.path.strip_prefix(folder));
        Location {
            file: relative.unwrap_or(&file.path).to_owned(),
            line: *line,
            function: (!function.is_empty()).then(|| function.to_string()),
            ..Location::default()
        }
    }

    fn entry(&self, stack: StackId) -> &Stack {
        &self.entries[stack.0 as usize]
    }

    fn frame(&self, frame: FrameId) -> &Frame {
        &self.frames[frame.0 as usize].0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_told_apart_by_owner() {
        for (path, owner) in [
            ("/home/a/train.py", Some(Owner::User)),
            ("/home/a/torch/train.py", Some(Owner::User)),
            ("<ipython-input-3-5f2>", Some(Owner::User)),
            ("/envs/torch/lib/python3.11/site-packages/timm/vit.py", Some(Owner::Library)),
            (r"C:\venv\Lib\site-packages\torch\functional.py", Some(Owner::Runtime)),
            (r"C:\Python312\Lib\threading.py", Some(Owner::Runtime)),
            (r"C:\project\lib\model.py", Some(Owner::User)),
            ("/src/pytorch/torch/nn/functional.py", Some(Owner::Runtime)),
            ("/tmp/torchinductor_a/c5/c5x.py", Some(Owner::Runtime)),
            ("/usr/lib/python3.12/threading.py", Some(Owner::Runtime)),
            ("/usr/src/Python/ceval.c", None),
            ("??", None),
        ] {
            assert_eq!(SourceFile::python(path).map(|file| file.owner), owner, "{path}");
        }
    }
}
