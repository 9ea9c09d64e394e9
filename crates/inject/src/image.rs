//! Another process's memory, and what is mapped in it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::Pod;

pub(crate) struct Mapping {
    pub(crate) addresses: Range<u64>,
    pub(crate) is_readable: bool,
    pub(crate) is_code: bool,
    /// Whether it has the first bytes of its file.
    is_start: bool,
    /// A path, a name in brackets, or nothing.
    pub(crate) name: String,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let [addresses, access, offset, _device, _inode, name] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let number = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = addresses.split_once('-')?;
        Some(Self {
            addresses: number(start)?..number(end)?,
            is_readable: access.contains('r'),
            is_code: access.contains('x'),
            is_start: number(offset)? == 0,
            name: name.trim_start().trim_end_matches(" (deleted)").to_owned(),
        })
    }

    pub(crate) fn is_file(&self) -> bool {
        self.name.starts_with('/')
    }

    pub(crate) fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }
}

pub(crate) struct Image {
    pub(crate) pid: u32,
    pub(crate) page_bytes: u64,
    memory: File,
    /// In order of address.
    pub(crate) mappings: Vec<Mapping>,
}

impl Image {
    pub(crate) fn read(pid: u32) -> io::Result<Self> {
        let memory = File::open(format!("/proc/{pid}/mem"))?;
        // Paths need not be UTF-8.
        let maps = std::fs::read(format!("/proc/{pid}/maps"))?;
        Ok(Self {
            pid,
            page_bytes: procfs::page_size(),
            memory,
            mappings: String::from_utf8_lossy(&maps).lines().filter_map(Mapping::parse).collect(),
        })
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &str> {
        self.mappings.iter().filter(|it| it.is_code && it.is_file()).map(|it| it.name.as_str())
    }

    /// The mapping at `address`, and the one before it.
    pub(crate) fn around(&self, address: u64) -> Option<(Option<&Mapping>, &Mapping)> {
        let at = self.mappings.partition_point(|it| it.addresses.end <= address);
        let mapping = self.mappings.get(at).filter(|it| it.addresses.contains(&address))?;
        Some((at.checked_sub(1).map(|before| &self.mappings[before]), mapping))
    }

    /// Where the file of `mapping` begins.
    pub(crate) fn start_of(&self, mapping: &Mapping) -> Option<u64> {
        let before = self.mappings.partition_point(|it| it.addresses.start <= mapping.addresses.start);
        let start = self.mappings[..before].iter().rfind(|it| it.is_start && it.name == mapping.name)?;
        Some(start.addresses.start)
    }

    pub(crate) fn list<T: Pod>(&self, address: u64, count: usize) -> Option<Vec<T>> {
        // Words, so that it is aligned for any item.
        let mut words = vec![0u64; (count * size_of::<T>()).div_ceil(size_of::<u64>())];
        let bytes = &mut object::bytes_of_slice_mut(&mut words)[..count * size_of::<T>()];
        self.memory.read_exact_at(bytes, address).ok()?;
        object::slice_from_all_bytes(bytes).ok().map(<[T]>::to_vec)
    }

    pub(crate) fn value<T: Pod>(&self, address: u64) -> Option<T> {
        self.list(address, 1)?.pop()
    }
}
