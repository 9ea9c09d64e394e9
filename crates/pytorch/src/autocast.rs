//! What `torch.autocast` does to each operator.

use crate::operators::bare;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Its inputs are cast to 16 bits.
    Lowers,
    /// Its inputs are cast to `float32`.
    Widens,
    /// It takes 16 bits as they are, and gives `float32`.
    WidensResult,
    /// It works in the type of its first input, and casts what it has then to `float32`.
    WidensLast,
    /// Its result has the type of its first input, whatever that of its weights.
    FollowsFirst,
    /// Its result has the widest type of its inputs.
    Promotes,
}

const LOWERED: &str = "linear addmm addmv addr addbmm baddbmm bmm mm mv matmul einsum chain_matmul linalg_multi_dot \
    linalg_vecdot conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d convolution prelu \
    scaled_dot_product_attention lstm gru lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell";
const WIDENED: &str = "cdist mse_loss l1_loss smooth_l1_loss huber_loss kl_div nll_loss nll_loss_nd poisson_nll_loss \
    cosine_embedding_loss hinge_embedding_loss margin_ranking_loss soft_margin_loss triplet_margin_loss multi_margin_loss \
    binary_cross_entropy_with_logits";
const WIDENED_ON_HOST: &str = "cross_entropy_loss binary_cross_entropy ctc_loss prod quantile grid_sampler avg_pool3d \
    max_pool3d adaptive_avg_pool3d";
const WIDENED_ON_DEVICE: &str = "acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow square \
    softplus layer_norm rms_norm group_norm cosine_similarity dist pdist renorm logsumexp upsample_nearest1d \
    upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d";
const WIDER_RESULT_ON_DEVICE: &str = "softmax log_softmax sum prod cumsum cumprod norm linalg_vector_norm";
const NORMALISING: &str = "batch_norm instance_norm layer_norm group_norm rms_norm";

pub fn policy(operator: &str, is_on_device: bool) -> Policy {
    let is_in = |list: &str| list.split(' ').any(|name| name == bare(operator));
    match () {
        () if is_in(LOWERED) => Policy::Lowers,
        () if is_in(WIDENED) || is_in(if is_on_device { WIDENED_ON_DEVICE } else { WIDENED_ON_HOST }) => Policy::Widens,
        () if is_on_device && is_in(WIDER_RESULT_ON_DEVICE) => Policy::WidensResult,
        () if is_in("cross_entropy_loss") => Policy::WidensLast,
        () if is_in(NORMALISING) => Policy::FollowsFirst,
        () => Policy::Promotes,
    }
}

/// Whether an operator that hands its work to `delegate` computes in `float32` whatever it is given.
pub fn works_in_full_precision(delegate: &str) -> bool {
    bare(delegate) == "_scaled_dot_product_attention_math"
}
