//! The types of accelerator.

pub const CUDA: &str = "cuda";
/// A backend that is installed apart from PyTorch has this type, until it gives itself a name.
pub const PLUGGED_IN: &str = "privateuseone";

/// The environment variables that configure the caching allocator.
pub const ALLOCATOR_SETTINGS: [&str; 3] = ["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"];

pub fn has_expandable_segments(settings: &str) -> bool {
    settings.replace(' ', "").contains("expandable_segments:True")
}

/// The name for a value of `c10::DeviceType`.
pub fn type_name(number: u8) -> &'static str {
    match number {
        1 => CUDA,
        6 => "hip",
        8 => "maia",
        9 => "xla",
        12 => "xpu",
        13 => "mps",
        15 => "hpu",
        18 => "ipu",
        19 => "mtia",
        20 => PLUGGED_IN,
        _ => "device",
    }
}

/// The module of `torch` that serves a type.
pub fn module_name(type_name: &str) -> &str {
    if type_name == "hip" { CUDA } else { type_name }
}
