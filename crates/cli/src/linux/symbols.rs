//! Names the functions on native stacks. That reads large files, so it is done here and never inside the program.

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolized, Symbolizer};
use leakline_report::{Location, NativeFrame, Report};

pub(crate) fn attach(report: &mut Report) {
    let symbolizer = Symbolizer::new();
    for frame in report.findings.iter_mut().flat_map(|finding| &mut finding.native_stack) {
        name(&symbolizer, frame);
    }
}

fn name(symbolizer: &Symbolizer, frame: &mut NativeFrame) -> Option<()> {
    // Another release's file would give wrong names.
    std::fs::metadata(&frame.binary).ok().filter(|file| file.is_file() && file.len() == frame.binary_bytes)?;
    // A return address lies just past its call, which may be the last instruction of its function.
    let call = Input::VirtOffset(frame.offset.checked_sub(1)?);
    let Symbolized::Sym(symbol) = symbolizer.symbolize_single(&Source::Elf(Elf::new(&frame.binary)), call).ok()? else {
        return None;
    };
    // A symbol with no size may be the last before a stretch that was stripped.
    frame.function = (symbol.size != Some(0)).then(|| symbol.name.into_owned());
    let code = symbol.code_info?;
    frame.location =
        Some(Location { file: code.to_path().display().to_string(), line: code.line?, ..Location::default() });
    Some(())
}
