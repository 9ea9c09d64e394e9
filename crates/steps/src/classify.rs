//! What a function is, told from its file and its name.

use std::collections::{BTreeMap, BTreeSet};

use leakline_pytorch::frames;
use leakline_recording::Phase;

/// The name that [`Origins::library`] gives to the standard library.
pub const STANDARD_LIBRARY: &str = "python";

/// Tells the user's code from libraries.
#[derive(Clone, Debug, Default)]
pub struct Origins {
    /// The standard library's folder, with its final slash.
    pub standard_library: String,
    /// leakline's own folder, which in a checkout is not among the installed packages.
    pub own_folder: String,
    /// The packages that were installed in each other folder that has been looked at, as by `pip install --target`.
    /// Folders have their final slash.
    pub installed: BTreeMap<String, BTreeSet<String>>,
    /// Whether the user gave the program as text, with `-c`. Otherwise code without a file is what a library made.
    pub runs_text: bool,
    /// The package that was run with `-m`. It is the user's even when it is installed.
    pub main_package: Option<String>,
}

impl Origins {
    /// The folder that `file` was installed in, and its top-level package; for a bundled native library, its wheel.
    pub fn installed_in<'a>(&self, file: &'a str) -> Option<Installed<'a>> {
        let split = |end: usize| Installed { folder: &file[..end], package: top_level(&file[end..]) };
        let by_name =
            ["/site-packages/", "/dist-packages/"].iter().find_map(|name| Some(file.rfind(name)? + name.len()));
        let is_recorded =
            |it: &Installed<'_>| self.installed.get(it.folder).is_some_and(|all| all.contains(it.package));
        by_name.map(split).or_else(|| file.rmatch_indices('/').map(|(slash, _)| split(slash + 1)).find(is_recorded))
    }

    /// The top-level module of the standard library that `file` belongs to.
    pub fn standard_module<'a>(&self, file: &'a str) -> Option<&'a str> {
        file.strip_prefix(&self.standard_library).map(top_level)
    }

    /// As `library`. The top level of a text that is run with `exec` may be a whole script of the user's.
    pub fn library_of<'a>(&self, file: &'a str, function: &str) -> Option<&'a str> {
        self.library(file).filter(|_| (file, function) != ("<string>", "<module>"))
    }

    /// The top-level package that `file` belongs to, or None for the user's code.
    pub fn library<'a>(&self, file: &'a str) -> Option<&'a str> {
        if let Some(Installed { package, .. }) = self.installed_in(file) {
            return (self.main_package.as_deref() != Some(package)).then_some(package);
        }
        let under = |folder: &str| !folder.is_empty() && file.starts_with(folder);
        if under(&self.own_folder) {
            return Some("leakline");
        }
        if file.contains("/torchinductor_") || file.starts_with("<eval_with_key>") {
            return Some("torch");
        }
        let typed_in = ["<stdin", "<ipython-input", "<python-input"].iter().any(|name| file.starts_with(name))
            || (self.runs_text && file == "<string>");
        (under(&self.standard_library) || (file.starts_with('<') && !typed_in)).then_some(STANDARD_LIBRARY)
    }
}

pub struct Installed<'a> {
    pub folder: &'a str,
    pub package: &'a str,
}

fn top_level(inside: &str) -> &str {
    inside.split(['/', '.']).next().unwrap_or_default()
}

/// What a function means for the frames that it calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Landmark {
    Enters(Phase),
    /// Where the program begins: in a multiprocessing child, whose frames above are left over from the fork, or in a
    /// notebook's cell or a test, whose runner has loops of its own.
    Start,
    /// A DataLoader worker's main loop.
    WorkerLoop,
    Import,
    #[default]
    None,
}

pub fn landmark(file: &str, function: &str) -> Landmark {
    let starts = [
        ("/multiprocessing/process.py", "_bootstrap"),
        ("/IPython/core/interactiveshell.py", "run_code"),
        ("/_pytest/python.py", "pytest_pyfunc_call"),
    ];
    if starts.iter().any(|start| function == start.1 && file.ends_with(start.0)) {
        return Landmark::Start;
    }
    if file.starts_with("<frozen importlib") {
        return Landmark::Import;
    }
    let Some((_, inside)) = file.rsplit_once("/torch/") else { return Landmark::None };
    if (inside, function) == ("utils/data/_utils/worker.py", "_worker_loop") {
        return Landmark::WorkerLoop;
    }
    frames::phase(inside, function).map_or(Landmark::None, Landmark::Enters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn installed_and_standard_code_is_not_the_users() {
        let origins = Origins {
            standard_library: "/usr/lib/python3.12/".into(),
            own_folder: String::new(),
            installed: [("/opt/deps/".into(), ["hydra".into()].into())].into(),
            runs_text: false,
            main_package: Some("trainer".into()),
        };
        let library = |file| origins.library(file);
        assert_eq!(library("/usr/lib/python3.12/site-packages/cv2/__init__.py"), Some("cv2"));
        assert_eq!(library("/usr/lib/python3/dist-packages/six.py"), Some("six"));
        assert_eq!(library("/opt/deps/hydra/main.py"), Some("hydra"));
        assert_eq!(library("/opt/deps/handler.py"), None);
        assert_eq!(library("<string>"), Some("python"));
        assert_eq!(library("/usr/lib/python3.12/queue.py"), Some("python"));
        assert_eq!(library("<frozen runpy>"), Some("python"));
        assert_eq!(library("/env/site-packages/trainer/main.py"), None);
        assert_eq!(library("/home/me/train.py"), None);
        assert_eq!(library("<ipython-input-3-ab>"), None);
    }
}
