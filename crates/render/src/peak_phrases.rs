//! What all formats say of the peak. It comes back unescaped, with code in backticks.

use leakline_report::units::{bytes, count};
use leakline_report::{LargeTensor, ModuleShare, Peak, Remedy};

use crate::phrases::place;

/// "1.2 GiB on cuda:0".
pub(crate) fn amount(peak: &Peak) -> String {
    let memory = if peak.memory == "host" { "the host" } else { &peak.memory };
    let rank = peak.rank.map(|rank| format!(" of rank {rank}")).unwrap_or_default();
    format!("{} on {memory}{rank}", bytes(peak.bytes))
}

/// "in the backward pass of step 2, at train.py:14".
pub(crate) fn moment(peak: &Peak) -> Option<String> {
    let step = peak.step.map(|step| format!("step {}", count(step)));
    let part = match peak.phase.as_deref() {
        Some("set-up") => Some("the set-up"),
        Some("loading") => Some("the loading of a batch"),
        Some("forward") => Some("the forward pass"),
        Some("backward") => Some("the backward pass"),
        Some("optimizer") => Some("the optimizer's update"),
        _ => None,
    };
    let when = part.map(str::to_owned).into_iter().chain(step).reduce(|part, step| format!("{part} of {step}"));
    let line = peak.location.as_ref().map(|location| format!("at {}", place(location)));
    when.map(|when| format!("in {when}")).into_iter().chain(line).reduce(|when, line| format!("{when}, {line}"))
}

/// "`h[*].mlp` (12 × MLP)".
pub(crate) fn module(share: &ModuleShare) -> String {
    let Some(path) = &share.module else { return "outside any module".to_owned() };
    let times = (share.count > 1).then(|| format!("{} ×", count(share.count)));
    let kind = times.into_iter().chain(share.class.clone()).reduce(|times, class| format!("{times} {class}"));
    let kind = kind.map(|kind| format!(" ({})", kind.trim_end_matches(" ×"))).unwrap_or_default();
    let name = if path.is_empty() { "the model".to_owned() } else { format!("`{path}`") };
    format!("{name}{kind}{}", if share.is_own_part { " itself" } else { "" })
}

/// "12 × float32[8, 512, 3072] from gelu in `h[*].mlp`".
pub(crate) fn tensor(tensor: &LargeTensor) -> String {
    let times = if tensor.count > 1 { format!("{} × ", count(tensor.count)) } else { String::new() };
    let shape = tensor.shape.as_ref().map(|shape| format!("{shape:?}")).unwrap_or_default();
    let form = format!("{}{shape}", tensor.dtype.as_deref().unwrap_or_default());
    let form = if form.is_empty() { bytes(tensor.bytes) } else { format!("`{form}`") };
    let operator = tensor.operator.as_ref().map(|name| format!(" from {name}")).unwrap_or_default();
    let module = tensor.module.as_ref().filter(|path| !path.is_empty()).map(|path| format!(" in `{path}`"));
    let form = if tensor.count == 1 && tensor.dtype.is_none() { "one block".to_owned() } else { form };
    format!("{times}{form}, {}{operator}{}", tensor.what, module.unwrap_or_default())
}

/// The size of the batch, and the largest that fits.
pub(crate) fn batch(remedy: &Remedy) -> Option<String> {
    let now = remedy.batch.map(|size| format!("The batch size is {} now.", count(size)));
    let largest = remedy.largest_batch.map(|size| match size {
        0 => "Even a batch of one may not fit.".to_owned(),
        _ => format!("The largest that fits is about {}.", count(size)),
    });
    now.into_iter().chain(largest).reduce(|now, largest| format!("{now} {largest}"))
}

/// "tensors take 290 MiB of 1.1 GiB on the host, and 212 MiB is activations".
pub(crate) fn gist(peak: &Peak) -> String {
    let largest = peak.parts.iter().find(|part| part.is_tensors);
    let largest = largest.map(|part| format!(", and {} is {}", bytes(part.bytes), part.what)).unwrap_or_default();
    format!("tensors take {} of {}{largest}", bytes(peak.tensor_bytes), amount(peak))
}
