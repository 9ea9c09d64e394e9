//! The finding for each cause. Whoever has more evidence adds it, with the lines.

use leakline_report::units::bytes;
use leakline_report::{Finding, Kind};

use super::{Cause, Shortage};

const WHO_HAS_IT: &str = "Run `nvidia-smi` to see who uses the device, and stop that job or choose another device with \
    `CUDA_VISIBLE_DEVICES`. If it is this process, look for TensorFlow, JAX, CuPy or NCCL, which allocate outside \
    PyTorch; the first two take most of a device by default.";

impl Shortage {
    /// `name` is the device's.
    pub fn finding(&self, name: &str) -> Finding {
        let cause = self.cause();
        let kind = match cause {
            Cause::StepTooBig | Cause::ModelTooBig => Kind::Peak,
            Cause::Fragmentation | Cause::PrivatePool | Cause::Cache => Kind::Fragmentation,
            Cause::Taken | Cause::Elsewhere => Kind::Native,
        };
        let label = match self.requested {
            0 => "fails for lack of device memory".to_owned(),
            requested => format!("asks for {}, and is refused", bytes(requested)),
        };
        Finding {
            kind,
            memory: Some(name.to_owned()),
            title: self.title(cause, name),
            label: Some(label),
            why: self.why(cause),
            help: self.help(cause).to_owned(),
            ..Finding::default()
        }
    }

    fn request(&self) -> String {
        if self.requested == 0 { "more".to_owned() } else { bytes(self.requested) }
    }

    fn title(&self, cause: Cause, name: &str) -> String {
        let (request, allocated, stranded) = (self.request(), bytes(self.allocated), bytes(self.stranded()));
        match cause {
            Cause::StepTooBig => format!("one step is too big for {name}: it needs {request} on top of {allocated}"),
            Cause::ModelTooBig => format!("the model is too big for {name}: it needs {request} on top of {allocated}"),
            Cause::Fragmentation => {
                format!("{name} is fragmented: {request} was refused while {stranded} was reserved but free")
            }
            Cause::PrivatePool => {
                format!(
                    "the private pool of a CUDA graph has {} of {name}, so {request} was refused",
                    bytes(self.private)
                )
            }
            Cause::Cache => format!("{name} ran out outside PyTorch's allocator, whose cache had {stranded} unused"),
            Cause::Taken if self.is_past_allocator => {
                format!("{name} ran out outside PyTorch's allocator: another process or library has its memory")
            }
            Cause::Taken => format!(
                "another process or library has the memory of {name}: PyTorch could reach only {}",
                bytes(self.reach())
            ),
            Cause::Elsewhere => format!("{name} ran out outside PyTorch's allocator"),
        }
    }

    fn why(&self, cause: Cause) -> String {
        let (allocated, reserved) = (bytes(self.allocated), bytes(self.reserved));
        let of_size = self.size.map(|size| format!(" of {}", bytes(size))).unwrap_or_default();
        let held = format!("PyTorch had reserved {reserved}{of_size}");
        let in_tensors = format!("{held}, and only {allocated} of it was in tensors.");
        let free = self.free.map(|free| format!(", and CUDA had {} free", bytes(free))).unwrap_or_default();
        match cause {
            Cause::StepTooBig if self.requested == 0 => format!("Live tensors took {allocated}{of_size}."),
            Cause::StepTooBig => {
                format!("Live tensors took {allocated}{of_size} when {} more was needed.", self.request())
            }
            Cause::ModelTooBig => {
                format!("Parameters and optimizer state alone need at least {}{of_size}.", bytes(self.model))
            }
            Cause::Fragmentation => format!(
                "{in_tensors} A tensor needs one unbroken piece, and a segment goes back to CUDA only when all of it is free."
            ),
            Cause::PrivatePool => {
                format!("{in_tensors} A graph keeps all that its capture needed at once, for as long as it lives.")
            }
            Cause::Cache => format!("{in_tensors} It gives the rest back when it is short itself, and not for others."),
            Cause::Taken => format!("{held}{free}."),
            Cause::Elsewhere => format!(
                "The error came from CUDA or one of its libraries, and does not say how much was asked for. {held}{free}."
            ),
        }
    }

    fn help(&self, cause: Cause) -> &'static str {
        match cause {
            Cause::StepTooBig => {
                "Use a smaller batch with gradient accumulation, limit the length of the longest inputs, or use \
                 `torch.autocast` or activation checkpointing. When not training, run under `torch.no_grad()`."
            }
            Cause::ModelTooBig => {
                "The model's own state takes most of the memory, so a smaller batch will not help much. Use 16-bit or \
                 quantised weights, an optimizer with less state, or shard the model with FSDP."
            }
            Cause::PrivatePool => {
                "Most of the free memory is in the private pools of CUDA graphs, which other tensors cannot use. Capture \
                 fewer graphs, or let them share one pool with `torch.cuda.graph_pool_handle()`."
            }
            Cause::Fragmentation if self.has_expandable_segments => {
                "Expandable segments are already on. Each stream keeps its own free memory, so allocate on fewer streams, \
                 and create long-lived tensors before large temporary ones."
            }
            Cause::Fragmentation => {
                "Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True` before the program starts. Or create long-lived \
                 tensors before large temporary ones, or call `torch.cuda.empty_cache()` right after freeing those."
            }
            Cause::Cache => {
                "Call `torch.cuda.empty_cache()` before this line, or leave room with \
                 `torch.cuda.set_per_process_memory_fraction`."
            }
            Cause::Taken | Cause::Elsewhere => WHO_HAS_IT,
        }
    }
}
