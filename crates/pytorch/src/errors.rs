//! Tells from an exception whether memory ran out, and which.

/// What an out-of-memory error says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RanOut {
    Host,
    /// PyTorch's allocator refused. `private` is what lay free in the pools of CUDA graphs.
    Allocator {
        requested: Option<u64>,
        private: u64,
    },
    /// CUDA or one of its libraries did.
    Device,
}

const DEVICE_WORDS: [&str; 9] = ["cuda", "cupy", "device", "gpu", "hip", "nccl", "npu", "triton", "xpu"];
const DEVICE_ERRORS: [&str; 4] =
    ["status alloc failed", "device allocation failed", "cudaerrormemoryallocation", "out of device memory"];

/// `classes` are the exception's class and its bases, each with its module.
pub fn ran_out(classes: &[String], message: &str) -> Option<RanOut> {
    let is = |name: &str| classes.iter().any(|class| class.ends_with(name));
    let text =
        if is(".RuntimeError") || is("MemoryError") { message.to_lowercase().replace('_', " ") } else { String::new() };
    let named = format!("{} {text}", classes.join(" "));
    let names_device = named.split(|it: char| !it.is_ascii_alphabetic()).any(|word| DEVICE_WORDS.contains(&word));
    if text.contains("can't allocate memory") {
        Some(RanOut::Host)
    } else if classes.iter().any(|class| class.starts_with("torch.") && class.ends_with(".OutOfMemoryError")) {
        let after = |words: &str| size(text.split_once(words)?.1.trim_start_matches([' ', ':']));
        let requested = after("tried to allocate").or_else(|| after("\nrequested"));
        let private = text.split_once(" allocated in private pools").and_then(|it| size(it.0.rsplit_once("with ")?.1));
        Some(RanOut::Allocator { requested, private: private.unwrap_or(0) })
    } else if DEVICE_ERRORS.iter().any(|words| text.contains(words)) {
        Some(RanOut::Device)
    } else if is("MemoryError") || text.contains("out of memory") {
        Some(if names_device { RanOut::Device } else { RanOut::Host })
    } else {
        None
    }
}

/// The size that `text` begins with, as in "1.50 gib".
fn size(text: &str) -> Option<u64> {
    let (number, rest) = text.split_once(' ')?;
    let power = ["bytes", "kib", "mib", "gib"].iter().position(|unit| rest.starts_with(unit))?;
    Some((number.parse::<f64>().ok()? * 1024f64.powi(power as i32)) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(classes: &[&str], message: &str) -> Option<RanOut> {
        ran_out(&classes.iter().map(ToString::to_string).collect::<Vec<_>>(), message)
    }

    #[test]
    fn the_allocators_own_error_gives_its_sizes() {
        let classes = ["torch.OutOfMemoryError", "builtins.RuntimeError"];
        let message = "CUDA out of memory. Tried to allocate 1.50 GiB. Of the allocated memory 702.32 MiB is allocated \
                       by PyTorch, with 702.00 MiB allocated in private pools (e.g., CUDA Graphs), and 1.68 MiB is";
        assert_eq!(of(&classes, message), Some(RanOut::Allocator { requested: Some(3 << 29), private: 702 << 20 }));
        let message = "Allocation on device 0 would exceed allowed memory.\nRequested               : 512 bytes\n";
        assert_eq!(of(&classes, message), Some(RanOut::Allocator { requested: Some(512), private: 0 }));
    }

    #[test]
    fn other_errors_are_told_apart_by_their_memory() {
        for (message, expected) in [
            ("CUDA error: out of memory", Some(RanOut::Device)),
            ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", Some(RanOut::Device)),
            ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", Some(RanOut::Device)),
            ("NCCL error: unhandled cuda error. Cuda failure 2 'out of memory'", Some(RanOut::Device)),
            ("CUDA_ERROR_OUT_OF_MEMORY", Some(RanOut::Device)),
            ("HIP error: out of memory", Some(RanOut::Device)),
            ("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes", Some(RanOut::Host)),
            ("the shipping parser is out of memory", Some(RanOut::Host)),
            ("CUDA error: an illegal memory access was encountered", None),
        ] {
            assert_eq!(of(&["builtins.RuntimeError"], message), expected, "{message}");
        }
        let cupys = ["cupy.cuda.memory.OutOfMemoryError", "builtins.MemoryError"];
        assert_eq!(of(&cupys, "Out of memory allocating 512 bytes"), Some(RanOut::Device));
        assert_eq!(of(&["builtins.MemoryError"], ""), Some(RanOut::Host));
        assert_eq!(of(&["builtins.ValueError"], "cuda is out of memory"), None);
    }
}
