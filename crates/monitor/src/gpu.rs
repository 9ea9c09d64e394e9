//! NVML, which sees a GPU's memory without starting CUDA.

use leakline_recording::{Card, CardUser};
use leakline_system::{process, usage};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::{Device, Nvml};

/// Each reading names this many of a card's other users.
const MOST_OTHERS: usize = 3;

pub(crate) struct Gpus {
    nvml: Nvml,
    /// The entries of the job's `CUDA_VISIBLE_DEVICES`.
    visible: Option<Vec<String>>,
    /// Whether CUDA counts the cards in NVML's order. Unless it is told to, it puts the fastest first.
    is_in_order: bool,
}

impl Gpus {
    /// None on a machine without NVIDIA's driver. `root` is the job's first process.
    pub(crate) fn open(root: u32) -> Option<Self> {
        let nvml = Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().ok()?;
        let listed = usage::variable(root, "CUDA_VISIBLE_DEVICES");
        let visible = listed.map(|list| list.split(',').map(|entry| entry.trim().to_owned()).collect());
        let count = nvml.device_count().unwrap_or(0);
        let models: Vec<_> =
            (0..count).map(|number| nvml.device_by_index(number).and_then(|it| it.name()).ok()).collect();
        let is_in_order = models.windows(2).all(|pair| pair[0] == pair[1])
            || usage::variable(root, "CUDA_DEVICE_ORDER").as_deref() == Some("PCI_BUS_ID");
        Some(Self { nvml, visible, is_in_order })
    }

    /// Every GPU, in NVML's order, with what the processes of `job` use of it. One in MIG mode gives its instances.
    pub(crate) fn cards(&self, job: &[u32]) -> Vec<Card> {
        let mut cards = Vec::new();
        for number in 0..self.nvml.device_count().unwrap_or(0) {
            let Ok(whole) = self.nvml.device_by_index(number) else { continue };
            let places = 0..whole.mig_device_count().unwrap_or(0);
            let instances: Vec<_> = places.filter_map(|place| whole.mig_device_by_index(place).ok()).collect();
            let parts = if instances.is_empty() { vec![whole] } else { instances };
            cards.extend(parts.iter().filter_map(|part| read(part, number, job)));
        }
        for card in &mut cards {
            self.place(card);
        }
        cards
    }

    /// An entry is a number, or the start of a UUID.
    fn place(&self, card: &mut Card) {
        let Some(visible) = &self.visible else {
            card.index = self.is_in_order.then_some(card.number);
            return;
        };
        let names_it = |entry: &String| match entry.parse::<u32>() {
            Ok(number) => self.is_in_order && number == card.number,
            Err(_) => !entry.is_empty() && card.uuid.starts_with(entry),
        };
        card.index = visible.iter().position(names_it).map(|index| index as u32);
        card.is_hidden =
            card.index.is_none() && (self.is_in_order || visible.iter().all(|it| it.parse::<u32>().is_err()));
    }
}

fn read(device: &Device<'_>, number: u32, job: &[u32]) -> Option<Card> {
    let (memory, uuid) = (device.memory_info().ok()?, device.uuid().unwrap_or_default());
    let mut card = Card { uuid, number, capacity: memory.total, used: memory.used, ..Card::default() };
    for user in device.running_compute_processes().unwrap_or_default() {
        let UsedGpuMemory::Used(bytes) = user.used_gpu_memory else { continue };
        if job.contains(&user.pid) {
            card.used_by_job += bytes;
        // A pid that does not exist here is the host's, and may well be one of the job's.
        } else if let Some(name) = process::name(user.pid) {
            card.used_by_others += bytes;
            card.others.push(CardUser { pid: user.pid, name, bytes });
        }
    }
    card.others.sort_by_key(|user| std::cmp::Reverse(user.bytes));
    card.others.truncate(MOST_OTHERS);
    Some(card)
}
