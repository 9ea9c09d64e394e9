//! What is known of PyTorch's operators, by their names.

/// The node that gives a parameter its gradient.
pub const ACCUMULATES: &str = "torch::autograd::AccumulateGrad";

/// `linear` for `aten::linear`.
pub fn bare(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

/// Whether it makes room for a tensor, and computes nothing.
pub fn only_allocates(name: &str) -> bool {
    matches!(bare(name), "empty" | "empty_like" | "empty_strided" | "new_empty" | "new_empty_strided" | "resize_")
}

/// Whether an optimizer makes its state with it.
pub fn makes_state(name: &str) -> bool {
    only_allocates(name) || matches!(bare(name), "zeros" | "zeros_like" | "new_zeros" | "full" | "full_like" | "clone")
}

/// Whether it works on all parameters at once, and so has a temporary for each.
pub fn is_foreach(name: &str) -> bool {
    bare(name).starts_with("_foreach_")
}

/// Whether it is `.to()`, or one of its kin such as `.float()`.
pub fn converts(name: &str) -> bool {
    bare(name) == "to"
}

/// Whether it sets each row of one input against each of another.
pub fn multiplies(name: &str) -> bool {
    matches!(bare(name), "matmul" | "mm" | "linear" | "einsum" | "cdist" | "cosine_similarity")
}
