//! Enters what a safe point has shown the modules and the tensors to be.

use leakline_recording::closeup::{BEFORE, Module, NEVER, Role, Tensor};
use leakline_recording::{Memory, Phase};
use leakline_runtime::listener::Allocation;

use super::places::push;
use crate::Ledger;

/// The program's modules, and the tensors that make up its models and their optimizers.
#[derive(Default)]
pub struct Roll {
    pub modules: Vec<RolledModule>,
    pub tensors: Vec<RolledTensor>,
}

/// Modules are named by their addresses.
pub struct RolledModule {
    pub address: usize,
    pub parent: Option<usize>,
    pub name: Option<String>,
    pub class: String,
    pub is_training: bool,
}

pub struct RolledTensor {
    pub storage: Allocation,
    pub device: Option<u8>,
    pub role: Role,
    pub module: Option<usize>,
}

impl Ledger {
    pub fn enter_roll(&mut self, roll: Roll) {
        if !self.closeups.is_on() {
            return;
        }
        let camera = &mut self.closeups.camera;
        for RolledModule { address, parent, name, class, is_training } in roll.modules {
            let parent = parent.and_then(|parent| camera.places.module(parent, &mut camera.closeup));
            if let Some(id) = camera.places.module(address, &mut camera.closeup) {
                camera.closeup.modules[id as usize] = Module { parent, name, class: Some(class), is_training };
            }
        }
        let is_file = |id: &u32| camera.closeup.tensors[*id as usize].memory == Memory::Shared;
        let files: Vec<(usize, u32)> =
            camera.live.iter().filter(|it| is_file(it.1)).map(|(&at, &id)| (at, id)).collect();
        let sizes: Vec<u64> = files.iter().map(|(at, _)| self.blocks.get(at).map_or(0, |block| block.bytes)).collect();
        for RolledTensor { storage, device, role, module } in roll.tensors {
            let module = module.and_then(|module| camera.places.module(module, &mut camera.closeup));
            if let Some(tensor) = camera.tensor_at(storage.address) {
                (tensor.role, tensor.module) = (tensor.role.or(Some(role)), module.or(tensor.module));
                continue;
            }
            // No hook has seen this one: it is older than the probe, or NumPy's, or a piece of a mapped file.
            let memory = device.map_or(Memory::Tensor, Memory::Device);
            let mut tensor =
                Tensor { memory, born: BEFORE, died: NEVER, phase: Phase::Parameters, ..Tensor::default() };
            let has_it =
                |((start, _), size): &(&(usize, u32), &u64)| (storage.address.wrapping_sub(*start) as u64) < **size;
            if let Some((&(_, id), _)) = files.iter().zip(&sizes).find(has_it) {
                let file = &mut camera.closeup.tensors[id as usize];
                file.bytes = file.bytes.saturating_sub(storage.bytes);
                tensor = file.clone();
            }
            let tensor = Tensor { bytes: storage.bytes, role: Some(role), module, ..tensor };
            camera.live.insert(storage.address, push(&mut camera.closeup.tensors, tensor));
        }
    }
}
